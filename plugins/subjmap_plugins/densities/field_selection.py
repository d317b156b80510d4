"""The candidate settings of a feature field, and the states from which it is searched."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.geometry.grid import compute_group_means, group_by_cell
from subjmap.geometry.state_space import StateSpace
from subjmap_plugins.densities.feature_field import FeatureField, InterpolationSettings
from subjmap_plugins.densities.steerable_basis import SteerableBasis

KERNEL_WIDTHS_STEPS = (0.25, 0.5)
DISCRETE_WIDTH_STEPS = 0.1  # In a grid, one cell does not predict the next.
COARSE_WIDTH_STEPS, COARSE_HEADING_WEIGHT = 2.0, 4.0
STEERED_HEADING_WEIGHTS = (0.5, 0.0)
CENTROID_SPACING_STEPS, MAX_CENTROID_COUNT = 0.35, 6000
HEADING_COUNT, MAX_STEERED_CENTROID_COUNT = 32, 16_000


def iterate_settings(
    states: Array, projections: Array, space: StateSpace, step: float
) -> Iterator[InterpolationSettings]:
    """Yield the candidate settings for configurations ``states``; held-out rows select one."""
    scales = np.full(states.shape[1], 1 / step)
    if space.is_discrete:
        distinct = _compute_cell_means(states, step)
        spacing = np.median(KDTree(distinct).query(distinct, k=2)[0][:, 1])
        yield InterpolationSettings(scales * max(1, step / spacing), DISCRETE_WIDTH_STEPS)
        return
    yield from (InterpolationSettings(scales, width) for width in KERNEL_WIDTHS_STEPS)
    if states.shape[1] > 2 and len(_compute_cell_means(states, step)) > MAX_CENTROID_COUNT / 2:
        # The anchors of a large map are steps apart, and a heading matters more than a position.
        weighted = scales.copy()
        weighted[space.angle_columns] *= COARSE_HEADING_WEIGHT
        yield InterpolationSettings(weighted, COARSE_WIDTH_STEPS)
    if states.shape[1] <= 2:
        return  # A steerable basis is fitted to rows that agree in the other columns.
    for column in range(space.angle_columns.start, space.angle_columns.stop, 2):
        steerable_basis = SteerableBasis.fit(states, projections, column, step)
        for weight, width in product(STEERED_HEADING_WEIGHTS, KERNEL_WIDTHS_STEPS):
            weighted = scales.copy()
            weighted[column : column + 2] *= weight
            yield InterpolationSettings(weighted, width, steerable_basis)


def compute_centroids(states: Array, field: FeatureField, step: float) -> Array:
    """Return states that cover the map, at every heading if the field is steerable."""
    steerable_basis = field.settings.steerable_basis
    if steerable_basis is None or field.settings.scales[steerable_basis.column]:
        return _compute_cell_means(states, step)
    angle_columns = slice(steerable_basis.column, steerable_basis.column + 2)
    radius, positions = np.hypot(*states[0, angle_columns]), states.copy()
    angles = np.linspace(0, 2 * np.pi, HEADING_COUNT, endpoint=False)
    positions[:, angle_columns] = 0
    groups, _ = group_by_cell(
        positions, CENTROID_SPACING_STEPS * step, MAX_STEERED_CENTROID_COUNT // HEADING_COUNT
    )
    centroids = compute_group_means(positions, groups).repeat(HEADING_COUNT, axis=0)
    # Each position starts at another angle, so that neighbours cover different headings.
    angles = (angles + np.arange(len(centroids) // HEADING_COUNT)[:, None]).ravel()
    centroids[:, angle_columns] = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return centroids


def _compute_cell_means(states: Array, step: float) -> Array:
    groups, _ = group_by_cell(states, CENTROID_SPACING_STEPS * step, MAX_CENTROID_COUNT)
    return compute_group_means(states, groups)
