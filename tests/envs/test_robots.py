"""What both environments promise: the Gymnasium interface, motion, and tasks."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import subjmap

both = pytest.mark.parametrize("name", ["ImageBot-v0", "RangeRoom-v0"])


def drive(name, script, seed=0, **settings):
    env = gym.make(name, **{"task": "explore", "actions": "all"} | settings)
    poses = subjmap.collect(env, script=script, seed=seed).infos["pose"]
    poses[:, :2] /= env.unwrapped.step_length
    return poses


@both
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings",
    [{}, {"task": "moving-goal", "continuous": True, "action_noise": 0.1, "sensor_noise": 0.05}],
)
def test_both_checkers_pass_without_warnings(name, settings):
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    check_env(gym.make(name, **settings).unwrapped)
    check_for_sb3(gym.make(name, **settings))


@both
@pytest.mark.parametrize("continuous", [False, True])
def test_moves_are_in_the_robots_own_frame(name, continuous):
    end = drive(name, "F2 L l4 F B2 R r2", continuous=continuous)[-1]
    assert end[:3] == pytest.approx([3, 0, math.pi / 4])


@both
def test_a_continuous_shift_with_a_turn_follows_an_arc(name):
    end = drive(name, [np.array([0.5, 7.0])], actions="drive", continuous=True, turn=60)[-1]
    assert end[:3] == pytest.approx([0.5 * math.cos(math.pi / 6), 0.25, math.pi / 3])


@pytest.mark.parametrize(("name", "last_free"), [("ImageBot-v0", 4), ("RangeRoom-v0", 9)])
def test_a_wall_leaves_the_pose_unchanged(name, last_free):
    experience = subjmap.collect(gym.make(name, task="explore"), script="F12")
    assert experience.infos["blocked"].tolist() == [False] * (last_free + 1) + [True] * (
        12 - last_free
    )
    assert np.array_equal(experience.observations[-1], experience.observations[last_free])


@both
def test_a_revisit_gives_the_very_same_observation(name):
    env = gym.make(name, task="explore", actions="all")
    observations = subjmap.collect(env, script="l3 F2 l4 F2 l4 F2 l4 F2 l").observations
    assert np.array_equal(observations[0], observations[-1])


@both
def test_action_noise_is_a_share_of_the_move(name):
    env = gym.make(name, task="explore", actions=["F", "l"], action_noise=0.1)
    poses = subjmap.collect(env, 600, seed=0, episode_steps=1)
    ends = poses.infos["pose"][1::2]
    shifts = ends[poses.actions == 0, :2] / env.unwrapped.step_length
    assert shifts.std(axis=0) == pytest.approx([0.1, 0.1], rel=0.15)
    assert np.degrees(ends[poses.actions == 1, 2]).std() == pytest.approx(2.25, rel=0.15)
    assert not ends[poses.actions == 0, 2].any()


@both
def test_sensor_noise_is_a_share_of_the_full_range(name):
    clean, noisy = (gym.make(name, sensor_noise=noise) for noise in (0, 0.02))
    error = noisy.reset(seed=0)[0].astype(float) - clean.reset()[0]
    assert error.std() / clean.observation_space.high.max() == pytest.approx(0.02, rel=0.15)


@both
def test_the_goal_pays_once_and_ends_the_episode(name):
    env = gym.make(name)
    env.reset(options={"pose": (0, 0), "goal": (2 * env.unwrapped.step_length, 0)})
    assert env.step(0)[1:4] == (0.0, False, False)
    *_, reward, terminated, truncated, info = env.step(0)
    assert (reward, terminated, truncated, info["is_success"]) == (1.0, True, False, True)


@both
def test_only_exploring_has_no_time_limit(name):
    def starts(**settings):
        return subjmap.collect(gym.make(name, **settings), 600, actions=[1]).starts.tolist()

    assert starts() == [0, 501]
    assert starts(time_limit=250) == [0, 251, 502]
    assert starts(task="explore") == [0]


@both
def test_a_moving_goal_is_shown_as_the_view_from_there(name):
    env = gym.make(name, task="moving-goal")
    episodes = [env.reset(seed=seed) for seed in range(20)]
    assert len({tuple(info["goal"]) for _, info in episodes}) > 10
    for seen, info in episodes:
        assert not info["is_success"]
        there, _ = env.reset(options={"pose": info["goal"]})
        assert np.array_equal(there["observation"], seen["desired_goal"])


@both
def test_random_starts_keep_to_the_grid_only_if_moves_do(name):
    def off_grid(**settings):
        start = drive(name, "F", start="random", **settings)[0, :2]
        return np.abs(start - start.round()).max()

    assert off_grid() < 1e-9 < off_grid(action_noise=0.1)


@both
def test_a_frame_shows_the_move(name):
    env = gym.make(name, render_mode="rgb_array")
    env.reset()
    before = env.render()
    env.step(0)
    assert before.shape == (384, 384, 3)
    assert (env.render() != before).any()


@both
@pytest.mark.parametrize(
    "setting",
    [
        {"actions": "fly"},
        {"actions": ["F", "F"]},
        {"step": 0},
        {"turn": math.nan},
        {"action_noise": -1},
        {"sensor_noise": "low"},
        {"task": "win"},
        {"start": (1e6, 0)},
        {"time_limit": 0.5},
    ],
)
def test_a_bad_setting_is_named(name, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        gym.make(name, **setting)


@both
def test_bad_actions_and_options_are_refused(name):
    env = gym.make(name).unwrapped
    for options in ({"pose": (1e6, 0)}, {"pose": (0, math.nan)}, {"place": (0, 0)}):
        with pytest.raises(ValueError, match=next(iter(options))):
            env.reset(options=options)
    for action in (-1, 8, 0.5, "F"):
        with pytest.raises(ValueError, match="unknown action"):
            env.step(action)
    with pytest.raises(ValueError, match="finite"):
        gym.make(name, actions="drive", continuous=True).unwrapped.step([0, math.nan])
