"""Choose two coordinates of a state space to draw."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap.geometry.calibration import Calibration
from subjmap.geometry.state_space import StateSpace


class Axis(NamedTuple):
    name: str
    unit: str

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})"


DEGREES = "degrees"
TIME_AXIS = Axis("time", "steps")


@dataclass(frozen=True, eq=False)
class Projection:
    """The first two of: positions, angles, log scales, velocities, time.

    So a planar map is drawn from above, two joints as a square of angles, and one coordinate
    with momentum as a phase portrait. Positions are in the calibrated frame if there is one.
    """

    space: StateSpace
    calibration: Calibration | None = None

    @property
    def all_axes(self) -> list[Axis]:
        space, length = self.space, "steps" if self.calibration is None else "world units"
        axes = _number_axes("position", length, space.position_count)
        axes += _number_axes("angle", DEGREES, space.angle_count)
        velocities = [Axis(f"velocity of {name}", f"{unit} per step") for name, unit in axes]
        axes += _number_axes("zoom", "steps", space.log_scale_count)
        return [*axes, *velocities[: space.velocity_count], TIME_AXIS]

    @property
    def axes(self) -> list[Axis]:
        return self.all_axes[:2]

    @property
    def is_planar(self) -> bool:
        return self.space.position_count >= 2

    @property
    def has_equal_units(self) -> bool:
        return self.axes[1] != TIME_AXIS and self.axes[0].unit == self.axes[1].unit

    def compute_coordinates(self, states: Array) -> Array:
        """Return the value of (N, dims) states on each of ``all_axes``."""
        space, count = self.space, self.space.position_count
        positions, velocities = states[:, :count], states[:, space.velocity_columns].copy()
        if self.calibration is not None:
            positions = self.calibration.transform_states(states)
        if space.velocity_count:
            velocities[:, count:] = np.degrees(velocities[:, count:] / np.array(space.angle_radii))
            if self.calibration is not None:
                velocities[:, :count] = velocities[:, :count] @ self.calibration.matrix
        angles, scales = (
            np.degrees(space.compute_angles(states)),
            states[:, space.log_scale_columns],
        )
        return np.column_stack([positions, angles, scales, velocities, np.arange(len(states))])

    def project(self, states: Array) -> Array:
        """Return the (N, 2) points of (N, dims) states."""
        return self.compute_coordinates(states)[:, :2]

    def compute_headings(self, states: Array) -> Array | None:
        """Return the first angle of planar states in the drawn frame, in radians."""
        if self.space.position_count != 2 or not self.space.angle_count:
            return None
        angles = self.space.compute_angles(states)[:, 0]
        return angles if self.calibration is None else self.calibration.transform_headings(angles)

    def find_seam_crossings(self, starts: Array, ends: Array) -> Array:
        """Return the mask of the segments between points on which an angle passes ±180°."""
        is_angle = [axis.unit == DEGREES for axis in self.axes]
        return (np.abs(ends - starts)[:, is_angle] > 180).any(axis=1)


def _number_axes(name: str, unit: str, count: int) -> list[Axis]:
    return [Axis(f"{name} {index + 1}" if count > 1 else name, unit) for index in range(count)]
