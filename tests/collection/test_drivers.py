"""Vector environments must give the episodes that their members give on their own."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import subjmap
from subjmap.collection.recording_loop import CollectionInterrupted


class Accumulator(gym.Env):
    """Observes its reset seed, the time and the sum of its actions. Odd lengths terminate."""

    observation_space = spaces.Dict(state=spaces.Box(-1, 999, (3,)), other=spaces.Discrete(2))
    action_space = spaces.Dict(a=spaces.Discrete(3), b=spaces.MultiBinary(1))

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.state = np.float32([-1 if seed is None else seed, 0, 0])
        return {"state": self.state, "other": 0}, {"time": 0}

    def step(self, action):
        increment = action["a"] + action["b"][0]
        self.state = self.state + np.float32([0, 1, increment])
        time = int(self.state[1])
        has_ended = time == self.length
        flags = has_ended and time % 2 == 1, has_ended and time % 2 == 0
        return {"state": self.state, "other": 0}, float(increment), *flags, {"time": time}


def make_sb3_env(factories):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    return vec_env.VecMonitor(vec_env.DummyVecEnv(factories))


VECTORIZERS = {
    **{mode.name: partial(SyncVectorEnv, autoreset_mode=mode) for mode in AutoresetMode},
    "async": partial(AsyncVectorEnv, context="fork"),
    "wrapped": lambda factories: gym.wrappers.vector.DictInfoToList(SyncVectorEnv(factories)),
    "sb3": make_sb3_env,
}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"reset_seed": 7}, {"episode_steps": 3}], ids=str)
@pytest.mark.parametrize("name", VECTORIZERS)
def test_vector_environment_gives_true_episodes(name, options):
    env = VECTORIZERS[name]([partial(Accumulator, 3), partial(Accumulator, 4)])
    experience = subjmap.collect(env, 41, seed=0, key="state", **options)
    env.close()
    assert len(experience.actions) == 41
    np.testing.assert_array_equal(experience.rewards, experience.actions.sum(axis=1))
    np.testing.assert_array_equal(experience.infos["time"], experience.observations[:, 1])
    episodes = experience.episodes()
    for episode in episodes:
        np.testing.assert_array_equal(episode.observations[:, 1], np.arange(len(episode)))
        np.testing.assert_array_equal(np.diff(episode.observations[:, 2]), episode.rewards)
        assert len(episode.actions) == 3 or not episode.terminated[0]
    assert 4 <= experience.terminated.sum() <= 8
    if "reset_seed" in options:
        assert set(experience.observations[:, 0]) == {7}
    else:
        assert max(len(each.actions) for each in episodes) == options.get("episode_steps", 4)


@pytest.mark.parametrize("options", [{}, {"reset_seed": 1}, {"episode_steps": 12}], ids=str)
def test_natively_vectorized_environment_has_no_jump_within_episodes(options):
    env = gym.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")
    experience = subjmap.collect(env, 200, seed=0, **options)
    before, after = (experience.observations[experience.transitions.source + k] for k in (0, 1))
    np.testing.assert_allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)
    assert len(experience.starts) > 6


def make_interrupted_policy(step_count):
    actions = [{"a": 1, "b": [0]}] * step_count

    def policy(observation):
        if not actions:
            raise KeyboardInterrupt
        return actions.pop()

    return policy


@pytest.mark.parametrize("step_count", [1, 3, 7])
def test_interrupted_collect_returns_completed_steps(step_count):
    policy = make_interrupted_policy(step_count)
    with pytest.warns(CollectionInterrupted, match=f"keeping {step_count} of 100"):
        experience = subjmap.collect(Accumulator(3), 100, key="state", policy=policy)
    assert experience.rewards.tolist() == [1] * step_count


def test_interruption_before_first_step_is_raised():
    with pytest.raises(KeyboardInterrupt):
        subjmap.collect(Accumulator(3), 100, key="state", policy=make_interrupted_policy(0))


def test_variable_length_actions_are_rejected_before_first_step():
    env = Accumulator(3)
    env.action_space = spaces.Sequence(spaces.Discrete(2))
    with pytest.raises(ValueError, match="no fixed length"):
        subjmap.collect(env, 5, key="state")
