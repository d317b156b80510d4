"""The belief of a filter that keeps one Gaussian hypothesis."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chndtr

from subjmap.arrays import Array
from subjmap.components.measurement import Measurement
from subjmap.geometry.coordinates import Coordinates
from subjmap.localization.belief import HYPOTHESIS_RADIUS_STEPS, Belief, Hypothesis

MIN_VARIANCE_STEPS_SQUARED = 1e-8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianBelief(Belief):
    """A belief whose only particle is the mean.

    Attributes:
        coordinates: The minimal coordinates of the map's states.
        filter_covariance: The covariance in them, without the map's own error.
        measurement: What the latest observation showed on its own.
    """

    coordinates: Coordinates
    filter_covariance: Array
    measurement: Measurement

    @property
    def state(self) -> Array:
        return self.particles[0]

    @property
    def confidence(self) -> float:
        return self.compute_probability_near(self.state, HYPOTHESIS_RADIUS_STEPS * self.step_length)

    @cached_property
    def hypotheses(self) -> list[Hypothesis]:
        return [Hypothesis(self.state, self.confidence)]

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the state columns; that of a (cos, sin) pair lies along its tangent."""
        coordinates = self.coordinates
        variances = np.pad(self.measurement.errors**2, (0, coordinates.velocity_count))
        variances += MIN_VARIANCE_STEPS_SQUARED * self.step_length**2
        offsets = np.linalg.cholesky(self.filter_covariance + np.diag(variances)).T
        points = coordinates.from_states(self.state) + np.concatenate([offsets, -offsets])
        offsets = coordinates.to_states(points) - self.state
        return offsets.T @ offsets / 2

    @property
    def uncertainty(self) -> float:
        """The expected root mean square error of the configuration."""
        errors, floor = self.measurement.errors.tolist(), MIN_VARIANCE_STEPS_SQUARED
        variance = sum(self.filter_covariance.diagonal()[: len(errors)].tolist())
        return math.hypot(*errors, math.sqrt(variance + floor * self.step_length**2))

    def compute_probability_near(self, state: Array, radius: float) -> float:
        """The probability that the configuration is within ``radius``, if isotropically spread."""
        count, width = self.coordinates.count, self.coordinates.width
        variance, offset = self.uncertainty**2 / count, state[:width] - self.state[:width]
        inside = chndtr(radius**2 / variance, count, offset @ offset / variance)
        return (1 - self.outside_probability) * float(inside)
