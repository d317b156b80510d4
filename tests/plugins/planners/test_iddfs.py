import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import subjmap
from subjmap_plugins.action_models.procrustes import Procrustes
from subjmap_plugins.planners.iddfs import IterativeDeepening

SHIFTS = np.array([(1.0, 0), (-1, 0), (0, 1), (0, -1)])
CELLS = st.tuples(st.integers(-8, 8), st.integers(-8, 8))


def create_planner(states, actions, blocked=None, **settings):
    """A function from two states to the actions between them."""
    transitions = subjmap.Transitions(np.array(actions), np.array([0]))
    embedded = subjmap.Embedded(states, blocked=blocked)
    model = Procrustes().fit(embedded, transitions)
    planner = IterativeDeepening(**settings).fit(embedded, transitions, model)
    labels = np.array(transitions.action_set.labels)
    return lambda *ends: labels[planner.plan(*np.array(ends, dtype=float), model).argmax(axis=1)]


def create_sliding_planner(actions, blocked=None, **settings):
    moves = SHIFTS[actions] * (1 if blocked is None else 1 - blocked[:, None])
    return create_planner(np.vstack([[0, 0], moves]).cumsum(axis=0), actions, blocked, **settings)


@given(CELLS, CELLS)
def test_plans_in_the_open_are_shortest(start, goal):
    actions = create_sliding_planner([0, 0, 2, 2, 1, 1, 3, 3])(start, goal)
    np.testing.assert_allclose(start + SHIFTS[actions].sum(axis=0), goal)
    assert len(actions) == np.abs(np.subtract(goal, start)).sum()


def test_plan_avoids_known_wall():
    actions = [0, 2, 0, 3, 3, 1, 1, 2, 0]
    plan = create_sliding_planner(actions, blocked=np.eye(len(actions))[0])
    assert plan((0, 0), (1, 0)).tolist() in ([2, 0, 3], [3, 0, 2])


def test_no_short_cut_is_taken_unless_the_recording_closed_a_loop():
    comb = [0, 0, 2, 2, 3, 3, 1, 2, 2]
    assert len(create_sliding_planner(comb)((2, 2), (1, 2))) == 5
    assert len(create_sliding_planner([*comb, 3, 0])((2, 2), (1, 2))) == 1


def test_plan_on_circle_takes_shorter_arc():
    angles = np.pi / 6 * np.array([*range(13), 11, 10, 9])
    ring = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    plan = create_planner(ring, [0] * 12 + [1] * 3)
    assert plan(ring[4], ring[1]).tolist() == [1] * 3
    assert plan(ring[11], ring[1]).tolist() == [0] * 2
    with pytest.raises(subjmap.NoPlanError, match="from any recorded state"):
        plan(ring[0], (0, 0))


@pytest.mark.parametrize(
    ("settings", "reason"), [({"max_depth": 5}, "max_depth"), ({"max_visits": 3}, "max_visits")]
)
def test_error_names_exceeded_bound(settings, reason):
    with pytest.raises(subjmap.NoPlanError, match=reason):
        create_sliding_planner([0, 2, 1, 3], **settings)((0, 0), (6, 6))


def test_irreversible_action_raises_no_plan():
    with pytest.raises(subjmap.NoPlanError):
        create_planner(np.arange(6.0)[:, None], [0] * 5)([4], [1])


def test_invalid_bounds_are_rejected():
    with pytest.raises(ValueError, match="max_depth"):
        IterativeDeepening(max_depth=-1)


def test_plan_keeps_to_recorded_states_once_an_obstacle_was_met():
    loop = [0] * 4 + [2] * 4 + [1] * 4 + [3] * 4
    assert len(create_sliding_planner(loop)((2, 0), (2, 4))) == 4
    blocked = np.eye(len(loop) + 1)[-1]
    assert len(create_sliding_planner([*loop, 3], blocked)((2, 0), (2, 4))) == 8
