"""ROS conventions: tf, clocks, ranges, commands and image encodings."""

import io
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rosbags.rosbag2 import StoragePlugin
from scipy.spatial.transform import Rotation

from subjmap import FileFormatError, read_experience, read_scans
from subjmap.readers.ros.cameras import decode_image
from tests.support.bags import (
    BEAM_ANGLES,
    build,
    build_header,
    build_odometry,
    build_pose,
    build_scan,
    build_transform,
    build_twist,
    publish,
    write_records,
)

# The robot drives along x at 1 m/s, and each scan reads 1 + x.
SCANS = publish("/scan", lambda time: build_scan(time, 1 + time))
ODOMETRY = publish("/odom", lambda time: build_odometry(time, time))
COMMANDS = publish("/cmd_vel", lambda _: build_twist(1.0))


@pytest.fixture
def write(tmp_path):
    return lambda *streams, **options: write_records(tmp_path / "bag", *streams, **options)


@pytest.mark.parametrize("seed", range(6))
def test_beam_endpoints_match_a_3d_tf_chain(write, seed):
    rng = np.random.default_rng(seed)
    bracket, yaw = Rotation.random(rng=rng), rng.uniform(-3, 3)
    mounting = Rotation.from_euler(
        "xyz", [np.pi * (seed % 2), 0.1 * (seed % 3), rng.uniform(-3, 3)]
    )
    offsets, ranges = rng.normal(size=(2, 3)), rng.uniform(1, 5, 7)
    links = [
        build_transform(0, "base_link", "bracket", offsets[0], bracket.as_euler("xyz")),
        build_transform(
            0, "bracket", "laser", offsets[1], (bracket.inv() * mounting).as_euler("xyz")
        ),
    ]
    path = write(
        [(0, "/tf_static", link) for link in links],
        publish("/scan", lambda time: build_scan(time, ranges, "/laser"), stop=0.2),
        publish("/odom", lambda time: build_odometry(time, 2, yaw), stop=0.2),
    )
    beams = ranges[:, None] * np.c_[np.cos(BEAM_ANGLES), np.sin(BEAM_ANGLES), np.zeros(7)]
    in_base = offsets[0] + bracket.apply(offsets[1]) + mounting.apply(beams)
    expected = Rotation.from_euler("z", yaw).apply(in_base)[:, :2] + [2, 0]
    assert_allclose(read_scans(path).endpoints()[0], expected[:: -1 if seed % 2 else 1], atol=1e-5)


def test_laser_on_a_moving_joint(write):
    joint = publish(
        "/tf", lambda t: build_transform(t, "base_link", "laser", roll_pitch_yaw=(0, 0, t))
    )
    poses = read_scans(write(SCANS, ODOMETRY, joint)).poses
    assert_allclose(np.unwrap(poses[:, 2]), np.linspace(0, 4, 41), atol=1e-5)


def test_poses_come_from_tf_without_a_pose_topic(write):
    motion = publish("/tf", lambda time: build_transform(time, "odom", "base_link", (time, 0, 0)))
    mounting = [(0, "/tf_static", build_transform(0, "base_link", "laser", (1, 0, 0)))]
    log = read_scans(write(SCANS, motion, mounting))
    assert_allclose(log.poses[:, 0], log.ranges[:, 0], atol=1e-5)


def test_pose_topic_without_a_child_frame_uses_the_base_frame(write):
    poses = publish(
        "/pose", lambda time: build("PoseStamped", build_header(time), build_pose(time))
    )
    mounting = [(0, "/tf_static", build_transform(0, "r2/base_footprint", "laser", (1, 0, 0)))]
    log = read_scans(write(SCANS, poses, mounting))
    assert_allclose(log.poses[:, 0], log.ranges[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("parent", "angles", "message"),
    [("base_link", (np.pi / 2, 0, 0), "tilted by 90°"), ("tripod", (0, 0, 0), "does not connect")],
)
def test_unusable_mounting_is_refused(write, parent, angles, message):
    mounting = [(0, "/tf_static", build_transform(0, parent, "laser", roll_pitch_yaw=angles))]
    with pytest.raises(FileFormatError, match=message):
        read_scans(write(SCANS, ODOMETRY, mounting))


def test_scans_without_poses_are_omitted(write):
    log = read_scans(write(SCANS, ODOMETRY[5:15], ODOMETRY[30:36]))
    assert len(log) == 16
    assert_allclose(log.poses[:, 0], log.ranges[:, 0] - 1, atol=1e-5)


def test_frame_id_selects_a_sensor_on_a_shared_topic(write):
    path = write(SCANS, publish("/scan", lambda time: build_scan(time, 9, "rear")), COMMANDS)
    with pytest.raises(FileFormatError, match=r"\['laser', 'rear'\]; choose one with frame_id="):
        read_experience(path)
    assert_array_equal(read_experience(path, frame_id="rear").observations, np.full((41, 7), 9))


CLOCKS = {  # Stamp offsets of the scans and the odometry, and the scans' receive time.
    "latency": (0, 0, lambda time: time + 0.4),
    "bursts": (0, 0, lambda time: np.ceil(time * 2 - 1e-9) / 2 + time * 1e-4),
    "out_of_order": (0, 0, lambda time: time + 0.25 * (round(time * 10) % 2)),
    "sensor_clock_ahead": (0.6, 0, lambda time: time),
    "sensor_uptime_in_bursts": (-1.6e9, 0, lambda time: np.ceil(time * 2 - 1e-9) / 2),
    "odometry_clock_behind": (0, -3, lambda time: time),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_messages_are_aligned_by_capture_time(write, name):
    scan_offset, pose_offset, receive = CLOCKS[name]
    path = write(
        publish("/scan", lambda time: build_scan(time + scan_offset, 1 + time), 8, receive=receive),
        publish("/odom", lambda time: build_odometry(time + pose_offset, time), 8),
        publish("/cmd_vel", lambda time: build_twist(1 + (time > 3.95)), 8),
    )
    log, experience = read_scans(path), read_experience(path)
    assert_allclose([log.poses[:, 0], log.ranges[:, 0] - 1], [np.linspace(0, 8, 81)] * 2, atol=1e-3)
    assert_allclose(experience.actions[:, 0], [0.1] * 40 + [0.2] * 40, atol=1e-3)


def test_simulated_time_gives_simulated_distances(write):
    def receive(time):
        return 500 + 2.5 * time

    path = write(
        publish("/scan", lambda time: build_scan(time, 1 + time), receive=receive),
        publish("/cmd_vel", lambda _: build_twist(1.0), receive=receive),
    )
    assert_allclose(read_experience(path).actions[:, 0], [0.1] * 40, atol=1e-4)


def test_sensor_dropout_starts_an_episode(write):
    assert read_experience(write(SCANS[:10], SCANS[30:], COMMANDS)).starts.tolist() == [0, 10]


@pytest.mark.parametrize("max_range", [0, np.inf, np.nan, 3e38, 6])
def test_special_ranges_follow_rep_117(write, max_range):
    ranges = [-np.inf, 0.08, 2, 5, np.inf, np.nan, 0]
    path = write(
        publish("/scan", lambda t: build_scan(t, ranges, limits=(0.1, max_range))), COMMANDS
    )
    observation = read_experience(path).observations[0]
    assert_allclose(observation[:4], [0.1, 0.1, 2, 5])
    assert np.all((observation[4:] > 5) & (observation[4:] <= 6))
    assert read_scans(path).missing[0].tolist() == [False] * 4 + [True] * 3


@pytest.mark.parametrize(
    ("command_count", "stop_time", "distance"),
    [(10, 1.2, 1.2), (10, 9, 4), (10, None, 1.4), (1, None, 4), (1, 0.5, 0.5)],
    ids=["base_stops", "base_holds", "stream_ends", "key_press", "key_press_expires"],
)
def test_last_command_lasts_as_long_as_the_motion(write, command_count, stop_time, distance):
    odometry = stop_time and publish("/odom", lambda t: build_odometry(t, min(t, stop_time)))
    actions = read_experience(write(SCANS, COMMANDS[:command_count], odometry)).actions
    assert actions[:, 0].sum() == pytest.approx(distance, abs=1e-4)


def test_ackermann_commands_follow_the_bicycle_model(write):
    drive = publish("/drive", lambda _: build("ackermann/AckermannDrive", 0.3, 0, -2, 0, 0))
    actions = read_experience(write(SCANS, drive)).actions
    assert_allclose(actions, [[-0.2, -0.2 * np.tan(0.3)]] * 40, atol=1e-5)


def test_commands_and_odometry_come_from_the_sensors_namespace(write):
    streams = [
        publish(f"/r{speed}/{topic}", lambda time, s=speed, f=build_message: f(time, s))
        for speed in (1, 2)
        for topic, build_message in {
            "front/scan": build_scan,
            "cmd_vel": lambda _, speed: build_twist(speed),
            "odom": lambda time, speed: build_odometry(time, speed * time),
        }.items()
    ]
    experience = read_experience(write(*streams), observation="/r2/front/scan", period=0.5)
    assert_allclose(experience.actions[:, 0], [1] * 8, atol=1e-5)
    assert_allclose(experience.infos["odometry"][:, 0], range(9), atol=1e-5)


@pytest.mark.parametrize("storage", StoragePlugin)
def test_bag_without_metadata_is_read(write, storage):
    path = write(SCANS, COMMANDS, storage=storage)
    (path / "metadata.yaml").unlink()
    assert len(read_experience(path)) == 41


Y, U, V = 122, 87, 176  # (200, 100, 40) in BT.601
ENCODINGS = {  # A 2 × 2 image of one colour: its values, their type, and the bytes in a row.
    "bgra8": ([40, 100, 200, 255] * 4, "u1", 8),
    "rgb8": ([200, 100, 40, 200, 100, 40, 0, 0] * 2, "u1", 8),
    "bgr16": ([40, 100, 200] * 4, ">u2", 12),
    "32FC3": ([40, 100, 200] * 4, "<f4", 24),
    "bayer_grbg8": ([100, 200, 40, 100], "u1", 2),
    "bayer_bggr16": ([40, 100, 100, 200], "<u2", 4),
    "yuv422": ([U, Y, V, Y] * 2, "u1", 4),
    "yuyv": ([Y, U, Y, V] * 2, "u1", 4),
    "nv21": ([Y] * 4 + [V, U], "u1", 2),
    "nv24": ([Y] * 4 + [U, V] * 4, "u1", 2),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_image_encoding_gives_rgb(encoding):
    values, dtype, step = ENCODINGS[encoding]
    data = np.array(values, dtype).view(np.uint8)
    message = build("sensor/Image", build_header(0), 2, 2, encoding, dtype[0] == ">", step, data)
    is_yuv = encoding[0] in "yn"
    assert_allclose(decode_image(message), np.full((2, 2, 3), [200, 100, 40]), atol=2 * is_yuv)


def test_compressed_inverse_depth_gives_metres():
    Image.fromarray(np.array([[0, 491, 241]], np.uint16)).save(png := io.BytesIO(), "png")
    data = np.frombuffer(struct.pack("<iff", 0, 1000, -9) + png.getvalue(), np.uint8)
    message = build("sensor/CompressedImage", build_header(0), "32FC1; compressedDepth png", data)
    assert_allclose(decode_image(message), [[0, 2, 4]])


@pytest.mark.parametrize(("name", "count"), [("drive_square_demo.bag", 403), ("teleop_demo", 214)])
def test_real_commands_agree_with_the_odometry(shared_data, name, count):
    experience = read_experience(shared_data / "bags" / name)
    assert experience.observations.shape == (count, 361)
    assert 0 < experience.observations.min() < experience.observations.max() == 5
    odometry = experience.infos["odometry"]
    assert np.corrcoef(np.cumsum(experience.actions[:, 1]), odometry[1:, 2])[0, 1] > 0.98
    # The laser is 9 cm from the axle, and faces backwards.
    offsets = read_scans(shared_data / "bags" / name).poses[-1] - odometry[-1]
    assert_allclose([np.hypot(*offsets[:2]), np.cos(offsets[2])], [0.09, -1], atol=0.02)
