import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjmap.data.transitions import Transitions
from subjmap.geometry.motions import Motions
from subjmap_plugins.embeddings.pose_graph.least_squares import (
    Equations,
    build_difference_matrix,
    solve_least_squares,
)
from subjmap_plugins.embeddings.pose_graph.rotation_residuals import estimate_rotation_residuals
from subjmap_plugins.embeddings.pose_graph.submaps import Submaps
from subjmap_plugins.embeddings.pose_graph.trajectory import HEADING, Trajectory


def create_transitions(steps, starts=(0,)):
    return Transitions(np.zeros(steps, dtype=int), np.array(starts))


@given(st.integers(2, 200), st.integers(0, 2**16))
def test_sparse_solver_matches_dense_least_squares(size, seed):
    rng = np.random.default_rng(seed)
    links = np.arange(size - 1)[:, None] + [0, 1], rng.integers(size, size=(size, 2))
    chain, constraints = (
        Equations(
            build_difference_matrix(each, size),
            rng.normal(size=(len(each), 2)),
            rng.uniform(1, 9, len(each)),
        )
        for each in links
    )
    roots = np.sqrt(np.concatenate([chain.weights, constraints.weights]))[:, None]
    matrix = np.vstack([chain.matrix.toarray(), constraints.matrix.toarray()])
    expected = np.linalg.lstsq(
        roots * matrix, roots * np.vstack([chain.residuals, constraints.residuals])
    )[0]
    found = solve_least_squares(chain, constraints, max_iterations=200)
    np.testing.assert_allclose(found - found.mean(axis=0), expected, atol=0.01)


def test_dead_reckoning_traces_square_and_skips_blocked_moves():
    transitions = Transitions(np.array([0, 1, 0, 0, 1, 0, 1, 0]), np.array([0]))
    motions = Motions(np.array([[1.0, 0], [0, 0]]), turns=np.array([0, np.pi / 2]))
    trajectory = Trajectory(transitions, motions, moved=np.array([1.0, 1, 0, 1, 1, 1, 1, 1]))
    corners = [(1, 0), (1, 0), (1, 1), (0, 1), (0, 0)]
    np.testing.assert_allclose(trajectory.poses[[1, 3, 4, 6, 8], :2], corners, atol=1e-12)


def test_relative_variance_grows_with_lag_and_falls_at_loop_closure():
    submaps = Submaps(create_transitions(1000, starts=(0, 900)), np.arange(1002))
    rng = np.random.default_rng(0)
    pairs = np.array([[0, 800], [8, 808], [100, 500], [100, 950]])
    _, beside, across, disconnected = submaps.estimate_relative_variance(pairs, pairs[:1], rng)
    assert 2 * beside < across < 600
    assert disconnected == np.inf


@pytest.fixture
def spinning():
    """A trajectory with noisy headings, and the true headings."""
    rng = np.random.default_rng(0)
    headings = np.cumsum(np.pi / 2 + rng.normal(0, 0.15, 601))
    trajectory = Trajectory(
        create_transitions(600), Motions(np.zeros((1, 0)), np.array([np.pi / 2])), np.ones(600)
    )
    trajectory.poses[:, HEADING] = headings + rng.normal(0, 0.06, 601)
    return trajectory, headings


def test_rotation_residuals_are_more_accurate_than_initial_headings(spinning):
    trajectory, headings = spinning
    waves = np.exp(1j * headings[:, None] * [1, 2, 3]) / [1, 2, 3]
    features = waves.view(float) + np.random.default_rng(1).normal(0, 0.01, (601, 6))
    errors = estimate_rotation_residuals(trajectory, features, np.ones(601, bool)).angles - (
        np.diff(headings) - np.pi / 2
    )
    assert errors.std() < 0.5 * (np.diff(trajectory.poses[:, HEADING] - headings)).std()


def test_uninformative_features_give_no_rotation_residuals(spinning):
    assert (
        estimate_rotation_residuals(
            spinning[0], np.random.default_rng(1).normal(size=(601, 16)), np.ones(601, bool)
        )
        is None
    )
