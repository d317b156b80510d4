"""Infer which actions are inverses of each other."""

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.semidefinite.feature_distances import (
    FeatureDistances,
    is_within_one_step,
)

MAX_RETRACE_STEPS = 5  # on each side of a change of action
CERTAIN_MATCH_STEPS = 0.5


def infer_action_directions(
    metric: FeatureDistances, blocked: Array, noise_threshold: float | None
) -> Array:
    """Return (k, k) unit vectors, one per action; inverse actions have opposite vectors.

    An action after its inverse retraces the earlier observations, to within ``noise_threshold`` if
    moves are deterministic. A false pair folds the map; a missed one only adds a dimension.
    """
    width = metric.transitions.action_set.width
    start, end, pairs, offsets = _pair_rows_across_action_changes(metric, blocked)

    def compute_pair_means(values: Array, mask: Array) -> tuple[Array, Array]:
        counts = np.bincount(pairs[mask], minlength=width**2)
        totals = np.bincount(pairs[mask], values[mask], minlength=width**2)
        return np.divide(totals, counts, out=np.ones(width**2), where=counts > 0), counts

    ratios = metric.compute_step_ratios(start, end, blocked)
    immediate_ratios = compute_pair_means(ratios, offsets == 1)[0]
    # On a striped texture a right-angle turn also matches at offset 1, but not at larger ones.
    is_inverse = (immediate_ratios < CERTAIN_MATCH_STEPS) | is_within_one_step(
        *compute_pair_means(ratios, offsets > 0)
    )
    if noise_threshold is not None:
        returned = (
            compute_pair_means(metric.compute_distances(start, end) > noise_threshold, offsets > 0)[
                0
            ]
            < 0.5
        )
        is_inverse = returned if metric.noise_free else is_inverse | returned

    directions, paired = np.eye(width, dtype=int), set[int]()
    for pair in sorted(np.flatnonzero(is_inverse), key=immediate_ratios.__getitem__):
        action, inverse_action = divmod(int(pair), width)
        if paired.isdisjoint([action, inverse_action]):
            directions[inverse_action] = -directions[action]
            paired |= {action, inverse_action}
    return directions


def _pair_rows_across_action_changes(
    metric: FeatureDistances, blocked: Array
) -> tuple[Array, Array, Array, Array]:
    """Return rows symmetric about each change of action, the action pair's index, the offset."""
    transitions, codes = metric.transitions, metric.transitions.codes
    unblocked = np.flatnonzero(~blocked)
    segment_starts = np.flatnonzero(np.diff(codes[unblocked], prepend=-1, append=-1))
    corners, segment_lengths = segment_starts[1:-1], np.diff(segment_starts)
    corner, extra = np.nonzero(
        np.minimum(segment_lengths[:-1], segment_lengths[1:])[:, None]
        > np.arange(MAX_RETRACE_STEPS)
    )
    first, last = unblocked[corners[corner] - extra - 1], unblocked[corners[corner] + extra]
    start, end = transitions.source[first], transitions.target[last]
    lower, higher = np.sort([codes[first], codes[last]], axis=0)
    pairs = lower * transitions.action_set.width + higher
    same_episode = transitions.episode[start] == transitions.episode[end]
    return start[same_episode], end[same_episode], pairs[same_episode], extra[same_episode] + 1
