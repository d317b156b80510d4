from functools import cache

import gymnasium as gym
import numpy as np
import pytest

import subjmap
from tests.support.recordings import list_row_actions, write_table
from tests.support.worlds import SCRIPTED, SCRIPTS, record

OPPOSITE_TIMING = {"next": "previous", "previous": "next"}


def record_lagging_controller(random_fraction):
    """Its actions respond to a noisy reading, and take effect with a lag."""
    rng = np.random.default_rng(0)
    position, speed, readings, actions = 0.0, 0.0, [], []
    for _ in range(400):
        readings.append([position + rng.normal(0, 0.3)])
        actions.append(
            int(readings[-1][0] < 0 if rng.random() > random_fraction else rng.integers(2))
        )
        speed += 0.02 * (actions[-1] - 0.5) - 0.1 * speed
        position += speed
    return subjmap.Experience(readings, actions[:-1])


@cache
def load_recording(name):
    if name == "script":
        return subjmap.collect(gym.make("ImageBot-v0", **SCRIPTED), script=SCRIPTS["A"], seed=0)
    return record("room", name, seed=0, steps=250)


@pytest.mark.parametrize("timing", OPPOSITE_TIMING)
@pytest.mark.parametrize("name", ["episodes", "continuous", "script"])
def test_timing_is_inferred_and_the_opposite_is_refused(tmp_path, name, timing):
    experience, path = load_recording(name), tmp_path / "run.npz"
    actions = list_row_actions(experience, timing, blank=experience.actions[0].tolist())
    np.savez(path, obs=experience.observations, actions=actions, starts=experience.starts)
    for setting in (None, timing):
        read = subjmap.read_experience(path, timing=setting)
        np.testing.assert_array_equal(read.actions, experience.actions)
    with pytest.raises(ValueError, match=f"use timing='{timing}'"):
        subjmap.read_experience(path, timing=OPPOSITE_TIMING[timing])


@pytest.mark.parametrize("timing", OPPOSITE_TIMING)
@pytest.mark.parametrize("random_fraction", [0, 0.3])
def test_true_timing_is_accepted_in_closed_loop(tmp_path, random_fraction, timing):
    experience, path = record_lagging_controller(random_fraction), tmp_path / "run.npz"
    np.savez(
        path, obs=experience.observations, actions=list_row_actions(experience, timing, blank=0)
    )
    read = subjmap.read_experience(path, timing=timing)
    np.testing.assert_array_equal(read.actions, experience.actions)


@pytest.mark.parametrize("timing", OPPOSITE_TIMING)
def test_timing_is_inferred_from_a_missing_action(tmp_path, timing):
    experience = subjmap.Experience([[1], [2], [4], [8], [9]], ["a", "b", "c"], starts=[0, 3])
    write_table(experience, path := tmp_path / "run.csv", timing)
    assert subjmap.read_experience(path).actions.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="the empty action at step"):
        subjmap.read_experience(path, timing=OPPOSITE_TIMING[timing])


def test_inconclusive_observations_require_the_timing_option(tmp_path):
    rng = np.random.default_rng(0)
    actions = rng.integers(3, size=200)
    np.savez(path := tmp_path / "noise.npz", obs=rng.normal(size=(200, 5)), actions=actions)
    with pytest.raises(ValueError, match="give timing='next'"):
        subjmap.read_experience(path)
    read = subjmap.read_experience(path, timing="previous")
    np.testing.assert_array_equal(read.actions, actions[1:])
