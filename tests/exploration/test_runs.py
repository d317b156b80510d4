from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import subjmap
from subjmap.cli import main
from subjmap.collection.recording_loop import CollectionInterrupted
from subjmap.exploration.runs import record_exploration


class CombinationLock(gym.Env):
    """One of three actions advances, and the others restart. No rigid map describes it."""

    observation_space = spaces.Box(0, 1, (8,))
    action_space = spaces.Discrete(3)
    rng = np.random.default_rng(0)
    code, readings = rng.integers(3, size=12), rng.random((13, 8), np.float32)

    def reset(self, *, seed=None, options=None):
        self.depth = 0
        return self.readings[0], {"depth": 0}

    def step(self, action):
        self.depth = self.depth + 1 if action == self.code[self.depth] else 0
        return self.readings[self.depth], 0, self.depth == 12, False, {"depth": self.depth}


@pytest.mark.parametrize("env_count", [1, 3])
def test_exploration_opens_combination_lock(env_count):
    env = gym.vector.SyncVectorEnv([CombinationLock] * env_count)
    assert subjmap.collect(env, 550, seed=0).infos["depth"].max() < 9
    assert record_exploration(env, 550, seed=0).infos["depth"].max() == 12


def test_exploration_covers_and_maps_aliased_rooms_within_time_limit():
    env = gym.make("minigrid:MiniGrid-FourRooms-v0")
    env = gym.wrappers.TransformObservation(env, dict, env.observation_space)
    positions = []
    env.func = lambda observation: positions.append(tuple(env.unwrapped.agent_pos)) or observation
    result = subjmap.explore_environment(
        env,
        2600,
        seed=0,
        key="image",
        actions=[0, 1, 2],
        reset_seed=3,
        subjective_map=subjmap.SubjectiveMap(embedding="are-symbolic", validate=False),
    )
    assert len(set(positions)) >= 0.95 * 259
    truth = np.array(positions[: len(result.experience)])
    assert subjmap.score(result.subjective_map.states, truth).error < 0.1


def test_same_seed_gives_same_continuous_actions():
    env = gym.make("RangeRoom-v0", beams=8, continuous=True, task="explore")
    first, second = (record_exploration(env, 200, seed=1).actions for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert all(action in env.action_space for action in first)
    assert len(np.unique(first, axis=0)) > 20


def test_constant_observations_give_experience_without_map():
    env = gym.wrappers.TransformObservation(CombinationLock(), np.zeros_like, None)
    with pytest.warns(UserWarning, match="no map"):
        result = subjmap.explore_environment(env, 700, seed=0)
    assert len(result.experience.actions) == 700
    assert result.subjective_map is None
    assert isinstance(result.error, ValueError)


def interrupt_at(step_count, task, done, total):
    if (task, done) == ("exploring", step_count):
        raise KeyboardInterrupt


def test_interrupted_exploration_maps_completed_steps():
    env = gym.make("RangeRoom-v0", beams=8, task="explore")
    unfitted = subjmap.SubjectiveMap(embedding="pca", validate=False)
    with pytest.warns(CollectionInterrupted):
        result = subjmap.explore_environment(
            env, 1000, seed=0, subjective_map=unfitted, progress=partial(interrupt_at, 80)
        )
    assert len(result.experience) == len(result.subjective_map.states) == 81


def test_explore_command_writes_recording_and_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = "--set task=explore --set actions=slide --set arena=4 --set view=16"
    assert main(f"explore ImageBot-v0 {settings} --steps 300 -o run.npz --map map.npz".split()) == 0
    positions = subjmap.read_experience("run.npz").infos["pose"][:, :2]
    assert len(np.unique(positions.round(3), axis=0)) == 25
    assert subjmap.score(subjmap.load("map.npz").states, positions).r2 > 0.99
