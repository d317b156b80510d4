"""Refine an approximately correct map by locally linear interpolation between visits.

Treating a match as zero displacement shrinks the map unevenly. If a feature vector is an affine
combination of its neighbours, its pose is the same combination of their poses, as in locally
linear embedding (Roweis and Saul, 2000), and that constraint is unbiased.
"""

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, split_blocks
from subjmap_plugins.embeddings.pose_graph.least_squares import Equations, build_combination_matrix
from subjmap_plugins.embeddings.pose_graph.revisits import SAME_VISIT_STEPS, Revisits
from subjmap_plugins.embeddings.pose_graph.trajectory import Trajectory

CANDIDATE_COUNT = 20
NEIGHBOUR_COUNT = 12
MAX_DISTANCE_STEPS = 1.5
"""Rows farther apart on the map are not interpolated."""
RIDGE = 0.01
MIN_VARIANCE = 0.005
VARIANCE_PER_RECONSTRUCTION_ERROR = 0.15
OUTLIER_CHI_SQUARE = 18.0
"""The scale of the robust kernel."""


def refine_poses(
    trajectory: Trajectory, revisits: Revisits, step_changes: Array, max_iterations: int
) -> None:
    """Take one Gauss-Newton step on odometry and the interpolation constraints."""
    rows, states = np.flatnonzero(revisits.is_valid), trajectory.compute_states()
    ranks = range(1, min(CANDIDATE_COUNT, len(rows)) + 1)
    near = rows[KDTree(states[rows]).query(states[rows], ranks, eps=0.5)[1]]
    near = np.sort(np.hstack([near, revisits.neighbours[rows]]), axis=1)
    eligible = revisits.is_valid[near] & (np.abs(near - rows[:, None]) > SAME_VISIT_STEPS)
    eligible[:, 1:] &= near[:, 1:] != near[:, :-1]
    parts = [
        _build_interpolation_constraints(
            trajectory, revisits.features, step_changes, rows[block], near[block], eligible[block]
        )
        for block in split_blocks(len(rows), 8 * near.shape[1] * revisits.features.shape[1])
    ]
    sources, coefficients, residuals, weights = (
        np.concatenate(part) for part in zip(*parts, strict=True)
    )
    trajectory.optimize_jointly(
        Equations(build_combination_matrix(sources, coefficients, len(states)), residuals, weights),
        max_iterations,
    )
    trajectory.refine_motions()


def _build_interpolation_constraints(
    trajectory: Trajectory,
    features: Array,
    step_changes: Array,
    rows: Array,
    near: Array,
    eligible: Array,
) -> tuple[Array, Array, Array, Array]:
    """Return the rows, coefficients, residual and weight of each row that has neighbours."""
    offsets = trajectory.compute_offsets(rows[:, None], near)
    eligible = eligible & (offsets**2 @ trajectory.lengths**2 < MAX_DISTANCE_STEPS**2)
    changes = features.take(near, axis=0) - features[rows, None]
    squared_distances = np.where(eligible, np.einsum("tkq,tkq->tk", changes, changes), np.inf)
    some = np.flatnonzero(eligible.any(axis=1))
    best = some[:, None], np.argsort(squared_distances[some], axis=1)[:, :NEIGHBOUR_COUNT]
    changes, rows = changes[best], rows[some]
    gram = changes @ changes.transpose(0, 2, 1) / step_changes[rows, None, None] ** 2
    diagonal = np.einsum("tkk->tk", gram)
    diagonal += RIDGE * (0.1 + diagonal) + 1e9 * (1 + diagonal) * ~eligible[best]
    coefficients = np.linalg.solve(gram, np.ones((*diagonal.shape, 1)))[..., 0]
    reconstruction_errors = 1 / coefficients.sum(axis=1)
    coefficients *= reconstruction_errors[:, None]
    residuals = np.einsum("tk,tkc->tc", coefficients, offsets[best])
    variances = MIN_VARIANCE + VARIANCE_PER_RECONSTRUCTION_ERROR * reconstruction_errors
    weights = (
        1
        / variances
        / (1 + residuals**2 @ trajectory.lengths**2 / (OUTLIER_CHI_SQUARE * variances)) ** 2
    )
    sources = np.column_stack([rows, near[best]])
    return sources, np.column_stack([np.ones(len(rows)), -coefficients]), residuals, weights
