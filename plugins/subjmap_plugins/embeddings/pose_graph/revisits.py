"""Find candidate revisits: pairs of rows whose feature distance is less than one step's."""

from dataclasses import dataclass

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.neighbours import nearest
from subjmap_plugins.embeddings.pose_graph.blocked_moves import (
    compute_feature_changes,
    compute_local_mean,
    estimate_move_probabilities,
)
from subjmap_plugins.embeddings.pose_graph.repeated_frames import (
    estimate_hidden_moves,
    has_isolated_duplicates,
)
from subjmap_plugins.features.pca import PrincipalComponents

NEIGHBOUR_COUNT = 16
MAX_MATCH_DISTANCE = 0.8
SAME_VISIT_STEPS = 16
"""Rows at most this far apart in time belong to one visit."""
DUPLICATE_DISTANCE_RATIO = 1e-4
LONG_LAG_STEPS = 64
RELIABLE_DISTANCE_FACTOR = 1.3
RELIABLE_MATCHES_PER_ROW = 0.07
RELIABLE_DISTANCE_RANGE = (0.1, 0.5)


@dataclass(frozen=True, eq=False)
class Revisits:
    """The evidence that the features alone give about the trajectory.

    Attributes:
        pairs: (m, 2) Rows i < j that may have the same pose. A row may have competing matches.
        match_distances: (m,) Their feature distance, in units of the local one-step distance.
        reliable_distance: The match distance of the best few matches across long lags.
        moved: (n,) The probability that each transition was not blocked.
        features: (T, q) The features, compressed and normalized.
        neighbours: (T, k) The nearest rows in feature space.
        neighbour_distances: (T, k) Their match distances.
        is_valid: (T,) False for corrupt and repeated frames, which do not show their row's pose.
        noise_distance: The feature distance between two observations of one pose.
    """

    pairs: Array
    match_distances: Array
    reliable_distance: float
    moved: Array
    features: Array
    neighbours: Array
    neighbour_distances: Array
    is_valid: Array
    noise_distance: float

    @property
    def is_reliable(self) -> Array:
        """(m,) Whether each pair is about as close as the best matches."""
        return self.match_distances < RELIABLE_DISTANCE_FACTOR * self.reliable_distance

    def select_observed_moves(self, transitions: Transitions) -> Array:
        """Return the (n,) mask of transitions that moved the agent between two valid rows."""
        is_valid = self.is_valid
        return (self.moved > 0.5) & is_valid[transitions.source] & is_valid[transitions.target]


def find_revisits(features: Array, transitions: Transitions) -> Revisits:
    """Match each row with its nearest neighbours, except those with no move in between."""
    features = PrincipalComponents().fit(features).transform(features).astype(np.float32)
    distances, neighbours = nearest(features, features, NEIGHBOUR_COUNT)
    changes = compute_feature_changes(features, transitions)
    is_valid = ~_find_corrupt_rows(changes, features, distances, transitions)
    is_duplicate = changes < DUPLICATE_DISTANCE_RATIO * np.quantile(changes, 0.9)
    moved = estimate_move_probabilities(changes, transitions, neighbours)
    if has_isolated_duplicates(is_duplicate):
        imputed = np.where(is_duplicate, np.median(changes[~is_duplicate]), changes)
        moved_if_repeated = estimate_hidden_moves(
            features,
            transitions,
            is_duplicate,
            estimate_move_probabilities(imputed, transitions, neighbours),
        )
        if moved_if_repeated is not None:
            moved, is_valid[transitions.target[is_duplicate]] = moved_if_repeated, False
    is_observed = is_valid[transitions.source] & is_valid[transitions.target]
    stationary_changes = changes[is_observed & (moved == 0)]
    noise_distance = float(np.median(stationary_changes)) if len(stationary_changes) else 0.0
    weights = moved * is_observed + 1e-6
    step = compute_local_mean(changes, weights, transitions, neighbours) + 1e-9
    # A small distance is weaker evidence where feature space is dense.
    sparsity = (distances[:, -1] + 1e-9) / step
    step *= np.clip(sparsity / np.median(sparsity), 0.4, 2.0)
    rows = np.broadcast_to(np.arange(len(features))[:, None], neighbours.shape)
    neighbour_distances = distances / np.minimum(step[rows], step[neighbours])
    # The first row of a stationary run represents the run.
    arrived = np.ones(len(features), dtype=bool)
    arrived[transitions.target] = moved > 0.5
    keep = (
        (neighbour_distances < MAX_MATCH_DISTANCE)
        & (arrived & is_valid)[rows]
        & (arrived & is_valid)[neighbours]
    )
    keep &= np.abs(np.cumsum(arrived)[rows] - np.cumsum(arrived)[neighbours]) > 1
    pairs = np.sort(np.column_stack([rows[keep], neighbours[keep]]), axis=1)
    _, first = np.unique(pairs @ [len(features), 1], return_index=True)
    pairs, match_distances = pairs[first], neighbour_distances[keep][first]
    reliable_distance = _estimate_reliable_distance(pairs, match_distances, transitions)
    return Revisits(
        pairs,
        match_distances,
        reliable_distance,
        moved,
        features,
        neighbours,
        neighbour_distances,
        is_valid,
        noise_distance,
    )


def find_replayed_pairs(transitions: Transitions, revisits: Revisits) -> Array:
    """Mask the pairs that one action reached from identical observations.

    A deterministic environment repeats such paths exactly, and their loops close under any motions.
    """
    incoming = np.full(transitions.rows, -1)
    incoming[transitions.target] = np.arange(len(transitions))
    candidates = np.flatnonzero(revisits.match_distances < DUPLICATE_DISTANCE_RATIO)
    candidates = candidates[(incoming[revisits.pairs[candidates]] >= 0).all(axis=1)]
    first, second = revisits.pairs[candidates].T
    features, vectors = revisits.features, transitions.vectors
    before, step = (
        np.linalg.norm(features[first - 1] - features[rows], axis=1) for rows in (second - 1, first)
    )
    is_replayed = np.zeros(len(revisits.pairs), dtype=bool)
    is_replayed[candidates] = (before < DUPLICATE_DISTANCE_RATIO * step) & (
        vectors[incoming[first]] == vectors[incoming[second]]
    ).all(axis=1)
    return is_replayed


def _find_corrupt_rows(
    changes: Array, features: Array, distances: Array, transitions: Transitions
) -> Array:
    """Return the (T,) mask of isolated rows, such as blank frames, unrelated to the pose.

    They jump away and straight back, or have many exact duplicates where other rows have none.
    """
    entering, leaving, across = np.zeros((3, len(features)))
    entering[transitions.target], leaving[transitions.source] = changes, changes
    across[1:-1] = np.linalg.norm(features[2:] - features[:-2], axis=1)
    jumps, large = np.minimum(entering, leaving), np.quantile(changes, 0.9)
    copies = distances < DUPLICATE_DISTANCE_RATIO * large
    copied = (
        copies[:, -1] & (jumps > DUPLICATE_DISTANCE_RATIO * large) & (copies[:, 1].mean() < 0.25)
    )
    return copied | (jumps > 2 * np.maximum(across, large))


def _estimate_reliable_distance(
    pairs: Array, match_distances: Array, transitions: Transitions
) -> float:
    episodes = transitions.episode[pairs]
    distant = (pairs[:, 1] - pairs[:, 0] > LONG_LAG_STEPS) | (episodes[:, 0] != episodes[:, 1])
    ranked = np.append(np.sort(match_distances[distant]), MAX_MATCH_DISTANCE)
    limit = ranked.take(int(RELIABLE_MATCHES_PER_ROW * transitions.rows), mode="clip")
    return float(np.clip(limit, *RELIABLE_DISTANCE_RANGE))
