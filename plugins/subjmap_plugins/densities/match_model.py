"""The odds that an observation is from a mapped state, and not from similar unmapped space.

A high score shows that a state explains an observation better than the map's mean does, which the
opposite corner of a nearly symmetric room also achieves. The residual tells the two apart, once it
is compared with the cross-validated residuals at that part of the map.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, sample_evenly
from subjmap.geometry.grid import compute_group_means
from subjmap_plugins.densities.feature_field import FeatureField

FOLD_COUNT, BLOCK_STEPS, MAX_ROW_COUNT = 4, 25, 20_000
SMOOTHING_ANCHOR_COUNT = 8
MIN_RESIDUAL_ENERGY = 1e-6  # The projections have a total variance of 1.
# A noise-free lattice has no residuals, yet an agent may stand between its states.
MAX_EXACT_RESIDUAL_STEPS, LATTICE_RESIDUAL_STEPS = 0.07, 0.4

# A logistic regression on correct and incorrect global matches, in photographs and range scans.
MATCH_SCORE_NATS, SCORE_SCALE_NATS, RESIDUAL_WEIGHT = 12.0, 9.0, 1.3
SEARCHED_ALIASING_WEIGHT, TRACKED_ALIASING_WEIGHT, MAX_ALIASING_NATS = 0.6, 1.0, 30.0
MIN_LOG_RESIDUAL_RATIO, MAX_LOG_RESIDUAL_RATIO = -1.0, 3.0
DEFAULT_LOG_RESIDUAL_RATIO = 0.7
# Either statistic can also refute a match alone. A global search scores more by chance.
MIN_SEARCHED_SCORE_NATS, MIN_TRACKED_SCORE_NATS, MIN_SCORE_SCALE_NATS = 15.0, 7.0, 2.5
# Consecutive observations share their errors. A poor match is also weak evidence while tracking:
# it reduces the confidence, and only a low score sets ``lost``.
TRACKED_WEIGHT, MIN_TRACKED_LOG_ODDS = 0.5, -2.0
MISMATCH_DECAY_NATS = 3.0


def estimate_log_residuals(field: FeatureField, states: Array, projections: Array) -> Array:
    """Return the typical log squared residual of held-out rows near each anchor of ``field``."""
    rows = sample_evenly(len(states), MAX_ROW_COUNT)
    step_energy = np.quantile(np.square(np.diff(projections, axis=0)).sum(axis=1), 0.6)
    folds = rows // min(BLOCK_STEPS, max(len(states) // (2 * FOLD_COUNT), 1)) % FOLD_COUNT
    states, projections, energies = states[rows], projections[rows], np.empty(len(rows))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        refit = FeatureField.fit(states[~is_held_out], projections[~is_held_out], field.settings)
        residuals = projections[is_held_out] - refit.predict(states[is_held_out])[0]
        energies[is_held_out] = np.vecdot(residuals, residuals)
    if np.median(energies) < MAX_EXACT_RESIDUAL_STEPS**2 * step_energy:
        energies += LATTICE_RESIDUAL_STEPS**2 * step_energy
    anchors, groups = np.unique(field.find_anchors(states)[0], return_inverse=True)
    means = compute_group_means(np.log(energies + MIN_RESIDUAL_ENERGY), groups)
    ranks = np.arange(min(SMOOTHING_ANCHOR_COUNT, len(anchors))) + 1
    return np.median(means[KDTree(field.anchors[anchors]).query(field.anchors, ranks)[1]], axis=1)


def compute_log_odds(
    score: float, log_residual_ratio: float | None, aliasing_nats: float, *, is_tracked: bool
) -> float:
    """Return the log odds of a match.

    Args:
        score: The untempered log-likelihood ratio of the state.
        log_residual_ratio: The log squared residual minus the typical one; None if unknown.
        aliasing_nats: How much more than usual the distant states of this map score.
        is_tracked: Whether the state was predicted, and not found by a global search.
    """
    ratio = DEFAULT_LOG_RESIDUAL_RATIO if log_residual_ratio is None else log_residual_ratio
    aliasing_nats = min(aliasing_nats, MAX_ALIASING_NATS)
    threshold = MATCH_SCORE_NATS + aliasing_nats * (
        TRACKED_ALIASING_WEIGHT if is_tracked else SEARCHED_ALIASING_WEIGHT
    )
    log_odds = min(
        (score - threshold) / SCORE_SCALE_NATS
        - RESIDUAL_WEIGHT * max(ratio, MIN_LOG_RESIDUAL_RATIO),
        2 * RESIDUAL_WEIGHT * (MAX_LOG_RESIDUAL_RATIO - ratio),
    )
    if is_tracked:
        log_odds = max(TRACKED_WEIGHT * log_odds, MIN_TRACKED_LOG_ODDS)
        log_odds /= 1 + aliasing_nats / MAX_ALIASING_NATS  # Aliases persist for several steps.
    min_score = MIN_TRACKED_SCORE_NATS if is_tracked else MIN_SEARCHED_SCORE_NATS
    return min(log_odds, (score - min_score) / MIN_SCORE_SCALE_NATS)


def compute_mismatch_weight(median_score: float, aliasing_nats: float) -> float:
    """Return the weight of negative log odds: near 0 if most true states get them too."""
    threshold = MATCH_SCORE_NATS + TRACKED_ALIASING_WEIGHT * min(aliasing_nats, MAX_ALIASING_NATS)
    return math.exp(min(median_score - threshold, 0) / MISMATCH_DECAY_NATS)
