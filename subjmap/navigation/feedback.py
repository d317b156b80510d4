"""Navigation by a planner's feedback policy."""

import math
from collections import deque
from typing import Any, Literal

import numpy as np

from subjmap.arrays import Array
from subjmap.components.capabilities import Policy
from subjmap.components.measurement import get_delay_steps
from subjmap.components.pipeline import Pipeline, Plan
from subjmap.errors import NoPlanError
from subjmap.localization.belief import Belief
from subjmap.localization.gaussian_belief import GaussianBelief
from subjmap.navigation.goals import ARRIVAL_RADIUS_FRACTION

# The stopping distance starts small and grows while the agent is near, so that a controller gets
# as close as it can and still ends. These are fractions of ``goal_tolerance``.
MIN_STOPPING_FRACTION, MAX_STOPPING_FRACTION = 0.02, 0.55
STOPPING_GROWTH_PER_STEP = 0.01
DISCRETE_TOLERANCE_STEPS = 1e-4
MIN_ARRIVAL_PROBABILITY = 0.985
MAX_POLICY_FAILURES = 4
MIN_TIMEOUT_STEPS, TIMEOUT_MAP_DIAMETERS = 1000, 10


class FeedbackControl:
    """Turns beliefs into actions, compensates for delay, and decides when the goal is reached.

    Attributes:
        timeout_steps: A number of steps that no journey on this map should need.
    """

    def __init__(
        self, pipeline: Pipeline, goal: Array, rng: np.random.Generator, tolerance_steps: float
    ) -> None:
        self._tolerance_steps = tolerance_steps
        self._pipeline, self._goal, self._rng = pipeline, goal, rng
        self._space, tree = pipeline.state_space, pipeline.state_tree
        diameter = float(self._space.compute_distances(tree.maxes, tree.mins))
        self.timeout_steps = MIN_TIMEOUT_STEPS + int(TIMEOUT_MAP_DIAMETERS * diameter)
        self._policy: Policy | None = None
        self._pending: deque[Array] = deque(maxlen=get_delay_steps(pipeline.action_model))
        self._near_steps = self._failure_count = 0

    def record_action(self, vector: Array) -> None:
        """Note the command that the agent executed last."""
        self._pending.append(vector)

    def choose_action(
        self, belief: Belief, *, agrees: bool
    ) -> tuple[Literal["moving", "arrived", "unreachable"], Array]:
        """Return the status, and the action vector to apply if the journey continues.

        ``agrees`` tells whether the current features are near those of the goal image.
        """
        state = self._forecast_state(belief.state)
        vector = self._query_policy(state, belief)
        if self._is_confirmed(belief, agrees=agrees) and self._has_arrived(belief, state, vector):
            self._failure_count = 0
            return "arrived", vector
        return "unreachable" if self._failure_count > MAX_POLICY_FAILURES else "moving", vector

    def compute_plan(self, belief: Belief, vector: Array) -> Plan:
        """The planner's open-loop plan after the command ``vector``; empty if it finds none."""
        state = self._pipeline.predict(self._forecast_state(belief.state), vector)
        try:
            return self._pipeline.plan(state, self._goal)
        except NoPlanError:
            return Plan([], state[None])

    def _forecast_state(self, state: Array) -> Array:
        """The state in which the next command will take effect."""
        for vector in self._pending:
            state = self._pipeline.predict(state, vector)
        return state

    def _query_policy(self, state: Array, belief: Belief) -> Array:
        """The policy's action, or a random one where it has none."""
        planner: Any = self._pipeline.planner
        # An unrecorded discrete observation gives no estimate of the state at all.
        if not (belief.lost and self._space.is_discrete):
            try:
                if self._policy is None:
                    self._policy = planner.make_policy(self._goal, self._pipeline.action_model)
                return self._policy.act(state)
            except NoPlanError:
                self._failure_count += not belief.lost
        return self._rng.choice(self._pipeline.action_set.choices)

    def _has_arrived(self, belief: Belief, forecast: Array, vector: Array) -> bool:
        if self._space.is_discrete and isinstance(belief, GaussianBelief):
            nearest = self._pipeline.states[self._pipeline.state_tree.query(self._goal)[1]]
            return self._space.compute_distances(belief.state, nearest) < DISCRETE_TOLERANCE_STEPS
        distance = self._measure_distances(belief.state)
        if min(distance, self._bound_measured_distance(belief)) > MAX_STOPPING_FRACTION:
            return False
        # Among sparsely recorded states, a confirmed match may not recur.
        if belief.lost or (
            isinstance(belief, GaussianBelief) and belief.measurement.is_extrapolated
        ):
            return True
        self._near_steps += 1
        stopping_distance = MIN_STOPPING_FRACTION + STOPPING_GROWTH_PER_STEP * self._near_steps
        if distance < stopping_distance:
            return True
        # Where the goal cannot be held, as on a slope, the last step near it is the arrival.
        successor = self._pipeline.predict(forecast, vector)
        return self._measure_distances(successor) > MAX_STOPPING_FRACTION

    def _bound_measured_distance(self, belief: Belief) -> float:
        """The distance by the observation alone, with its error, in case the model is wrong."""
        if not isinstance(belief, GaussianBelief):
            return np.inf
        error_steps = math.hypot(*belief.measurement.errors) / self._space.step_length
        distance = self._measure_distances(belief.measurement.configuration)
        return math.hypot(distance, error_steps / self._tolerance_steps)

    def _is_confirmed(self, belief: Belief, *, agrees: bool) -> bool:
        """Whether the observation agrees with the goal, and no competing hypothesis remains."""
        if not agrees:
            return False
        if isinstance(belief, GaussianBelief):
            distance = self._measure_distances(belief.measurement.configuration)
            is_visible = belief.outside_probability < 0.5 and not belief.measurement.is_missing
            return is_visible and distance < ARRIVAL_RADIUS_FRACTION
        is_near = self._measure_distances(belief.particles) < ARRIVAL_RADIUS_FRACTION
        probability = (1 - belief.outside_probability) * (belief.weights @ is_near)
        return not belief.lost and probability > MIN_ARRIVAL_PROBABILITY

    def _measure_distances(self, states: Array) -> Array:
        """Distances to the goal, as fractions of the tolerance."""
        return self._space.compute_distances(states, self._goal) / self._tolerance_steps
