"""An occupancy grid with sub-cell surface patches, built from scans at known poses."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from subjmap.arrays import Array, sample_evenly, split_blocks
from subjmap.data.scans import compute_beam_endpoints
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as

CELLS_PER_RANGE = 40  # 5 cm in a building whose median range is 2 m.
MAX_CELLS = 8_000_000
MARGIN_CELLS = 8
MAX_TRACED_BEAMS = 250_000
# A cell is a surface if this fraction of the beams that reach it end there, unlike a pedestrian.
MIN_HIT_FRACTION = 0.2
SMOOTHING_CELLS = 1.0


class SurfaceResiduals(NamedTuple):
    """The offsets of points from their nearest surface. Vectors are complex numbers."""

    offsets: Array  # Real part: across the surface. Imaginary part: along it.
    normals: Array
    roundness: Array
    in_free_space: Array


@saved_as(
    "surfaces",
    version_1_tag="Surfaces",
    cell=float,
    origin=VECTOR,
    occupied=MATRIX,
    floor=MATRIX,
    patches=MATRIX,
)
@dataclass(frozen=True, eq=False)
class Surfaces:
    """An occupancy grid whose occupied cells each hold a small patch of surface.

    Attributes:
        cell: The side of a cell.
        origin: (2,) The outer corner of cell (0, 0). Rows run along y.
        occupied: (rows, columns) The cells that stop beams.
        floor: (rows, columns) The cells known to let beams through.
        patches: For each occupied cell in row order: the x and y of the readings' local centre,
            the direction of their normal, and their roundness, from 0 (a line) to 1.
    """

    cell: float
    origin: Array
    occupied: Array
    floor: Array
    patches: Array

    @classmethod
    def fit(cls, poses: Array, ranges: Array, angles: Array) -> Surfaces:
        """``ranges`` is NaN where a beam had no return."""
        returned = np.isfinite(ranges)
        ends = compute_beam_endpoints(poses, ranges, angles)[returned]
        starts = poses[np.nonzero(returned)[0], :2]
        low = np.minimum(ends.min(axis=0), starts.min(axis=0))
        size = np.maximum(ends.max(axis=0), starts.max(axis=0)) - low
        cell = max(np.median(ranges[returned]) / CELLS_PER_RANGE, size.max() / np.sqrt(MAX_CELLS))
        origin = low - MARGIN_CELLS * cell
        shape = tuple((size[::-1] / cell).astype(int) + 2 * MARGIN_CELLS)
        starts, ends = (starts - origin) / cell, (ends - origin) / cell

        hits = _accumulate_weights(
            ends, shape, _compute_beam_weights(np.linalg.norm(ends - starts, axis=1))
        )
        misses = _count_misses(starts, ends, shape)
        occupied = hits > MIN_HIT_FRACTION * (hits + misses)
        floor = ndimage.binary_closing(misses > 0, iterations=2) & ~occupied
        patches = _fit_patches(ends[occupied[_to_cell_indices(ends)]], occupied)
        patches[:, :2] = origin + cell * patches[:, :2]
        return cls(float(cell), origin, occupied, floor, patches)

    def find_cells(self, points: Array) -> Array:
        """The flat index of the cell that holds each complex point, or is nearest to it."""
        rows, columns = self.occupied.shape
        cells = (points - complex(*self.origin)) * (1 / self.cell)
        row = cells.imag.clip(0, rows - 1).astype(np.intp)
        return row * columns + cells.real.clip(0, columns - 1).astype(np.intp)

    def compute_residuals(self, points: Array) -> SurfaceResiduals:
        nearest, centres, normals, roundness = self._tables
        cells = self.find_cells(points)
        patch = nearest.take(cells)
        normal = normals.take(patch)
        offsets = (points - centres.take(patch)) * normal.conj()
        return SurfaceResiduals(offsets, normal, roundness.take(patch), self.floor.take(cells))

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array, Array]:
        """Each cell's nearest patch, and the patches' centres, normals and roundness."""
        numbers = self.occupied.cumsum(dtype=np.int32).reshape(self.occupied.shape) - 1
        nearest = ndimage.distance_transform_edt(
            ~self.occupied, return_distances=False, return_indices=True
        )
        x, y, direction, roundness = self.patches.T
        return numbers[tuple(nearest)], x + 1j * y, np.exp(1j * direction), roundness.copy()


def _to_cell_indices(points: Array) -> tuple[Array, Array]:
    return points[:, 1].astype(np.intp), points[:, 0].astype(np.intp)


def _accumulate_weights(points: Array, shape: tuple[int, ...], weights: Array) -> Array:
    """The summed weights of the (n, 2) points in each cell."""
    rows, columns = _to_cell_indices(points)
    return np.bincount(rows * shape[1] + columns, weights, shape[0] * shape[1]).reshape(shape)


def _compute_beam_weights(distances: Array) -> Array:
    """Beams are dense near the laser, where one pedestrian would otherwise outweigh many scans."""
    return np.minimum(distances + 1, CELLS_PER_RANGE)


def _count_misses(starts: Array, ends: Array, shape: tuple[int, ...]) -> Array:
    """The summed weights of the beams that pass through each cell."""
    traced = sample_evenly(len(starts), MAX_TRACED_BEAMS)
    starts, spans = starts[traced], (ends - starts)[traced]
    lengths = np.linalg.norm(spans, axis=1)
    # Stopping short keeps a reading that is slightly long from erasing its own wall.
    counts = np.maximum(lengths - 2, 0).astype(int)
    misses = np.zeros(shape)
    for block in split_blocks(len(starts), 2 * int(counts.mean() + 1)):
        beams = np.repeat(np.arange(block.start, block.stop), counts[block])
        steps = np.arange(len(beams)) - np.repeat(
            counts[block].cumsum() - counts[block], counts[block]
        )
        points = starts[beams] + spans[beams] * (steps / lengths[beams])[:, None]
        misses += _accumulate_weights(points, shape, _compute_beam_weights(steps))
    return misses * len(ends) / len(traced)


def _fit_patches(points: Array, occupied: Array) -> Array:
    """The local mean and shape of (n, 2) points around each occupied cell, in cells."""
    x, y = points.T
    count, *sums = (
        ndimage.gaussian_filter(
            _accumulate_weights(points, occupied.shape, moment), SMOOTHING_CELLS
        )[occupied]
        for moment in (np.ones(len(x)), x, y, x * x, y * y, x * y)
    )
    mean_x, mean_y, xx, yy, xy = np.array(sums) / count
    xx, yy, xy = xx - mean_x**2, yy - mean_y**2, xy - mean_x * mean_y
    # Its angle is twice that of the long axis, and its length the difference of the two variances.
    elongation = xx - yy + 2j * xy
    spread = xx + yy + 0.05
    roundness = (spread - np.abs(elongation)) / (spread + np.abs(elongation))
    return np.column_stack([mean_x, mean_y, np.angle(elongation) / 2 + np.pi / 2, roundness**2])
