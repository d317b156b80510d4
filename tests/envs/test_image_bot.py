import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import subjmap
from tests.support.worlds import SCRIPTED, SCRIPTS


def record(script, **settings):
    return subjmap.collect(gym.make("ImageBot-v0", **{"task": "explore"} | settings), script=script)


def record_observations(script, **settings):
    return record(script, **settings).observations[..., 0].astype(float)


def test_a_step_slides_the_picture_by_an_eighth():
    start, ahead, left = record_observations("F L")
    assert np.abs(ahead[:, :-8] - start[:, 8:]).max() <= 1
    assert np.abs(left[8:] - ahead[:-8]).max() <= 1


def test_turning_left_turns_the_picture_clockwise():
    start, *_, turned = record_observations("l4")
    assert np.abs(turned - np.rot90(start, -1)).max() <= 1


def test_zoom_magnifies_the_centre_and_shortens_the_step():
    experience = record("i8 F")
    start, zoomed = experience.observations[[0, 8], ..., 0].astype(float)
    halved = zoomed.reshape(32, 2, 32, 2).mean(axis=(1, 3))
    assert np.abs(halved - start[16:48, 16:48]).mean() < 1.5
    assert experience.infos["pose"][-1] == pytest.approx([4, 0, 0, np.log(2)])


def test_zoom_has_walls():
    levels = record("i12 o14").infos["pose"][:, 3] / np.log(2) * 8
    assert (levels.min(), levels.max()) == pytest.approx((-1, 9))


def test_fine_detail_does_not_alias():
    chequers = (np.indices((1001, 1001)).sum(axis=0) % 2 * 255).astype(np.uint8)
    assert record_observations("l F o i3", image=chequers).std() < 2


def test_no_view_leaves_the_photograph():
    env = gym.make("ImageBot-v0", image=np.full((50, 80), 200, np.uint8))
    corner, _ = env.reset(options={"pose": (32, -32, np.pi / 4, np.log(0.88))})
    assert corner.min() >= 199


@pytest.mark.parametrize("script", SCRIPTS.values())
def test_the_scripted_runs_meet_no_wall(script):
    assert not record(script, **SCRIPTED).infos["blocked"].any()


def test_files_and_arrays_of_any_depth_give_the_same_views(tmp_path):
    grey = np.random.default_rng(0).integers(256, size=(90, 120), dtype=np.uint8)
    Image.fromarray(grey).save(tmp_path / "8.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16.png")
    for image in (tmp_path / "8.png", str(tmp_path / "16.png"), grey / 255, np.dstack([grey] * 4)):
        assert np.array_equal(
            record_observations("F", image=image), record_observations("F", image=grey)
        )


@pytest.mark.parametrize(
    "image", [np.zeros(9), np.zeros((3, 50, 50)), np.full((9, 9), np.nan), "absent.png", __file__]
)
def test_a_bad_image_is_refused(image):
    with pytest.raises((ValueError, OSError), match=r"image|absent"):
        gym.make("ImageBot-v0", image=image)
