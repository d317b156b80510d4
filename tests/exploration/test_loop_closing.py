from itertools import islice

import gymnasium as gym
import numpy as np

from subjmap.exploration import agents
from subjmap.exploration.loop_closing import iterate_uncertain_rows
from subjmap.exploration.runs import record_exploration


def test_goals_are_the_middles_of_the_longest_unmatched_excursions():
    # Rows 200 to 600 and 800 to 1000 leave a region in which all rows match row 0.
    matched = np.r_[1:200, 600:800, 1000:1600]
    revisits = np.column_stack([np.zeros_like(matched), matched])
    first, *others = islice(iterate_uncertain_rows(np.zeros(1600, int), revisits), 4)
    assert abs(first - 400) < 20
    assert any(abs(row - 900) < 20 for row in others)
    assert all(200 < row < 600 or 800 < row < 1000 for row in others)


def test_noisy_exploration_ends_with_journeys_to_uncertain_rows(monkeypatch):
    goal_rows = []

    def record_goals(*arguments):
        for row in iterate_uncertain_rows(*arguments):
            goal_rows.append(row)
            yield row

    monkeypatch.setattr(agents, "iterate_uncertain_rows", record_goals)
    monkeypatch.setattr(agents, "MIN_ERROR_STEPS", 0)
    env = gym.make("RangeRoom-v0", beams=30, action_noise=0.1, task="explore")
    space = gym.spaces.Dict(scan=env.observation_space)
    env = gym.wrappers.TransformObservation(env, lambda scan: {"scan": scan}, space)
    experience = record_exploration(env, 1000, seed=0, key="scan")
    positions = experience.infos["pose"][:, :2] / env.unwrapped.step_length
    distances = np.linalg.norm(positions[850:, None] - positions[goal_rows[:-1]], axis=2)
    assert len(goal_rows) > 3
    assert distances.min(axis=0).max() < 2
