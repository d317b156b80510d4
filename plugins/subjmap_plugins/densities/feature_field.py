"""The projected features expected at any state, interpolated between the recorded ones."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from subjmap.arrays import Array, split_blocks
from subjmap.geometry.grid import compute_group_means, compute_raster_indices, group_by_cell
from subjmap.serialization.schema import ARRAY, MATRIX, VECTOR, saved_as
from subjmap_plugins.densities.steerable_basis import SteerableBasis

SAMPLE_SPACING_STEPS, MAX_SAMPLE_COUNT = 0.1, 30_000
ANCHOR_SPACING_STEPS, MAX_ANCHOR_COUNT = 0.3, 6000
MIN_RADIUS_STEPS = 0.55
COVERED_KERNEL_WIDTHS = 4.0
NEIGHBOUR_COUNT = 16
RIDGE = 0.1
REWEIGHTING_ITERATIONS = 3
RASTER_CELLS_STEPS, MAX_RASTER_CELL_COUNT = (0.15, 0.2, 0.25, 0.3, 0.4), 500_000


@saved_as(
    "interpolation-settings",
    version_1_tag="Style",
    scales=VECTOR,
    width=float,
    steerable_basis=SteerableBasis | None,
)
class InterpolationSettings(NamedTuple):
    """How to interpolate.

    Attributes:
        scales: A factor for each column of the states, giving steps.
        width: The kernel's width.
        steerable_basis: Removes the heading from the projections first.
    """

    scales: Array
    width: float
    steerable_basis: SteerableBasis | None = None


@saved_as("anchor-raster", version_1_tag="Lookup", corner=VECTOR, cell=float, rows=ARRAY)
class AnchorRaster(NamedTuple):
    """A raster that gives the anchor nearest to each of its cells."""

    corner: Array
    cell: float
    rows: Array


@saved_as(
    "feature-field",
    version_1_tag="ViewField",
    version_1_keys={"style": "settings", "reach": "radius", "lookup": "raster"},
    settings=InterpolationSettings,
    anchors=MATRIX,
    planes=ARRAY,
    radius=float,
    raster=AnchorRaster | None,
)
@dataclass(frozen=True, eq=False)
class FeatureField:
    """A bounded set of anchors, each with a local linear model of the projection.

    Attributes:
        anchors: (n, dims) Scaled states.
        planes: (n, 1 + dims, q) The projection at each anchor, then its slopes.
        radius: The distance from an anchor beyond which its slopes are not followed.
        raster: Replaces a search among the anchors.
    """

    settings: InterpolationSettings
    anchors: Array
    planes: Array
    radius: float
    raster: AnchorRaster | None = None

    @classmethod
    def fit(cls, states: Array, projections: Array, settings: InterpolationSettings) -> Self:
        if settings.steerable_basis is not None:
            projections = settings.steerable_basis.remove(projections, states)
        points = states * settings.scales
        groups, spacing = group_by_cell(points, ANCHOR_SPACING_STEPS, MAX_ANCHOR_COUNT)
        anchors = compute_group_means(points, groups)
        planes = _fit_local_planes(*_pool_samples(points, projections), anchors, settings.width)
        return cls(settings, anchors, planes, max(MIN_RADIUS_STEPS, spacing))

    def add_raster(self) -> Self:
        """The same field, faster to read unless it is too large for a raster."""
        corner = self.anchors.min(axis=0)
        for cell in RASTER_CELLS_STEPS:
            shape = [int(extent / cell) + 2 for extent in np.ptp(self.anchors, axis=0)]
            if math.prod(shape) <= MAX_RASTER_CELL_COUNT:
                rows = np.full(shape, -1, dtype=np.int16)
                cells = compute_raster_indices((self.anchors - corner) / cell, rows.shape)
                rows.flat[cells] = np.arange(len(cells))
                nearest = distance_transform_edt(
                    rows < 0, return_distances=False, return_indices=True
                )
                return replace(self, raster=AnchorRaster(corner, cell, rows[tuple(nearest)]))
        return self

    def predict(self, states: Array) -> tuple[Array, Array]:
        """Return the (P, q) expected projections, and their coverage: 1, down to 0 off the map."""
        rows, offsets, distances = self.find_anchors(states)
        terms = np.empty((len(states), 1, self.planes.shape[1]), dtype=np.float32)
        terms[:, 0, 0] = 1
        terms[:, 0, 1:] = offsets * (self.radius / np.maximum(distances, self.radius))[:, None]
        projections = (terms @ self.planes.take(rows, axis=0))[:, 0]
        if self.settings.steerable_basis is not None:
            projections = self.settings.steerable_basis.restore(projections, states)
        covered_radius = max(self.radius, COVERED_KERNEL_WIDTHS * self.settings.width)
        return projections, np.minimum(np.maximum(2 - distances / covered_radius, 0), 1)

    def find_anchors(self, states: Array) -> tuple[Array, Array, Array]:
        """Each state's anchor, its offset from there, and that offset's length."""
        points = states * self.settings.scales
        if self.raster is None:
            rows = self._tree.query(points)[1]
        else:
            corner, cell, table = self.raster
            rows = table.take(compute_raster_indices((points - corner) / cell, table.shape))
        offsets = points - self.anchors.take(rows, axis=0)
        return rows, offsets, np.sqrt(np.vecdot(offsets, offsets))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.anchors)


def _pool_samples(points: Array, projections: Array) -> tuple[Array, Array, Array]:
    """Merge the rows whose points nearly coincide. Return points, projections and counts."""
    groups, _ = group_by_cell(points, SAMPLE_SPACING_STEPS, MAX_SAMPLE_COUNT)
    counts = np.bincount(groups)
    means = compute_group_means(projections, groups)
    shared = counts[groups] > 1
    # Reweighting moves each mean to its group's majority, away from outliers.
    for _ in range(REWEIGHTING_ITERATIONS if shared.any() else 0):
        errors = projections - means[groups]
        residuals = np.vecdot(errors, errors)
        means = compute_group_means(
            projections, groups, 1 / (residuals + 2 * np.median(residuals[shared]) + 1e-6)
        )
    return compute_group_means(points, groups), means, counts


def _fit_local_planes(
    points: Array, projections: Array, counts: Array, centres: Array, width: float
) -> Array:
    """Kernel-weighted linear fits of the projections around each centre."""
    tree, dims = KDTree(points), centres.shape[1]
    ranks = np.arange(min(NEIGHBOUR_COUNT, len(points))) + 1
    planes = np.empty((len(centres), 1 + dims, projections.shape[1]), dtype=np.float32)
    for block in split_blocks(len(centres), NEIGHBOUR_COUNT * projections.shape[1]):
        distances, rows = tree.query(centres[block], ranks)
        weights = np.sqrt(counts[rows]) * np.exp(
            (distances[:, :1] ** 2 - distances**2) / (2 * width**2)
        )
        offsets = points[rows] - centres[block, None]
        design = np.concatenate([np.ones_like(distances)[..., None], offsets], axis=2)
        weighted = design.mT * weights[:, None]
        normal = weighted @ design + np.diag([0] + [RIDGE * width**2] * dims)
        planes[block] = np.linalg.solve(normal, weighted).astype(np.float32) @ projections[rows]
    return planes
