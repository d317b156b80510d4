"""Value iteration over one coordinate and its velocity, where the drift exceeds the force."""

import numpy as np
from scipy.sparse import csr_array

from subjmap.arrays import Array
from subjmap_plugins.planners.control.plant import Plant

POSITION_CELLS, VELOCITY_CELLS = 120, 80
MARGIN_STEPS = 3.0  # Beyond the recorded range, so that the outermost goals can be passed.
GOAL_WIDTH_STEPS = 1.5
DISCOUNT_PER_STEP = 0.99
HORIZON_STEPS = 400
MAX_REPEAT_STEPS = 8
ACTION_LEVELS = 9
PASSING_SPEED_STEPS = 0.9  # Below 1, so that one observation is within half a step of the goal.
MAX_OVERSHOOT_STEPS = 6


class ValuePolicy:
    """Maximises the discounted time near the goal, which both reaches and holds it.

    Args:
        goal: In minimal coordinates.
        bounds: The minimum and maximum recorded coordinate, and the maximum speed.
        step: The length of a typical step.
    """

    def __init__(self, plant: Plant, goal: Array, bounds: Array, step: float) -> None:
        acceleration = np.ptp(_compute_accelerations(plant, goal)) / 2 + 1e-12
        goal = _choose_turning_point(plant, goal, step)
        self._plant, self._goal, self._width = plant, goal, GOAL_WIDTH_STEPS * step
        low, high, max_speed = min(bounds[0], goal[0]), max(bounds[1], goal[0]), bounds[2]
        self._is_periodic = bool(len(plant.coordinates.radii))
        span = high - low + 2 * MARGIN_STEPS * step
        if self._is_periodic:
            span = 2 * np.pi * plant.coordinates.radii[0]
        self._cell = np.array([span / POSITION_CELLS, 2 * max_speed / VELOCITY_CELLS])
        # The goal at rest is a grid point, so the value has its maximum exactly there.
        cells_below = np.round((goal[0] - low + MARGIN_STEPS * step) / self._cell[0])
        self._origin = np.array([goal[0] - cells_below * self._cell[0], -max_speed])
        # Interpolation diffuses changes smaller than a cell, so each action is held for longer.
        self._repeat = int(np.clip(np.ceil(self._cell[1] / acceleration), 1, MAX_REPEAT_STEPS))
        self._discount = DISCOUNT_PER_STEP**self._repeat
        self._actions = choices = plant.action_set.choices
        if plant.action_set.continuous and len(choices) == 3:
            self._actions = np.linspace(choices[0], choices[-1], ACTION_LEVELS)
        self._values = self._iterate_values(choices)

    def act(self, state: Array) -> Array:
        points = np.tile(self._plant.coordinates.from_states(state), (len(self._actions), 1))
        rewards, indices, weights = self._look_ahead(points, self._actions)
        returns = rewards + np.vecdot(self._values[indices], weights)
        return self._actions[returns.argmax()]

    def _iterate_values(self, choices: Array) -> Array:
        cells = np.indices((POSITION_CELLS + 1, VELOCITY_CELLS + 1)).reshape(2, -1).T
        points = np.tile(self._origin + cells * self._cell, (len(choices), 1))
        rewards, indices, weights = self._look_ahead(points, choices.repeat(len(cells), axis=0))
        transitions = csr_array(
            (weights.ravel(), indices.ravel(), np.arange(0, indices.size + 1, 4)),
            shape=(len(points), len(cells)),
        )
        values = np.zeros(len(cells))
        for _ in range(HORIZON_STEPS // self._repeat):
            values = (rewards + transitions @ values).reshape(len(choices), -1).max(axis=0)
        return values

    def _look_ahead(self, points: Array, actions: Array) -> tuple[Array, Array, Array]:
        """The reward of holding each action, and its successor's discounted bilinear weights."""
        rewards = np.zeros(len(points))
        for _ in range(self._repeat):
            points = self._plant.advance(points, actions)
            offsets = self._plant.coordinates.subtract(points[:, :1], self._goal)[:, 0]
            rewards += 1 / (1 + (offsets / self._width) ** 2)
        scaled = (points - self._origin) / self._cell
        if self._is_periodic:
            scaled[:, 0] %= POSITION_CELLS
        clipped = np.clip(scaled, 0, np.array([POSITION_CELLS, VELOCITY_CELLS]) - 1e-9)
        corners = clipped.astype(np.intp)
        right, up = (clipped - corners).T
        weights = np.column_stack(
            [(1 - right) * (1 - up), (1 - right) * up, right * (1 - up), right * up]
        )
        # Value falls with the distance outside the grid, so the policy returns to known space.
        weights *= self._discount / (1 + np.abs(scaled - clipped)[:, :1])
        stride = VELOCITY_CELLS + 1
        indices = (corners @ [stride, 1])[:, None] + [0, 1, stride, stride + 1]
        return rewards, indices, weights


def _compute_accelerations(plant: Plant, point: Array) -> Array:
    """The velocity that each action gives from rest at ``point``."""
    choices = plant.action_set.choices
    return plant.predict_velocities(np.tile([point[0], 0], (len(choices), 1)), choices)


def _choose_turning_point(plant: Plant, goal: Array, step: float) -> Array:
    """The goal if it can be held, and otherwise a point uphill of it.

    Turning exactly at the goal would fall short at any error of the map, and cost another swing.
    """
    downhill, point = np.sign(_compute_accelerations(plant, goal).mean()), goal
    work = 0.0
    for _ in range(MAX_OVERSHOOT_STEPS):
        decelerations = downhill * _compute_accelerations(plant, point)
        work += decelerations.max() * step  # The fastest approach brakes as hard as it can.
        can_hold = decelerations.min() <= 0
        if can_hold or work > (PASSING_SPEED_STEPS * step) ** 2 / 2:
            break
        point = point - downhill * step
    return (point + goal) / 2 if can_hold else point
