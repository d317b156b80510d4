"""An action model as the controllers use it: in minimal coordinates."""

from typing import Protocol

import numpy as np

from subjmap.arrays import Array
from subjmap.components.capabilities import supports
from subjmap.components.protocols import ActionModel
from subjmap.data.actions import ActionSet
from subjmap.geometry.coordinates import Coordinates

DIRECTION_COUNT = 32
AUTHORITY_QUANTILE = 0.05


class ContactModel(Protocol):
    """An action model that separates free motion from contact; see ``Dynamics``."""

    def advance(self, points: Array, actions: Array) -> Array: ...

    def predict_velocities(self, points: Array, actions: Array) -> Array: ...


class Plant:
    """The controlled system. Points are rows of minimal coordinates, velocities included."""

    def __init__(self, model: ActionModel, coordinates: Coordinates, action_set: ActionSet) -> None:
        self.model = model
        self.coordinates = coordinates
        self.action_set = action_set
        self._contact_model = model if supports(model, ContactModel) else None

    def advance(self, points: Array, actions: Array) -> Array:
        """The points after one step."""
        if self._contact_model:
            return self._contact_model.advance(points, actions)
        states = self.model.predict(self.coordinates.to_states(points), actions)
        return self.coordinates.from_states(states)

    def predict_velocities(self, points: Array, actions: Array) -> Array:
        """The (P, n) velocity after one step, ignoring contact if the model can."""
        if self._contact_model:
            return self._contact_model.predict_velocities(points, actions)
        moves = self.coordinates.subtract(self.advance(points, actions), points)
        return moves[:, : self.coordinates.count]

    def measure_authority(self, configurations: Array) -> tuple[float, float]:
        """The velocity that one action gives from rest, in the worst and in the best direction.

        The first is at most 0 where drift overpowers the actions or a direction is not actuated.
        """
        count, choices = self.coordinates.count, self.action_set.choices
        points = np.pad(configurations, ((0, 0), (0, self.coordinates.velocity_count)))
        velocities = np.array([self.predict_velocities(points, choice) for choice in choices])
        directions = np.random.default_rng(0).standard_normal((DIRECTION_COUNT * count, count))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        reaches = (velocities @ directions.T).max(axis=0)
        worst = np.quantile(reaches.min(axis=1), AUTHORITY_QUANTILE)
        return float(worst), float(np.median(reaches.max(axis=1)))

    def find_action(self, point: Array, velocity: Array) -> Array:
        """The action vector after which the velocity is nearest to ``velocity``."""
        action_set = self.action_set
        if action_set.low is None or action_set.high is None:
            choices = action_set.choices
            errors = self.predict_velocities(np.tile(point, (len(choices), 1)), choices) - velocity
            return choices[np.vecdot(errors, errors).argmin()]
        low, high = action_set.encode_all(np.array([action_set.low, action_set.high]))
        half_range = (high - low) / 2
        probes = low + half_range + np.diag(half_range)
        velocities = self.predict_velocities(np.tile(point, (len(probes), 1)), probes)
        gains = velocities[:-1] - velocities[-1]  # The last probe is the centre of the range.
        fractions = np.linalg.lstsq(gains.T, velocity - velocities[-1], rcond=1e-2)[0]
        # Scaling, unlike clipping, keeps the direction of the force.
        return probes[-1] + half_range * np.append(fractions / max(1, np.abs(fractions).max()), 0)
