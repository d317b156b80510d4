"""Directories of images, and videos."""

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from subjmap import FileFormatError, read_experience
from subjmap.cli import main
from subjmap.readers.images import read_image, sort_naturally
from tests.support.recordings import write_video

FRAMES = np.arange(30, dtype=np.uint8)[:, None, None, None] * np.ones((4, 6, 3), np.uint8)


def write_table(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


def write_images(directory, names):
    for name, frame in zip(names, FRAMES, strict=False):
        (directory / name).parent.mkdir(exist_ok=True)
        Image.fromarray(frame).save(directory / name)


def get_levels(experience):
    return experience.observations[:, 0, 0, 0].tolist()


@pytest.mark.parametrize(
    "names",
    [
        ["1.25.png", "1.5.png", "10.0.png"],
        ["0.05.png", "0.1.png", "0.15.png", "0.2.png"],
        ["1.10.png", "1.20.png", "2.00.png"],
        ["cam2.8.png", "cam2.9.png", "cam2.10.png", "cam2.11.png"],
        ["ep2/9.png", "ep2/10.png", "ep10/0.png"],
    ],
)
def test_natural_order(names):
    assert sort_naturally(reversed(names)) == names


def test_listed_paths_select_images_and_directories_separate_episodes(tmp_path):
    names = ["a/0.png", "a/1.png", "b/0.png", "b/1.png"]
    write_images(tmp_path, names)
    rows = [("C:\\logs\\" + name.replace("/", "\\"), "go") for name in names[2:] + names[:2]]
    write_table(tmp_path / "log.csv", "image,action", rows)
    experience = read_experience(tmp_path)
    assert (get_levels(experience), experience.starts.tolist()) == ([2, 3, 0, 1], [0, 2])


def test_pattern_selects_one_of_several_listed_cameras(tmp_path):
    write_images(tmp_path, ["left_0.png", "left_1.png", "right_0.png", "right_1.png"])
    write_table(
        tmp_path / "log.csv", "l,r,action", [(f"left_{i}.png", f"right_{i}.png", 1) for i in (0, 1)]
    )
    assert get_levels(read_experience(tmp_path, observation="right*")) == [2, 3]


def test_missing_frame_is_never_bridged(tmp_path):
    write_images(tmp_path, [f"{index}.png" for index in (0, 1, 2, 4, 5, 6)])
    write_table(tmp_path / "actions.csv", "action", [["go"]] * 6)
    with pytest.raises(FileFormatError, match=r"image after 2\.png is missing"):
        read_experience(tmp_path)
    write_table(tmp_path / "actions.csv", "action", [["go"]] * 5)
    assert read_experience(tmp_path).starts.tolist() == [0, 3]


@pytest.mark.parametrize(
    ("suffix", "codec", "pixel_format"),
    [
        ("png", "png", "rgb48be"),
        ("png", "png", "rgba64be"),
        ("tif", "tiff", "rgb48le"),
        ("ppm", "ppm", "rgb48be"),
    ],
)
def test_16_bit_colour_keeps_its_values(tmp_path, suffix, codec, pixel_format):
    pixels = np.arange(1000, 1072, dtype=np.uint16).reshape(4, 6, 3)
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.pix_fmt = 4, 6, pixel_format
    frame = av.VideoFrame.from_ndarray(pixels, "rgb48le").reformat(format=pixel_format)
    path = tmp_path / f"image.{suffix}"
    path.write_bytes(b"".join(map(bytes, encoder.encode(frame) + encoder.encode())))
    assert_array_equal(read_image(path), pixels)


def test_big_endian_grey_is_native_and_resizes_by_area(tmp_path):
    Image.fromarray(np.array([[1000, 3000]] * 2, ">u2")).save(tmp_path / "depth.tif")
    assert_array_equal(read_image(tmp_path / "depth.tif", 1), np.uint16([[2000]]), strict=True)


def test_multi_page_image_is_not_read_as_its_first_page(tmp_path):
    first, *others = map(Image.fromarray, FRAMES[:3])
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)
    with pytest.raises(ValueError, match="several frames"):
        read_image(tmp_path / "stack.tif")


@pytest.fixture
def read_video(tmp_path):
    def read(header, rows, **options):
        write_video(FRAMES, tmp_path / "run.mp4")
        write_table(tmp_path / "log.csv", header, rows)
        return read_experience(tmp_path / "run.mp4", table=tmp_path / "log.csv", **options)

    return read


def test_frame_column_selects_frames(read_video):
    frames = [*range(3, 10), *range(20, 25)]
    experience = read_video("frame,action", [(frame, "go") for frame in frames])
    assert (get_levels(experience), experience.starts.tolist()) == (frames, [0, 7])


def test_faster_table_is_averaged_over_each_frame_interval(read_video):
    times = np.arange(120) / 40
    experience = read_video("time,steering,throttle", [(t, t, 0.5) for t in times])
    assert get_levels(experience) == list(range(30))
    assert_allclose(experience.actions, np.c_[np.arange(29) / 10 + 1.5 / 40, [0.5] * 29])


def test_slower_table_holds_each_label(read_video):
    experience = read_video("time_ms,action", [(500, "left"), (1000, "right"), (1500, "left")])
    assert get_levels(experience) == list(range(5, 21))
    assert experience.actions.tolist() == ["left"] * 5 + ["right"] * 5 + ["left"] * 5


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("action", [["go"]] * 20, "30 observations need 29 actions, not 20"),
        ("frame,action", [(index, "go") for index in range(40)], "frames 0 to 39, but it has 30"),
        (
            "time,action",
            [(1.7e9 + index, "go") for index in range(9)],
            "seconds from the first frame",
        ),
    ],
)
def test_mismatched_table_is_refused(read_video, header, rows, message):
    with pytest.raises(FileFormatError, match=message):
        read_video(header, rows)


def test_large_frames_are_reduced_in_presentation_order(tmp_path):
    frames = [np.full((240, 320, 3), level, np.uint8) for level in range(40, 200, 10)]
    write_video(frames, tmp_path / "run.mkv", codec="libx264", crf="10", bf="3")
    write_table(tmp_path / "run.csv", "action", [["go"]] * 15)
    experience = read_experience(tmp_path / "run.mkv")
    assert experience.observations.shape == (16, 72, 96, 3)
    assert_allclose(get_levels(experience), range(40, 200, 10), atol=4)
    assert read_experience(tmp_path / "run.mkv", image_size=320).observations.shape[1:3] == (
        240,
        320,
    )


def test_playlist_named_like_a_video_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(FRAMES, tmp_path / "other.mp4")
    (tmp_path / "run.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    write_table(tmp_path / "run.csv", "action", [["go"]] * 29)
    with pytest.raises(FileFormatError, match=r"run\.mp4 as a video"):
        read_experience(tmp_path / "run.mp4")


def test_command_does_not_overwrite_the_table(tmp_path, capsys):
    write_video(FRAMES, tmp_path / "run.mp4")
    write_table(tmp_path / "run.csv", "action", [["go"]] * 29)
    assert main(["convert", str(tmp_path / "run.mp4"), "-o", str(tmp_path / "run.csv")]) == 2
    assert "would overwrite the input" in capsys.readouterr().err


def test_real_video_splits_at_its_two_pauses(shared_data):
    experience = read_experience(
        shared_data / "donkeycar" / "laps.mp4", timing="next", image_size=40
    )
    assert experience.observations.shape == (5015, 30, 40, 3)
    assert experience.actions.shape == (5012, 2)
