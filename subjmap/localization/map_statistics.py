"""A bounded summary of a map, shared by all its localizers and navigators."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap.components.adapters import DensityAdapter
from subjmap.components.pipeline import Pipeline
from subjmap.geometry.grid import MAX_CELL_COUNT, compute_group_means, group_by_cell

CENTROIDS_PER_STEP = 3
BACKGROUND_STATE_COUNT = 64
MIN_BLOCKED_COUNT, STATIONARY_SAMPLE_COUNT = 10, 5000
ROUNDING_FRACTION = 1e-9
STATIONARY_MARGIN, MAX_STATIONARY_ODDS = 1.2, 1000.0


@dataclass(frozen=True, eq=False)
class MapStatistics:
    """What all localizers and navigators on one map share.

    Attributes:
        centroids: States that cover the visited area evenly, however long the recording.
        stationary_threshold: The squared change of features below which they count as unchanged.
        stationary_odds: The likelihood ratio of unchanged features, for a blocked move against a
            successful one.
    """

    centroids: Array
    stationary_threshold: float
    stationary_odds: float


_cache: WeakKeyDictionary[Pipeline, MapStatistics] = WeakKeyDictionary()


def get_map_statistics(pipeline: Pipeline) -> MapStatistics:
    """Return the statistics of ``pipeline``, which are computed on first use."""
    if pipeline not in _cache:
        space = pipeline.state_space
        spacing = space.step_length / CENTROIDS_PER_STEP
        configurations = pipeline.states[:, space.configuration_columns]
        groups, _ = group_by_cell(configurations, spacing, MAX_CELL_COUNT)
        # In a grid, consecutive observations are often equal, and the density accounts for that.
        test = (0.0, 1.0) if space.is_discrete else _estimate_stationary_test(pipeline)
        _cache[pipeline] = MapStatistics(compute_group_means(pipeline.states, groups), *test)
    return _cache[pipeline]


def create_density_adapter(pipeline: Pipeline) -> DensityAdapter:
    """Return the pipeline's density, with a fallback for each optional member that it lacks."""
    centroids = get_map_statistics(pipeline).centroids
    stride = 1 + len(centroids) // BACKGROUND_STATE_COUNT
    return DensityAdapter(pipeline.density, centroids, centroids[::stride])


def _estimate_stationary_test(pipeline: Pipeline) -> tuple[float, float]:
    """Return ``stationary_threshold`` and ``stationary_odds``, from the recorded blocked moves."""
    blocked, features = pipeline.embedded.blocked, pipeline.features
    if blocked is None or np.count_nonzero(blocked > 0.9) < MIN_BLOCKED_COUNT:
        return 0.0, 1.0
    rows = sample_evenly(len(blocked), STATIONARY_SAMPLE_COUNT)
    rows = np.concatenate([rows, np.flatnonzero(blocked > 0.9)[:STATIONARY_SAMPLE_COUNT]])
    source = pipeline.transitions.source[rows]
    changes = np.square(features[source + 1] - features[source]).sum(axis=1)
    threshold = float(np.quantile(changes[blocked[rows] > 0.9], 0.9)) * STATIONARY_MARGIN
    # Without sensor noise, the change is exactly zero.
    threshold += ROUNDING_FRACTION * float(changes.max())
    unchanged = changes[blocked[rows] < 0.5] < threshold
    return threshold, min((len(unchanged) + 1) / (unchanged.sum() + 1), MAX_STATIONARY_ODDS)
