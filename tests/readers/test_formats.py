import io
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from subjmap import Experience, FileFormatError, read_experience
from tests.support.recordings import WRITERS, write_bag, write_images

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
RANGES = RNG.uniform(1, 5, size=(12, 6)).astype(np.float32)
MOVES = RNG.normal(size=(11, 2))
LABELS = ["left", "gauche à droite"] * 5
SAMPLES = {
    "run.npz": Experience(IMAGES, LABELS, starts=[0, 5], infos={"pose": RANGES}),
    "run.csv": Experience(RANGES, LABELS, starts=[0, 5]),
    "frames": Experience(IMAGES, LABELS, starts=[0, 5]),
    "run-v0": Experience(IMAGES, LABELS, starts=[0, 5], infos={"pose": RANGES}),
    "bag": Experience(RANGES, MOVES),
}


def assert_same(read, written):
    np.testing.assert_array_equal(read.observations, written.observations)
    np.testing.assert_array_equal(read.starts, written.starts)
    if written.actions.dtype.kind == "f":
        np.testing.assert_allclose(read.actions, written.actions, atol=1e-9)
    else:
        np.testing.assert_array_equal(read.actions, written.actions)
    for name, values in written.infos.items():
        np.testing.assert_array_equal(read.infos[name], values)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    for name, write in WRITERS.items():
        write(SAMPLES[name], directory / name)
    return directory


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_returns_the_written_arrays(written, name):
    assert_same(read_experience(written / name), SAMPLES[name])


@pytest.mark.parametrize("name", WRITERS)
@given(data=st.data())
def test_corruption_raises_only_file_format_error(written, tmp_path_factory, name, data):
    source, copy = written / name, tmp_path_factory.mktemp("damaged") / name
    (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
    files = sorted(path for path in [copy, *copy.rglob("*")] if path.is_file())
    target = data.draw(st.sampled_from(files))
    content = target.read_bytes()
    offset, noise = data.draw(st.integers(0, len(content))), data.draw(st.binary(max_size=8))
    rest = content[offset + len(noise) :] if noise else b""
    target.write_bytes(content[:offset] + noise + rest)
    with suppress(FileFormatError):
        assert np.isfinite(read_experience(copy).observations).all()


@pytest.mark.parametrize(
    ("message", "arrays"),
    [
        ("step 1 hold nan", {"obs": [1, np.nan, 3], "actions": [0, 1]}),
        ("need 4 actions, not 2", {"obs": [1, 2, 3, 4, 5], "actions": [0, 1]}),
        (r"name one of \['actions', 'scans'\]", {"scans": [1, 2], "actions": [0]}),
        ("pickled", {"obs": np.array([[1], [1, 2]], dtype=object), "actions": [0]}),
    ],
)
def test_invalid_arrays_are_named(tmp_path, message, arrays):
    np.savez(tmp_path / "run.npz", **arrays)
    with pytest.raises(FileFormatError, match=message):
        read_experience(tmp_path / "run.npz")


def test_image_table_lists_file_names_or_transitions(tmp_path):
    for name, image in zip(["1.5", "1.25", "10.0"], IMAGES, strict=False):
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    (tmp_path / "actions.txt").write_text("forward\nturn left\n")
    assert_same(read_experience(tmp_path), Experience(IMAGES[[1, 0, 2]], ["forward", "turn left"]))
    (tmp_path / "actions.txt").write_text("image,action\nold\\10.0.png,3\n1.5.png,\n")
    assert_same(read_experience(tmp_path), Experience(IMAGES[[2, 0]], [3]))


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("frame3.png", 8, r"frame3.png is \(8, 8, 3\)"),
        ("depth3.png", 32, "not of one numbered series"),
        ("frame12.png", 32, "13 observations need"),
    ],
)
def test_inconsistent_image_is_named(tmp_path, name, size, message):
    write_images(SAMPLES["frames"], tmp_path / "frames")
    Image.new("RGB", (size, size)).save(tmp_path / "frames" / name)
    with pytest.raises(FileFormatError, match=message):
        read_experience(tmp_path / "frames")


def test_period_integrates_commands_between_kept_images(tmp_path):
    write_bag(Experience(IMAGES[:11], MOVES[:10]), tmp_path / "bag")
    expected = Experience(IMAGES[:11:2], MOVES[:10].reshape(5, 2, 2).sum(axis=1))
    assert_same(read_experience(tmp_path / "bag", period=0.5), expected)
    with pytest.raises(FileFormatError, match=r"name one of \['/sensor'\]"):
        read_experience(tmp_path / "bag", observation="/camera")


def test_ros_1_bag_of_compressed_images_and_stamped_commands(tmp_path):
    from rosbags.rosbag1 import Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC)
    make = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}
    header = make["Header"](0, store.types["builtin_interfaces/msg/Time"](0, 0), "camera")
    twist = make["Twist"](make["Vector3"](0.5, 0.25, 0), make["Vector3"](0, 0, -1))
    messages = [(1.5, "/drive", make["TwistStamped"](header, twist))]
    for second, image in enumerate(IMAGES[:3], start=1):
        Image.fromarray(image).save(encoded := io.BytesIO(), "png")
        data = np.frombuffer(encoded.getvalue(), np.uint8)
        messages.append((second, "/camera", make["CompressedImage"](header, "png", data)))
    with Writer(tmp_path / "run.bag") as writer:
        kinds = {topic: message.__msgtype__ for _, topic, message in messages}
        connections = {
            name: writer.add_connection(name, kinds[name], typestore=store) for name in kinds
        }
        for second, topic, message in messages:
            writer.write(
                connections[topic], int(1e9 * second), store.serialize_ros1(message, kinds[topic])
            )
    # The robot is at rest until the command, halfway between the first two images.
    expected = Experience(IMAGES[:3], [[0.25, 0.125, -0.5], [0.5, 0.25, -1]])
    assert_same(read_experience(tmp_path / "run.bag"), expected)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.dat", RNG.bytes(2000), "binary file in an unknown or unsupported format"),
        ("run.csv", b"PK\x03\x04" + RNG.bytes(50), "binary file"),
        ("buffer.pkl", b"\x80\x04.", "loading one can run code"),
    ],
    ids=["unknown", "zip_named_csv", "pickle"],
)
def test_binary_file_is_named_as_such(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileFormatError, match=message):
        read_experience(tmp_path / name)
