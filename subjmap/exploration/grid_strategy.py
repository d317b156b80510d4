"""Frontier exploration on an occupancy grid that is built from odometry and collisions."""

from math import ceil, tau

import numpy as np

from subjmap.arrays import Array
from subjmap.exploration.odometry import Move, Odometry, Pose

CELL_STEPS = 0.7  # below 1/√2, so that a unit step always leaves its cell
BLOCK_SIZES_CELLS = (12, 6, 3, 1)  # each divides the first
MAX_INFLATION_CELLS = BLOCK_SIZES_CELLS[0] // 3
MAX_HEADING_BINS = 72
MAX_GRID_ENTRIES = 2**27


class GridStrategy:
    """Plans to the nearest unvisited block of cells, assuming that unknown space is free.

    Whenever no block is reachable, the blocks shrink, and so does the inflation of obstacles.

    Attributes:
        is_finished: Whether the smallest blocks are exhausted, or the grid is at its size limit.
    """

    def __init__(self, odometry: Odometry, rng: np.random.Generator) -> None:
        self.is_finished = False
        self._shifts, self._turns, self._rng = odometry.shifts, odometry.turns, rng
        self._moving_primitives = np.flatnonzero((self._shifts != 0) | (self._turns != 0))
        smallest_turn = np.abs(self._turns[self._turns != 0]).min(initial=tau)
        self._bin_count = min(ceil(tau / smallest_turn - 1e-6), MAX_HEADING_BINS)
        self._level = 0
        # A search ends within one block and one move of a visited cell.
        block_size = BLOCK_SIZES_CELLS[0]
        self._margin = block_size * (2 + int(np.abs(self._shifts).max() / CELL_STEPS / block_size))
        self._origin = np.zeros(2, int)
        self._is_visited = np.zeros((0, 0), bool)
        self._obstacle_distances = np.zeros((0, 0), np.float32)
        self._is_forbidden = np.zeros((0, 0, self._bin_count, len(self._shifts)), bool)
        self.visit(Pose())

    def visit(self, pose: Pose) -> None:
        if self._extend_grid(pose):
            self._is_visited[self._locate(*pose)[:2]] = True

    def add_move(self, move: Move, terminated: bool) -> None:
        """Record a move. One that ends the episode is avoided like a collision."""
        self.visit(move.source)
        if not (move.is_blocked or terminated):
            self.visit(move.target)
        elif self._extend_grid(move.target):
            self._is_forbidden[*self._locate(*move.source), move.primitive] = True
            x, y, _ = self._locate(*move.target)
            offsets = np.arange(-MAX_INFLATION_CELLS, MAX_INFLATION_CELLS + 1)
            window = np.ix_(x + offsets, y + offsets)
            distances = np.hypot(offsets, offsets[:, None])
            self._obstacle_distances[window] = np.minimum(
                self._obstacle_distances[window], distances
            )

    def plan(self, pose: Pose, max_steps: float) -> list[int]:
        """Return at most ``max_steps`` primitives that reach a frontier; none once finished."""
        self.visit(pose)
        while not self.is_finished:
            if primitives := self._search(pose, max_steps):
                return primitives
            self._level += 1
            self.is_finished = self._level == len(BLOCK_SIZES_CELLS)
        return []

    def _search(self, pose: Pose, max_steps: float) -> list[int]:
        """Breadth-first search over exact poses, with one pose per cell and heading bin."""
        size = BLOCK_SIZES_CELLS[self._level]
        width, height = self._is_visited.shape
        is_covered = self._is_visited.reshape(width // size, size, height // size, size).any((1, 3))
        # Single cells are not inflated: a thin wall blocks a move between two free cells.
        inflation = size // 3 if size > 1 else -1
        is_free = self._is_visited | (self._obstacle_distances > inflation)
        is_closed = np.zeros(self._is_forbidden.shape[:3], bool)
        positions, headings = np.array([pose.position]), np.array([pose.heading])
        indices = self._locate(positions, headings)
        is_closed[indices] = True
        order = self._rng.permutation(self._moving_primitives)
        layers: list[tuple[Array, Array]] = []
        while len(positions) and len(layers) < max_steps:
            parents, ranks = np.nonzero(~self._is_forbidden[indices][:, order])
            primitives = order[ranks]
            headings = headings[parents]
            positions = positions[parents] + self._shifts[primitives] * np.exp(1j * headings)
            headings = headings + self._turns[primitives]
            x, y, bins = self._locate(positions, headings)
            kept = np.flatnonzero(is_free[x, y] & ~is_closed[x, y, bins])
            keys = np.ravel_multi_index((x[kept], y[kept], bins[kept]), is_closed.shape)
            kept = kept[np.sort(np.unique(keys, return_index=True)[1])]
            positions, headings = positions[kept], headings[kept]
            indices = x[kept], y[kept], bins[kept]
            is_closed[indices] = True
            layers.append((parents[kept], primitives[kept]))
            goals = np.flatnonzero(~is_covered[indices[0] // size, indices[1] // size])
            if len(goals):
                return _trace_path(layers, int(self._rng.choice(goals)))
        return []

    def _locate(self, positions: Array | complex, headings: Array | float) -> tuple[Array, ...]:
        """The cell indices and heading bins of poses."""
        x = np.rint(np.real(positions) / CELL_STEPS).astype(int) - self._origin[0]
        y = np.rint(np.imag(positions) / CELL_STEPS).astype(int) - self._origin[1]
        return x, y, np.rint(headings / tau * self._bin_count).astype(int) % self._bin_count

    def _extend_grid(self, pose: Pose) -> bool:
        """Keep a margin around ``pose``, and return whether the grid could hold it."""
        cell, shape = np.array(self._locate(*pose)[:2]), np.array(self._is_visited.shape)
        shortfalls = np.column_stack([self._margin - cell, cell + self._margin + 1 - shape])
        if shortfalls.max() <= 0:
            return True
        padding = -(-np.maximum(shortfalls, 0) // self._margin) * self._margin
        cell_count = (shape + padding.sum(axis=1)).prod()
        if cell_count * self._bin_count * len(self._shifts) > MAX_GRID_ENTRIES:
            self.is_finished = True
            return False
        self._origin -= padding[:, 0]
        self._is_visited = np.pad(self._is_visited, padding)
        self._obstacle_distances = np.pad(self._obstacle_distances, padding, constant_values=np.inf)
        self._is_forbidden = np.pad(self._is_forbidden, [*padding, (0, 0), (0, 0)])
        return True


def _trace_path(layers: list[tuple[Array, Array]], index: int) -> list[int]:
    path = []
    for parents, primitives in reversed(layers):
        path.append(int(primitives[index]))
        index = parents[index]
    return path[::-1]
