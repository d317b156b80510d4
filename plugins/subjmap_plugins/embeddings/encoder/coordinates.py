"""Positions and angles as series over the rows, and the frame in which they are expressed."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from subjmap.arrays import Array, wrap_angle

POSITION_DRIFT_DEGREE = 5
ANGLE_DRIFT_HARMONICS = 2
DRIFT_TAIL_FRACTION = 0.01  # A drift that is free in the tails would hide errors of the map there.
MIN_GAIN_RATIO = 0.02  # of the weakest to the strongest axis that the actions move


class Coordinate(NamedTuple):
    """The (T,) values of a position, or of an angle in radians."""

    values: Array
    is_angle: bool

    def compute_increments(self) -> Array:
        increments = np.diff(self.values)
        return wrap_angle(increments) if self.is_angle else increments


def stack_increments(coordinates: list[Coordinate]) -> Array:
    """Return the (T - 1, d) change of each coordinate."""
    return np.column_stack([each.compute_increments() for each in coordinates])


def stack_configurations(coordinates: list[Coordinate]) -> Array:
    """Return columns of comparable scale: positions of variance 1/2, and (cos, sin) pairs."""
    columns = []
    for values, is_angle in coordinates:
        if is_angle:
            columns += [np.cos(values), np.sin(values)]
        else:
            columns.append(values / (np.sqrt(2) * values.std() + 1e-30))
    return np.column_stack(columns)


def evaluate_drift_basis(coordinates: list[Coordinate]) -> Array:
    """Return (T - 1, n) columns: a constant, then smooth functions of each coordinate."""
    columns = [np.ones((len(coordinates[0].values), 1))]
    for values, is_angle in coordinates:
        if is_angle:
            phases = np.outer(values, 1 + np.arange(ANGLE_DRIFT_HARMONICS))
            columns += [np.cos(phases), np.sin(phases)]
        else:
            low, high = np.quantile(values, [DRIFT_TAIL_FRACTION, 1 - DRIFT_TAIL_FRACTION])
            unit = np.clip(2 * (values - low) / max(high - low, 1e-30) - 1, -1, 1)
            columns.append(np.polynomial.legendre.legvander(unit, POSITION_DRIFT_DEGREE)[:, 1:])
    return np.hstack(columns)[:-1]


def reduce_angles(coordinates: list[Coordinate], is_valid: Array) -> list[Coordinate]:
    """Replace an angle by its sum or difference with another wherever that is slower.

    Any integer basis of a torus follows the actions; the slowest is that of the joints or axes.
    """

    def measure_speed(angle: Coordinate) -> float:
        return float(np.mean(angle.compute_increments()[is_valid] ** 2))

    reduced = list(coordinates)
    indices = [index for index, each in enumerate(reduced) if each.is_angle]
    for index in indices * 2:
        mixtures = (
            Coordinate(wrap_angle(reduced[index].values + sign * reduced[other].values), True)
            for other in indices
            if other != index
            for sign in (1, -1)
        )
        reduced[index] = min([reduced[index], *mixtures], key=measure_speed)
    return reduced


def compute_isotropic_frame(effects: Array) -> Array | None:
    """Return the (d, d) map after which the (n, d) ``effects`` of the unit actions are isotropic.

    The strongest action then lies along the first axis. None if the actions span under d axes.
    """
    _, strengths, axes = np.linalg.svd(effects, full_matrices=False)
    if len(strengths) < effects.shape[1] or strengths[-1] <= MIN_GAIN_RATIO * strengths[0]:
        return None
    whitening = axes.T / strengths
    # The ramp breaks ties between equally strong actions in favour of the first.
    ramp = 1 - 0.1 * np.arange(len(effects)) / len(effects)
    rotation, triangle, _ = scipy.linalg.qr(
        (effects @ whitening).T * ramp, pivoting=True, mode="economic"
    )
    return whitening @ rotation * np.sign(triangle.diagonal())
