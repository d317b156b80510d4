from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import subjmap
from subjmap.navigation.navigator import Navigator
from subjmap_plugins.planners.control.predictive import PredictiveController
from tests.support.dynamic_worlds import (
    CAR_STEP,
    PENDULUM_RADIUS,
    WORLDS,
    IdentityEmbedding,
    Room,
    create_embedded,
    fit_world,
    record_world,
    run_navigator,
)


@pytest.mark.parametrize("name", ["sliding", "sticking", "momentum", "delay", "stale"])
def test_navigator_goes_round_a_thin_wall(name):
    env = WORLDS[name]()
    for seed, (start, goal) in enumerate([([6, 2], [8.5, 2]), ([12, 1], [5, 6]), ([1, 1], [4, 4])]):
        navigator = fit_world(name).navigator(goal_observation=goal, seed=seed)
        run_navigator(navigator, env, env.reset(seed=seed, options={"start": start})[0], 90)
        assert navigator.status == "arrived"
        assert np.linalg.norm(env.position - goal) < 0.5


def test_navigator_reroutes_at_a_wall_that_the_map_lacks():
    env = Room()
    env.door_y = -1
    embedding = IdentityEmbedding(env.state_space)
    fitted = subjmap.SubjectiveMap(features="raw", embedding=embedding, validate=False)
    fitted.fit(subjmap.collect(env, 3000, seed=0))
    env.door_y = 5
    navigator = fitted.navigator(goal_observation=[10.0, 2.0], seed=0)
    run_navigator(navigator, env, env.reset(seed=0, options={"start": [4, 2]})[0], 200)
    assert navigator.status == "arrived"
    assert np.linalg.norm(env.position - [10, 2]) < 0.5


def test_navigator_gives_up_behind_a_closed_door():
    env, navigator = Room(), fit_world("sliding").navigator(goal_observation=[10.0, 2.0], seed=0)
    env.door_y = np.inf
    run_navigator(navigator, env, env.reset(seed=0, options={"start": [4, 2]})[0], 1500)
    assert navigator.status == "unreachable"


def test_route_follower_detects_a_cycle_without_progress():
    pipeline = fit_world("sliding").pipeline
    policy = pipeline.planner.make_policy(np.array([10.0, 2.0]), pipeline.action_model)
    with pytest.raises(subjmap.NoPlanError, match="obstructed"):
        for state in np.tile([[3.0, 6.0], [3.0, 8.0]], (300, 1)):
            policy.act(state)


def test_goal_that_is_barely_foreign_to_the_encoder_is_refused():
    fitted = fit_world("sliding")
    goal = fitted.states[fitted.states[:, 0].argmax()] + [3.5, 0]
    assert 0 < fitted.pipeline.density.measure(goal).foreign_log_odds < 2
    with pytest.raises(subjmap.NoPlanError, match="matches no mapped state"):
        fitted.navigator(goal_observation=goal)


def test_navigator_does_not_arrive_at_a_goal_outside_the_map():
    env, navigator = Room(), fit_world("sliding").navigator([30.0, 2.0], seed=0)
    run_navigator(navigator, env, env.reset(seed=0)[0], 20)
    assert navigator.status == "unreachable"


def test_navigator_does_not_arrive_where_only_the_encoded_configuration_matches():
    experience = record_world("sliding")
    # The third feature is constant, except in the goal image and one recorded frame.
    observations = np.pad(experience.observations, ((0, 0), (0, 1)))
    observations[500, 2] = 3.0
    embedded = create_embedded(experience.observations, subjmap.StateSpace(2))
    encoder = replace(embedded.encoder, feature_mean=np.zeros(3), projection=np.eye(3, 2))
    embedding = SimpleNamespace(embed=lambda *arguments: replace(embedded, encoder=encoder))
    fitted = subjmap.SubjectiveMap(features="raw", embedding=embedding, validate=False)
    fitted.fit(subjmap.Experience(observations, experience.actions, starts=experience.starts))
    for third_feature, status in [(0.0, "moving"), (3.0, "arrived")]:
        navigator = fitted.navigator(goal_observation=observations[500], seed=0)
        navigator.act(np.append(observations[500, :2], third_feature))
        assert navigator.status == status


def test_hold_goal_swings_a_pendulum_up_and_balances_it():
    env = WORLDS["pendulum"]()
    env.reset(seed=0)
    env.unwrapped.state = np.array([np.pi, 0])
    navigator = fit_world("pendulum").navigator(
        goal_observation=[PENDULUM_RADIUS, 0], hold_goal=True
    )
    actions, total_reward, _ = run_navigator(navigator, env, [-PENDULUM_RADIUS, 0], 200)
    assert len(actions) == 200 and navigator.status == "arrived"
    assert total_reward > -400
    assert np.cos(env.unwrapped.state[0]) > np.cos(0.08)


def test_navigator_builds_momentum_to_climb_a_hill():
    env, goal = WORLDS["mountain-car"](), record_world("mountain-car").observations.max(axis=0)
    assert goal[0] * CAR_STEP > -0.1  # Full throttle from the valley stops short of this.
    navigator = fit_world("mountain-car").navigator(goal_observation=goal)
    run_navigator(navigator, env, env.reset(seed=1)[0], 200)
    assert navigator.status == "arrived"
    assert env.unwrapped.state[0] / CAR_STEP == pytest.approx(goal[0], abs=1)


def test_predictive_control_parks_a_unicycle():
    env, fitted, goal = WORLDS["unicycle"](), fit_world("unicycle"), np.array([5.0, 5, -2, 0])
    pipeline = fitted.pipeline
    assert isinstance(
        pipeline.planner.make_policy(goal, pipeline.action_model), PredictiveController
    )
    navigator = fitted.navigator(goal_observation=goal)
    run_navigator(navigator, env, env.reset(seed=0, options={"start": [2, 2, 0]})[0], 100)
    assert navigator.status == "arrived"
    assert np.linalg.norm(env.pose[:2] - goal[:2]) < 1 and np.cos(env.pose[2]) < -0.85


def test_policy_crosses_a_slippery_lake_nearly_optimally():
    env, successes = WORLDS["frozen-lake"](), []
    for seed in range(60):
        navigator = fit_world("frozen-lake").navigator(goal_observation=[3.0, 3.0], seed=seed)
        run_navigator(navigator, env, env.reset(seed=seed)[0], 500)
        assert (navigator.status == "arrived") == (env.unwrapped.s == 15)
        successes.append(navigator.status == "arrived")
    assert np.mean(successes) > 0.7  # The optimum is 14 / 17.


@pytest.mark.parametrize(
    ("name", "start", "goal", "max_length"),
    [("sliding", [5.0, 2], [9.0, 2], 26), ("cliff-walking", [3.0, 0], [2.0, 5], 6)],
)
def test_open_loop_plan_ends_at_the_goal(name, start, goal, max_length):
    env, plan = WORLDS[name](), fit_world(name).plan(start, goal)
    env.reset(seed=0, options={"start": start})
    for action in plan.actions:
        observation, *_ = env.step(action)
    assert len(plan) <= max_length
    assert np.linalg.norm(observation - goal) < 0.7


def test_policy_failures_do_not_accumulate_while_the_goal_is_held():
    pipeline, goal = fit_world("sliding").pipeline, np.array([4.0, 4.0])
    policy, calls = pipeline.planner.make_policy(goal, pipeline.action_model), count(1)

    def act(state):
        if next(calls) % 25 == 0:
            raise subjmap.NoPlanError("obstructed")
        return policy.act(state)

    planner = SimpleNamespace(make_policy=lambda *_: SimpleNamespace(act=act))
    env, navigator = Room(), Navigator(replace(pipeline, planner=planner), goal, hold_goal=True)
    run_navigator(navigator, env, env.reset(seed=0, options={"start": [3, 3]})[0], 165)
    assert navigator.status == "arrived"
