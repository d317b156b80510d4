"""The default neighbour rule of ``are``."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.semidefinite.association import Association, associate_observations
from subjmap_plugins.embeddings.semidefinite.feature_distances import (
    FeatureDistances,
    compute_group_medians,
)
from subjmap_plugins.embeddings.semidefinite.limits import MAX_NODES, check_size_limit
from subjmap_plugins.embeddings.semidefinite.near_revisits import find_near_revisits
from subjmap_plugins.embeddings.semidefinite.program import (
    Neighbours,
    build_merge_pairs,
    select_unblocked_moves,
)

MIN_OBTUSE_DIAGONAL_RATIO = 1.2  # texture alone lengthens a right angle's diagonal up to this
MAX_DENSE_CHORD_ROWS = 64  # longer trajectories use only lags that are powers of 2


@dataclass(frozen=True)
class StepsAndRevisits:
    """Bound each step, each diagonal across a change of action, and each revisit.

    Feature distance saturates within two steps and varies with texture. So every step is bounded by
    1, and directions are orthogonal unless the diagonal is significantly longer.
    """

    def connect(self, features: Array, transitions: Transitions) -> Neighbours:
        metric = FeatureDistances(features, transitions)
        association = associate_observations(metric)
        check_size_limit(MAX_NODES, len(association.first_rows), "distinct states")
        merged = build_merge_pairs(association.labels)
        steps = select_unblocked_moves(transitions, association.blocked)[:, :2]
        revisits = find_near_revisits(metric, association)
        lattice = None if len(revisits[0]) else assign_lattice_coordinates(transitions, association)
        if lattice is None:
            chords = _build_chord_bounds(metric, association)
        else:
            ends = np.transpose(np.triu_indices(len(lattice), 1))
            action_sums = lattice[ends[:, 1]] - lattice[ends[:, 0]]
            chords = (
                association.first_rows[ends],
                _compute_displacement_lengths(action_sums, metric, association),
            )
        parts = [(merged, np.zeros(len(merged))), (steps, np.ones(len(steps))), chords, revisits]
        pairs, lengths = (np.concatenate(each) for each in zip(*parts, strict=True))
        return Neighbours(
            pairs, lengths, association.blocked, distinct_pairs=association.open_loops
        )


def _estimate_direction_cosines(metric: FeatureDistances, association: Association) -> Array:
    """Return the inner products of the directions: zero, except across clearly obtuse corners."""
    transitions, steps = metric.transitions, metric.step_distances
    first, last = metric.pair_consecutive_moves(association.blocked)
    before, after = transitions.codes[first], transitions.codes[last]
    diagonals = metric.compute_distances(transitions.source[first], transitions.target[last])
    diagonal_ratios = compute_group_medians(
        diagonals / np.maximum(np.hypot(steps[first], steps[last]), metric.rounding_tolerance),
        before * len(association.directions) + after,
    )
    obtuse_cosines = np.zeros(association.directions.shape)
    obtuse_cosines[before, after] = np.where(
        diagonal_ratios > MIN_OBTUSE_DIAGONAL_RATIO, diagonal_ratios**2 - 1, 0
    )
    obtuse_cosines = association.directions.T @ obtuse_cosines @ association.directions
    cosines = np.clip(np.where(obtuse_cosines == 0, obtuse_cosines.T, obtuse_cosines), -0.9, 0.9)
    np.fill_diagonal(cosines, 1)
    return cosines


def _compute_displacement_lengths(
    action_sums: Array, metric: FeatureDistances, association: Association
) -> Array:
    """Return the displacement of each action sum, at least 1 step since nodes are distinct."""
    squares = np.vecdot(action_sums @ _estimate_direction_cosines(metric, association), action_sums)
    return np.sqrt(np.maximum(squares, 1))


def assign_lattice_coordinates(transitions: Transitions, association: Association) -> Array | None:
    """Return one action sum per node, or None if no assignment is consistent with every move."""
    if not association.commuting:
        return None
    moves = select_unblocked_moves(transitions, association.blocked)
    sources, targets = association.labels[moves[:, :2]].T
    count, shifts = len(association.first_rows), association.directions[moves[:, 2]]
    graph = coo_array((np.ones(len(moves)), (sources, targets)), shape=(count, count))
    order, parents = breadth_first_order(graph.tocsr(), 0, directed=False)
    move_indices = np.zeros((count, count), dtype=int)
    move_indices[sources, targets] = np.arange(len(moves))
    move_indices[targets, sources] = np.arange(len(moves)) + len(moves)
    signed_shifts = np.vstack([shifts, -shifts])
    action_sums = np.zeros((count, shifts.shape[1]), dtype=int)
    for node in order[1:]:
        action_sums[node] = (
            action_sums[parents[node]] + signed_shifts[move_indices[parents[node], node]]
        )
    explained = (
        len(order) == count and (action_sums[targets] - action_sums[sources] == shifts).all()
    )
    return action_sums if explained else None


def _build_chord_bounds(metric: FeatureDistances, association: Association) -> tuple[Array, Array]:
    """Return the end rows of trajectory segments, and the lengths of their displacements.

    A segment spans two moves, or any number of moves if actions commute.
    """
    transitions, rows = metric.transitions, metric.transitions.rows
    before, after = metric.pair_consecutive_moves(association.blocked)
    segments = [np.column_stack([transitions.source[before], transitions.target[after]])]
    if association.commuting:
        lags = (
            np.arange(3, rows) if rows <= MAX_DENSE_CHORD_ROWS else 2 ** np.arange(2, np.log2(rows))
        )
        segments += [np.arange(rows - lag)[:, None] + [0, lag] for lag in lags.astype(int)]
    start, end = np.vstack(segments).T
    action_sums = association.action_sums[end] - association.action_sums[start]
    # The step bounds already imply the bound of a straight segment.
    needed = np.count_nonzero(action_sums, axis=1) > 1
    needed &= transitions.episode[start] == transitions.episode[end]
    return np.column_stack([start, end])[needed], _compute_displacement_lengths(
        action_sums[needed], metric, association
    )
