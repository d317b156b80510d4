"""Where moves succeed and where they are blocked, as a raster over the map."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import irfftn, next_fast_len, rfftn
from scipy.ndimage import distance_transform_edt

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.data.transitions import Transitions
from subjmap.geometry.grid import compute_raster_indices, estimate_step_length
from subjmap.geometry.motions import Motions
from subjmap.serialization.schema import ARRAY, MATRIX, VECTOR, saved_as

CELL_STEPS = 0.2
MARGIN_STEPS = 2.5
MIN_TRAVEL_STEPS = 0.12  # A shorter move is a turn on the spot, which no wall stops.
MAX_CELL_COUNT = 3_000_000
MAX_AXIS_COUNT = 3
VELOCITY_WEIGHT = 1e-3  # A goal is a configuration, so velocities barely count in distances.
SAMPLE_FRACTIONS = (np.arange(5) + 0.5) / 5  # Where along a move the raster is read.
# Each estimate is shrunk towards the one before it: (kernel width, prior weight), in steps.
COARSE_KERNEL, FINE_KERNEL, ORIENTED_KERNEL = (0.6, 0.5), (0.2, 0.5), (0.15, 0.4)
WALL_WIDTH_STEPS = 0.45  # The last kernel's width across the move, so along a wall that stops it.
DISCRETE_WIDTH_STEPS = 0.15  # In a grid, one cell does not predict the next.
EM_ITERATIONS, MAX_HAZARD = 5, 1000.0
# Above 0.5, so that whole steps can follow a recorded path from any offset. Below 1, so that the
# cell beside that path is unknown.
KNOWN_RADIUS_STEPS, DISCRETE_KNOWN_RADIUS_STEPS = 0.65, 0.3

type Smoother = Callable[[Array, Array], Array]
"""Takes flat cell indices and their votes, and returns the smoothed raster."""


def get_failure_probabilities(embedded: Embedded, transitions: Transitions) -> Array:
    """The probability that each transition failed; none did if the embedding does not say."""
    blocked = embedded.blocked
    return np.zeros(len(transitions)) if blocked is None else blocked.astype(float)


def resolve_motions(embedded: Embedded, transitions: Transitions) -> Motions:
    """The embedding's motions, or else the shifts that best fit its states."""
    if embedded.motions is not None:
        return embedded.motions
    moved = get_failure_probabilities(embedded, transitions) < 0.5
    shifts = embedded.states[transitions.target] - embedded.states[transitions.source]
    return Motions(np.linalg.lstsq(transitions.vectors[moved], shifts[moved])[0])


def compute_action_units(embedded: Embedded, transitions: Transitions) -> Array:
    """A factor for each column of the states that makes a typical move, turn or zoom one long."""
    space = resolve_state_space(embedded, transitions)
    units = np.full(space.dims, 1 / space.step_length)
    units[space.velocity_columns] *= VELOCITY_WEIGHT
    motions = embedded.motions
    if motions is not None:
        moves = motions.compute_moves(transitions.action_set.choices)
        turn, zoom = (estimate_step_length(0 * moves[:, [i]], moves[:, [i]]) for i in (-2, -1))
        if motions.turns is not None:
            units[space.angle_columns] = 1 / (motions.heading_radius * turn)
        if motions.zooms is not None:
            units[space.log_scale_columns] = 1 / (motions.zoom_length * zoom)
    return units


@saved_as(
    "free-space",
    version_1_tag="FreeSpace",
    axes=MATRIX,
    corner=VECTOR,
    cell=float,
    hazards=ARRAY,
    known=ARRAY,
)
@dataclass(frozen=True, eq=False)
class FreeSpace:
    """The odds that a move fails, integrated along it, so that a thin wall cannot be crossed.

    Attributes:
        axes: (dims, m) Projects states onto the raster's cells, leaving the heading out.
        corner: (m,) The projection of the raster's first cell.
        cell: The width of a cell, in steps.
        hazards: (orientations, *cells) The odds of failure per step; 1 where nothing is known.
        known: (*cells) Whether a recorded move passed close by.
    """

    axes: Array
    corner: Array
    cell: float
    hazards: Array
    known: Array

    @classmethod
    def fit(cls, embedded: Embedded, transitions: Transitions) -> Self:
        motions = resolve_motions(embedded, transitions)
        axes = compute_location_axes(embedded, transitions)
        before = embedded.states[transitions.source]
        failed = get_failure_probabilities(embedded, transitions)
        targets = motions.apply_moves(before, motions.compute_moves(transitions.vectors))
        ends = np.where(failed[:, None] > 0.5, targets, embedded.states[transitions.target])
        locations = embedded.states @ axes
        extent = np.ptp(locations, axis=0) + 2 * MARGIN_STEPS
        count = extent.prod() * len(_get_orientations(len(extent)))
        cell = max(CELL_STEPS, float(count / MAX_CELL_COUNT) ** (1 / len(extent)))
        corner = locations.min(axis=0) - MARGIN_STEPS
        is_discrete = resolve_state_space(embedded, transitions).is_discrete
        raster = _Raster(corner, cell, tuple((extent / cell).astype(int) + 2), is_discrete)

        moving = np.linalg.norm((targets - before) @ axes, axis=1) > MIN_TRAVEL_STEPS
        hazards = _estimate_hazards(
            raster, before[moving] @ axes, ends[moving] @ axes, failed[moving]
        )
        known = _find_known_cells(raster, before @ axes, embedded.states[transitions.target] @ axes)
        return cls(axes / cell, corner / cell, cell, hazards.astype(np.float16), known)

    def compute_collision_odds(self, before: Array, after: Array) -> Array:
        """The odds that the move between each pair of states is blocked."""
        starts, shifts = before @ self.axes - self.corner, (after - before) @ self.axes
        lengths = np.abs(shifts @ self._orientations)
        cells = compute_raster_indices(
            starts + SAMPLE_FRACTIONS[:, None, None] * shifts, self.known.shape
        )
        hazards = self._table[lengths.argmax(axis=1), cells.T].sum(axis=0)
        longest = lengths.max(axis=1)
        return hazards * longest * (longest > MIN_TRAVEL_STEPS)

    def compute_collision_probability(self, before: Array, after: Array) -> Array:
        """The same as a probability."""
        odds = self.compute_collision_odds(before, after)
        return odds / (1 + odds)

    def is_known(self, states: Array) -> Array:
        return self.known.ravel()[
            compute_raster_indices(states @ self.axes - self.corner, self.known.shape)
        ]

    @cached_property
    def _orientations(self) -> Array:
        return self.cell * _get_orientations(self.known.ndim).T

    @cached_property
    def _table(self) -> Array:
        return self.hazards.reshape(len(self.hazards), -1).astype(np.float32) / len(
            SAMPLE_FRACTIONS
        )


class _Raster(NamedTuple):
    corner: Array
    cell: float
    shape: tuple[int, ...]
    is_discrete: bool

    def find_cells(self, points: Array) -> Array:
        return compute_raster_indices((points - self.corner) / self.cell, self.shape).T

    def create_smoother(self, width: float, across: Array | None = None) -> Smoother:
        """Return a Gaussian filter of height 1, elongated orthogonally to a vector ``across``."""
        narrow = max(DISCRETE_WIDTH_STEPS if self.is_discrete else width, self.cell / 2) / self.cell
        wide = (
            narrow
            if across is None or self.is_discrete
            else max(WALL_WIDTH_STEPS / self.cell, narrow)
        )
        padded = [next_fast_len(size, real=True) for size in self.shape]
        wrapped = (np.fft.fftfreq(size, 1 / size) for size in padded)
        offsets = np.meshgrid(*wrapped, indexing="ij", sparse=True)
        squares = sum(np.square(each / wide) for each in offsets)
        if across is not None:
            ahead = sum(weight * each for weight, each in zip(across, offsets, strict=True))
            squares = squares + (narrow**-2 - wide**-2) * ahead**2
        spectrum = rfftn(np.exp(-squares / 2)).real.copy()  # The kernel is symmetric.

        def smooth_votes(cells: Array, votes: Array) -> Array:
            if not votes.any():
                return np.zeros(self.shape)
            sums = np.bincount(cells.ravel(), votes.ravel(), math.prod(self.shape))
            smoothed = irfftn(rfftn(sums.reshape(self.shape), padded) * spectrum, padded)
            return np.maximum(smoothed[tuple(map(slice, self.shape))], 0)

        return smooth_votes


def _find_known_cells(raster: _Raster, starts: Array, ends: Array) -> Array:
    """Return the mask of the cells near the first half of a recorded move."""
    # The end of a move is known only as the start of another: a state never left may be terminal.
    fractions = np.array([0.0] if raster.is_discrete else [0.0, 0.25, 0.5])
    is_unvisited = np.ones(raster.shape, dtype=bool)
    is_unvisited.flat[
        raster.find_cells(starts + fractions[:, None, None] * (ends - starts)).ravel()
    ] = False
    radius = DISCRETE_KNOWN_RADIUS_STEPS if raster.is_discrete else KNOWN_RADIUS_STEPS
    return distance_transform_edt(is_unvisited) <= max(radius / raster.cell, 1)


def _estimate_hazards(raster: _Raster, starts: Array, ends: Array, failed: Array) -> Array:
    """Failures per step of free travel, by EM over the location of each failure."""
    shifts = ends - starts
    lengths = np.linalg.norm(shifts, axis=1)
    cells = raster.find_cells(starts + SAMPLE_FRACTIONS[:, None, None] * shifts)
    orientations = _get_orientations(starts.shape[1])
    alignments = np.abs(orientations @ shifts.T) / np.maximum(lengths, 1e-9)
    weights = np.maximum(2 * alignments - 1, 0)
    travel = np.tile((1 - failed) * lengths / len(SAMPLE_FRACTIONS), (len(SAMPLE_FRACTIONS), 1))
    levels = []
    for width, prior_steps in (COARSE_KERNEL, FINE_KERNEL):
        smooth = raster.create_smoother(width)
        levels.append((smooth, prior_steps, smooth(cells, travel)))
    width, oriented_prior_steps = ORIENTED_KERNEL
    smoothers = [raster.create_smoother(width, each) for each in orientations]
    crossings = [smooth(cells, weights[row] * travel) for row, smooth in enumerate(smoothers)]

    collisions = failed > 0.05
    cells, weights = cells[:, collisions], weights[:, collisions]
    own_orientations = alignments[:, collisions].argmax(axis=0)
    hazards = np.ones((len(orientations), *raster.shape))
    for _ in range(EM_ITERATIONS if collisions.any() else 1):
        responsibilities = hazards.reshape(len(hazards), -1)[own_orientations, cells] + 1e-6
        responsibilities *= failed[collisions] / responsibilities.sum(axis=0)
        prior = np.ones(1)
        for smooth, prior_steps, free in levels:
            prior = (smooth(cells, responsibilities) + prior_steps * prior) / (free + prior_steps)
        for row, smooth in enumerate(smoothers):
            hits = smooth(cells, weights[row] * responsibilities) + oriented_prior_steps * prior
            hazards[row] = hits / (crossings[row] + oriented_prior_steps)
    return np.minimum(hazards, MAX_HAZARD)


def _get_orientations(dims: int) -> Array:
    """Unit vectors along each axis, and along the diagonals of the first two."""
    axes = np.eye(dims)
    if dims == 1:
        return axes
    return np.vstack([axes, np.array([[1, 1], [1, -1]]) @ axes[:2] / np.sqrt(2)])


def compute_location_axes(embedded: Embedded, transitions: Transitions) -> Array:
    """Return the (dims, m) projection of states onto the coordinates that obstacles depend on."""
    space, motions = resolve_state_space(embedded, transitions), embedded.motions
    axes = np.diag(compute_action_units(embedded, transitions))[:, space.configuration_columns]
    if motions is not None and space.position_count:  # Then an angle is the agent's heading.
        axes = np.delete(axes, space.angle_columns, axis=1)
    if axes.shape[1] > MAX_AXIS_COUNT:
        _, principal = np.linalg.eigh(np.cov(embedded.states @ axes, rowvar=False))
        axes = axes @ principal[:, : -MAX_AXIS_COUNT - 1 : -1]
    return axes
