import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import subjmap


class Counter(gym.Env):
    """Counts steps in a buffer that it reuses, and ends after three."""

    observation_space = spaces.Box(0, 9, (1,))

    def __init__(self, action_space):
        self.action_space = action_space
        self.count = np.zeros(1, np.float32)
        self.received, self.seeds = [], []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.count[:] = 0
        return self.count, {"count": self.count, "name": "text"}

    def step(self, action):
        self.received.append(action)
        self.count += 1
        info = {"count": self.count, "cost": 2, "ragged": [0] * int(self.count[0])}
        return self.count, 0.0, self.count[0] == 3, False, info


@pytest.mark.parametrize(
    "space",
    [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,))],
)
def test_actions_are_recorded_as_received_within_episodes(space):
    env = Counter(space)
    experience = subjmap.collect(env, 7, seed=0)
    assert experience.observations.ravel().tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]
    assert experience.starts.tolist() == [0, 4, 8]
    assert np.array_equal(experience.actions, env.received)
    assert all(action in space for action in env.received)


def test_missing_numeric_infos_become_nan():
    infos = subjmap.collect(Counter(spaces.Discrete(2)), 3).infos
    assert set(infos) == {"count", "cost"}
    assert infos["count"].ravel().tolist() == [0, 1, 2, 3]
    assert np.array_equal(infos["cost"], [np.nan, 2, 2, 2], equal_nan=True)


def test_seed_applies_to_first_reset_and_reset_seed_to_all():
    first, second = Counter(spaces.Discrete(2)), Counter(spaces.Discrete(2))
    subjmap.collect(first, 6, seed=5)
    subjmap.collect(second, 6, seed=5, reset_seed=0, episode_steps=2)
    assert (first.seeds, second.seeds) == ([5, None], [0, 0, 0])


def test_same_seed_gives_same_experience():
    env = gym.make("RangeRoom-v0", beams=8, action_noise=0.1, sensor_noise=0.1)
    first, again, other = (subjmap.collect(env, 50, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.observations, again.observations)
    assert not np.array_equal(first.actions, other.actions)


def test_script_policy_and_subset_select_actions():
    env = gym.make("RangeRoom-v0", beams=8, task="moving-goal")
    assert subjmap.collect(env, script="F2 L", seed=0).actions.tolist() == [0, 0, 2]
    assert subjmap.collect(env, script=[3, 1], seed=0).actions.tolist() == [3, 1]
    assert set(subjmap.collect(env, 3, policy=len).actions) == {3}  # it sees all three entries
    assert set(subjmap.collect(env, 99, actions=[1, 2], seed=0).actions) == {1, 2}
    goals = subjmap.collect(env, script="F2", key="desired_goal", seed=0).observations
    assert (goals == goals[0]).all()


@pytest.mark.parametrize("sensor_noise", [0, 0.01])
def test_explorer_covers_arena_with_few_collisions(sensor_noise):
    env = gym.make(
        "ImageBot-v0", view=16, arena=16, actions="slide", task="explore", sensor_noise=sensor_noise
    )
    infos = subjmap.collect(env, 2000, seed=0).infos
    assert len(np.unique(infos["pose"].round(), axis=0)) > 0.9 * 17**2
    assert infos["blocked"].mean() < 0.15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "steps"),
        ({"steps": -1}, "steps"),
        ({"steps": 5, "episode_steps": 0}, "episode_steps"),
        ({"script": "F2 X1"}, "X1"),
        ({"script": "F99999999999"}, "past"),
        ({"script": "F2", "steps": 3}, "omit steps"),
        ({"script": "B600"}, "ended after 500"),
        ({"script": "F", "actions": [0]}, "only one"),
        ({"steps": 5, "actions": [9]}, "9"),
        ({"steps": 5, "key": "image"}, "Dict"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        subjmap.collect(gym.make("RangeRoom-v0", beams=4), **arguments)
