"""The likelihood of an observation, through the configuration that an encoder gives it."""

import math
from typing import Self

import numpy as np
from scipy.special import gammaln

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.components.measurement import Measurement
from subjmap.errors import IncompatibleError
from subjmap.geometry.coordinates import Coordinates
from subjmap.geometry.state_space import StateSpace
from subjmap.serialization.schema import VECTOR, saved_as
from subjmap_plugins.blank_features import find_blank_rows

DEGREES_OF_FREEDOM = 3
MIN_SCALE_STEPS = 0.3
DISCRETE_SCALE_STEPS = 1e-3
FOREIGN_NOVELTY = 1.6  # Here an observation is as likely foreign as from the mapped environment.
FOREIGN_OFFSET_STEPS = 1.2  # The same for the distance from the nearest landmark.
NOVELTY_EXPONENT = 12
BLANK_LOG_ODDS = 20.0  # On its own, an observation without the agent locates nothing.
EXTRAPOLATION_STEPS, MAX_EXTRAPOLATION_STEPS = 3.0, 30.0


@saved_as(
    "encoded",
    encoder_=object,
    state_space_=StateSpace,
    errors_=VECTOR,
    scales_=VECTOR,
    log_volume_=float,
    exponent_=float,
    log_peak_=float,
)
class EncodedDensity:
    """Student's t around the encoded configuration, times the probability of not being foreign.

    Attributes:
        errors_: (n,) The encoder's standard deviation in each coordinate.
        scales_: The scale of the t distribution in each configuration column.
        log_volume_: The logarithm of the volume of the recorded configurations' bounding box.
    """

    def use_embedding(self, embedded: Embedded) -> None:
        if embedded.encoder is None or embedded.state_space is None:
            raise IncompatibleError(
                "the density 'encoded' needs an embedding with an encoder, such as 'are-encoder'"
            )
        self.encoder_, self.state_space_ = embedded.encoder, embedded.state_space

    def fit(self, states: Array, features: Array) -> Self:
        space, error = self.state_space_, self.encoder_.error
        coordinates = Coordinates(space)
        independent = np.r_[: space.position_count, space.position_count : coordinates.width : 2]
        self.errors_ = error[independent]
        self.scales_ = np.hypot(error, MIN_SCALE_STEPS * space.step_length)
        if space.is_discrete:
            self.scales_ = np.full(len(error), DISCRETE_SCALE_STEPS * space.step_length)
        extents = np.ptp(coordinates.from_states(states[:, : coordinates.width]), axis=0)
        self.log_volume_ = float(np.log(extents + 4 * space.step_length).sum())
        self.exponent_ = (DEGREES_OF_FREEDOM + coordinates.count) / 2
        self.log_peak_ = float(
            gammaln(self.exponent_)
            - gammaln(DEGREES_OF_FREEDOM / 2)
            - np.log(np.sqrt(DEGREES_OF_FREEDOM * np.pi) * self.scales_[independent]).sum()
        )
        return self

    def measure(self, feature: Array) -> Measurement:
        """The configuration that one feature vector shows."""
        if not feature[0] and find_blank_rows(feature):
            errors = np.full(
                len(self.errors_), MAX_EXTRAPOLATION_STEPS * self.state_space_.step_length
            )
            return Measurement(
                self.encoder_.encode(feature), errors, BLANK_LOG_ODDS, is_missing=True
            )
        configuration, novelty = self.encoder_.encode_with_novelty(feature)
        space, novelty = self.state_space_, float(novelty)
        extra_steps = _estimate_extrapolation_steps(novelty)
        ratio = novelty / (1.0 if space.is_discrete else FOREIGN_NOVELTY)
        if novelty > 1 and not space.is_discrete:
            # Novelty is calibrated on the densely recorded regions. In a sparse one, it is high
            # within a step of a landmark, whose configuration is then the better estimate.
            landmark, offset_steps = self.encoder_.match_landmark(feature)
            ratio = min(ratio, offset_steps / FOREIGN_OFFSET_STEPS)
            landmark_steps = offset_steps + _estimate_extrapolation_steps(offset_steps)
            if landmark_steps < extra_steps:
                configuration, extra_steps = landmark, landmark_steps
        extra_steps = min(extra_steps, MAX_EXTRAPOLATION_STEPS)
        return Measurement(
            configuration,
            np.hypot(self.errors_, extra_steps * space.step_length),
            NOVELTY_EXPONENT * math.log(ratio + 1e-9),
            is_extrapolated=novelty > 1,
        )

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        measurement = self.measure(feature)
        offsets = (states[:, : len(self.scales_)] - measurement.configuration) / self.scales_
        decay = self.exponent_ * np.log1p(np.vecdot(offsets, offsets) / DEGREES_OF_FREEDOM)
        # Relative to the background, the peak is 1 exactly at the foreign novelty.
        peak = min(self.log_peak_ + self.log_volume_, -measurement.foreign_log_odds)
        return peak - decay - self.log_volume_

    def log_background(self, feature: Array) -> float:
        return -self.log_volume_


def _estimate_extrapolation_steps(novelty: float) -> float:
    """Far from its landmarks a kernel encoder tends to the mean, so its error grows quickly."""
    return EXTRAPOLATION_STEPS * max(novelty - 1, 0) ** 2
