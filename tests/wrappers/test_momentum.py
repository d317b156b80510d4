import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

import subjmap
from subjmap.experiments.pendulum_demo import IMAGE_PIXELS, render_pendulum

IMAGE_SPACE = spaces.Box(0, 255, (IMAGE_PIXELS, IMAGE_PIXELS), np.uint8)


def make_pendulum():
    def render_entries(state):
        image = render_pendulum(np.arctan2(state[1], state[0]))
        return {
            "camera": image,
            "achieved_goal": image,
            "desired_goal": render_pendulum(0),
            "truth": state,
        }

    env = gym.make("Pendulum-v1")
    images = dict.fromkeys(["camera", "achieved_goal", "desired_goal"], IMAGE_SPACE)
    space = spaces.Dict(truth=env.observation_space, **images)
    return TransformObservation(env, render_entries, space)


@pytest.fixture(scope="module")
def env():
    experience = subjmap.collect(make_pendulum(), 5000, seed=0, key="camera")
    fitted = subjmap.SubjectiveMap(embedding="are-encoder", validate=False).fit(experience)
    return subjmap.SubjectiveState(make_pendulum(), fitted)


@pytest.fixture(scope="module")
def episode(env):
    """Torque along the velocity, so that the pendulum reaches every angle and its top speed."""
    rows = [env.reset(seed=0)[0]]
    for _ in range(150):
        rows.append(env.step(2 * np.sign(rows[-1]["truth"][2:]))[0])
    assert all(row in env.observation_space for row in rows)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def test_state_is_unit_angle_and_unclipped_velocity(episode):
    states, truth = episode["camera"], episode["truth"]
    assert np.hypot(states[:, 0], states[:, 1]) == pytest.approx(1, abs=0.01)
    assert subjmap.score(states[:, :2], truth[:, :2]).r2 > 0.99
    slope = states[:, 2] @ truth[:, 2] / (truth[:, 2] @ truth[:, 2])
    assert states[5:, 2] / slope == pytest.approx(truth[5:, 2], abs=0.8)
    assert 0.4 < np.abs(states[:, 2]).max() < 1


def test_hindsight_reward_depends_on_angle_and_not_velocity(env, episode):
    assert episode["achieved_goal"].shape == episode["desired_goal"].shape == (151, 2)
    rewards = env.compute_reward(episode["achieved_goal"], episode["desired_goal"], {})
    angles = np.abs(np.arctan2(episode["truth"][:, 1], episode["truth"][:, 0]))
    assert set(rewards[angles < 0.08]) == {1}
    assert set(rewards[angles > 0.5]) == {0}
