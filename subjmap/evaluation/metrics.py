"""Score a map against true positions, for users who have them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.spatial.distance import cdist

from subjmap.arrays import Array, as_numeric_array, require_finite

MIN_DEGREES_OF_FREEDOM = 3
LEVERAGE_TOLERANCE = 1e-9
TRUSTWORTHINESS_ROW_COUNT = 1000
TRUSTWORTHINESS_NEIGHBOUR_COUNT = 10


class Score(NamedTuple):
    """How well states give the true positions after the best affine alignment.

    Attributes:
        error: Root mean square distance, in the positions' unit.
        r2: The fraction of the positions' variance that is explained; 0 for a collapsed map.
        trustworthiness: 1 if neighbours on the map are true neighbours, and 0.5 by chance.
    """

    error: float
    r2: float
    trustworthiness: float


def score(states: Any, positions: Any) -> Score:
    """Compare (T, dims) states with (T, d) true positions.

    Each row is scored by the alignment of all other rows, so that extra columns gain nothing.
    """
    aligned, truth = align(states, positions), _as_matrix(positions, "positions")
    if not np.ptp(truth, axis=0).any():
        raise ValueError("the true positions never change, so there is nothing to score")
    variance = truth.var(axis=0).sum()
    residuals = _compute_held_out_residuals(_as_matrix(states, "states"), aligned, truth)
    squared_error = min(np.vecdot(residuals, residuals).mean(), variance)
    trustworthiness = _compute_trustworthiness(aligned, truth) if squared_error < variance else 0.5
    return Score(
        float(np.sqrt(squared_error)), float(1 - squared_error / variance), trustworthiness
    )


def _compute_held_out_residuals(states: Array, aligned: Array, truth: Array) -> Array:
    """Return leave-one-out residuals. A row that the others do not determine gets the mean's."""
    basis = orth(states - states.mean(axis=0))
    leverages = 1 / len(states) + np.vecdot(basis, basis)
    has_residuals = len(states) - basis.shape[1] - 1 >= MIN_DEGREES_OF_FREEDOM
    is_determined = (leverages < 1 - LEVERAGE_TOLERANCE) & has_residuals
    residuals = (truth - aligned) / np.maximum(1 - leverages, LEVERAGE_TOLERANCE)[:, None]
    return np.where(is_determined[:, None], residuals, truth - truth.mean(axis=0))


def align(states: Any, positions: Any, others: Any = None) -> Array:
    """Fit the affine map from states to positions, and apply it to them or to ``others``.

    The states are mapped onto the truth, never the reverse, so a collapsed map cannot hide.
    """
    states, positions = _as_matrix(states, "states"), _as_matrix(positions, "positions")
    if len(states) != len(positions):
        raise ValueError(f"{len(states)} states cannot be matched with {len(positions)} positions")
    centre, true_centre = states.mean(axis=0), positions.mean(axis=0)
    linear = np.linalg.lstsq(states - centre, positions - true_centre)[0]
    moved = states if others is None else np.asarray(others)
    return (moved - centre) @ linear + true_centre


def _as_matrix(values: Any, name: str) -> Array:
    array = as_numeric_array(values, name).astype(np.float64)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{name} must have one row per step, not shape {array.shape}")
    require_finite(array, name)
    return array.reshape(len(array), -1)


def _compute_trustworthiness(mapped: Array, truth: Array) -> float:
    """Venna and Kaski's measure, on a shuffled sample so that time order cannot break ties."""
    rows = np.random.default_rng(0).permutation(len(truth))[:TRUSTWORTHINESS_ROW_COUNT]
    size = len(rows)
    count = min(TRUSTWORTHINESS_NEIGHBOUR_COUNT, (size - 1) // 2)
    if count < 1:
        return 1.0
    on_map, in_truth = cdist(mapped[rows], mapped[rows]), cdist(truth[rows], truth[rows])
    np.fill_diagonal(on_map, np.inf)
    np.fill_diagonal(in_truth, np.inf)
    neighbours = np.argpartition(on_map, count - 1, axis=1)[:, :count]
    true_distances = np.take_along_axis(in_truth, neighbours, axis=1)
    ranks = 1 + np.array([(in_truth < each[:, None]).sum(axis=1) for each in true_distances.T])
    excess = np.maximum(ranks - count, 0).sum()
    return float(1 - 2 * excess / (size * count * (2 * size - 3 * count - 1)))
