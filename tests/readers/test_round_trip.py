"""One recording reads back the same from every format and layout."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from subjmap import Experience, read_experience
from tests.support.layouts import WRITERS


def make_experience(seed):
    """Random walks through image space. Odd seeds have continuous actions."""
    rng = np.random.default_rng(seed)
    episode_count, step_count = rng.integers(1, 5), rng.integers(5, 13)
    origins = rng.integers(50, 200, (episode_count, 1, 2, 4, 3))
    walks = origins + rng.integers(-3, 4, (episode_count, step_count + 1, 2, 4, 3)).cumsum(axis=1)
    count = episode_count * step_count
    return Experience(
        np.concatenate(walks).astype(np.uint8),
        rng.uniform(-1, 1, (count, 2)).astype(np.float32)
        if seed % 2
        else rng.integers(4, size=count),
        starts=np.arange(episode_count) * (step_count + 1),
        terminated=rng.random(episode_count) < 0.5,
        rewards=rng.normal(size=count).astype(np.float32),
    )


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_and_layout_gives_the_same_experience(tmp_path, name):
    for seed in range(6):
        expected = make_experience(seed)
        (directory := tmp_path / str(seed)).mkdir()
        actual = read_experience(WRITERS[name](expected, directory))
        is_table = "csv" in name or name in ("pandas_frame", "parquet")  # These flatten the images.
        images = actual.observations.reshape(-1, 2, 4, 3) if is_table else actual.observations
        assert_array_equal(images, expected.observations, err_msg=f"seed {seed}")
        assert_array_equal(actual.starts, expected.starts)
        assert actual.actions.dtype.kind == expected.actions.dtype.kind
        assert_allclose(actual.actions, expected.actions, atol=1e-7)
        assert_allclose(actual.rewards, expected.rewards, atol=1e-7)
        if "lerobot" not in name:  # LeRobot does not tell terminations from time limits.
            assert_array_equal(actual.terminated, expected.terminated)
