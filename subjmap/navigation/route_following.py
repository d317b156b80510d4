"""Navigation by open-loop plans: follow, replan, and disambiguate before arriving."""

from collections import deque
from contextlib import suppress
from typing import Literal

import numpy as np

from subjmap.arrays import Array
from subjmap.components.pipeline import Pipeline, Plan
from subjmap.errors import NoPlanError
from subjmap.localization.belief import Belief
from subjmap.navigation.active_localization import find_disambiguating_actions
from subjmap.navigation.goals import GOAL_TOLERANCE_STEPS, Goal
from subjmap.navigation.obstacles import ObstacleOverlay

type RouteStatus = Literal["moving", "arrived", "ambiguous", "unreachable", "lost"]

MAX_PATH_DEVIATION_STEPS = 0.4
# Particles farther than this from the expected state belong to a competing hypothesis.
HYPOTHESIS_RADIUS_STEPS, DISCRETE_HYPOTHESIS_RADIUS_STEPS = 1.2, 0.7
MAX_ERROR_PROBABILITY = 0.015
MAX_OUTSIDE_PROBABILITY, LOST_PROBABILITY = 0.05, 0.95
# A plan is kept while its hypothesis is this likely, relative to the leader.
REPLANNING_HYSTERESIS = 0.3
MAX_DISAMBIGUATION_COUNT, MAX_APPROACH_COUNT, MAX_CONFIRMATION_COUNT = 8, 8, 6
MAX_FAILED_PLAN_COUNT, MAX_DETOUR_COUNT = 4, 20
APPROACH_SAMPLE_COUNT, APPROACH_HORIZON_STEPS = 128, 4
BASE_TIMEOUT_STEPS, TIMEOUT_PER_PLANNED_STEP = 200, 5


class RouteControl:
    """Turns beliefs into actions by following a planner's plans, and decides when to stop."""

    def __init__(
        self, pipeline: Pipeline, goal: Goal, rng: np.random.Generator, tolerance_steps: float
    ) -> None:
        self._pipeline, self._goal, self._rng = pipeline, goal.state, rng
        self._arrival_radius_steps = goal.compute_arrival_radius(pipeline, tolerance_steps)
        self._space, self._tolerance_steps = pipeline.state_space, tolerance_steps
        self._obstacles = ObstacleOverlay(pipeline)
        self._route: deque[tuple[Array, Array]] = deque()  # Actions, and where each should lead.
        self._vector = self._state = np.empty(0)
        self._expected: Array | None = None
        self._is_exploring = self._has_met_obstacle = False
        self._step_count = self._longest_plan = self._failed_plan_count = self._detour_count = 0
        self._reset_attempts()

    @property
    def timeout_steps(self) -> int:
        """A number of steps that no journey with the plans so far should need."""
        return BASE_TIMEOUT_STEPS + TIMEOUT_PER_PLANNED_STEP * self._longest_plan

    @property
    def _is_late(self) -> bool:
        """Whether another excursion might end on a timeout, away from the goal."""
        return 2 * self._step_count > self.timeout_steps

    def get_plan(self) -> Plan:
        """Return the rest of the route, after the action that was chosen last."""
        actions = [self._pipeline.action_set.decode(vector) for vector, _ in self._route]
        states = [] if self._expected is None else [self._expected, *(s for _, s in self._route)]
        return Plan(actions, np.reshape(states, (-1, len(self._goal))))

    def record_action(self, vector: Array) -> None:
        """Note the command that the agent executed last."""
        if not np.allclose(vector, self._vector):
            self._expected = None

    def choose_action(self, belief: Belief, *, agrees: bool) -> tuple[RouteStatus, Array]:
        """Return the status, and the action vector to apply if the journey continues.

        ``agrees`` is whether the latest observation agrees with the goal image.
        """
        if self._expected is not None:
            self._obstacles.record_move(self._state, self._expected, belief.state)
        self._state, self._step_count = belief.state, self._step_count + 1
        status = self._update_route(belief, agrees=agrees)
        if status != "moving":
            # If the caller continues, to hold the goal, the next call replans.
            self._route.clear()
            self._step_count = 0
            self._reset_attempts()
            self._set_route(belief.state, self._find_approach(belief.state, 1), is_exploring=True)
        self._vector, self._expected = self._route.popleft()
        return status, self._vector

    def _reset_attempts(self) -> None:
        self._disambiguation_count = self._approach_count = self._confirmation_count = 0

    def _update_route(self, belief: Belief, *, agrees: bool) -> RouteStatus:
        """Return the status. If it is "moving", the route holds at least one action."""
        is_tolerance_wide = self._tolerance_steps > GOAL_TOLERANCE_STEPS
        if is_tolerance_wide and agrees and _is_inside(belief) and self._is_at_goal(belief):
            return "arrived"
        state = self._expected
        if state is None or not self._is_on_path(belief, state):
            state = belief.state
            self._plan_to_goal(belief, state)
        elif self._is_exploring and not (self._route and self._is_uncertain(belief, state)):
            state = belief.state if belief.mode_probability > 0.5 else state
            self._plan_to_goal(belief, state)
        if self._failed_plan_count > MAX_FAILED_PLAN_COUNT:
            return "unreachable"
        if self._route and self._space.is_discrete and not self._is_exploring:
            self._disambiguate_before_leaving(belief, state)
        return "moving" if self._route else self._verify_arrival(belief, state, agrees=agrees)

    def _verify_arrival(self, belief: Belief, state: Array, *, agrees: bool) -> RouteStatus:
        """At the end of a plan, either stop or act to remove the remaining uncertainty."""
        if belief.lost:
            self._take_random_action(state)
            return "moving"
        if self._has_competitor(belief, state) and self._disambiguate(belief, state):
            return "moving"
        if not self._is_at_goal(belief):
            if self._approach(belief):
                return "moving"
            is_possible = belief.weights @ self._find_arrived(belief) > MAX_ERROR_PROBABILITY
            return "ambiguous" if is_possible else "unreachable"
        if self._has_competitor(belief, state):
            return "ambiguous"
        if agrees and _is_inside(belief):
            return "arrived"
        if self._is_late or self._confirmation_count >= MAX_CONFIRMATION_COUNT:
            return "ambiguous" if belief.outside_probability < LOST_PROBABILITY else "lost"
        self._confirm(state)
        return "moving"

    def _find_arrived(self, belief: Belief) -> Array:
        """Return the mask of the particles whose location is within the goal tolerance."""
        offsets = (belief.particles - self._goal)[:, self._space.location_columns]
        radius = self._arrival_radius_steps * self._space.step_length
        return np.linalg.norm(offsets, axis=1) < radius

    def _is_at_goal(self, belief: Belief) -> bool:
        return bool(belief.weights @ self._find_arrived(belief) >= 1 - MAX_ERROR_PROBABILITY)

    def _find_competitors(self, belief: Belief, state: Array) -> Array:
        is_discrete = self._space.is_discrete
        radius = DISCRETE_HYPOTHESIS_RADIUS_STEPS if is_discrete else HYPOTHESIS_RADIUS_STEPS
        return self._space.compute_distances(belief.particles, state) >= radius

    def _has_competitor(self, belief: Belief, state: Array) -> bool:
        return bool(belief.weights @ self._find_competitors(belief, state) > MAX_ERROR_PROBABILITY)

    def _is_uncertain(self, belief: Belief, state: Array) -> bool:
        is_unconfirmed = (
            self._confirmation_count and belief.outside_probability > MAX_ERROR_PROBABILITY
        )
        return is_unconfirmed or self._has_competitor(belief, state)

    def _is_on_path(self, belief: Belief, expected: Array) -> bool:
        if self._space.compute_distances(belief.state, expected) < MAX_PATH_DEVIATION_STEPS:
            return True
        # Switching between hypotheses of about equal weight would lead nowhere.
        if belief.mode_probability > 1 / (1 + REPLANNING_HYSTERESIS):
            return False
        radius = 2 * MAX_PATH_DEVIATION_STEPS * self._space.step_length
        probability = belief.compute_probability_near(expected, radius)
        return probability > REPLANNING_HYSTERESIS * belief.mode_probability

    def _plan_to_goal(self, belief: Belief, state: Array) -> None:
        try:
            vectors = self._pipeline.planner.plan(state, self._goal, self._obstacles.current)
        except NoPlanError:
            # The belief may be wrong, or an obstacle may have been two action failures.
            self._has_met_obstacle |= self._obstacles.current is self._obstacles
            self._obstacles.clear_obstacles()
            self._failed_plan_count += not belief.lost and belief.mode_probability > 0.5
            self._take_random_action(state)
        else:
            # A plan through an obstacle that was just cleared shows nothing.
            self._failed_plan_count *= self._has_met_obstacle
            self._longest_plan = max(self._longest_plan, len(vectors))
            self._set_route(state, vectors, is_exploring=False)

    def _disambiguate(self, belief: Belief, state: Array) -> bool:
        """Route to where ``state`` and its likeliest competitor predict different observations."""
        if self._is_late or self._disambiguation_count >= MAX_DISAMBIGUATION_COUNT:
            return False
        self._disambiguation_count += 1
        competitor = belief.condition_on(self._find_competitors(belief, state)).state
        vectors = find_disambiguating_actions(self._pipeline, state, competitor)
        self._set_route(state, vectors, is_exploring=True)
        return bool(self._route)

    def _disambiguate_before_leaving(self, belief: Belief, state: Array) -> None:
        """Test a hypothesis before the plan leads it off the map, where it decays even if true."""
        if self._detour_count >= MAX_DETOUR_COUNT:
            return
        successors = self._obstacles.predict(belief.particles, self._route[0][0])
        radius = MAX_PATH_DEVIATION_STEPS * self._space.step_length
        before, after = (
            self._pipeline.state_tree.query(states)[0] < radius
            for states in (belief.particles, successors)
        )
        is_leaving = before & ~after
        if belief.weights @ is_leaving > MAX_ERROR_PROBABILITY:
            competitor = belief.condition_on(is_leaving).state
            vectors = find_disambiguating_actions(self._pipeline, state, competitor)
            if len(vectors):
                self._detour_count += 1
                self._set_route(state, vectors, is_exploring=True)

    def _confirm(self, state: Array) -> None:
        """Route to new evidence: one more observation at first, then a random recorded state."""
        self._confirmation_count += 1
        self._take_random_action(state)
        if self._confirmation_count > 1:
            with suppress(NoPlanError):
                waypoint = self._rng.choice(self._pipeline.states)
                vectors = self._pipeline.planner.plan(state, waypoint, self._obstacles.current)
                if len(vectors):
                    self._set_route(state, vectors, is_exploring=True)

    def _approach(self, belief: Belief) -> bool:
        """Route closer to the goal than the planner's own tolerance brought the agent."""
        narrowing = max(GOAL_TOLERANCE_STEPS / self._tolerance_steps, 1.0)
        if self._approach_count >= MAX_APPROACH_COUNT * narrowing:
            return False
        self._approach_count += 1
        self._plan_to_goal(belief, state := belief.state)
        if not self._route:
            vectors = self._find_approach(state, APPROACH_HORIZON_STEPS)
            self._set_route(state, vectors, is_exploring=False)
            gain = np.subtract(
                *self._space.compute_distances(np.array([state, self._route[-1][1]]), self._goal)
            )
            # Where only noise could bring the agent closer, it gets one opportunity.
            if (
                gain <= 0
                and belief.uncertainty > self._tolerance_steps * self._space.step_length / 4
            ):
                self._route.clear()
        return bool(self._route)

    def _find_approach(self, state: Array, horizon_steps: int) -> Array:
        """Return the sampled sequence of 1 or more actions that ends nearest to the goal."""
        action_set, shape = self._pipeline.action_set, (horizon_steps, APPROACH_SAMPLE_COUNT)
        vectors = self._rng.choice(action_set.choices, shape)
        if action_set.continuous:
            vectors += self._rng.random((*shape, 1)) * (
                self._rng.choice(action_set.choices, shape) - vectors
            )
        states, distances = np.tile(state, (APPROACH_SAMPLE_COUNT, 1)), []
        for step_vectors in vectors:
            states = self._obstacles.predict(states, step_vectors)
            distances.append(self._space.compute_distances(states, self._goal))
        last, sample = np.unravel_index(np.round(distances, 6).argmin(), shape)
        return vectors[: last + 1, sample]

    def _take_random_action(self, state: Array) -> None:
        self._set_route(
            state, self._rng.choice(self._pipeline.action_set.choices, 1), is_exploring=True
        )

    def _set_route(self, state: Array, vectors: Array, *, is_exploring: bool) -> None:
        self._is_exploring = is_exploring
        self._route.clear()
        for vector in vectors:
            state = self._pipeline.predict(state, vector)
            self._route.append((vector, state))


def _is_inside(belief: Belief) -> bool:
    return not belief.lost and belief.outside_probability < MAX_OUTSIDE_PROBABILITY
