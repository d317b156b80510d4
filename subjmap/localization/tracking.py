"""Tracking on maps whose encoder gives each observation one configuration."""

from collections import deque
from functools import partial

import numpy as np
from scipy.special import expit

from subjmap.arrays import Array
from subjmap.components.capabilities import supports
from subjmap.components.measurement import (
    GaussianDynamics,
    Measurement,
    MeasuringDensity,
    get_delay_steps,
)
from subjmap.components.pipeline import Pipeline
from subjmap.geometry.coordinates import Coordinates
from subjmap.geometry.state_space import StateSpace
from subjmap.localization.belief import Belief, compute_feature_distances
from subjmap.localization.gaussian_belief import GaussianBelief
from subjmap.localization.kalman_filter import JUMP, OUTLIER, KalmanFilter

MISMATCH_MEMORY_STEPS = 3
LOST_MISMATCH_LEVEL = 0.5  # Two mismatches in a row exceed it.
REPEAT_RELATIVE_TOLERANCE = 1e-5
HIDDEN_ERROR_STEPS_PER_STEP = 0.5
SINGLE_WEIGHT = np.broadcast_to(1.0, 1)  # Read-only, so that beliefs can share it.


class ActionQueue:
    """The commands that an action model with ``delay_steps`` has not yet applied."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._delay_steps = get_delay_steps(pipeline.action_model)
        self._mean_action = pipeline.action_set.choices.mean(axis=0)
        self.reset()

    def reset(self) -> None:
        """Fill the queue with the mean action: earlier commands are unknown."""
        self.pending = deque([self._mean_action] * self._delay_steps)

    def push(self, vector: Array) -> tuple[Array, bool]:
        """Queue a command. Return the action that takes effect now, and whether it is known."""
        self.pending.append(vector)
        effective = self.pending.popleft()
        return effective, effective is not self._mean_action


class Tracker:
    """One hypothesis, from a density's measurements. Subclasses decide how they are filtered.

    Attributes:
        measurement: What the latest observation showed on its own.
    """

    measurement: Measurement

    def __init__(self, pipeline: Pipeline, density: MeasuringDensity) -> None:
        self._pipeline, self._density = pipeline, density
        self._coordinates = Coordinates(pipeline.state_space)
        self._step = pipeline.state_space.step_length

    @property
    def has_started(self) -> bool:
        return hasattr(self, "measurement")

    def start(self, feature: Array) -> Belief:
        raise NotImplementedError

    def advance(self, vector: Array, feature: Array) -> Belief:
        """``vector`` is the command, which a delay may hold back."""
        raise NotImplementedError

    def _create_belief(
        self, state: Array, covariance: Array, feature: Array, *, lost: bool
    ) -> Belief:
        pipeline = self._pipeline
        return GaussianBelief(
            state[None],
            SINGLE_WEIGHT,
            lost,
            self._step,
            pipeline.state_tree,
            partial(compute_feature_distances, pipeline.features, feature),
            degrees_of_freedom=len(covariance),
            coordinates=self._coordinates,
            filter_covariance=covariance,
            measurement=self.measurement,
            outside_probability=float(expit(self.measurement.foreign_log_odds)),
        )


class DiscreteTracker(Tracker):
    """Each recorded observation identifies its state, and any other observation is ``lost``."""

    def start(self, feature: Array) -> Belief:
        self.measurement = measurement = self._density.measure(feature)
        lost = measurement.foreign_log_odds > 0
        covariance = lost * self._step**2 * np.eye(self._coordinates.count)
        return self._create_belief(measurement.configuration, covariance, feature, lost=lost)

    def advance(self, vector: Array, feature: Array) -> Belief:
        return self.start(feature)


class KalmanTracker(Tracker):
    """Filters configuration and velocity. It is ``lost`` while observations keep mismatching."""

    def __init__(
        self, pipeline: Pipeline, density: MeasuringDensity, model: GaussianDynamics
    ) -> None:
        super().__init__(pipeline, density)
        tree = pipeline.state_tree
        extent = float(np.linalg.norm(tree.maxes - tree.mins)) + self._step
        self._filter = KalmanFilter(model, self._coordinates, self._step, extent)
        self._skips_repeats = model.has_stale_frames_
        self._actions = ActionQueue(pipeline)
        self._feature = np.empty(0)
        self._mismatch_level = 0.0

    def start(self, feature: Array) -> Belief:
        self._actions.reset()
        self._last_visible: Measurement | None = None
        self._filter.reset(*self._measure(feature))
        self._mismatch_level = float(self.measurement.foreign_log_odds > 0)
        return self._summarize(feature)

    def advance(self, vector: Array, feature: Array) -> Belief:
        action, is_known = self._actions.push(vector)
        self._filter.predict(action, is_action_known=is_known)
        if not (self._skips_repeats and self._is_repeat(feature)):
            self._filter.update(*self._measure(feature))
            probabilities = self._filter.responsibilities
            unexplained = probabilities[OUTLIER] + probabilities[JUMP]
            # Once lost, only observations that resemble recorded ones restore the belief.
            is_foreign = self.measurement.foreign_log_odds > 0 or (
                self.measurement.is_extrapolated and self._mismatch_level > LOST_MISMATCH_LEVEL
            )
            mismatch = max(unexplained, is_foreign)
            self._mismatch_level += (mismatch - self._mismatch_level) / MISMATCH_MEMORY_STEPS
        return self._summarize(feature)

    def _is_repeat(self, feature: Array) -> bool:
        change = feature - self._feature
        return bool(change @ change <= REPEAT_RELATIVE_TOLERANCE**2 * (feature @ feature))

    def _measure(self, feature: Array) -> tuple[Array, Array]:
        self._feature, self.measurement = feature, self._density.measure(feature)
        if not self.measurement.is_missing:
            self._last_visible = self.measurement
        elif (last := self._last_visible) is not None:
            # A hidden agent is near where it was last seen. The dynamics alone would carry it
            # through walls that are hidden too.
            errors = last.errors + HIDDEN_ERROR_STEPS_PER_STEP * self._step
            self.measurement = self._last_visible = last._replace(errors=errors, is_missing=True)
        position = self._coordinates.from_states(self.measurement.configuration)
        return position, self.measurement.errors

    def _summarize(self, feature: Array) -> Belief:
        state = self._coordinates.to_states(self._filter.mean.copy())
        lost = bool(self._mismatch_level > LOST_MISMATCH_LEVEL)
        return self._create_belief(state, self._filter.covariance, feature, lost=lost)


def create_tracker(pipeline: Pipeline) -> Tracker | None:
    """The tracker that the pipeline's stages support, or None if it needs a particle filter."""
    density, model = pipeline.density, pipeline.action_model
    if not supports(density, MeasuringDensity):
        return None
    if pipeline.state_space.is_discrete:
        return DiscreteTracker(pipeline, density)
    return KalmanTracker(pipeline, density, model) if supports(model, GaussianDynamics) else None


def measure_states(density: MeasuringDensity, space: StateSpace, features: Array) -> Array:
    """The (N, dims) states of unrelated observations, which show no velocity."""
    states = np.zeros((len(features), space.dims))
    for state, feature in zip(states, features, strict=True):
        state[space.configuration_columns] = density.measure(feature).configuration
    return states
