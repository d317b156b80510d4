"""Find action sums that vanish over loops: translation axes, turns and zooms."""

import numpy as np
import scipy.linalg

from subjmap.arrays import Array
from subjmap_plugins.embeddings.pose_graph.motion_closure import fit_closure
from subjmap_plugins.embeddings.pose_graph.motion_loops import Loops
from subjmap_plugins.embeddings.pose_graph.motion_shifts import (
    Fit,
    compute_linear_residuals,
    fit_shifts,
)

MAX_AXES = 4
MAX_SPARSE_AXES = 5
MIN_AXIS_GAIN_FRACTION = 0.25
"""A further axis must add this fraction of the mean gain of the others."""
NEGLIGIBLE_FRACTION = 0.1
PARALLEL_COSINE = 0.98


def fit_sliding(loops: Loops, min_dims: int = 1) -> Fit:
    """Fit translations in as many dimensions as the loops support, and at least ``min_dims``."""
    best = latest = fit_shifts(loops)
    for dims in range(2, min(MAX_AXES, loops.choices.shape[1]) + 1):
        latest = fit_shifts(loops, dims, inlier_probabilities=latest.closure.inlier_probabilities)
        needed = MIN_AXIS_GAIN_FRACTION * best.gain * (dims / best.dims - 1)
        if dims <= min_dims or latest.closure.is_better_than(best.closure, needed):
            best = latest
    return best


def find_candidate_axes(loops: Loops) -> list[Array]:
    """Return action sums that could be a turn or a zoom, scaled to a largest action of 1.

    Over short loops both sum to zero, like a translation axis. Axes with equal residuals are
    identified only up to mixing, so their sparsest mixtures follow the best two-action sums.
    """
    axes = fit_sliding(loops).shifts
    pivots = scipy.linalg.qr(axes.T, mode="r", pivoting=True)[1][: axes.shape[1]]
    sparse = axes @ np.linalg.pinv(axes[pivots])
    distinct = _remove_duplicates([*_find_sparse_axes(loops), *sparse.T, *axes.T])
    return [axis / np.abs(loops.choices @ axis).max() for axis in distinct]


def _find_sparse_axes(loops: Loops) -> list[Array]:
    """Return the best single actions, and pairs of an action with its approximate inverse."""
    counts = loops.closed.counts
    alone = np.eye(counts.shape[1])
    squares = np.sign(counts).T @ np.sign(counts) + 1e-9 * alone
    sizes = np.sqrt(np.diag(squares))
    partners = np.abs(squares / np.outer(sizes, sizes) - alone).argmax(axis=1)
    ratios = []
    for action, partner in enumerate(partners):
        both = (counts[:, action] != 0) & (counts[:, partner] != 0) & (action != partner)
        ratios.append(np.median(counts[both, action] / counts[both, partner]) if both.any() else 0)
    axes = _remove_duplicates([*(alone - np.array(ratios)[:, None] * alone[partners]), *alone])
    axes.sort(
        key=lambda axis: -fit_closure(loops, compute_linear_residuals(loops, axis), rounds=3).gain
    )
    return axes[:MAX_SPARSE_AXES]


def _remove_duplicates(axes: list[Array]) -> list[Array]:
    distinct: list[Array] = []
    for axis in axes:
        axis = np.where(np.abs(axis) < NEGLIGIBLE_FRACTION * np.abs(axis).max(), 0, axis)
        axis /= np.linalg.norm(axis) + 1e-300
        if axis.any() and all(abs(axis @ known) < PARALLEL_COSINE for known in distinct):
            distinct.append(axis)
    return distinct
