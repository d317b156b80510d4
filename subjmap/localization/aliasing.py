"""The areas of a map whose observations recur elsewhere."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from subjmap.arrays import Array, sample_evenly
from subjmap.components.pipeline import Pipeline
from subjmap.localization.novelty import compute_step_changes

QUERY_COUNT, REFERENCE_COUNT = 800, 5000
MIN_ALIAS_DISTANCE_STEPS = 6.0
ALIASED_CHANGE_FRACTION = 0.25  # Of a one-step change of the features.
# A twin that was hardly visited matches only a few rows, so the area around them counts too.
AREA_RADIUS_STEPS, MIN_ALIASED_FRACTION, MIN_ALIASED_COUNT = 4.5, 0.05, 2

_cache: WeakKeyDictionary[Pipeline, tuple[KDTree, Array]] = WeakKeyDictionary()


def is_in_aliased_area(pipeline: Pipeline, state: Array) -> bool:
    """Whether the features recorded around ``state`` recur at distant states.

    The alias of one observation can lie in a gap of the recording, where no density predicts it.
    """
    if pipeline not in _cache:
        _cache[pipeline] = _find_aliased_rows(pipeline)
    tree, is_aliased = _cache[pipeline]
    rows = tree.query_ball_point(state, AREA_RADIUS_STEPS * pipeline.state_space.step_length)
    return bool(is_aliased[rows].sum() >= max(MIN_ALIASED_FRACTION * len(rows), MIN_ALIASED_COUNT))


def _find_aliased_rows(pipeline: Pipeline) -> tuple[KDTree, Array]:
    """Return the states of a sample of rows, and which of them have a distant match."""
    states, features = pipeline.states, pipeline.features.astype(np.float32)
    rows, others = (sample_evenly(len(states), n) for n in (QUERY_COUNT, REFERENCE_COUNT))
    features -= features[rows].mean(axis=0)
    norms = np.vecdot(features, features)
    squares = norms[rows, None] + norms[others] - 2 * features[rows] @ features[others].T
    min_distance = MIN_ALIAS_DISTANCE_STEPS * pipeline.state_space.step_length
    squares[cdist(states[rows], states[others]) < min_distance] = np.inf
    # The window keeps a blocked move from being the only measure of a step.
    windows = np.clip(rows[:, None] + np.arange(-2, 3), 0, len(states) - 1)
    limits = ALIASED_CHANGE_FRACTION * compute_step_changes(pipeline, windows)
    return KDTree(states[rows]), squares.min(axis=1) < limits**2
