"""The meaning of the columns of a map's states."""

from dataclasses import dataclass

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap.serialization.schema import saved_as


@saved_as(
    "state-space",
    position_count=int,
    angle_radii=tuple,
    velocity_count=int,
    step_length=float,
    is_discrete=bool,
    log_scale_count=int,
)
@dataclass(frozen=True)
class StateSpace:
    """Describes states: positions, then (r cos, r sin) pairs, then log scales, then velocities.

    The columns before the velocities are the *configuration*, which one observation can show.
    Methods take states or configurations of shape (..., columns).

    Attributes:
        position_count: The number of Euclidean coordinates.
        angle_radii: The radius r of each angle's circle, which weighs it against the positions.
        velocity_count: 0, or with momentum one for each position and then each angle, in
            configuration units per step (arc length for an angle).
        step_length: The length of a typical step, in configuration units.
        is_discrete: Whether the states are isolated points that recur exactly, as in a grid.
        log_scale_count: 1 if an action zooms, and otherwise 0.
    """

    position_count: int
    angle_radii: tuple[float, ...] = ()
    velocity_count: int = 0
    step_length: float = 1.0
    is_discrete: bool = False
    log_scale_count: int = 0

    @property
    def angle_count(self) -> int:
        return len(self.angle_radii)

    @property
    def configuration_dims(self) -> int:
        return self.position_count + 2 * self.angle_count + self.log_scale_count

    @property
    def dims(self) -> int:
        """The number of columns of a state."""
        return self.configuration_dims + self.velocity_count

    @property
    def degrees_of_freedom(self) -> int:
        """The number of independent coordinates of a state. An angle is one, in two columns."""
        return self.dims - self.angle_count

    @property
    def position_columns(self) -> slice:
        return slice(0, self.position_count)

    @property
    def angle_columns(self) -> slice:
        return slice(self.position_count, self.position_count + 2 * self.angle_count)

    @property
    def log_scale_columns(self) -> slice:
        return slice(self.angle_columns.stop, self.configuration_dims)

    @property
    def configuration_columns(self) -> slice:
        return slice(0, self.configuration_dims)

    @property
    def velocity_columns(self) -> slice:
        return slice(self.configuration_dims, self.dims)

    @property
    def location_columns(self) -> slice:
        """The positions, or the whole configuration if there are none."""
        return self.position_columns if self.position_count else self.configuration_columns

    def compute_angles(self, states: Array) -> Array:
        """Return the (..., angle_count) angles, in radians."""
        pairs = states[..., self.angle_columns]
        return np.arctan2(pairs[..., 1::2], pairs[..., ::2])

    def compute_distances(self, first: Array, second: Array) -> Array:
        """Return the distances between configurations, in steps. Angles count by their chords."""
        columns = self.configuration_columns
        return (
            np.linalg.norm(first[..., columns] - second[..., columns], axis=-1) / self.step_length
        )

    def compute_increments(self, before: Array, after: Array) -> Array:
        """Return the change of each position, angle (as arc length) and log scale."""
        positions, scales = self.position_columns, self.log_scale_columns
        turns = wrap_angle(self.compute_angles(after) - self.compute_angles(before))
        parts = (
            after[..., positions] - before[..., positions],
            turns * np.array(self.angle_radii),
            after[..., scales] - before[..., scales],
        )
        return np.concatenate(parts, axis=-1)

    def describe(self) -> str:
        """Return a phrase such as "2 positions and 1 angle"."""
        counts = {
            "position": self.position_count,
            "angle": self.angle_count,
            "zoom": self.log_scale_count,
        }
        return " and ".join(f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n)
