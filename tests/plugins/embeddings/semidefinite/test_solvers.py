import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import helmert

from subjmap_plugins.embeddings.are import ActionRespectingEmbedding
from subjmap_plugins.embeddings.semidefinite import interior_point as interior_point
from subjmap_plugins.embeddings.semidefinite.formulations import DistanceForm, MultiplierForm
from subjmap_plugins.embeddings.semidefinite.interior_point import follow_central_path
from subjmap_plugins.embeddings.semidefinite.program import (
    Neighbours,
    Program,
    Solution,
    compute_residuals,
)
from subjmap_plugins.embeddings.semidefinite.reduction import merge_rows, reduce_program
from subjmap_plugins.embeddings.semidefinite.solvers import Cvxpy, InteriorPoint
from subjmap_plugins.embeddings.semidefinite.unfolding import unfold_program
from tests.support.exact_runs import ScriptedRun


def build_chain(actions, extra_pairs=(), extra_lengths=()):
    """Unit steps in a row, and any further bounds."""
    steps = np.arange(len(actions))[:, None] + [0, 1]
    pairs = np.vstack([steps, np.reshape(extra_pairs, (-1, 2))]).astype(int)
    lengths = np.concatenate([np.ones(len(steps)), extra_lengths])
    neighbours = Neighbours(pairs, lengths, np.zeros(len(actions), dtype=bool))
    return Program(len(actions) + 1, neighbours, np.column_stack([steps, actions]))


@st.composite
def draw_program(draw):
    actions = draw(st.lists(st.integers(0, 2), min_size=3, max_size=14))
    pair = st.lists(st.integers(0, len(actions)), min_size=2, max_size=2, unique=True)
    pairs = draw(st.lists(pair, max_size=4))
    return build_chain(actions, pairs, [draw(st.floats(0.3, 3)) for _ in pairs])


def test_a_chain_unfolds_into_a_line():
    assert InteriorPoint().solve(build_chain([0] * 10)).objective == pytest.approx(110, rel=1e-5)


def test_a_closed_chain_becomes_a_regular_polygon():
    states = unfold_program(build_chain([0] * 11, [(0, 11)], [1]), InteriorPoint(), None).states
    np.testing.assert_allclose(np.linalg.norm(states, axis=1), 0.5 / np.sin(np.pi / 12), atol=1e-3)


def test_bounds_that_can_all_be_met_need_no_iteration():
    attainable, slack = (
        InteriorPoint().solve(build_chain([0, 1], [(0, 2)], [bound])) for bound in (2**0.5, 3)
    )
    assert attainable.details["iterations"] == 0
    assert attainable.objective == pytest.approx(4 / 3)
    assert slack.objective == pytest.approx(2, rel=1e-5)


@given(draw_program())
def test_solutions_satisfy_the_unreduced_program(program):
    measured = compute_residuals(program, InteriorPoint().solve(program))
    assert measured.pop("duality_gap") < 1e-4
    assert max(measured.values()) < 1e-6


@given(draw_program())
def test_both_forms_reach_one_optimum(program):
    reduced = reduce_program(program, np.arange(program.rows))
    forms = [kind(reduced, helmert(program.rows).T) for kind in (DistanceForm, MultiplierForm)]
    first, second = (
        form.extract_solution(follow_central_path(form, form.create_initial_iterate(), 1e-7)[0])[1]
        for form in forms
    )
    assert first == pytest.approx(second, rel=1e-4)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
@pytest.mark.parametrize("rule", ["steps", "slides"])
def test_the_objective_agrees_with_cvxpy(rule, solver):
    experience = ScriptedRun("F4 L3 R2 B3").experience
    features = experience.observations.reshape(len(experience), -1) / 255
    program = ActionRespectingEmbedding(neighbours=rule).build_program(
        features, experience.transitions
    )
    solution, reference = InteriorPoint().solve(program), Cvxpy(solver).solve(program)
    assert solution.objective == pytest.approx(reference.objective, rel=5e-3)


def test_one_revisit_merges_all_that_follows_and_precedes_it():
    node_indices = merge_rows(9, np.array([[2, 5]]), build_chain([0] * 8).moves)
    np.testing.assert_array_equal(node_indices, np.arange(9) % 3)


def test_solution_with_large_residuals_is_rejected():
    class InfeasibleSolver:
        def solve(self, program):
            line = 2.0 * np.arange(program.rows) - 3
            return Solution(np.arange(4), np.outer(line, line), 20.0, {"solver": "infeasible"})

    with pytest.raises(ValueError, match="neighbour residual of 3"):
        unfold_program(build_chain([0] * 3), InfeasibleSolver(), None)


def test_cvxpy_refuses_a_large_program_and_names_the_alternative():
    with pytest.raises(ValueError, match="solver='interior-point'"):
        Cvxpy().solve(build_chain([0] * 200))


def test_starting_in_single_precision_reaches_the_same_optimum(monkeypatch):
    program = build_chain(np.random.default_rng(0).integers(3, size=40), [(0, 25), (7, 40)], [1, 2])
    double = InteriorPoint().solve(program)
    monkeypatch.setattr(interior_point, "LARGE_SYSTEM_UNKNOWNS", 0)
    mixed = InteriorPoint().solve(program)
    assert mixed.objective == pytest.approx(double.objective, rel=1e-3)
    measured = compute_residuals(program, mixed)
    assert max(measured["action_residual"], measured["neighbour_residual"]) < 1e-6
