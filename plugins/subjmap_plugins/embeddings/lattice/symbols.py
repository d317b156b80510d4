"""Encode each distinct observation as an integer symbol."""

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions

ROUNDING_FRACTION = 2e-5
"""Features closer than this fraction of their standard deviation differ only by rounding."""
PROJECTION_COUNT = 3


def encode_symbols(features: Array) -> Array:
    """Number the distinct rows of (T, q) features, in order of first appearance."""
    directions = np.random.default_rng(0).standard_normal((features.shape[1], PROJECTION_COUNT))
    projections = features @ directions
    tolerance = ROUNDING_FRACTION * projections.std(axis=0).max()
    groups = np.zeros(len(features), dtype=np.int64)
    # Distinct rows rarely collide in one random projection, and in practice never in all.
    for values in projections.T:
        order = np.lexsort((values, groups))
        splits = (np.diff(groups[order]) != 0) | (np.diff(values[order]) > tolerance)
        groups[order] = np.concatenate([[0], np.cumsum(splits)])
    first_rows = np.unique(groups, return_index=True)[1]
    return np.argsort(np.argsort(first_rows))[groups]


def bound_distinct_count(features: Array) -> int:
    """Return a lower bound on the number of distinct rows, from one column."""
    values = np.sort(features[:, 0])
    return int(np.count_nonzero(np.diff(values) > ROUNDING_FRACTION * values.std()))


def compute_group_sums(keys: Array, weights: Array | None = None) -> Array:
    """Return, for each entry, the number of entries with its key, or the sum of their weights."""
    groups = np.unique(keys, return_inverse=True)[1]
    return np.bincount(groups, weights)[groups]


def measure_aliasing(symbols: Array, transitions: Transitions) -> float:
    """Return the fraction of symbol changes that recur but are not the modal successor.

    Without perceptual aliasing this is zero, even with action failures (which change nothing) and
    corrupted observations (which do not recur).
    """
    before, after = symbols[transitions.source], symbols[transitions.target]
    changed = before != after
    symbol_actions = (transitions.codes * len(symbols) + before)[changed]
    outcomes, counts = np.unique(symbol_actions * len(symbols) + after[changed], return_counts=True)
    recurring = np.where(counts > 1, counts, 0)
    first_indices = np.unique(outcomes // len(symbols), return_index=True)[1]
    modal_counts = (
        np.maximum.reduceat(recurring, first_indices) if len(first_indices) else recurring
    )
    return float((recurring.sum() - modal_counts.sum()) / max(int(changed.sum()), 1))


def compute_group_modes(keys: Array, values: Array) -> Array:
    """Return, for each entry, the mode of the non-negative ``values`` with its key."""
    groups = np.unique(keys, return_inverse=True)[1]
    order = np.argsort(compute_group_sums(groups * (values.max() + 1) + values), kind="stable")
    ranks = np.zeros(groups.max() + 1, dtype=np.int64)
    np.maximum.at(ranks, groups[order], np.arange(len(order)))
    return values[order[ranks]][groups]
