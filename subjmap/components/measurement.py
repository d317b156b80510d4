"""What a density that inverts observations, and a model with Gaussian noise, give a filter."""

from typing import NamedTuple, Protocol

from subjmap.arrays import Array
from subjmap.components.capabilities import supports


class Measurement(NamedTuple):
    """The configuration that one observation shows.

    Attributes:
        configuration: The configuration columns of a state.
        errors: (n,) The standard deviation of each minimal coordinate.
        foreign_log_odds: The log odds that the observation is from outside the map.
        is_extrapolated: Whether few recorded observations are near this one.
        is_missing: Whether the observation does not show the agent, so that the rest is void.
    """

    configuration: Array
    errors: Array
    foreign_log_odds: float
    is_extrapolated: bool = False
    is_missing: bool = False


class MeasuringDensity(Protocol):
    """A density with one mode for each observation."""

    def measure(self, feature: Array) -> Measurement: ...


class GaussianDynamics(Protocol):
    """An action model that a Kalman filter can use, in minimal coordinates (see ``Coordinates``).

    Attributes:
        process_variances_: (n,) What one step adds to each displacement, and to its velocity.
        measurement_variances_: (n,) The part of the measurement error that differs between frames.
        move_variances_: (n,) The mean square of each recorded displacement.
        has_stale_frames_: Whether the agent moves on while an observation repeats exactly.
    """

    process_variances_: Array
    measurement_variances_: Array
    move_variances_: Array
    has_stale_frames_: bool

    def advance(self, points: Array, actions: Array) -> Array:
        """``predict``, for points in minimal coordinates. Arcs are not wrapped."""


class DelayedModel(Protocol):
    """An action model whose ``predict`` takes the action commanded ``delay_steps`` earlier."""

    delay_steps: int


def get_delay_steps(model: object) -> int:
    return model.delay_steps if supports(model, DelayedModel) else 0
