"""Score the agreement of poses and features, to select among solutions without ground truth."""

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap_plugins.embeddings.pose_graph.registration import COMPONENT_SPACING_STEPS
from subjmap_plugins.embeddings.pose_graph.revisits import (
    LONG_LAG_STEPS,
    SAME_VISIT_STEPS,
    Revisits,
)
from subjmap_plugins.embeddings.pose_graph.trajectory import Trajectory

HORIZON_STEPS = 4
MAX_QUERY_ROWS = 2000
COINCIDENT_STEPS, NEARBY_STEPS = 0.5, 1.5
"""Distances between states."""
SIMILAR_FEATURE_STEPS = 1.25
"""Features are similar within the feature distance of this many steps."""
NEIGHBOUR_COUNT = 8
MIN_CASES = 10
MIN_BASELINE_FAILURE_RATE = 0.3


def score_consistency(
    trajectory: Trajectory, labels: Array, revisits: Revisits, step_changes: Array
) -> float:
    """Predict each pose by dead reckoning from a few steps before, and compare with the features.

    Coincident poses must have similar features, which a folded map violates. Matched features must
    have a nearby pose, which a drifting map violates. The score is the lower of the two success
    rates, corrected for the rate of random pairs. A test with too few cases is omitted. Rows
    are compared only within the components that (T,) ``labels`` give.
    """
    states, predicted = (
        np.column_stack([each, COMPONENT_SPACING_STEPS * labels])
        for each in (trajectory.compute_states(), _predict_states(trajectory))
    )
    rows, matches = _find_matched_rows(revisits)
    is_connected = labels[rows] == labels[matches]
    rows, matches = rows[is_connected], matches[is_connected]
    query_rows, nearest_rows = _find_coincident_rows(predicted, states, revisits.is_valid)

    def compute_nearby_rate(others: Array) -> float:
        is_near = np.linalg.norm(predicted[rows] - states[others], axis=1) < NEARBY_STEPS
        return len(np.unique(rows[is_near])) / len(np.unique(rows))

    def compute_similar_rate(others: Array) -> float:
        changes = np.linalg.norm(revisits.features[query_rows] - revisits.features[others], axis=1)
        return float(np.mean(changes < SIMILAR_FEATURE_STEPS * step_changes[query_rows]))

    score = 1.0
    for compute_rate, cases, others in (
        (compute_nearby_rate, np.unique(rows), matches),
        (compute_similar_rate, query_rows, nearest_rows),
    ):
        if len(cases) >= MIN_CASES:
            baseline = compute_rate(np.random.default_rng(0).permutation(others))
            # In a small world nearly any pair passes, which would amplify a few failures.
            baseline_failures = max(1 - baseline, MIN_BASELINE_FAILURE_RATE)
            score = min(score, 1 - (1 - compute_rate(others)) / baseline_failures)
    return max(score, 0.0)


def _predict_states(trajectory: Trajectory) -> Array:
    transitions, states = trajectory.transitions, trajectory.compute_states()
    moves = (trajectory.moved[:, None] * trajectory.compute_moves())[~trajectory.is_cut]
    rows = transitions.source[~trajectory.is_cut]
    for _ in range(HORIZON_STEPS):
        states[rows + 1] = trajectory.motions.apply_moves(states[rows], moves)
    return states


def _find_matched_rows(revisits: Revisits) -> tuple[Array, Array]:
    """Return rows with a reliable match from another visit, beside each of their candidates."""
    rows, matches = np.vstack([revisits.pairs, revisits.pairs[:, ::-1]]).T
    lags = np.abs(rows - matches)
    usable = (lags > SAME_VISIT_STEPS) & (rows % _compute_stride(len(revisits.features)) == 0)
    is_reliable = usable & np.tile(revisits.is_reliable, 2)
    # Dead reckoning alone satisfies recent matches, so they count only without distant ones.
    is_distant = lags > LONG_LAG_STEPS
    usable &= is_distant | ~np.isin(rows, rows[is_reliable & is_distant])
    chosen = usable & np.isin(rows, rows[is_reliable])
    return rows[chosen], matches[chosen]


def _find_coincident_rows(predicted: Array, states: Array, is_valid: Array) -> tuple[Array, Array]:
    """Return rows whose predicted state coincides with another visit's, and that visit's row."""
    valid_rows = np.flatnonzero(is_valid)
    rows = valid_rows[:: _compute_stride(len(states))]
    distances, found = KDTree(states[valid_rows]).query(predicted[rows], NEIGHBOUR_COUNT)
    others = valid_rows.take(found, mode="clip")
    coincides = (distances < COINCIDENT_STEPS) & (np.abs(others - rows[:, None]) > SAME_VISIT_STEPS)
    has_case = coincides.any(axis=1)
    return rows[has_case], others[has_case, coincides[has_case].argmax(axis=1)]


def _compute_stride(row_count: int) -> int:
    return -(-row_count // MAX_QUERY_ROWS)
