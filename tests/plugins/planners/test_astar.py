import numpy as np
import pytest

import subjmap
from subjmap.geometry.motions import Motions
from subjmap_plugins.action_models.rigid import RigidMotions
from subjmap_plugins.planners.astar import AStar
from tests.support.known_maps import DRIVING, SLIDING, TURN, get_known_map


def test_plans_in_free_space_are_near_optimal():
    """The heuristic is weighted, so a rare plan is 2 steps longer than the shortest."""
    fitted, excess_steps = get_known_map("photograph").fitted, []
    for start, goal in [*np.random.default_rng(0).integers(-4, 5, (200, 2, 2)), [(2, 2), (-3, -1)]]:
        plan = fitted.plan(start, goal)
        np.testing.assert_allclose(plan.states[-1], goal, atol=1e-9)
        excess_steps.append(len(plan) - np.abs(np.subtract(goal, start)).sum())
    assert max(excess_steps) <= 2
    assert np.count_nonzero(excess_steps) <= 1


@pytest.mark.parametrize("name", ["room", "driving", "steering"])
def test_a_plan_goes_through_the_door(name):
    known = get_known_map(name)
    start, goal = known.states([(-1.5, -3, 0), (1.5, -3, 0)])
    plan = known.fitted.plan(start, goal)
    x, y = plan.states[:, :2].T
    assert y[np.argmax(x > 0)] > 1.9
    assert np.linalg.norm(plan.states[-1] - goal) < 1.3
    assert np.hypot(np.diff(x), np.diff(y)).sum() < 17


def test_on_a_grid_only_the_cells_that_were_left_are_passable():
    cells = np.array([(0, 0), (0, 1), (1, 1), (2, 1), (2, 0)], dtype=float)
    states = np.tile(np.vstack([cells, cells[-2:0:-1]]), (2000, 1))
    actions = (np.diff(states, axis=0) @ SLIDING.shifts.T).argmax(axis=1)
    transitions = subjmap.Experience(states, actions).transitions
    embedded = subjmap.Embedded(states)
    model = RigidMotions().fit(embedded, transitions)
    assert len(AStar().fit(embedded, transitions, model).plan(cells[0], cells[-1], model)) == 4


def test_a_goal_off_the_map_is_refused():
    with pytest.raises(subjmap.NoPlanError, match="steps from the nearest mapped state"):
        get_known_map("room").fitted.plan((0, 3), (30, 0))


def test_a_goal_in_a_closed_room_is_unreachable():
    known = get_known_map("photograph")
    elsewhere = subjmap.Experience(
        known.experience.observations[:, ::-1],
        known.experience.actions,
        infos={"pose": known.experience.infos["pose"] + (20 * known.step, 0, 0, 0)},
    )
    both = subjmap.Experience.concatenate([known.experience, elsewhere])
    embedded = known.fitted.embedded
    blocked = np.tile(embedded.blocked, 2)
    apart = subjmap.Embedded(known.states(both.infos["pose"]), None, embedded.motions, blocked)
    model = RigidMotions().fit(apart, both.transitions)
    planner = AStar().fit(apart, both.transitions, model)
    with pytest.raises(subjmap.NoPlanError, match="unreachable"):
        planner.plan(np.zeros(2), np.array([20.0, 0]), model)


def test_the_search_is_bounded():
    pipeline = get_known_map("room").fitted.pipeline
    planner = AStar(max_states=10).fit(
        pipeline.embedded, pipeline.transitions, pipeline.action_model
    )
    with pytest.raises(subjmap.NoPlanError, match="max_states"):
        planner.plan(np.array([-1.5, -3]), np.array([1.5, -3]), pipeline.action_model)
    with pytest.raises(ValueError, match="at least 1"):
        AStar(max_states=0)


def test_a_plan_returns_along_episodes_that_only_led_outwards():
    rng, actions = np.random.default_rng(0), np.zeros(120, dtype=int)
    actions[:2] = 2, 3  # Every action occurs; the reverse is never taken.
    states = [
        DRIVING.compose_states(positions, headings, 0 * headings)
        for offset in rng.uniform(-12, 12, 150)
        for headings in [np.r_[0, TURN, np.zeros(119)]]
        for positions in [np.column_stack([np.r_[0, 0, 0:119], np.full(121, offset)])]
    ]
    episode = subjmap.Experience(np.zeros((121, 1)), actions)
    transitions = subjmap.Experience.concatenate([episode] * len(states)).transitions
    motions = Motions(DRIVING.shifts[[0, 2, 3]], DRIVING.turns[[0, 2, 3]], heading_radius=2.5)
    embedded = subjmap.Embedded(np.vstack(states), motions=motions)
    model = RigidMotions().fit(embedded, transitions)
    planner = AStar(max_states=50_000).fit(embedded, transitions, model)
    state, goal = states[0][110], states[0][10]
    for vector in planner.plan(state, goal, model):
        state = model.predict(state[None], vector)[0]
    assert np.linalg.norm(state - goal) < 1.3
