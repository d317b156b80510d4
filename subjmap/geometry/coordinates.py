"""Minimal coordinates of a state space, in which dynamics and covariances are expressed."""

import numpy as np

from subjmap.arrays import Array
from subjmap.geometry.state_space import StateSpace


class Coordinates:
    """Converts states to and from positions, arc lengths, log scales and velocities.

    An angle occupies two state columns, (r cos θ, r sin θ), and one coordinate, r θ.

    Attributes:
        count: The number of configuration coordinates.
        width: The number of state columns that hold the configuration.
        radii: The radius of each angle.
    """

    def __init__(self, space: StateSpace) -> None:
        self.position_count = space.position_count
        self.velocity_count = space.velocity_count
        self.radii = np.array(space.angle_radii, dtype=float)
        self.count = space.degrees_of_freedom - space.velocity_count
        self.width = space.configuration_dims
        self._arcs = slice(self.position_count, self.position_count + space.angle_count)
        self._pairs_stop = space.angle_columns.stop
        self._cosines = slice(self.position_count, self._pairs_stop, 2)
        self._sines = slice(self.position_count + 1, self._pairs_stop, 2)
        self._periods, self._phase_rates = 2 * np.pi * self.radii, 1j / self.radii

    def from_states(self, states: Array) -> Array:
        """The coordinates of (..., columns) states or configurations."""
        if not len(self.radii):
            return np.array(states, dtype=float)
        arcs = self.radii * np.arctan2(states[..., self._sines], states[..., self._cosines])
        parts = states[..., : self.position_count], arcs, states[..., self._pairs_stop :]
        return np.concatenate(parts, axis=-1)

    def to_states(self, points: Array) -> Array:
        """The inverse of ``from_states``."""
        if not len(self.radii):
            return points
        pairs = self.radii * np.exp(points[..., self._arcs] * self._phase_rates, order="C")
        parts = points[..., : self.position_count], pairs.view(float)
        return np.concatenate([*parts, points[..., self._arcs.stop :]], axis=-1)

    def subtract(self, points: Array, origins: Array) -> Array:
        """``points - origins``, with each arc taken the short way round."""
        offsets = points - origins
        if len(self.radii):
            arcs = offsets[..., self._arcs]
            arcs -= self._periods * np.rint(arcs / self._periods)
        return offsets
