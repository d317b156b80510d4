"""The base of densities that depend on the configuration only, and not on velocities."""

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.data.transitions import Transitions
from subjmap.geometry.state_space import StateSpace


class ConfigurationDensity:
    """Keeps the embedding's state space.

    Attributes:
        state_space_: The meaning of the states' columns; None unless an embedding gave it.
    """

    state_space_: StateSpace | None = None

    def use_embedding(self, embedded: Embedded) -> None:
        self.state_space_ = embedded.state_space

    def _resolve_state_space(self, states: Array) -> StateSpace:
        """Return the embedding's state space, or derive one from ``states`` as one trajectory."""
        if self.state_space_ is not None:
            return self.state_space_
        transitions = Transitions(np.zeros(len(states) - 1, dtype=int), np.zeros(1, dtype=int))
        return resolve_state_space(Embedded(states), transitions)

    def _select_configurations(self, states: Array) -> Array:
        space = self.state_space_
        return states if space is None else states[:, space.configuration_columns]

    def _append_velocities(self, configurations: Array) -> Array:
        """Return the states at rest in ``configurations``."""
        if self.state_space_ is None or not self.state_space_.velocity_count:
            return configurations
        return np.pad(configurations, [(0, 0), (0, self.state_space_.velocity_count)])
