"""Actions as rigid motions, and the layout of the states that they move."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap.serialization.schema import MATRIX, OPTIONAL_VECTOR, saved_as


@saved_as(
    "motions",
    version_1_tag="Motions",
    shifts=MATRIX,
    turns=OPTIONAL_VECTOR,
    zooms=OPTIONAL_VECTOR,
    heading_radius=float,
    zoom_length=float,
    zoom_scales_shifts=bool,
)
@dataclass(frozen=True, eq=False)
class Motions:
    """What each action does, linear in its vector (see ``ActionSet``).

    A state is the position, then the heading as a point on a circle if anything turns, then the
    log of the scale if anything zooms. One unit of position is a typical step. A *move* is the
    shift, turn and zoom of one step, in the agent's own frame: (..., d + 2).

    Attributes:
        shifts: (k, d) Displacement in the agent's frame halfway through the turn, so that an arc
            is a shift and a turn. With turns, d is 2, or 0 for an agent that only goes round.
        turns: (k,) Radians, or None where nothing turns.
        zooms: (k,) Change of log scale, or None where nothing zooms.
        heading_radius: The circle's radius, which weighs heading against position.
        zoom_length: The length of a unit of log scale, which weighs zoom against position.
        zoom_scales_shifts: Whether shifts are multiplied by the scale.
    """

    shifts: Array
    turns: Array | None = None
    zooms: Array | None = None
    heading_radius: float = 1.0
    zoom_length: float = 1.0
    zoom_scales_shifts: bool = True

    @property
    def position_dims(self) -> int:
        return self.shifts.shape[1]

    def compose_states(self, positions: Array, headings: Array, log_scales: Array) -> Array:
        """Lay poses out as (n, dims) states."""
        columns = [positions]
        if self.turns is not None:
            radius = self.heading_radius
            columns += [radius * np.cos(headings), radius * np.sin(headings)]
        if self.zooms is not None:
            columns.append(self.zoom_length * log_scales)
        return np.column_stack(columns)

    def decompose_states(self, states: Array) -> tuple[Array, Array, Array]:
        """The positions, headings and log scales of (n, dims) states; zero where there is none."""
        d = self.position_dims
        zeros = np.zeros(len(states))
        headings = zeros if self.turns is None else np.arctan2(states[:, d + 1], states[:, d])
        log_scales = zeros if self.zooms is None else states[:, -1] / self.zoom_length
        return states[:, :d], headings, log_scales

    def compute_moves(self, vectors: Array) -> Array:
        """The moves of (..., k) action vectors."""
        return vectors @ self._unit_moves

    @cached_property
    def _unit_moves(self) -> Array:
        none = np.zeros(len(self.shifts))
        turns = none if self.turns is None else self.turns
        zooms = none if self.zooms is None else self.zooms
        return np.column_stack([self.shifts, turns, zooms])

    def apply_moves(self, states: Array, moves: Array) -> Array:
        """The states after one move each, or the same move for all."""
        positions, headings, log_scales = self.decompose_states(states)
        turns, zooms = moves[..., -2], moves[..., -1]
        shifts = self.to_map_frame(moves[..., :-2], headings + turns / 2, log_scales + zooms / 2)
        return self.compose_states(positions + shifts, headings + turns, log_scales + zooms)

    def compute_relative_moves(self, before: Array, after: Array) -> Array:
        """The moves that take each state of ``before`` to its row of ``after``."""
        positions, headings, log_scales = self.decompose_states(before)
        new_positions, new_headings, new_log_scales = self.decompose_states(after)
        turns, zooms = wrap_angle(new_headings - headings), new_log_scales - log_scales
        shifts = self.to_map_frame(
            new_positions - positions, -(headings + turns / 2), -(log_scales + zooms / 2)
        )
        return np.column_stack([shifts, turns, zooms])

    def to_map_frame(self, shifts: Array, headings: Array, log_scales: Array) -> Array:
        """Take shifts from the frames of agents at these headings and scales to the map's."""
        if self.turns is not None and self.position_dims == 2:
            cos, sin = np.cos(headings), np.sin(headings)
            ahead, left = shifts.T
            shifts = np.column_stack([cos * ahead - sin * left, sin * ahead + cos * left])
        if self.zooms is not None and self.zoom_scales_shifts:
            shifts = shifts * np.exp(log_scales)[:, None]
        return shifts
