"""The regressors through which configuration and action determine a force."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from subjmap.arrays import Array
from subjmap.serialization.schema import VECTOR, saved_as


@saved_as("force-basis", low=VECTOR, high=VECTOR, radii=VECTOR, degree=int, rotates_actions=bool)
@dataclass(frozen=True, eq=False)
class ForceBasis:
    """The action vector, a series in each coordinate, and optionally the action times each angle.

    Attributes:
        low: The minimum of each position. Outside ``low`` to ``high`` the series is constant.
        high: The maximum of each position.
        radii: The radius of each angle.
        degree: The number of Chebyshev terms per position. An angle gets half as many harmonics.
        rotates_actions: Whether an action's effect depends on the angles, as with a heading.
    """

    low: Array
    high: Array
    radii: Array
    degree: int = 0
    rotates_actions: bool = False

    def evaluate(self, points: Array, actions: Array) -> Array:
        """The (P, terms) regressors of (P, coordinates) ``points`` and (P, k) ``actions``."""
        if not self.degree and not self.rotates_actions:
            return actions
        count, (frequencies, shifts) = len(self.low), self._harmonics
        phases = points[:, : len(frequencies)]
        if count and self.degree:
            scaled = (phases[:, :count] - self.low) / (self.high - self.low) * 2 - 1
            phases = phases.copy()
            np.arccos(np.minimum(np.maximum(scaled, -1), 1), out=phases[:, :count])
        columns = [actions, np.cos(phases @ frequencies - shifts)]
        if self.rotates_actions:
            angles = phases[:, count:] / self.radii
            columns += [_multiply_rows(wave(angles), actions) for wave in (np.cos, np.sin)]
        return np.concatenate(columns, axis=1)

    @cached_property
    def _harmonics(self) -> tuple[Array, Array]:
        """Every series term as a cosine: (coordinates, terms) frequencies, and phase shifts."""
        orders = np.arange(1.0, self.degree + 1)
        cosines = np.kron(np.diag(1 / self.radii), orders[: self.degree // 2])
        frequencies = block_diag(np.kron(np.eye(len(self.low)), orders), np.tile(cosines, 2))
        shifts = np.zeros(frequencies.shape[1])
        shifts[len(shifts) - cosines.shape[1] :] = np.pi / 2
        return frequencies, shifts


def _multiply_rows(left: Array, right: Array) -> Array:
    """The flattened outer product of each row of ``left`` with the same row of ``right``."""
    products = left[:, :, None] * right[:, None, :]
    return products.reshape(len(left), left.shape[1] * right.shape[-1])
