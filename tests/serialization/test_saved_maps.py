import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import subjmap_example
from hypothesis import given
from hypothesis import strategies as st

import subjmap
from subjmap.checks.sample import create_lattice_sample
from subjmap.serialization.npz import read_arrays

EXPERIENCE = create_lattice_sample().experience[:100]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "map.npz"
    subjmap.SubjectiveMap().fit(EXPERIENCE).save(path)
    return path


def with_header(saved, path, change):
    arrays = read_arrays(saved)
    text = change(arrays["header"].tobytes().decode())
    np.savez(path, **arrays | {"header": np.frombuffer(text.encode(), np.uint8)})
    return path


def test_a_loaded_map_answers_as_the_fitted_one_does(saved):
    fitted, loaded = subjmap.SubjectiveMap().fit(EXPERIENCE), subjmap.load(saved)
    start, goal = fitted.states[[0, -1]]
    assert loaded.summary() == fitted.summary()
    assert loaded.plan(start, goal).actions == fitted.plan(start, goal).actions
    assert np.array_equal(loaded.transform(EXPERIENCE), fitted.transform(EXPERIENCE))


def test_the_file_is_plain_arrays_and_json(saved):
    with np.load(saved, allow_pickle=False) as arrays:
        assert all(arrays[name].dtype != object for name in arrays)
        assert json.loads(arrays["header"].tobytes())["version"] == 2


def test_a_newer_version_is_named(saved, tmp_path):
    path = with_header(saved, tmp_path / "new.npz", lambda t: t.replace('ion": 2', 'ion": 3', 1))
    with pytest.raises(subjmap.FileFormatError, match=r"new\.npz has format version 3.*upgrade"):
        subjmap.load(path)


def test_a_missing_plugin_is_named(tmp_path):
    registry = subjmap.Registry([subjmap_example])
    fitted = subjmap.SubjectiveMap(planner="best-first", registry=registry).fit(EXPERIENCE)
    fitted.save(tmp_path / "map.npz")
    with pytest.raises(subjmap.PluginError, match=r"map\.npz needs a missing .*'best-first'"):
        subjmap.load(tmp_path / "map.npz")


def test_a_file_cannot_name_a_class_of_its_own_choosing(saved, tmp_path):
    path = with_header(
        saved, tmp_path / "odd.npz", lambda t: t.replace('e": "quality', 'e": "os.system')
    )
    with pytest.raises(subjmap.FileFormatError, match=r"odd\.npz is damaged"):
        subjmap.load(path)


def test_pickles_and_experience_are_not_maps(tmp_path):
    np.savez(tmp_path / "pickled.npz", header=np.array([{}]))
    with pytest.raises(subjmap.FileFormatError, match="pickled Python objects"):
        subjmap.load(tmp_path / "pickled.npz")
    EXPERIENCE.save(tmp_path / "run.npz")
    with pytest.raises(subjmap.FileFormatError, match="it holds experience"):
        subjmap.load(tmp_path / "run.npz")


@given(share=st.floats(0, 0.999))
def test_a_cut_file_is_named(saved, share):
    whole, path = saved.read_bytes(), saved.with_name("cut.npz")
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(subjmap.FileFormatError, match=r"cut\.npz is cut short"):
        subjmap.load(path)


@given(share=st.floats(0, 0.999), flips=st.integers(1, 255))
def test_a_changed_byte_is_refused_or_harmless(saved, share, flips):
    damaged, path = bytearray(saved.read_bytes()), saved.with_name("damaged.npz")
    damaged[int(share * len(damaged))] ^= flips
    path.write_bytes(damaged)
    try:
        loaded = subjmap.load(path)
    except subjmap.FileFormatError as error:
        assert "damaged.npz" in str(error)
    else:
        assert np.array_equal(loaded.states, subjmap.load(saved).states)


def test_claims_of_great_size_are_refused_before_unpacking(tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (2**40,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "array.npz", "w") as archive:
        archive.writestr("0.npy", header.getvalue())
    with zipfile.ZipFile(tmp_path / "archive.npz", "w") as archive:
        archive.writestr("0.npy", b"")
        archive.getinfo("0.npy").file_size = 2**40
    for name in ("array.npz", "archive.npz"):
        with pytest.raises(subjmap.FileFormatError, match="limit"):
            subjmap.load(tmp_path / name)


def test_a_process_killed_while_saving_leaves_the_earlier_file_whole(saved, tmp_path):
    path = tmp_path / "map.npz"
    path.write_bytes(saved.read_bytes())
    script = f"""
import os, numpy, subjmap
def die_midway(file, **arrays):
    file.write(b"half a map"), file.flush(), os._exit(9)
fitted = subjmap.load({str(path)!r})
numpy.savez = die_midway
fitted.save({str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert path.read_bytes() == saved.read_bytes()
