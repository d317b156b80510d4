"""Detect blocked moves: transitions whose feature change is within the sensor noise."""

import numpy as np
from scipy.special import expit, logit

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.pose_graph.least_squares import build_combination_matrix

MAX_NOISE_FRACTION = 0.4
"""Sensor noise is identifiable only below this fraction of a large feature change."""
FLOOR_QUANTILES = (0.01, 0.001)
NOISE_PEAK_LOG_WIDTH = 0.5
"""The width of the noise mode in the distribution of log feature changes."""
MIN_LOG_DEVIATION = 0.1
UNCHANGED_DEVIATIONS = 3.5
FEATURELESS_FRACTION, FEATURELESS_LOGIT_SLOPE = 0.65, 9.0
"""A region is featureless if more than this fraction of attempted moves changes nothing."""
MAX_LOG_CONTRAST = 3.5
IDLE_FRACTION = 0.97
DETREND_ITERATIONS = 20
MAX_BLOCKED_LABEL_FRACTION = 0.85
FEATURELESS_MOVE_PROBABILITY = 0.75
LOW_PROBABILITY, MIN_PROBABILITY = 0.35, 0.05


def estimate_move_probabilities(
    changes: Array, transitions: Transitions, neighbours: Array
) -> Array:
    """Return (n,) probabilities that each transition moved the agent, from its ``changes``.

    Unchanged features mean a collision or a featureless region. The ``neighbours`` in feature space
    discriminate: at a wall most other actions change the features, and in such a region few do.
    """
    # The second term covers an agent that is mostly stationary.
    large_change = max(
        np.quantile(changes, 0.9), np.quantile(changes, 0.995) / 4, 1e-6 * changes.max()
    )
    log_changes = np.log(np.maximum(changes / max(large_change, 1e-30), 1e-6))
    peak = _find_noise_peak(log_changes)
    if not len(peak):
        return np.ones(len(log_changes))
    excess = np.maximum(log_changes - np.median(peak), 0)
    deviations = excess / max(np.std(peak), MIN_LOG_DEVIATION)
    is_unchanged = deviations < UNCHANGED_DEVIATIONS

    # A long stationary run is its own neighbourhood, so include the move that ends it.
    exits = np.append(transitions.source[~is_unchanged], transitions.rows - 1)
    neighbours = np.column_stack(
        [neighbours, exits[np.searchsorted(exits, np.arange(len(neighbours)))]]
    )

    nearby = build_combination_matrix(neighbours[transitions.source], np.ones(1), transitions.rows)
    nearby = nearby[:, transitions.source]

    def sum_neighbours(values: Array) -> Array:
        return nearby @ values.astype(float)

    attempts = _compute_attempt_weights(is_unchanged, transitions)
    unchanged_fraction = (sum_neighbours(attempts * is_unchanged) + 0.3) / (
        sum_neighbours(attempts) + 1
    )
    contrast = (sum_neighbours(~is_unchanged * excess) + 1) / (sum_neighbours(~is_unchanged) + 0.5)
    featureless_logit = FEATURELESS_LOGIT_SLOPE * (
        unchanged_fraction - FEATURELESS_FRACTION
    ) - np.minimum(contrast, MAX_LOG_CONTRAST)
    moved = np.where(is_unchanged, expit(featureless_logit + 0.6 * deviations**2), 1)
    # Small probabilities must not accumulate over a long run of collisions.
    moved = np.where(moved < LOW_PROBABILITY, moved * attempts, moved)
    if transitions.action_set.width > 1 and not transitions.action_set.continuous:
        # No wall blocks every action.
        all_labels_unchanged = (
            sum_neighbours(is_unchanged[:, None] * transitions.vectors) > 0
        ).mean(axis=1) > MAX_BLOCKED_LABEL_FRACTION
        featureless = (sum_neighbours(all_labels_unchanged) > 0.3 * neighbours.shape[1]) & (
            unchanged_fraction > 0.5
        )
        moved = np.where(featureless, np.maximum(moved, FEATURELESS_MOVE_PROBABILITY), moved)
    return np.where(
        (moved < MIN_PROBABILITY) | _find_idle_transitions(is_unchanged, transitions), 0, moved
    )


def detrend_move_probabilities(moved: Array, shifts: Array) -> Array:
    """Bias the uncertain probabilities so that their expected (n, d) ``shifts`` sum to about zero.

    An agent leaves a featureless region near its entry point, so a sustained net displacement there
    indicates collisions with an invisible wall.
    """
    is_uncertain = (moved > 0) & (moved < 1)
    logits, shifts = logit(moved[is_uncertain]), shifts[is_uncertain]
    bias, ridge = np.zeros(shifts.shape[1]), np.sqrt(len(logits)) + 1
    for _ in range(DETREND_ITERATIONS):
        probabilities = expit(logits + shifts @ bias)
        curvature = shifts.T @ shifts / 4 + ridge * np.eye(len(bias))
        bias -= np.linalg.solve(curvature, probabilities @ shifts + ridge * bias)
    moved = moved.copy()
    moved[is_uncertain] = expit(logits + shifts @ bias)
    return moved


def _find_noise_peak(log_changes: Array) -> Array:
    """Return the smallest ``log_changes`` if they form a separate mode, else an empty array."""
    for floor in np.quantile(log_changes, FLOOR_QUANTILES):
        peak = log_changes[log_changes < floor + NOISE_PEAK_LOG_WIDTH]
        above = np.count_nonzero(log_changes < floor + 2 * NOISE_PEAK_LOG_WIDTH) - len(peak)
        if floor < np.log(MAX_NOISE_FRACTION) and len(peak) > above:
            return peak
    return log_changes[:0]


def _find_idle_transitions(is_unchanged: Array, transitions: Transitions) -> Array:
    """Return the (n,) mask of transitions whose label almost never changes the features."""
    if transitions.action_set.continuous:
        return np.zeros_like(is_unchanged)
    codes = transitions.codes
    return (np.bincount(codes, is_unchanged) > IDLE_FRACTION * np.bincount(codes))[codes]


def _compute_attempt_weights(is_unchanged: Array, transitions: Transitions) -> Array:
    """Return (n,) weights under which a run of one action without effect counts once."""
    repeats = is_unchanged[1:] & is_unchanged[:-1] & (np.diff(transitions.source) == 1)
    repeats &= ~np.diff(transitions.vectors, axis=0).any(axis=1)
    runs = np.cumsum(np.append(True, ~repeats))
    return 1 / np.bincount(runs)[runs]


def compute_local_mean(
    values: Array, weights: Array, transitions: Transitions, neighbours: Array
) -> Array:
    """Average per-transition ``values``, for each row, over the transitions of its neighbours."""
    ends = np.concatenate([transitions.source, transitions.target])

    def sum_neighbours(terms: Array) -> Array:
        return np.bincount(ends, np.tile(terms, 2), transitions.rows)[neighbours].sum(axis=1)

    return sum_neighbours(weights * values) / np.maximum(sum_neighbours(weights), 1e-12)


def compute_feature_changes(features: Array, transitions: Transitions) -> Array:
    """Return the (n,) feature distance across each transition."""
    return np.linalg.norm(np.diff(features, axis=0), axis=1)[transitions.source].astype(float)
