"""Occupancy grids, with exact ray casting."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from subjmap_envs import settings
from subjmap_envs.rays import cast_in_blocks
from subjmap_envs.rendering import Bounds
from subjmap_envs.settings import Array

OCCUPIED, OUTSIDE = 0, -1  # sentinels; the sides of free squares are positive
BORDER_EPSILON_CELLS = 1e-7  # moves a ray past the cell border that it has reached
CORNER_OFFSET_CELLS = 10 * BORDER_EPSILON_CELLS  # keeps rays from leaking through diagonal walls
MIN_SLOPE = 1e-12


class OccupancyGrid:
    """Square cells, each free or occupied.

    Args:
        occupied: (rows, columns) booleans. Columns run along x and rows along y, so row 0 is the
            lowest.
        resolution: The side of a cell.
        origin: The outer corner of cell (0, 0), as (x, y) or (x, y, yaw).
    """

    def __init__(
        self, occupied: ArrayLike, resolution: float, origin: Sequence[float] | Array = (0, 0)
    ) -> None:
        self.occupied = np.array(occupied, dtype=bool)
        if self.occupied.ndim != 2 or not self.occupied.size:
            raise ValueError(f"a grid must be shaped (rows, columns), not {self.occupied.shape}")
        self.resolution = settings.check_greater("resolution", resolution)
        self.origin = settings.check_vector("origin", origin, [2, 3])
        self._corner = complex(*self.origin[:2])
        self._turn = np.exp(1j * self.origin[2:].sum())
        rows, columns = self.occupied.shape
        corners = np.array([0, columns, 1j * rows, columns + 1j * rows])
        corners = self._corner + corners * self._turn * self.resolution
        x, y = corners.real.tolist(), corners.imag.tolist()
        self.bounds = Bounds((min(x), min(y)), (max(x), max(y)))
        # One table for each quadrant of directions, mirrored so that its rays go up and right.
        self._squares = np.stack(
            [
                _compute_free_square_sides(self.occupied[::up, ::right])
                for up in (1, -1)
                for right in (1, -1)
            ]
        )

    def cast(self, poses: ArrayLike, angles: ArrayLike) -> Array:
        """The (n, beams) ranges from (n, 2) or (n, 3) poses, at angles from each heading.

        A range ends at the near edge of the first occupied cell. It is 0 from inside such a cell,
        and infinite if the ray leaves the grid or starts outside it.
        """
        return cast_in_blocks(self.trace, poses, angles)

    def is_free(self, points: ArrayLike) -> Array:
        """Which of (n, 2) points lie in a free cell, and do not touch an occupied one."""
        cells = self._to_cell_coordinates(np.asarray(points, dtype=float) @ (1, 1j))
        around = cells[:, None] + 2 * BORDER_EPSILON_CELLS * np.array(
            [1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j]
        )
        inside = self._is_inside(around)
        around = np.where(inside, around, 0)
        occupied = self.occupied[around.imag.astype(int), around.real.astype(int)]
        return (inside & ~occupied).all(axis=1)

    def _to_cell_coordinates(self, points: Array) -> Array:
        return (points - self._corner) / self._turn / self.resolution

    def _is_inside(self, cells: Array) -> Array:
        rows, columns = self.occupied.shape
        return (cells.real >= 0) & (cells.real < columns) & (cells.imag >= 0) & (cells.imag < rows)

    def trace(self, origins: Array, directions: Array) -> Array:
        """The ranges from (n, 1) complex origins along (n, beams) complex units.

        Each iteration advances every ray across the largest free square ahead of it.
        """
        rows, columns = self.occupied.shape
        starts = self._to_cell_coordinates(origins)
        rays = np.flatnonzero(np.broadcast_to(self._is_inside(starts), directions.shape))
        starts = starts.ravel()[rays // directions.shape[1]]
        slopes = directions.ravel()[rays] / self._turn
        leftward, downward = slopes.real < 0, slopes.imag < 0
        x = np.where(leftward, columns - starts.real, starts.real)
        y = np.where(downward, rows - starts.imag, starts.imag) + CORNER_OFFSET_CELLS
        dx, dy = (np.maximum(np.abs(part), MIN_SLOPE) for part in (slopes.real, slopes.imag))
        tables = (2 * downward + leftward) * self._squares[0].size

        ranges = np.full(directions.size, np.inf)
        travelled: Array = np.zeros(len(rays))
        while len(rays):
            column = np.floor(x + travelled * dx + BORDER_EPSILON_CELLS)
            row = np.floor(y + travelled * dy + BORDER_EPSILON_CELLS)
            side = self._squares.take(tables + (row * (columns + 1) + column).astype(np.intp))
            hits = np.flatnonzero(side == OCCUPIED)
            ranges[rays[hits]] = travelled[hits]
            travelled = np.minimum((column + side - x) / dx, (row + side - y) / dy)
            active = np.flatnonzero(side > 0)
            if len(active) < len(rays):
                rays, tables, travelled, x, y, dx, dy = (
                    each.take(active) for each in (rays, tables, travelled, x, y, dx, dy)
                )
        return ranges.reshape(directions.shape) * self.resolution


def _compute_free_square_sides(occupied: Array) -> Array:
    """The side of the largest free square that has each cell as its lower left corner."""
    rows, columns = occupied.shape
    sides = np.zeros((rows + 1, columns + 1), dtype=np.int32)
    index = np.arange(columns)
    for row in reversed(range(rows)):
        next_occupied = np.minimum.accumulate(np.where(occupied[row], index, columns)[::-1])[::-1]
        above = np.minimum(sides[row + 1, :-1], sides[row + 1, 1:])
        sides[row, :-1] = np.minimum(next_occupied - index, above + 1)
    sides[-1, :] = sides[:, -1] = OUTSIDE
    return sides
