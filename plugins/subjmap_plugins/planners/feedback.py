"""Feedback control of continuous dynamics, along routes through recorded free space."""

from typing import Self

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap.components.capabilities import Policy
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.components.protocols import ActionModel
from subjmap.data.actions import ActionSet
from subjmap.data.transitions import Transitions
from subjmap.errors import NoPlanError
from subjmap.geometry.coordinates import Coordinates
from subjmap.geometry.state_space import StateSpace
from subjmap.serialization.schema import VECTOR, saved_as
from subjmap_plugins.planners.control.plant import Plant
from subjmap_plugins.planners.control.predictive import PredictiveController
from subjmap_plugins.planners.control.roadmap import Roadmap, Routes
from subjmap_plugins.planners.control.route_following import RouteFollower
from subjmap_plugins.planners.control.value_function import ValuePolicy

AUTHORITY_NODES = 200
MIN_AUTHORITY_RATIO = 0.15  # Worst direction over best direction.
PLAN_TOLERANCE_STEPS, MAX_PLAN_ERROR_STEPS = 0.25, 0.9
MAX_PLAN_STEPS = 2000
MAX_REFINEMENT_STEPS = 10


@saved_as(
    "feedback",
    seed=int,
    state_space_=StateSpace,
    action_set_=ActionSet,
    authority_=float,
    max_authority_=float,
    roadmap_=Roadmap,
    bounds_=VECTOR,
)
class FeedbackPlanner:
    """Chooses a controller by how freely the actions can move the agent.

    It follows a route if they accelerate it in every direction. Otherwise it uses a value function
    for one coordinate with momentum, and model-predictive control for the rest.

    Attributes:
        authority_: The velocity that one action gives from rest in the worst direction.
        max_authority_: The same in the best direction.
        roadmap_: The recorded free space.
        bounds_: The minimum, the maximum and the maximum speed of the first coordinate.
    """

    saved_types = (Roadmap,)

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, embedded: Embedded, transitions: Transitions, model: ActionModel) -> Self:
        self.state_space_ = resolve_state_space(embedded, transitions)
        self.action_set_ = transitions.action_set
        plant = self._create_plant(model)
        points = plant.coordinates.from_states(embedded.states[:, : plant.coordinates.width])
        # Ordered along a coordinate, an even sample spans the range of the recording.
        sample = points[np.argsort(points[:, 0])[sample_evenly(len(points), AUTHORITY_NODES)]]
        self.authority_, self.max_authority_ = plant.measure_authority(sample)
        is_reversible = self.is_fully_actuated or self.state_space_.velocity_count > 0
        self.roadmap_ = Roadmap.fit(embedded, transitions, model, is_reversible=is_reversible)
        moves = plant.coordinates.subtract(points[transitions.target], points[transitions.source])
        max_speed = 1.2 * np.quantile(np.abs(moves[:, 0]), 0.999) + 1e-9
        self.bounds_ = np.array([points[:, 0].min(), points[:, 0].max(), max_speed])
        return self

    @property
    def is_fully_actuated(self) -> bool:
        return self.authority_ > MIN_AUTHORITY_RATIO * abs(self.max_authority_)

    def make_policy(self, goal: Array, model: ActionModel) -> Policy:
        """A policy that reaches the configuration of ``goal`` and then stays near it."""
        plant = self._create_plant(model)
        coordinates, goal = plant.coordinates, goal[: plant.coordinates.width]
        routes, point = Routes(self.roadmap_, goal), coordinates.from_states(goal)
        if self.is_fully_actuated:
            return RouteFollower(plant, routes, point, self.authority_)
        if coordinates.count == coordinates.velocity_count == 1:
            return ValuePolicy(plant, point, self.bounds_, self.state_space_.step_length)
        return PredictiveController(plant, routes, goal, self.seed)

    def plan(self, start: Array, goal: Array, model: ActionModel) -> Array:
        """Simulate the policy in ``model``, up to its closest approach to the goal."""
        policy, step = self.make_policy(goal, model), self.state_space_.step_length
        width = Coordinates(self.state_space_).width
        state = start
        vectors: list[Array] = []
        best_error, best_length = np.inf, 0
        for length in range(MAX_PLAN_STEPS):
            error = np.linalg.norm(state[:width] - goal[:width]) / step
            if error < best_error:
                best_error, best_length = error, length
            has_converged = length > best_length + MAX_REFINEMENT_STEPS
            if error < PLAN_TOLERANCE_STEPS or (
                best_error < MAX_PLAN_ERROR_STEPS and has_converged
            ):
                return np.reshape(vectors[:best_length], (-1, self.action_set_.width))
            vectors.append(policy.act(state))
            state = model.predict(state[None], vectors[-1])[0]
        raise NoPlanError(
            f"in {MAX_PLAN_STEPS} simulated steps the policy came no closer to the goal than "
            f"{best_error:.3g} steps"
        )

    def _create_plant(self, model: ActionModel) -> Plant:
        return Plant(model, Coordinates(self.state_space_), self.action_set_)
