"""A test for foreign observations that needs only the recorded features, and no density."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap.components.capabilities import InvertibleExtractor, supports
from subjmap.components.pipeline import Pipeline
from subjmap.data.experience import select_entries
from subjmap.neighbours import nearest

NEIGHBOUR_COUNT = 12
FOLD_COUNT, MAX_BLOCK_STEPS, FOLD_SAMPLE_COUNT = 4, 25, 100
CALIBRATION_QUANTILE, CALIBRATION_MARGIN = 0.98, 1.2
# A noise-free recording repeats its rows exactly, and a new observation may lie between them.
REPEATING_RATIO, LATTICE_RADIUS_RATIO = 0.25, 0.9
MIN_RADIUS_RATIO, MAX_RADIUS_RATIO = 0.65, 10.0
ROUNDING_FRACTION, DISTINCT_DECIMALS = 0.01, 5

_ratio_cache: WeakKeyDictionary[Pipeline, float] = WeakKeyDictionary()


def compute_feature_radii(pipeline: Pipeline, rows: Array) -> tuple[float, float]:
    """Return how far the features near ``rows`` lie from the nearest recorded, and from each other.

    Both are multiples of the largest one-step change at ``rows``, calibrated on the whole map.
    """
    if pipeline not in _ratio_cache:
        _ratio_cache[pipeline] = _calibrate_ratio(pipeline)
    ratio, change = _ratio_cache[pipeline], float(compute_step_changes(pipeline, rows))
    return ratio * change, max(ratio, 1.0) * change


def has_unexplained_content(pipeline: Pipeline, observation: Any, feature: Array) -> bool:
    """Whether ``feature`` omits more of ``observation`` than it does of any recorded one.

    A linear extractor ignores what never varied, such as an agent in an unvisited cell. No omitted
    direction varied more than the weakest feature did, which bounds the recorded residuals.
    """
    if not supports(extractor := pipeline.extractor, InvertibleExtractor):
        return False
    deviations = pipeline.features.std(axis=0)
    shifted = feature + deviations.min() * np.eye(len(feature))[deviations.argmin()]
    own, other, mean = extractor.inverse_transform(
        np.array([feature, shifted, pipeline.features.mean(axis=0)])
    )
    residual = np.asarray(select_entries(observation, pipeline.observation_key)) - own
    distinct_count = len(np.unique(pipeline.features[:, 0].round(DISTINCT_DECIMALS)))
    bound = min(residual.size, distinct_count) * np.square(other - own).sum()
    return bool(np.square(residual).sum() > bound + ROUNDING_FRACTION * np.square(own - mean).sum())


def compute_step_changes(pipeline: Pipeline, rows: Array) -> Array:
    """Return the largest change of features in one step to or from (..., k) ``rows``."""
    features, episodes = pipeline.features, pipeline.transitions.episode
    adjacent = np.clip([rows - 1, rows + 1], 0, len(features) - 1)
    changes = np.linalg.norm(features[adjacent] - features[rows], axis=-1)
    changes *= episodes[adjacent] == episodes[rows]
    return np.maximum(changes.max(axis=(0, -1)), np.finfo(np.float32).tiny)


def _calibrate_ratio(pipeline: Pipeline) -> float:
    """Cross-validate the distance to the nearest recorded features, in one-step changes."""
    features = pipeline.features
    # Whole blocks are held out, since consecutive rows are closer than those of a new visit.
    block_steps = min(MAX_BLOCK_STEPS, 1 + len(features) // 200)
    folds, ratios = np.arange(len(features)) // block_steps % FOLD_COUNT, []
    for fold in np.unique(folds):
        held_out, retained = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        queries = features[held_out[sample_evenly(len(held_out), FOLD_SAMPLE_COUNT)]]
        distances, indices = nearest(queries, features[retained], NEIGHBOUR_COUNT)
        ratios.append(distances[:, 0] / compute_step_changes(pipeline, retained[indices]))
    ratio = CALIBRATION_MARGIN * np.quantile(np.concatenate(ratios), CALIBRATION_QUANTILE)
    if ratio < REPEATING_RATIO:
        return LATTICE_RADIUS_RATIO
    return float(np.clip(ratio, MIN_RADIUS_RATIO, MAX_RADIUS_RATIO))
