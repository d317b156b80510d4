"""Hash grids and rasters over states."""

from functools import cache

import numpy as np
from scipy.sparse import csr_array

from subjmap.arrays import Array

MAX_CELL_COUNT = 6000
SAME_STATE_STEPS = 1e-3


def compute_cell_keys(states: Array, cell: float | Array) -> Array:
    """One integer for each state, shared by the states in the same cell of a grid."""
    return np.rint(states / cell).astype(np.int64) @ _get_hash_multipliers(states.shape[1])


@cache
def _get_hash_multipliers(dims: int) -> Array:
    return np.random.default_rng(0).integers(2**62, size=dims) | 1


def compute_raster_indices(points: Array, shape: tuple[int, ...]) -> Array:
    """The flat index of a raster's cell nearest to each point, given in cells from the first."""
    return np.ravel_multi_index(tuple((points.T + 0.5).astype(np.intp)), shape, mode="clip")


def group_by_cell(states: Array, spacing: float, limit: int) -> tuple[Array, float]:
    """Group states into at most ``limit`` grid cells. Return each one's group, and the spacing."""
    while True:
        keys, groups = np.unique(compute_cell_keys(states, spacing), return_inverse=True)
        if len(keys) <= limit:
            return groups, spacing
        spacing *= max(1.1, (len(keys) / limit) ** (1 / 3))


def compute_group_means(values: Array, groups: Array, weights: Array | None = None) -> Array:
    """The mean row of ``values`` in each group."""
    weights = np.ones(len(groups)) if weights is None else weights
    fractions = (weights / np.bincount(groups, weights)[groups]).astype(np.result_type(values, "f"))
    return csr_array((fractions, (groups, np.arange(len(groups))))) @ values


def estimate_step_length(before: Array, after: Array) -> float:
    """The median distance between paired states, leaving out the pairs that hardly differ."""
    lengths = np.linalg.norm(after - before, axis=1)
    if not lengths.any():
        return 1.0
    return float(np.median(lengths[lengths > 0.2 * np.quantile(lengths[lengths > 0], 0.9)]))


def has_discrete_states(states: Array, step: float) -> bool:
    """Whether states recur, and are either the same or well apart."""
    fine, coarse = (
        len(np.unique(compute_cell_keys(states, step * cell))) for cell in (SAME_STATE_STEPS, 0.2)
    )
    return fine < 0.6 * len(states) and fine < 1.1 * coarse
