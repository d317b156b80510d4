"""Closed-loop navigation: localize, plan, act, and stop on arrival."""

from typing import Any, Literal

import numpy as np

from subjmap.arrays import Array, validate_optional_count
from subjmap.components.capabilities import PolicyPlanner, supports
from subjmap.components.pipeline import Pipeline, Plan
from subjmap.localization.belief import Belief
from subjmap.localization.localizer import Localizer
from subjmap.navigation.feedback import FeedbackControl
from subjmap.navigation.goals import GOAL_TOLERANCE_STEPS, resolve_goal
from subjmap.navigation.route_following import RouteControl

type Status = Literal["moving", "arrived", "ambiguous", "unreachable", "lost", "timeout"]

MAX_LOST_STEPS = 40
MAX_UNVERIFIED_STEPS = 8


class Navigator:
    """Takes an agent from an unknown start to a goal: a state, a recorded step or an image.

    Args:
        hold_goal: Keep acting after arrival, to stay at the goal. ``status`` is then "arrived" or
            "ambiguous" while the agent is there, and "moving" while it is not.
        goal_tolerance: The distance from the goal, in steps, within which "arrived" is reported.
        timeout_steps: The number of actions after which the status is "timeout". By default it is
            far more than the plans need.
        particle_count: See ``Localizer``.

    Attributes:
        status: "moving", or why it stopped: "arrived"; "ambiguous", at the goal or at a state that
            it cannot distinguish from it; "unreachable"; "lost", when observations keep
            mismatching; or "timeout".
        goal: The goal's state.
        belief: The latest belief, once there has been an observation.

    Raises:
        NoPlanError: ``goal_observation`` matches no mapped state.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        goal_state: Any = None,
        *,
        goal_step: int | None = None,
        goal_observation: Any = None,
        hold_goal: bool = False,
        goal_tolerance: float = GOAL_TOLERANCE_STEPS,
        timeout_steps: int | None = None,
        particle_count: int | None = None,
        seed: int | None = None,
    ) -> None:
        if (
            not isinstance(goal_tolerance, int | float | np.number)
            or not 0 < goal_tolerance < np.inf
        ):
            raise ValueError(
                f"goal_tolerance must be a positive number of steps, not {goal_tolerance!r}"
            )
        self.pipeline = pipeline
        self.goal_tolerance, self.hold_goal = float(goal_tolerance), hold_goal
        self.timeout_steps = validate_optional_count("timeout_steps", timeout_steps)
        self._goal = resolve_goal(pipeline, goal_state, goal_step, goal_observation)
        self.status: Status = "moving"
        self.belief: Belief | None = None
        rng = np.random.default_rng(seed)
        self._localizer = Localizer(
            pipeline, seed=int(rng.integers(2**63)), particle_count=particle_count
        )
        self._control = (
            FeedbackControl(pipeline, self.goal, rng, self.goal_tolerance)
            if supports(pipeline.planner, PolicyPlanner)
            else RouteControl(pipeline, self._goal, rng, self.goal_tolerance)
        )
        self._vector = np.empty(0)
        self._is_finished = False
        self._step_count = self._lost_steps = self._unverified_steps = 0

    @property
    def goal(self) -> Array:
        return self._goal.state

    @property
    def plan(self) -> Plan:
        """The actions that are planned after the one that ``act`` last returned."""
        if self.belief is None:
            return Plan([], np.empty((0, len(self.goal))))
        if self._is_finished:
            return Plan([], self.belief.state[None])
        if isinstance(self._control, FeedbackControl):
            return self._control.compute_plan(self.belief, self._vector)
        return self._control.get_plan()

    def act(self, observation: Any, last_action: Any = None) -> Any:
        """Return the next action, or None when the journey has ended and ``status`` says why.

        Args:
            observation: The current observation.
            last_action: The action that the agent executed, if not the one returned last.
        """
        if self._is_finished:
            return None
        feature = self._localizer.extract_feature(observation)
        belief = self.belief = self._update_belief(feature, last_action)
        self._lost_steps = self._lost_steps + 1 if belief.lost else 0
        agrees = self._goal.agrees_with(feature, self.goal_tolerance)
        self.status, self._vector = self._control.choose_action(belief, agrees=agrees)
        if self.status == "arrived" and not self._goal.is_verified_by(
            self.pipeline, feature, self.goal_tolerance
        ):
            # A distractor may pass, so a feedback policy first holds the goal for some steps.
            self._unverified_steps += 1
            may_wait = self._goal.is_certain and self._unverified_steps <= MAX_UNVERIFIED_STEPS
            self.status = "moving" if may_wait else "ambiguous"
        elif self.status == "arrived":
            self._unverified_steps = 0
        elif self._lost_steps > MAX_LOST_STEPS:
            self.status = "lost"
        elif self.status == "moving" and self._step_count >= (
            self.timeout_steps or self._control.timeout_steps
        ):
            self.status = "timeout"
        is_holding = self.hold_goal and self.status in ("arrived", "ambiguous")
        self._step_count = 0 if is_holding else self._step_count + 1
        self._is_finished = self.status != "moving" and not is_holding
        return None if self._is_finished else self.pipeline.action_set.decode(self._vector)

    def _update_belief(self, feature: Array, last_action: Any) -> Belief:
        if self.belief is None:
            return self._localizer.start(feature)
        if last_action is not None:
            self._vector = self.pipeline.action_set.encode(last_action)
        self._control.record_action(self._vector)
        return self._localizer.advance(self._vector, feature)

    def __repr__(self) -> str:
        return f"Navigator(goal={self.goal.round(3)}, status={self.status!r}, belief={self.belief})"
