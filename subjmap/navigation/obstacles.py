"""The obstacles that one journey has met and the map lacks."""

from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.components.pipeline import Pipeline

COLLISION_RADIUS_STEPS = 0.8  # Below 1, so that in a grid a collision closes only one edge.
MIN_DIRECTION_COSINE = 0.6
BLOCKED_FRACTION = 0.4  # Of the expected move.


class ObstacleOverlay:
    """A map's action model, in which moves like those that failed twice are blocked.

    Only a model that provides "rigid" is changed. Under momentum or random transitions, a short
    move is no evidence of an obstacle.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.model = pipeline.action_model
        is_rigid = "rigid" in getattr(self.model, "provides", ())
        self._is_enabled = is_rigid and not pipeline.state_space.velocity_count
        self._position = pipeline.state_space.location_columns
        self._radius = COLLISION_RADIUS_STEPS * pipeline.state_space.step_length
        self.clear_obstacles()

    @property
    def current(self) -> Any:
        """The model to plan with."""
        return self if self._obstacles else self.model

    def clear_obstacles(self) -> None:
        self._collisions: list[tuple[Array, Array]] = []
        self._obstacles: list[tuple[Array, Array]] = []

    def record_move(self, state: Array, expected: Array, reached: Array) -> None:
        """One failure may be random; a second at the same location is an obstacle."""
        start, target, end = (each[self._position] for each in (state, expected, reached))
        length = np.linalg.norm(target - start)
        if (
            self._is_enabled
            and length > BLOCKED_FRACTION * self._radius
            and np.linalg.norm(end - start) < BLOCKED_FRACTION * length
        ):
            collision = (start + target) / 2, (target - start) / length
            if self._matches_collision(self._collisions, state[None], expected[None])[0]:
                self._obstacles.append(collision)
            self._collisions.append(collision)

    def predict(self, states: Array, actions: Array) -> Array:
        targets = self.model.predict(states, actions)
        return np.where(
            self._matches_collision(self._obstacles, states, targets)[:, None], states, targets
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Pickling must not find the model's own protocol methods.
            raise AttributeError(name)
        return getattr(vars(self).get("model"), name)

    def _matches_collision(
        self, collisions: list[tuple[Array, Array]], states: Array, targets: Array
    ) -> Array:
        """Which moves pass close to a collision, in its direction."""
        starts, shifts = states[:, self._position], (targets - states)[:, self._position]
        lengths, found = np.linalg.norm(shifts, axis=1), np.zeros(len(states), dtype=bool)
        for middle, direction in collisions:
            near = np.linalg.norm(starts + shifts / 2 - middle, axis=1) < self._radius
            found |= near & (
                shifts @ direction
                > MIN_DIRECTION_COSINE * np.maximum(lengths, BLOCKED_FRACTION * self._radius)
            )
        return found
