"""Sampling model-predictive control, for underactuated systems of any dimension."""

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.planners.control.plant import Plant
from subjmap_plugins.planners.control.roadmap import Routes

HORIZON_STEPS = 36
SEQUENCE_COUNT = 128
REPLANNING_STEPS = 2
MEAN_RUN_STEPS = (2, 12)
EVALUATION_STRIDE_STEPS = 2
MAX_STALL_STEPS, ESCAPE_STEPS = 12, 6
OFF_ROADMAP_COST = 4.0  # Per unit of distance beyond a cell.


class PredictiveController:
    """Simulates mutations of its best action sequence, and follows the one nearest to the goal.

    Distance is the cost to go along ``routes``, so it goes round walls.

    Args:
        goal: In state columns.
    """

    def __init__(self, plant: Plant, routes: Routes, goal: Array, seed: int) -> None:
        self._plant, self._routes, self._goal = plant, routes, goal
        self._rng = np.random.default_rng(seed)
        self._sequence = self._sample_sequences()[:, 0]
        self._step_count = self._stall_steps = 0
        self._anchor = goal

    def act(self, state: Array) -> Array:
        self._escape_local_minimum(state[: len(self._goal)])
        if self._stall_steps >= 0 and self._step_count % REPLANNING_STEPS == 0:
            sequences = self._mutate_sequence()
            self._sequence = sequences[:, self._evaluate(state, sequences).argmin()]
        self._step_count += 1
        action = self._sequence[0]
        self._sequence = np.vstack([self._sequence[1:], self._sequence[-1]])
        return action

    def _escape_local_minimum(self, configuration: Array) -> None:
        """After standing still away from the goal, follow a random sequence for a few steps."""
        spacing = self._routes.roadmap.spacing
        self._routes.find_node(configuration)  # Raises if there is no route.
        self._stall_steps += 1
        has_moved = np.linalg.norm(configuration - self._anchor) > spacing
        if has_moved or np.linalg.norm(configuration - self._goal) < spacing / 2:
            self._anchor, self._stall_steps = configuration, min(self._stall_steps, 0)
        elif self._stall_steps > MAX_STALL_STEPS:
            self._sequence, self._stall_steps = self._sample_sequences()[:, -1], -ESCAPE_STEPS

    def _sample_sequences(self) -> Array:
        """(H, N, k) piecewise-constant sequences of the action set's choices."""
        choices, shape = self._plant.action_set.choices, (HORIZON_STEPS, SEQUENCE_COUNT)
        switches = self._rng.random(shape) < 1 / np.geomspace(*MEAN_RUN_STEPS, SEQUENCE_COUNT)
        runs = np.maximum.accumulate(switches * np.arange(HORIZON_STEPS)[:, None], axis=0)
        return choices[np.take_along_axis(self._rng.integers(len(choices), size=shape), runs, 0)]

    def _mutate_sequence(self) -> Array:
        """Replace a random interval of the best sequence in each copy; the first is unchanged."""
        limits = self._rng.integers(
            -HORIZON_STEPS // 2, 3 * HORIZON_STEPS // 2, (2, SEQUENCE_COUNT)
        )
        starts, stops = np.sort(limits, axis=0)
        starts[::2] = 0  # Only the first actions are executed, so half of the mutations cover them.
        stops[::4] = self._rng.geometric(0.3, len(stops[::4]))
        steps = np.arange(HORIZON_STEPS)[:, None]
        fractions = ((starts <= steps) & (steps < stops)).astype(float)
        if self._plant.action_set.continuous:
            fractions *= np.minimum(self._rng.exponential(1, SEQUENCE_COUNT), 1)
        fractions[:, 0] = 0
        best = self._sequence[:, None]
        return best + fractions[..., None] * (self._sample_sequences() - best)

    def _evaluate(self, state: Array, sequences: Array) -> Array:
        coordinates, roadmap = self._plant.coordinates, self._routes.roadmap
        points, path = np.tile(coordinates.from_states(state), (SEQUENCE_COUNT, 1)), []
        for actions in sequences:
            path.append(points := self._plant.advance(points, actions))
        configurations = coordinates.to_states(
            np.array(path[::EVALUATION_STRIDE_STEPS])[..., : coordinates.count]
        )
        offsets, nodes = roadmap.tree.query(configurations, eps=0.3)
        costs = self._routes.costs[nodes]
        costs = np.minimum(costs, 2 * self._routes.costs.max(initial=0, where=self._is_connected))
        # Near the goal the cells are too coarse, and the straight distance takes over.
        distances = np.linalg.norm(configurations - self._goal, axis=2)
        costs = np.where(distances < 2 * roadmap.spacing, distances, np.maximum(costs, distances))
        costs += OFF_ROADMAP_COST * np.maximum(offsets - roadmap.spacing, 0)
        # The concave cost prefers reaching the goal late to staying at a moderate distance.
        return np.log(costs + roadmap.spacing).mean(axis=0)

    @property
    def _is_connected(self) -> Array:
        return np.isfinite(self._routes.costs)
