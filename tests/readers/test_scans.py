import contextlib
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import subjmap

FLASER = "FLASER 3 1.0 2.0 81.9 4 5 0.5 0 0 0 100.25 host 0.1\n"
ROBOTLASER = (
    "ROBOTLASER1 0 -1.0 2.0 1.0 30.0 0.1 1 3 1.0 2.0 30.0 2 7 7 "
    "4 5 0.5 3.9 5 0.5 0 0 0 0 0 100.25 host 0.1\n"
)


@pytest.mark.parametrize(
    ("line", "angles"), [(FLASER, [-np.pi / 2, 0, np.pi / 2]), (ROBOTLASER, [-1, 0, 1])]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_carmen_scan_gives_ranges_angles_and_pose(line, angles, pack, tmp_path):
    text = f"# a comment\n\nODOM 0 0 0 0 0 0 1 host 1\n{line}{line}".replace("\n", "\r\n")
    (tmp_path / "run.log").write_bytes(pack(text.encode()))
    log = subjmap.read_scans(tmp_path / "run.log")
    np.testing.assert_allclose(log.angles, angles)
    assert log.ranges[:, :2].tolist() == [[1, 2]] * 2
    assert log.missing[0].tolist() == [False, False, True]
    assert log.poses[0].tolist() == [4, 5, 0.5] and log.times[0] == 100.25


def test_parameters_give_the_field_of_view_and_range(tmp_path):
    parameters = "PARAM laser_front_laser_fov 90\nPARAM robot_front_laser_max 2.0\n"
    (tmp_path / "run.log").write_text(parameters + FLASER)
    log = subjmap.read_scans(tmp_path / "run.log")
    np.testing.assert_allclose(np.degrees(log.angles), [-45, 0, 45])
    assert log.missing[0].tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("parameters", "line", "angles"),
    [
        ("laser_front_laser_resolution 0.5", FLASER, [-0.5, 0, 0.5]),
        ("laser_frontlaser_resolution 10", FLASER, [-10, 0, 10]),
        ("laser_laser1_fov 1.5707963268", FLASER, [-45, 0, 45]),
        ("laser_rear_laser_resolution 10", FLASER, [-90, 0, 90]),
        ("laser_rear_laser_resolution 10", FLASER.replace("FLASER", "RLASER"), [-10, 0, 10]),
        ("laser_front_laser_fov 30\nPARAM laser_front_laser_resolution 10", FLASER, [-15, -5, 5]),
    ],
)
def test_parameters_give_the_beam_angles(tmp_path, parameters, line, angles):
    (tmp_path / "run.log").write_text(f"PARAM {parameters}\n{line}")
    log = subjmap.read_scans(tmp_path / "run.log")
    np.testing.assert_allclose(np.degrees(log.angles), angles, atol=1e-6)


@pytest.mark.parametrize("newline", ["\n", "\r"])
def test_byte_order_mark_does_not_hide_the_first_scan(tmp_path, monkeypatch, newline):
    (tmp_path / "run.log").write_text(FLASER * 2, encoding="utf-8-sig", newline=newline)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len(subjmap.read_scans("~/run.log")) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FLASER.encode("utf-16"), "UTF-16"),
        (bytes(range(256)), "binary file"),
        ((FLASER + FLASER.lower()).encode(), "line 2 .* starts with 'flaser'"),
        (
            "".join(f"PARAM laser_front_laser_fov {fov}\n{FLASER}" for fov in (90, 45)).encode(),
            "differ in geometry",
        ),
    ],
)
def test_unreadable_log_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "run.log").write_bytes(content)
    with pytest.raises(subjmap.FileFormatError, match=message):
        subjmap.read_scans(tmp_path / "run.log")


def test_truncated_line_is_reported_by_number(tmp_path):
    (tmp_path / "run.log").write_text(FLASER + FLASER[:20])
    with pytest.raises(subjmap.FileFormatError, match=r"line 2 of .*run\.log"):
        subjmap.read_scans(tmp_path / "run.log")


@given(st.integers(0, 150), st.integers(0, 12), st.binary(max_size=6))
def test_corrupt_log_loads_or_raises_file_format_error(
    tmp_path_factory, offset, removed_count, noise
):
    content = (FLASER + ROBOTLASER).encode()
    path = tmp_path_factory.getbasetemp() / "damaged.log"
    path.write_bytes(content[:offset] + noise + content[offset + removed_count :])
    with contextlib.suppress(subjmap.FileFormatError):
        log = subjmap.read_scans(path)
        assert log.ranges.shape == (len(log.poses), len(log.angles))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("carmen/intel-corrected.log.gz", (910, 180)),
        ("carmen/csail-corrected.log.gz", (406, 361)),
        ("bags/drive_square_demo.bag", (404, 361)),
        ("bags/teleop_demo", (214, 361)),
    ],
)
def test_public_logs_load_completely(shared_data, name, shape):
    log = subjmap.read_scans(shared_data / name)
    assert log.ranges.shape == shape and log.poses.shape == (shape[0], 3)
