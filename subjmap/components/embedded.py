"""The result of an embedding."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.geometry.grid import estimate_step_length, has_discrete_states
from subjmap.geometry.motions import Motions
from subjmap.geometry.state_space import StateSpace
from subjmap.serialization.schema import MATRIX, OPTIONAL_MATRIX, OPTIONAL_VECTOR, Field, saved_as

FULL_SPEED_QUANTILE = 0.95
RADIUS_RELATIVE_TOLERANCE = 1e-6


@saved_as(
    "quality",
    version_1_tag="Quality",
    score=float | None,
    reason=str,
    error=Field(float | None, default=None),
    has_failed=Field(bool, default=False),
)
@dataclass(frozen=True)
class Quality:
    """How well a map holds on experience held out from its fit, judged without ground truth.

    Attributes:
        score: The estimated fraction of observations that the map locates correctly: 0 if its
            structure is wrong, and None if it could not be checked.
        reason: What was checked, or why the validation failed.
        error: The estimated RMS error of the states, in steps, or None.
        has_failed: Whether the validation rejected the map, which only a named stage survives.
    """

    score: float | None = None
    reason: str = "the map has not been validated"
    error: float | None = None
    has_failed: bool = False

    @property
    def verified(self) -> bool:
        """Whether the map was checked, and passed."""
        return self.score is not None and not self.has_failed


@saved_as(
    "embedded",
    version_1_tag="Embedded",
    states=MATRIX,
    spectrum=OPTIONAL_VECTOR,
    motions=Motions | None,
    blocked=OPTIONAL_VECTOR,
    revisits=OPTIONAL_MATRIX,
    quality=Quality,
    details=dict,
    state_space=Field(StateSpace | None, default=None),
    encoder=Field(object, default=None),
    breaks=Field(np.ndarray | None, 1, default=None),
    error_estimate=Field(float | None, default=None),
    is_observed=Field(np.ndarray | None, 1, default=None),
)
@dataclass(frozen=True, eq=False)
class Embedded:
    """States, and whatever else the embedding learned.

    Attributes:
        states: (T, dims) One row per observation.
        spectrum: The learned kernel's eigenvalues, largest first.
        motions: What each action does, where the embedding makes that explicit.
        blocked: (n,) For each transition, the probability that the action failed to move the agent.
        revisits: (m, 2) Pairs of rows that were judged to have the same state.
        quality: The result of the validation.
        details: JSON values for the summary, such as a solver's residuals.
        state_space: The meaning of the columns. If None, it is derived from the other attributes.
        encoder: Has ``encode(features)``, which returns configurations. It is saved with the map.
        breaks: The indices of the transitions that are not motion, such as unmarked resets.
        error_estimate: The embedding's own estimate of the states' RMS error, in steps.
        is_observed: (T,) False where the observation does not show the row's state, because the
            frame is stale or the agent is hidden. None if every observation does.
    """

    states: Array
    spectrum: Array | None = None
    motions: Motions | None = None
    blocked: Array | None = None
    revisits: Array | None = None
    quality: Quality = field(default_factory=Quality)
    details: dict[str, Any] = field(default_factory=dict)
    state_space: StateSpace | None = None
    encoder: Any = None
    breaks: Array | None = None
    error_estimate: float | None = None
    is_observed: Array | None = None


def resolve_state_space(embedded: Embedded, transitions: Transitions) -> StateSpace:
    """Return the embedding's state space, or derive one from its motions and states."""
    if embedded.state_space is not None:
        return embedded.state_space
    states, motions = embedded.states, embedded.motions
    step_length = _derive_step_length(embedded, transitions)
    is_discrete = bool(has_discrete_states(states, step_length))
    if motions is None:
        radii = _find_trailing_circles(states)
        return StateSpace(states.shape[1] - 2 * len(radii), radii, 0, step_length, is_discrete)
    radii = () if motions.turns is None else (float(motions.heading_radius),)
    log_scale_count = int(motions.zooms is not None)
    return StateSpace(motions.position_dims, radii, 0, step_length, is_discrete, log_scale_count)


def _derive_step_length(embedded: Embedded, transitions: Transitions) -> float:
    states, motions = embedded.states, embedded.motions
    if motions is None or not motions.position_dims:
        return estimate_step_length(states[transitions.source], states[transitions.target])
    if not transitions.action_set.continuous:
        return 1.0
    # An agent that is going somewhere moves near full speed, which few recorded steps do.
    shifts = np.linalg.norm(transitions.vectors @ motions.shifts, axis=1)
    return max(1.0, float(np.quantile(shifts, FULL_SPEED_QUANTILE)))


def _find_trailing_circles(states: Array) -> tuple[float, ...]:
    """Return the radii of the last column pairs that lie on circles about the origin."""
    radii: tuple[float, ...] = ()
    for stop in range(states.shape[1], 1, -2):
        lengths = np.hypot(states[:, stop - 2], states[:, stop - 1])
        if not np.ptp(lengths) < RADIUS_RELATIVE_TOLERANCE * lengths.mean():
            break
        radii = (float(lengths.mean()), *radii)
    return radii
