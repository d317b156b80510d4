"""Resolve a navigator's goal, and refuse goal images that match no mapped state."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.components.capabilities import supports
from subjmap.components.encoder import Encoder
from subjmap.components.measurement import MeasuringDensity
from subjmap.components.pipeline import Pipeline
from subjmap.errors import NoPlanError
from subjmap.localization.novelty import has_unexplained_content
from subjmap.localization.observation_matching import match_observation
from subjmap.navigation.agreement import estimate_agreement_radius

GOAL_TOLERANCE_STEPS = 1.5
# The belief must lie within this fraction of the tolerance. The rest covers errors of the map.
ARRIVAL_RADIUS_FRACTION, MIN_ARRIVAL_RADIUS_FRACTION = 0.8, 0.6
NOVELTY_ERROR_STEPS = 1.0  # Of the state of an image at the limit of novelty.
UNRECORDED_RADIUS_FRACTION = 0.6
# The farther an image is from every recorded one, the better it must match.
MIN_ACCEPTED_LOG_ODDS, MIN_CERTAIN_LOG_ODDS, NOVELTY_LOG_ODDS = -3.0, 2.0, 4.0


@dataclass(frozen=True, eq=False)
class Goal:
    """A state to reach.

    Attributes:
        state: The goal, or the likeliest state of a goal image.
        is_certain: False if the goal image may show another state.
        feature: The features of the goal image, if there is one.
        feature_radius: The distance from ``feature`` that is allowed per step of tolerance.
        error_steps: The expected error of ``state`` on the map.
    """

    state: Array
    is_certain: bool = True
    feature: Array | None = None
    feature_radius: float = np.inf
    error_steps: float = 0.0

    def compute_arrival_radius(self, pipeline: Pipeline, tolerance_steps: float) -> float:
        """Return the steps from ``state`` within which the agent is truly within the tolerance."""
        error = np.hypot(self.error_steps, pipeline.embedded.quality.error or 0.0)
        fraction = 1 - error / tolerance_steps
        return tolerance_steps * float(
            np.clip(fraction, MIN_ARRIVAL_RADIUS_FRACTION, ARRIVAL_RADIUS_FRACTION)
        )

    def is_verified_by(self, pipeline: Pipeline, feature: Array, tolerance_steps: float) -> bool:
        """Whether an arrival with ``feature`` is certain to be at the goal."""
        encoder = pipeline.embedded.encoder
        if self.feature is None or not isinstance(encoder, Encoder) or not self.is_certain:
            return self.is_certain
        separation_steps = encoder.estimate_separation(self.feature, feature)
        return separation_steps <= max(tolerance_steps, GOAL_TOLERANCE_STEPS)

    def agrees_with(self, feature: Array, tolerance_steps: float) -> bool:
        """Whether ``feature`` could be observed within ``tolerance_steps`` of the goal image."""
        if self.feature is None:
            return True
        radius = self.feature_radius * max(tolerance_steps, 1.0)
        return bool(np.linalg.norm(feature - self.feature) <= radius)


def resolve_goal(pipeline: Pipeline, state: Any, step: int | None, observation: Any) -> Goal:
    """Return the goal that exactly one of ``state``, ``step`` and ``observation`` specifies."""
    if sum(goal is not None for goal in (state, step, observation)) != 1:
        raise ValueError("give exactly one of goal_state, goal_step and goal_observation")
    if observation is not None:
        return locate_goal(pipeline, observation)
    if step is None:
        return Goal(pipeline.as_state(state, "goal"))
    row_count = len(pipeline.states)
    if not isinstance(step, Integral) or not -row_count <= step < row_count:
        raise ValueError(f"goal_step must be one of the {row_count} recorded rows, not {step!r}")
    return Goal(pipeline.states[int(step)])


def locate_goal(pipeline: Pipeline, observation: Any, name: str = "goal_observation") -> Goal:
    """Return the goal that ``observation`` shows, or raise ``NoPlanError`` naming ``name``."""
    feature = pipeline.extract([observation])[0]
    match = match_observation(pipeline, feature)
    log_odds = match.log_odds - NOVELTY_LOG_ODDS * match.novelty
    is_measured = supports(pipeline.density, MeasuringDensity)  # Its odds include the novelty.
    if match.novelty > 1:
        reason = f"its distance to the nearest recorded one is {match.novelty:.3g} times the limit"
    elif match.log_odds < 0 if is_measured else log_odds < MIN_ACCEPTED_LOG_ODDS:
        reason = f"the log odds of its best match are {match.log_odds:.2g}"
    else:
        radius = match.feature_radius
        if is_measured and not pipeline.state_space.is_discrete:
            log_odds, radius = match.log_odds, estimate_agreement_radius(pipeline)
        elif match.novelty:
            # The state of an unrecorded image is an estimate, so the observation must be closer.
            radius *= UNRECORDED_RADIUS_FRACTION
        is_certain = not match.has_alias and log_odds > MIN_CERTAIN_LOG_ODDS
        if is_certain and match.novelty and pipeline.embedded.encoder is None:
            is_certain = not has_unexplained_content(pipeline, observation, feature)
        return Goal(match.state, is_certain, feature, radius, NOVELTY_ERROR_STEPS * match.novelty)
    raise NoPlanError(
        f"{name} matches no mapped state: {reason}; use an observation from the mapped area, "
        "or record the area that it shows"
    )
