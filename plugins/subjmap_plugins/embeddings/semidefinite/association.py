"""Data association: group the rows recorded at one state, and detect blocked moves."""

from dataclasses import dataclass

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.errors import NoMapError
from subjmap_plugins.embeddings.semidefinite.feature_distances import (
    MAX_MATCH_STEPS,
    MAX_MEAN_MATCH_STEPS,
    FeatureDistances,
)
from subjmap_plugins.embeddings.semidefinite.inverse_actions import infer_action_directions
from subjmap_plugins.embeddings.semidefinite.program import (
    build_merge_pairs,
    select_unblocked_moves,
)
from subjmap_plugins.embeddings.semidefinite.reduction import label_components, merge_rows

MAX_COLLISION_STEP_RATIO = 0.4  # to the adjacent steps' feature distances
TEXTURELESS_STEP_RATIO = 0.25  # to the median step's feature distance
MAX_TEXTURELESS_FRACTION = 0.6  # of the rows
MIN_REVISIT_COUNT = 4  # to conclude that moves are deterministic
CLOSURE_TOLERANCE_RATIO = 1.1
MIN_LOOP_COUNT = 6  # to conclude that actions do not commute
MIN_CLOSED_LOOP_FRACTION = 0.15
NOISE_SPREAD_RATIO = 1.6  # of the largest distance due to sensor noise to the smallest
CERTAIN_NOISE_RATIO = 1.3  # to the minimum distance, given that observations repeat


@dataclass(frozen=True, eq=False)
class Association:
    """The nodes of a trajectory, and the structure of its actions.

    Attributes:
        labels: (T,) Each row's node.
        blocked: (n,) Whether each transition left the state unchanged.
        directions: (k, k) One unit vector per action; inverse actions have opposite vectors.
        action_sums: (T, k) The cumulative sum of the directions of unblocked moves.
        open_loops: (m, 2) Rows at different nodes although their action sums are equal.
        exact: Whether moves are deterministic, so that observations repeat up to sensor noise.
    """

    labels: Array
    blocked: Array
    directions: Array
    action_sums: Array
    open_loops: Array
    exact: bool

    @property
    def commuting(self) -> bool:
        """Whether no loop contradicts that actions commute, so action sums identify nodes."""
        return not len(self.open_loops)

    @property
    def first_rows(self) -> Array:
        return np.unique(self.labels, return_index=True)[1]


def associate_observations(metric: FeatureDistances) -> Association:
    """Merge observations that differ only by sensor noise, if the result is consistent.

    One false merge propagates along every sequence of equal actions. If merging joins distinct
    observations, as under action noise, only collisions and moves that cancel are merged.
    """
    estimated_threshold = _estimate_noise_threshold(metric)
    # Merges propagate, so one match per loop suffices and a lower threshold can also succeed.
    conservative_threshold = max(
        CERTAIN_NOISE_RATIO * metric.min_distance, metric.rounding_tolerance
    )
    for noise_threshold in (
        [estimated_threshold, conservative_threshold]
        if conservative_threshold < estimated_threshold
        else [estimated_threshold]
    ):
        if (association := _associate_by_threshold(metric, noise_threshold)) is not None:
            return association
    if metric.noise_free:
        raise NoMapError(
            "one action led from identical observations to different ones (perceptual aliasing "
            "or action failures); use embedding='are-symbolic' or 'are-graph'"
        )
    return _build_association(metric, _detect_collisions(metric), np.empty((0, 2), dtype=int), None)


def _associate_by_threshold(metric: FeatureDistances, noise_threshold: float) -> Association | None:
    """Merge observations within ``noise_threshold``; return None if that is inconsistent."""
    transitions, stationary = metric.transitions, metric.step_distances <= noise_threshold
    # Without revisits, the smallest distances are low-texture steps, not sensor noise.
    if not metric.has_repeated_observations(stationary, noise_threshold):
        return None
    rows, ranks = np.nonzero(metric.match_distances <= noise_threshold)
    matched_pairs = np.column_stack([rows, metric.matches[rows, ranks]])
    # An observation that one action only sometimes changes is a textureless region, not a node.
    stays = np.column_stack([transitions.source, transitions.target])[stationary]
    symbols = label_components(transitions.rows, np.vstack([matched_pairs, stays]))
    textureless = np.isin(symbols, _find_ambiguous_labels(transitions, symbols, stationary))
    if textureless.mean() > MAX_TEXTURELESS_FRACTION:
        return None
    # Merged observations may differ by more than the threshold, but by well under one step.
    tolerance = min(
        NOISE_SPREAD_RATIO * noise_threshold,
        max(
            NOISE_SPREAD_RATIO * metric.min_distance,
            MAX_COLLISION_STEP_RATIO * metric.upper_quartile_step,
        ),
    )
    association = _build_association(
        metric,
        stationary & ~textureless[transitions.source],
        matched_pairs[~textureless[rows]],
        tolerance,
    )
    too_few_revisits = (
        len(symbols) - len(association.first_rows) < MIN_REVISIT_COUNT and not metric.noise_free
    )
    return (
        None
        if too_few_revisits or not _is_consistent(metric, association, tolerance)
        else association
    )


def _find_ambiguous_labels(transitions: Transitions, labels: Array, outcomes: Array) -> Array:
    """Return the labels from which one action had both values of the boolean ``outcomes``."""
    width = transitions.action_set.width
    state_actions = labels[transitions.source] * width + transitions.codes
    return np.intersect1d(state_actions[outcomes], state_actions[~outcomes]) // width


def _estimate_noise_threshold(metric: FeatureDistances) -> float:
    """Return the geometric midpoint of the widest interval between noise and step distances."""
    steps, rounding_tolerance = metric.step_distances, metric.rounding_tolerance
    ordered = np.sort(
        np.maximum(np.append(metric.match_distances[:, 1], steps), rounding_tolerance)
    )
    upper_quartile_step = metric.subtract_noise(metric.upper_quartile_step)
    below = ordered[metric.subtract_noise(ordered) < MAX_MATCH_STEPS * upper_quartile_step]
    if not len(below):
        return 0.0
    above = ordered[1 : len(below) + 1]
    # Weight by rank, since small samples have wide intervals at random.
    split_index = np.argmax(np.log(above / below) * np.arange(1, len(below) + 1))
    return float(np.sqrt(below[split_index] * above[split_index]))


def _is_consistent(
    metric: FeatureDistances, association: Association, noise_threshold: float
) -> bool:
    """Whether each node has one observation, and each action there is always or never blocked."""
    transitions, labels = metric.transitions, association.labels
    spread = metric.compute_distances(np.arange(len(labels)), association.first_rows[labels])
    ambiguous = _find_ambiguous_labels(transitions, labels, association.blocked)
    stayed = labels[transitions.source] == labels[transitions.target]
    collapsed = (stayed & ~association.blocked).any()
    return spread.max() <= noise_threshold and not len(ambiguous) and not collapsed


def _detect_collisions(metric: FeatureDistances) -> Array:
    """Return the transitions whose feature distance is zero, or noise next to far larger ones."""
    steps, codes = metric.step_distances, metric.transitions.codes
    small = steps <= max(NOISE_SPREAD_RATIO * metric.min_distance, metric.rounding_tolerance)
    moving = np.flatnonzero(~small)
    if not len(moving):
        return ~small
    following = np.searchsorted(moving, np.arange(len(steps)))
    around = moving.take([following - 1, following], mode="clip")
    # If the same action then succeeds, it was crossing a textureless region, not colliding.
    resumed = (following < len(moving)) & (codes[around[1]] == codes)
    quiet = small & (steps < MAX_COLLISION_STEP_RATIO * steps[around].min(axis=0)) & ~resumed
    faded = resumed & (
        steps[around].min(axis=0) < TEXTURELESS_STEP_RATIO * np.median(steps[moving])
    )
    return quiet | ((steps <= metric.rounding_tolerance) & ~faded)


def _build_association(
    metric: FeatureDistances, blocked: Array, matched_pairs: Array, noise_threshold: float | None
) -> Association:
    """Merge ``matched_pairs`` and their closure. ``noise_threshold`` is None under drift."""
    transitions = metric.transitions
    directions = infer_action_directions(metric, blocked, noise_threshold)
    # Represent an inverse action as the forward action with source and target swapped.
    moves = select_unblocked_moves(transitions, blocked)
    backwards = directions.sum(axis=1)[moves[:, 2]] < 0
    moves[backwards, :2] = moves[backwards, 1::-1]
    moves[:, 2] = np.abs(directions).argmax(axis=1)[moves[:, 2]]
    matched_pairs = np.vstack(
        [matched_pairs, np.column_stack([transitions.source, transitions.target])[blocked]]
    )
    labels = merge_rows(transitions.rows, matched_pairs, moves)

    shifts = np.zeros((transitions.rows, len(directions)), dtype=int)
    shifts[transitions.target[~blocked]] = directions[transitions.codes[~blocked]]
    action_sums = shifts.cumsum(axis=0)
    loops = _pair_equal_keys(np.column_stack([action_sums, transitions.episode]))
    loops = loops[labels[loops[:, 0]] != labels[loops[:, 1]]]
    if len(loops) and _do_loops_close(metric, loops, labels, blocked, noise_threshold):
        labels, loops = (
            merge_rows(transitions.rows, np.vstack([matched_pairs, loops]), moves),
            loops[:0],
        )
    return Association(
        labels, blocked, directions, action_sums, loops, exact=noise_threshold is not None
    )


def _do_loops_close(
    metric: FeatureDistances,
    loops: Array,
    labels: Array,
    blocked: Array,
    noise_threshold: float | None,
) -> bool:
    """Whether sequences with zero action sum return to their start, up to action noise."""
    closure_errors = metric.compute_distances(*loops.T)
    if noise_threshold is not None:
        return bool(closure_errors.max() <= noise_threshold)
    # Uniform retracing errors mean deterministic moves, so loops must close as precisely.
    retraced = metric.compute_distances(*build_merge_pairs(labels).T)
    if (
        len(retraced) >= 2 * MIN_REVISIT_COUNT
        and retraced.max() <= CERTAIN_NOISE_RATIO * retraced.min()
    ):
        return bool(np.median(closure_errors) <= CLOSURE_TOLERANCE_RATIO * retraced.max())
    ratios = metric.compute_step_ratios(loops[:, 0], loops[:, 1], blocked)
    return len(loops) < MIN_LOOP_COUNT or bool(
        np.mean(ratios < MAX_MEAN_MATCH_STEPS) >= MIN_CLOSED_LOOP_FRACTION
    )


def _pair_equal_keys(keys: Array) -> Array:
    """Pair each row with the latest earlier row that has the same key."""
    order = np.lexsort(keys.T)
    pairs = np.column_stack([order[:-1], order[1:]])
    return pairs[(keys[order[:-1]] == keys[order[1:]]).all(axis=1)]
