"""Claims about position on maps that cover only part of the world."""

import gymnasium as gym
import numpy as np
import pytest

import subjmap
from subjmap.evaluation.metrics import align
from subjmap.localization.localizer import iterate_beliefs
from tests.support import worlds
from tests.support.partial_worlds import LeftHalf


def fit_map(env, steps, seed):
    experience = subjmap.collect(env, steps, seed=seed)
    fitted = subjmap.SubjectiveMap(embedding="are-graph", validate=False).fit(experience)
    return fitted, experience.infos["pose"]


def measure_arrival_error(env, navigator, goal_pose, seed):
    """Return the final distance from the goal in steps, or NaN if the status is not "arrived"."""
    observation, info = env.reset(seed=seed)
    while (action := navigator.act(observation)) is not None:
        observation, *_, info = env.step(action)
    distance = np.linalg.norm((info["pose"] - goal_pose)[:2]) / env.unwrapped.step_length
    return distance if navigator.status == "arrived" else np.nan


def assert_arrivals_are_true(errors, min_count):
    assert np.isfinite(errors).sum() >= min_count
    assert np.nanmax(errors) <= 1.5


def test_symmetric_room_gives_no_false_arrival():
    settings = {"actions": "drive", "action_noise": 0.1, "task": "explore"}
    fitted, poses = fit_map(gym.make("RangeRoom-v0", **settings), 3000, seed=3)
    env = gym.make("RangeRoom-v0", **settings, start="random")
    errors = [
        measure_arrival_error(env, fitted.navigator(goal_step=row, seed=row), poses[row], row)
        for row in range(100, 3000, 250)
    ]
    assert_arrivals_are_true(errors, min_count=6)


def test_goal_images_on_sparse_map_give_no_false_arrival():
    env = worlds.make_env("cat", "sliding", view=32)
    fitted, errors = fit_map(env, 600, seed=1)[0], []
    for seed in range(25):
        image, info = env.reset(seed=100 + seed)
        try:
            navigator = fitted.navigator(goal_observation=image, seed=seed)
        except subjmap.NoPlanError:
            continue
        errors.append(measure_arrival_error(env, navigator, info["pose"], seed))
    assert len(errors) < 25
    assert_arrivals_are_true(errors, min_count=8)


def test_plans_in_noise_free_room_never_collide():
    env = gym.make("RangeRoom-v0", task="explore")
    fitted, poses = fit_map(env, 1000, seed=0)
    for start, goal in np.random.default_rng(0).choice(len(poses), (200, 2)):
        env.reset(options={"pose": poses[start]})
        plan = fitted.plan(fitted.states[start], fitted.states[goal])
        assert not any(env.step(action)[-1]["blocked"] for action in plan.actions)


@pytest.mark.parametrize(("episode_steps", "min_confident_fraction"), [(1, 0.3), (10, 0.5)])
def test_confident_beliefs_are_right_with_half_the_queries_outside(
    episode_steps, min_confident_fraction
):
    env = worlds.make_env("room", "sliding", beams=90, arena=14)
    fitted, poses = fit_map(LeftHalf(env), 800, seed=0)
    queries = subjmap.collect(env, 100 + 20 * episode_steps, seed=5, episode_steps=episode_steps)
    beliefs, positions = (
        list(iterate_beliefs(fitted.pipeline, queries)),
        queries.infos["pose"][:, :2],
    )
    states = align(fitted.states, poses[:, :2], np.array([belief.state for belief in beliefs]))
    is_wrong = np.linalg.norm(states - positions, axis=1) > 1.5 * env.unwrapped.step_length
    is_confident = np.array([belief.confidence > 0.9 and not belief.lost for belief in beliefs])
    assert is_wrong.mean() > 0.2
    assert is_confident[positions[:, 0] < 0].mean() > min_confident_fraction
    assert is_wrong[is_confident].mean() <= 0.01
    assert np.median([b.outside_probability for b in np.array(beliefs)[is_wrong]]) > 0.9
