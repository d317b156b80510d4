"""Poses on a lattice, each packed into one integer so that a move is an addition."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap.geometry.motions import Motions

MAX_DIMS = 3
AXIS_CELL_COUNT = 2**18
"""Cells along each axis. With three axes and six headings, a pose still fits in 64 bits."""


@dataclass(frozen=True, eq=False)
class Lattice:
    """Each action's motion, in integer cells and integer multiples of the smallest turn.

    Attributes:
        turns: (k,) In units of one heading.
        steps: (headings, k, d) The cells crossed along each axis, for each heading and action.
        axes: (d, d) Each axis as a displacement.
    """

    turns: Array
    steps: Array
    axes: Array

    @property
    def headings(self) -> int:
        return len(self.steps)

    @cached_property
    def origin(self) -> int:
        return int(self._strides.sum()) * (AXIS_CELL_COUNT // 2)

    @cached_property
    def increments(self) -> Array:
        """(k, headings) What an action adds to a pose whose heading is ``pose % headings``."""
        headings = np.arange(self.headings)
        turned = (headings + self.turns[:, None]) % self.headings
        return (self.steps @ self._strides).T + turned - headings

    @cached_property
    def motions(self) -> Motions:
        shifts = self.steps[0] @ self.axes
        if self.headings == 1:
            return Motions(shifts)
        turns = wrap_angle(self.turns * 2 * np.pi / self.headings)
        if shifts.size:
            halfway = (shifts @ [1, 1j]) * np.exp(-0.5j * turns)
            shifts = np.column_stack([halfway.real, halfway.imag])
        return Motions(shifts, turns)

    def to_states(self, poses: Array) -> Array:
        """Convert packed poses to the state layout of ``motions``."""
        angles = poses % self.headings * 2 * np.pi / self.headings
        return self.motions.compose_states(
            self._unpack_cells(poses) @ self.axes, angles, np.zeros(len(poses))
        )

    def transform_poses(self, poses: Array, source: Array, target: Array) -> Array:
        """Apply to ``poses`` the rigid motions that take ``source`` to ``target``."""
        turns = (target - source) % self.headings
        offsets = self._unpack_cells(poses) - self._unpack_cells(source)
        cells = self._unpack_cells(target) + np.einsum(
            "ni,nij->nj", offsets, self._rotations[turns]
        )
        return self.origin + cells @ self._strides + (poses + turns) % self.headings

    def _unpack_cells(self, poses: Array) -> Array:
        return poses[:, None] // self._strides % AXIS_CELL_COUNT - AXIS_CELL_COUNT // 2

    @cached_property
    def _strides(self) -> Array:
        return self.headings * AXIS_CELL_COUNT ** np.arange(len(self.axes))

    @cached_property
    def _rotations(self) -> Array:
        if self.headings == 1 or not self.axes.size:
            return np.array([np.eye(len(self.axes), dtype=np.int64)] * self.headings)
        return round_to_cells(
            np.outer(compute_unit_roots(self.headings), self.axes @ [1, 1j]), self.axes
        )


def compute_unit_roots(headings: int) -> Array:
    """Return each heading as a unit complex number."""
    return np.exp(2j * np.pi * np.arange(headings) / headings)


def round_to_cells(points: Array, axes: Array) -> Array:
    """Return the nearest integer coordinates of complex ``points`` along two ``axes``."""
    plane = np.stack([points.real, points.imag], axis=-1)
    return np.rint(plane @ np.linalg.inv(axes)).astype(np.int64)
