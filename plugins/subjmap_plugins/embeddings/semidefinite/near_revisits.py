"""Find nodes less than one step apart whose observations are not identical."""

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.semidefinite.association import Association
from subjmap_plugins.embeddings.semidefinite.feature_distances import (
    FeatureDistances,
    compute_group_medians,
    is_within_one_step,
)
from subjmap_plugins.embeddings.semidefinite.program import select_unblocked_moves
from subjmap_plugins.embeddings.semidefinite.reduction import label_distance_classes

MIN_CYCLE_STEPS = 5
MIN_SIGNIFICANCE_DEVIATIONS = 4  # in median absolute deviations among pairs of equal lag
# Feature distances, relative to that of one step.
MIN_BOUND_STEPS = 0.1
CERTAIN_MATCH_STEPS = 0.5
ENDPOINT_MATCH_STEPS = 0.95
STRADDLING_MATCH_STEPS = (0.97, 1.01)  # the nearer and the further


def find_near_revisits(metric: FeatureDistances, association: Association) -> tuple[Array, Array]:
    """Return (m, 2) pairs of rows, and (m,) upper bounds on their distances."""
    pairs = np.array(np.triu_indices(len(association.first_rows), 1))
    first, second = association.first_rows[pairs]
    same_episode = metric.transitions.episode[first] == metric.transitions.episode[second]
    lengths = np.full(len(first), np.inf)
    if _is_open_chain(association) and same_episode.all():
        lengths = _measure_cycle_closures(metric, association, first, second)

    # If actions commute, a match that contradicts the action sums is drift. Isometries cannot
    # represent drift, and its constraints would collapse the map.
    eligible = ~same_episode if association.commuting else np.ones(len(first), dtype=bool)
    if not association.exact and eligible.any():
        # Pairs in a class are equidistant, so their median rejects an isolated false match.
        moves = select_unblocked_moves(metric.transitions, association.blocked)
        classes = label_distance_classes(association.labels, moves)[*pairs]
        ratios = compute_group_medians(
            metric.compute_step_ratios(first, second, association.blocked), classes
        )
        matched = eligible & is_within_one_step(ratios, np.bincount(classes)[classes])
        lengths[matched] = ratios[matched]
    near = np.isfinite(lengths)
    return np.column_stack([first, second])[near], np.maximum(lengths[near], MIN_BOUND_STEPS)


def _is_open_chain(association: Association) -> bool:
    """Whether the trajectory moves along one direction only, and closes no loop."""
    extents = np.ptp(association.action_sums, axis=0)
    return bool(np.count_nonzero(extents) == 1 and extents.max() + 1 == len(association.first_rows))


def _measure_cycle_closures(
    metric: FeatureDistances, association: Association, first: Array, second: Array
) -> Array:
    """Return the distance of each pair that closes the chain into a cycle; infinity otherwise.

    A cycle of non-integer length closes between two consecutive lags, and both match within one
    step. A periodic texture, such as a brick wall, matches at a single lag, with high variance.
    """
    lags = np.abs(association.action_sums[first] - association.action_sums[second]).max(axis=1)
    steps = metric.compute_min_step_distances(association.blocked)
    pair_ratios = metric.compute_distances(first, second) / np.minimum(steps[first], steps[second])
    ratios = compute_group_medians(pair_ratios, lags)
    profile = np.full(lags.max() + 2, np.inf)
    profile[lags] = ratios
    before, after = profile[lags - 1], profile[lags + 1]
    nearer, further = np.sort([ratios, np.minimum(before, after)], axis=0)
    closes = (nearer < STRADDLING_MATCH_STEPS[0]) & (further < STRADDLING_MATCH_STEPS[1])
    closes |= ratios < np.where(np.isinf(after), ENDPOINT_MATCH_STEPS, CERTAIN_MATCH_STEPS)
    closes &= 1 - nearer > MIN_SIGNIFICANCE_DEVIATIONS * np.median(np.abs(pair_ratios / ratios - 1))
    return np.where(closes & (lags >= MIN_CYCLE_STEPS), ratios, np.inf)
