import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

import subjmap
from subjmap.navigation.active_localization import find_disambiguating_actions
from subjmap.navigation.navigator import Navigator
from subjmap.navigation.obstacles import ObstacleOverlay
from tests.support import grid_worlds
from tests.support.aliased_worlds import TILE_CENTRES
from tests.support.known_maps import get_known_map, make_env


def run_navigator(env, navigator, seed=0, **options):
    observation, info = env.reset(seed=seed, options=options or None)
    poses = [info["pose"]]
    while (action := navigator.act(observation)) is not None:
        assert env.action_space.contains(action)
        observation, *_, info = env.step(action)
        poses.append(info["pose"])
    return np.array(poses)


@pytest.mark.parametrize("name", ["photograph", "room", "driving", "steering"])
def test_navigator_reaches_recorded_steps_from_unknown_starts(name):
    known, env = get_known_map(name), make_env(name)
    for seed, goal in enumerate(range(50, 1500, 120)):
        navigator = known.fitted.navigator(goal_step=goal, seed=seed)
        poses = run_navigator(env, navigator, seed)
        assert navigator.status == "arrived"
        assert known.errors(known.fitted.states[goal], poses[-1]) < 1.5
        assert navigator.act(known.experience.observations[0]) is None


@pytest.mark.parametrize("name", ["room", "driving", "steering"])
def test_navigator_reaches_goal_image_behind_wall(name):
    known, env = get_known_map(name), make_env(name)
    image, _ = env.reset(seed=1, options={"pose": (1.5, -3, 0)})
    poses = run_navigator(
        env, known.fitted.navigator(goal_observation=image, seed=0), pose=(-2, -3, 0)
    )
    assert np.linalg.norm(poses[-1, :2] - (1.5, -3)) < 1.5
    assert np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).sum() < 18


def test_navigator_avoids_unmapped_obstacle():
    known, env = get_known_map("photograph"), make_env("photograph")
    navigator = known.fitted.navigator([3.0, 0], seed=0)
    observation, info = env.reset(seed=0, options={"pose": (-3 * known.step, 0, 0)})
    collision_count = 0
    while (action := navigator.act(observation)) is not None:
        target = known.states(info["pose"])[0] + known.motions.shifts[action]
        if np.abs(target).max() < 1.4:
            collision_count += 1
        else:
            observation, *_, info = env.step(action)
    assert navigator.status == "arrived"
    assert known.errors(navigator.goal, info["pose"]) < 1.5
    assert 0 < collision_count < 15


def test_last_action_overrides_returned_action():
    known, env = get_known_map("photograph"), make_env("photograph")
    navigator = known.fitted.navigator([4.0, 0], seed=0)
    observation, info = env.reset(seed=0, options={"pose": (0, 0, 0)})
    assert navigator.act(observation) == 0
    for _ in range(3):
        observation, *_, info = env.step(1)
        navigator.act(observation, last_action=1)
        assert known.errors(navigator.belief.state, info["pose"]) < 0.4
    assert navigator.plan.actions.count(0) == 6


@pytest.mark.parametrize("alias", [0, 1])
def test_navigator_disambiguates_before_arriving(alias):
    known, env = get_known_map("twins"), make_env("twins")
    navigator = known.fitted.navigator(TILE_CENTRES[0], seed=0)
    poses = run_navigator(env, navigator, pose=(*np.multiply(known.step, TILE_CENTRES[alias]), 0))
    assert navigator.status == "arrived"
    assert known.errors(navigator.goal, poses[-1]) < 1.5


def test_disambiguating_actions_leave_repeated_tile():
    pipeline = get_known_map("twins").fitted.pipeline
    first, second = np.array(TILE_CENTRES, dtype=float)
    assert 3 <= len(find_disambiguating_actions(pipeline, first, second)) <= 9
    assert not len(find_disambiguating_actions(pipeline, first, first))


def test_navigator_arrives_when_every_observation_is_aliased():
    experience = grid_worlds.symbol_room(seed=0, steps=5000)
    fitted, cells = subjmap.SubjectiveMap().fit(experience), experience.infos["pose"].astype(int)
    observations = dict(zip(map(tuple, cells), experience.observations, strict=True))
    for goal, cell in enumerate(list(observations)[::4]):
        navigator = fitted.navigator(goal_step=100 * goal, seed=0)
        while (action := navigator.act(observations[cell])) is not None:
            target = tuple(np.add(cell, grid_worlds.COMPASS[action]))
            cell = target if target in observations else cell
        assert (navigator.status, cell) == ("arrived", tuple(cells[100 * goal]))


def test_status_reports_cause_of_failure():
    fitted = get_known_map("photograph").fitted
    off_the_map = fitted.navigator([40.0, 0], seed=0)
    assert len(run_navigator(make_env("photograph"), off_the_map)) < 10
    assert off_the_map.status == "unreachable"
    foreign = fitted.navigator(goal_step=0, seed=0)
    run_navigator(make_env("photograph", image=np.random.default_rng(0).random((30, 30))), foreign)
    assert foreign.status == "lost"


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({}, "exactly one"),
        ({"goal_state": [0, 0], "goal_step": 0}, "exactly one"),
        ({"goal_step": 10**6}, "recorded rows"),
        ({"goal_step": 1.5}, "recorded rows"),
        ({"goal_state": [0, 0, 0]}, "2 finite"),
        ({"goal_observation": np.zeros(3)}, "shape"),
    ],
)
def test_navigator_rejects_invalid_goal(goal, message):
    with pytest.raises(ValueError, match=message):
        get_known_map("photograph").fitted.navigator(**goal)


@pytest.mark.parametrize("name", ["goal_tolerance", "timeout_steps", "particle_count"])
@pytest.mark.parametrize("value", [0, -1, "3", np.nan])
def test_navigator_rejects_invalid_setting(name, value):
    with pytest.raises(ValueError, match=name):
        get_known_map("photograph").fitted.navigator(goal_step=0, **{name: value})


@pytest.mark.parametrize(
    ("name", "tolerance", "min_error"), [("photograph", 5, 2), ("steering", 0.8, 0)]
)
def test_goal_tolerance_bounds_final_distance(name, tolerance, min_error):
    known = get_known_map(name)
    goal = known.states((4 * known.step, 2 * known.step, 0))[0]
    navigator = known.fitted.navigator(goal, goal_tolerance=tolerance, seed=0)
    poses = run_navigator(make_env(name), navigator, pose=(-4 * known.step, 0, 0))
    assert navigator.status == "arrived"
    assert min_error <= known.errors(goal, poses[-1]) <= tolerance


def test_timeout_steps_limits_action_count():
    known = get_known_map("photograph")
    navigator = known.fitted.navigator([4.0, 0], timeout_steps=3, particle_count=500, seed=0)
    poses = run_navigator(make_env("photograph"), navigator, pose=(-4 * known.step, 0, 0))
    assert (navigator.status, len(poses) - 1) == ("timeout", 3)
    assert len(navigator.belief.particles) >= 499


def test_pickled_navigator_continues_identically():
    known, env = get_known_map("photograph"), make_env("photograph")
    original = known.fitted.navigator(goal_observation=known.experience.observations[900], seed=0)
    observation, *_ = env.step(original.act(env.reset(seed=0)[0]))
    restored = pickle.loads(pickle.dumps(original))
    assert restored.belief.nearest == original.belief.nearest
    while (action := original.act(observation)) is not None:
        assert restored.act(observation) == action
        observation, *_ = env.step(action)
    assert "status='arrived'" in repr(original)


@pytest.mark.parametrize("provides", [{"rigid"}, set()])
def test_only_rigid_models_learn_obstacles_from_short_moves(provides):
    pipeline = get_known_map("photograph").fitted.pipeline
    model = copy.copy(pipeline.action_model)
    model.provides = provides
    overlay, start = ObstacleOverlay(replace(pipeline, action_model=model)), np.zeros(2)
    for _ in range(2):
        overlay.record_move(start, np.array([1.0, 0]), start)
    successor = overlay.current.predict(start[None], pipeline.action_set.encode(0))[0]
    np.testing.assert_allclose(successor, [0 if provides else 1, 0])


def test_occasional_planner_failures_do_not_make_a_goal_unreachable():
    class UnreliablePlanner:
        call_count = 0

        def plan(self, start, goal, model):
            self.call_count += 1
            if self.call_count % 2:
                raise subjmap.NoPlanError("the search met its bound")
            return pipeline.planner.plan(start, goal, model)[:2]

    known, env = get_known_map("photograph"), make_env("photograph")
    pipeline, planner = known.fitted.pipeline, UnreliablePlanner()
    navigator = Navigator(replace(pipeline, planner=planner), np.array([4.0, 4.0]), seed=0)
    observation, _ = env.reset(seed=0, options={"pose": (-4 * known.step, -4 * known.step, 0)})
    while (action := navigator.act(observation)) is not None:
        observation, *_ = env.step(action)
    assert navigator.status == "arrived"
    assert planner.call_count > 10
