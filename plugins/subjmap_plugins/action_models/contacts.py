"""Walls and joint limits, as small one-sided planes where the equation of motion failed."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from subjmap.arrays import Array
from subjmap.geometry.coordinates import Coordinates
from subjmap.geometry.grid import compute_cell_keys, compute_group_means, group_by_cell
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as
from subjmap_plugins.action_models.identification import Equation, Trajectory

MIN_RESIDUAL_SIGMAS = 3.5
MIN_CONTACTS = 2
MIN_CONTACTS_PER_CROSSING = 4.0
MIN_STOPPED_FRACTION = 0.3  # An anchor lies up to a step before its wall, so this is well below 1.
ROWS_PER_CELL, MAX_CELLS = 8, 2500
RADIUS_CELLS = 1.5
NORMAL_BIN_WIDTH = 0.7
THICKNESS_STEPS, THICKNESS_RADII = 0.35, 0.1
CROSSING_THICKNESSES = 2.5  # Soft contacts and encoder errors penetrate, but not this far.
CROSSING_OFFSET_STEPS = np.array([-8, -4, -2, -1, 0, 1, 2, 3, 5, 9])
CROSSING_RADII = 1.25
MIN_PEAK_FRACTION = 0.7
MIN_WINDOW_STEPS = 3
NEIGHBOUR_COUNT = 8
MAX_DIRECT_QUERIES = 16
EPSILON = 1e-9


class Proximity(NamedTuple):
    """How each of P moves relates to its K nearest planes.

    Attributes:
        normals: (P, K, n) The planes' normals.
        heights: (P, K) The distance of the start in front of each plane.
        is_near: (P, K) Whether the move passes within the plane's radius.
    """

    normals: Array
    heights: Array
    is_near: Array


@saved_as(
    "contact-planes",
    anchors=MATRIX,
    configurations=MATRIX,
    normals=MATRIX,
    radius=float,
    thickness=float,
    transition_indices=VECTOR,
    sliding=float,
)
@dataclass(frozen=True, eq=False)
class ContactPlanes:
    """Discs that stop motion against their normal.

    Attributes:
        anchors: (M, n) The centre of each disc, in minimal coordinates.
        configurations: (M, columns) The same as state columns, for the neighbour search.
        normals: (M, n) Unit vectors into free space.
        radius: The radius of every disc.
        thickness: A start at most this far behind a disc counts as in front of it.
        transition_indices: The recorded transitions with a large residual.
        sliding: The fraction of tangential motion that a contact preserves.
    """

    anchors: Array
    configurations: Array
    normals: Array
    radius: float
    thickness: float
    transition_indices: Array
    sliding: float = 1.0

    @classmethod
    def fit(
        cls,
        trajectory: Trajectory,
        free: Trajectory,
        equation: Equation,
        coordinates: Coordinates,
        step: float,
    ) -> Self:
        """Cluster the large residuals, and keep the clusters that the agent rarely crossed.

        ``free`` is the part of ``trajectory`` that ``equation`` was fitted to.
        """
        configurations = coordinates.to_states(trajectory.sources)
        cell_count = int(np.clip(len(configurations) // ROWS_PER_CELL, 1, MAX_CELLS))
        spacing = group_by_cell(configurations, step, cell_count + 2 ** configurations.shape[1])[1]
        radius = RADIUS_CELLS * spacing
        thickness = THICKNESS_STEPS * step + THICKNESS_RADII * radius

        window = max(equation.window, MIN_WINDOW_STEPS)
        scales = free.fit_equation(equation.basis, window, equation.lag, equation.weights).scales
        equation = trajectory.fit_equation(equation.basis, window, equation.lag, equation.weights)
        sigmas = np.linalg.norm(equation.residuals / scales, axis=1)
        is_contact = sigmas > MIN_RESIDUAL_SIGMAS + np.sqrt(coordinates.count) - 1
        # Smoothing spreads an impact over the window; only its peak is at the wall.
        is_contact &= sigmas >= MIN_PEAK_FRACTION * maximum_filter1d(sigmas, equation.window)
        rows, forces = equation.rows[is_contact], equation.residuals[is_contact]
        # A second difference is centred on the source; a first difference ends at the wall.
        points = trajectory.sources[rows] + (not trajectory.has_momentum) * trajectory.moves[rows]
        if not len(rows):
            return cls(points, coordinates.to_states(points), forces, radius, thickness, rows)
        locations = coordinates.to_states(points)
        keys = np.column_stack([locations / radius, _normalize(forces) / NORMAL_BIN_WIDTH])
        groups = np.unique(compute_cell_keys(keys, 1.0), return_inverse=True)[1]
        anchors = coordinates.from_states(compute_group_means(locations, groups))
        normals = _normalize(compute_group_means(forces, groups))
        planes = cls(anchors, coordinates.to_states(anchors), normals, radius, thickness, rows)

        starts, moves = (
            each[trajectory.is_motion] for each in (trajectory.sources, trajectory.moves)
        )
        crossings = planes._count_crossings(coordinates, starts, moves)
        kept = np.bincount(groups) >= MIN_CONTACTS + MIN_CONTACTS_PER_CROSSING * crossings
        unsmoothed = trajectory.fit_equation(equation.basis, 1, equation.lag, equation.weights)
        kept &= planes._find_effective(coordinates, trajectory, unsmoothed)
        return cls(
            anchors[kept], planes.configurations[kept], normals[kept], radius, thickness, rows
        )

    def resolve(self, coordinates: Coordinates, starts: Array, moves: Array) -> tuple[Array, Array]:
        """Return the (P, n) ``moves`` after contact, and the normal met by each (0 if none)."""
        met = np.zeros(moves.shape)
        proximity = self._find_nearby(coordinates, starts, moves)
        if proximity is None:
            return moves, met
        is_active = proximity.is_near & (proximity.heights > -self.thickness)
        limits = np.where(is_active, np.minimum(-proximity.heights, 0), -np.inf)
        rows = np.arange(len(moves))
        for index in range(min(coordinates.count, 2)):  # A corner needs a second projection.
            depths = limits - np.matvec(proximity.normals, moves)
            if not np.count_nonzero(depths > EPSILON):
                break
            deepest = rows, depths.argmax(axis=1)
            depth = np.maximum(depths[deepest], 0)[:, None]
            normals = proximity.normals[deepest] * (depth > 0)
            moves = moves + depth * normals
            if not index:
                met = normals
        if self.sliding < 1 and np.count_nonzero(met):
            # The rows of met have length 1 or 0, so only the moves that had a contact change.
            tangents = np.vecdot(met, met)[:, None] * moves - np.vecdot(moves, met)[:, None] * met
            moves = moves - (1 - self.sliding) * tangents
        return moves, met

    def find_touching(self, coordinates: Coordinates, points: Array) -> Array:
        """Which of the (P, n) ``points`` are within the thickness of a plane."""
        proximity = self._find_nearby(coordinates, points, np.zeros_like(points))
        if proximity is None:
            return np.zeros(len(points), dtype=bool)
        return (proximity.is_near & (proximity.heights < self.thickness)).any(axis=1)

    def _count_crossings(self, coordinates: Coordinates, starts: Array, moves: Array) -> Array:
        """The number of times that the agent passed through each plane, in either direction."""
        planes, rows = self._find_pairs(coordinates, starts + moves / 2, CROSSING_RADII)
        normals = self.normals[planes]
        offsets = coordinates.subtract(starts[rows], self.anchors[planes])
        before = np.vecdot(offsets, normals) + CROSSING_THICKNESSES * self.thickness
        crosses = before * (before + np.vecdot(moves[rows], normals)) < 0
        planes, rows, normals, offsets = (
            each[crosses] for each in (planes, rows, normals, offsets)
        )
        # Behind a thin wall the agent crosses that depth too, but it never was in front.
        path = moves.cumsum(axis=0) - moves
        nearby = np.clip(rows[:, None] + CROSSING_OFFSET_STEPS, 0, len(path) - 1)
        heights = np.matvec(path[nearby] + (offsets - path[rows])[:, None], normals)
        return np.bincount(
            planes[heights.max(axis=1) > self.thickness], minlength=len(self.anchors)
        )

    def _find_effective(
        self, coordinates: Coordinates, trajectory: Trajectory, equation: Equation
    ) -> Array:
        """Which planes stopped the recorded motion that they would stop in a prediction.

        In a sparsely recorded region the encoder's error passes for a force, but a far weaker one.
        """
        starts = trajectory.sources[equation.rows]
        free_moves = trajectory.moves[equation.rows] - equation.residuals
        planes, rows = self._find_pairs(coordinates, starts + free_moves / 2, 1.0)
        normals = self.normals[planes]
        heights = np.vecdot(coordinates.subtract(starts[rows], self.anchors[planes]), normals)
        depths = np.maximum(-np.maximum(heights, 0) - np.vecdot(free_moves[rows], normals), 0)
        depths *= heights > -self.thickness
        excess = np.vecdot(equation.residuals[rows], normals) - MIN_STOPPED_FRACTION * depths
        return np.bincount(planes, depths * excess, len(self.anchors)) >= 0

    def _find_pairs(
        self, coordinates: Coordinates, points: Array, radii: float
    ) -> tuple[Array, Array]:
        """The indices of each plane and point that are at most ``radii`` plane radii apart."""
        tree = KDTree(coordinates.to_states(points))
        pairs = self._tree.sparse_distance_matrix(tree, radii * self.radius, output_type="ndarray")
        return pairs["i"], pairs["j"]

    def _find_nearby(
        self, coordinates: Coordinates, starts: Array, moves: Array
    ) -> Proximity | None:
        if not len(self.anchors):
            return None
        middles = coordinates.to_states(starts + moves / 2)
        reaches = self.radius + np.sqrt(np.vecdot(moves, moves))[:, None] / 4
        if len(starts) <= MAX_DIRECT_QUERIES:  # A filter's few points are faster without the tree.
            is_near = cdist(middles, self.configurations) < reaches
            (found,) = np.logical_or.reduce(is_near).nonzero()
            planes, is_near = found[None].repeat(len(starts), axis=0), is_near.take(found, axis=1)
        else:
            ranks = np.arange(min(NEIGHBOUR_COUNT, len(self.anchors))) + 1
            distances, planes = self._tree.query(middles, ranks)
            is_near = distances < reaches
        if not np.count_nonzero(is_near):
            return None
        normals = self.normals.take(planes, axis=0)
        offsets = coordinates.subtract(starts[:, None], self.anchors.take(planes, axis=0))
        return Proximity(normals, np.vecdot(offsets, normals), is_near)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.configurations)


def _normalize(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + EPSILON)
