"""Scans generated near the training poses, and a search for those that a real scan resembles."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, sample_evenly, wrap_angle
from subjmap.serialization.schema import MATRIX, saved_as
from subjmap_envs.occupancy import OccupancyGrid
from subjmap_plugins.densities.surfaces import Surfaces

HEADING_COUNT = 120
DIRECTIONS = np.arange(HEADING_COUNT) * 2 * np.pi / HEADING_COUNT
MAX_POSITIONS = 12_000
# Between positions, and from a position to the nearest training pose.
MIN_SPACING_CELLS = 4
MAX_OFFSET_CELLS = 20
# A range is coded as a rounded logarithm, and each beam's error counts up to a cap.
LEVELS_PER_E_FOLD = 24
LINEAR_RANGE_CELLS = 20  # Below this the code is nearly linear.
NO_RETURN_CODE = 127
MAX_BEAM_ERROR_LEVELS = 4
MAX_BEAMS = 255 // MAX_BEAM_ERROR_LEVELS  # Their errors add up within a byte.


@saved_as("panoramas", version_1_tag="Panoramas", positions=MATRIX, codes=MATRIX, cell=float)
@dataclass(frozen=True, eq=False)
class Panoramas:
    """All-round scans cast on a lattice. Turning one gives the scan at any heading.

    Attributes:
        positions: (P, 2)
        codes: (HEADING_COUNT, P) The coded range in each direction.
        cell: The unit of the codes.
    """

    positions: Array
    codes: Array
    cell: float

    @classmethod
    def cast(cls, surfaces: Surfaces, visited: Array) -> Panoramas:
        """Generate panoramas in known free space around (N, 2) ``visited`` positions."""
        positions = _select_positions(surfaces, visited)
        grid = OccupancyGrid(surfaces.occupied, surfaces.cell, surfaces.origin)
        codes = _quantize_ranges(grid.cast(positions, DIRECTIONS) / surfaces.cell)
        return cls(positions, np.ascontiguousarray(codes.T), surfaces.cell)

    def compute_errors(self, ranges: Array, angles: Array) -> Array:
        """Return the (HEADING_COUNT, P) truncated L1 distances to the generated scans."""
        slots = np.rint(angles / DIRECTIONS[1])
        closest = np.argsort(np.abs(angles / DIRECTIONS[1] - slots), kind="stable")
        slots, first = np.unique(slots[closest].astype(int) % HEADING_COUNT, return_index=True)
        used = sample_evenly(len(slots), MAX_BEAMS)
        codes = _quantize_ranges(ranges[closest[first[used]]] / self.cell)

        total = np.zeros(self.codes.shape, dtype=np.uint8)
        errors, cap = np.empty_like(self.codes), np.full_like(self.codes, MAX_BEAM_ERROR_LEVELS)
        for slot, code in zip(slots[used], codes, strict=True):
            np.subtract(self.codes[slot:], code, out=errors[: HEADING_COUNT - slot])
            np.subtract(self.codes[:slot], code, out=errors[HEADING_COUNT - slot :])
            total += np.minimum(np.abs(errors, out=errors), cap, out=errors).view(np.uint8)
        return total

    def find_best_poses(self, ranges: Array, angles: Array, count: int, has_heading: bool) -> Array:
        """(count, 3) The poses that match best, each at its own position."""
        errors = self.compute_errors(ranges, angles)[: HEADING_COUNT if has_heading else 1]
        order = np.resize(np.argsort(errors.min(axis=0), kind="stable"), count)
        headings = wrap_angle(DIRECTIONS[errors[:, order].argmin(axis=0)])
        return np.column_stack([self.positions[order], headings])


def _quantize_ranges(cells: Array) -> Array:
    levels = LEVELS_PER_E_FOLD * np.log1p(cells / LINEAR_RANGE_CELLS)
    return np.rint(np.minimum(levels, NO_RETURN_CODE)).astype(np.int8)


def _select_positions(surfaces: Surfaces, visited: Array) -> Array:
    rows, columns = np.nonzero(surfaces.floor)
    tree, spacing = KDTree(visited), MIN_SPACING_CELLS
    while True:
        on_lattice = (rows % spacing == 0) & (columns % spacing == 0)
        cells = np.column_stack([columns[on_lattice], rows[on_lattice]])
        positions = surfaces.origin + surfaces.cell * (cells + 0.5)
        distances, _ = tree.query(positions, distance_upper_bound=MAX_OFFSET_CELLS * surfaces.cell)
        positions = positions[np.isfinite(distances)]
        if len(positions) <= MAX_POSITIONS:
            return positions if len(positions) else visited[:MAX_POSITIONS]
        spacing += 1
