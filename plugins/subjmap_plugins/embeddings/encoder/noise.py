"""The covariance of the dynamics residual: process noise plus filtered encoder error.

With y = x + encoder error, the residual of ``(1 - momentum L) Δy`` has the banded covariance
Q + D R Dᵀ, where L is the lag operator and D = (1 - momentum L)(1 - L).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg

from subjmap.arrays import Array, split_blocks
from subjmap_plugins.embeddings.encoder.timeline import Timeline

CACHE_BLOCK_FACTOR = 40  # Smaller blocks than usual stay in the processor's cache.
UNCONSTRAINED_VARIANCE_RATIO = 1e10  # of a step with no equation, to the largest variance


@dataclass(frozen=True, eq=False)
class ResidualNoise:
    """The covariance of the residuals of one coordinate.

    Attributes:
        process_variance: Q, a scalar or one value for each step.
        encoder_variance: R, a scalar or one value for each row.
    """

    timeline: Timeline
    momentum: float
    process_variance: Array | float
    encoder_variance: Array | float

    @classmethod
    def from_ratio(cls, timeline: Timeline, momentum: float, ratio: float) -> Self:
        """Return a process variance of 1 and an encoder variance of ``ratio`` at fresh frames."""
        return cls(timeline, momentum, 1.0, ratio * timeline.row_variance_factors)

    @cached_property
    def has_equation(self) -> Array:
        """(T - 1,) With momentum, the first step of an episode has no previous velocity."""
        return self.timeline.episode_step >= (self.momentum > 0)

    def subtract_momentum(self, increments: Array) -> Array:
        """Return ``(1 - momentum L) increments``."""
        if not self.momentum:
            return increments
        filtered = np.empty_like(increments)
        filtered[0] = 0
        np.multiply(increments[:-1], -float(self.momentum), out=filtered[1:])
        filtered += increments
        return filtered

    def whiten(self, columns: Array, subtract_momentum: bool = False) -> Array:
        """Return (T - 1, m) ``columns`` in coordinates where the residual is white.

        The covariance between segments is ignored, so that all segments are solved at once.
        """
        inverse_diagonal, first, second = self._segment_factor.astype(columns.dtype)[..., None]
        whitened = np.empty((first.size, columns.shape[1]), dtype=columns.dtype)
        whitened[len(columns) :] = 0
        scales = inverse_diagonal.reshape(-1, 1)[: len(columns)]
        for block in split_blocks(len(columns), CACHE_BLOCK_FACTOR * columns.shape[1]):
            start = max(block.start - 1, 0)
            part = columns[start : block.stop]
            part = self.subtract_momentum(part) if subtract_momentum else part
            np.multiply(part[block.start - start :], scales[block], out=whitened[block])
        segments = whitened.reshape(*first.shape[:2], columns.shape[1])
        for step in range(1, segments.shape[1]):
            segments[:, step] -= first[:, step] * segments[:, step - 1]
            if self.momentum and step > 1:
                segments[:, step] -= second[:, step] * segments[:, step - 2]
        return whitened[: len(columns)]

    def whiten_exactly(self, columns: Array) -> Array:
        """As ``whiten``, with no segments; faster for a few columns."""
        return scipy.linalg.lapack.dtbtrs(self._factor, columns, uplo="L")[0]

    def split_residuals(self, residuals: Array) -> tuple[Array, Array]:
        """Return the posterior mean of the (T - 1,) process noise and of the (T,) encoder error."""
        multipliers = scipy.linalg.cho_solve_banded(
            (self._factor, True), residuals, check_finite=False
        )
        multipliers *= self.has_equation
        taps = [self.momentum, -1 - self.momentum, 1]
        spread = np.convolve(multipliers, taps)[1:]
        return self.process_variance * multipliers, self.encoder_variance * spread

    @property
    def log_diagonal(self) -> Array:
        """(T - 1,) The log standard deviation of each step's innovation."""
        return np.log(self._factor[0])

    @cached_property
    def _bands(self) -> Array:
        """The diagonal and two subdiagonals, in LAPACK's lower banded storage."""
        count, momentum = len(self.timeline), self.momentum
        encoder = np.concatenate([[0], np.broadcast_to(self.encoder_variance, count + 1)])
        before, current, after = encoder[:-2], encoder[1:-1], encoder[2:]
        bands = np.empty((3, count))
        bands[0] = (
            self.process_variance + after + (1 + momentum) ** 2 * current + momentum**2 * before
        )
        bands[1] = -(1 + momentum) * (after + momentum * current)
        bands[2] = momentum * after
        bands[0, ~self.has_equation] = UNCONSTRAINED_VARIANCE_RATIO * bands[0].max()
        return bands

    @cached_property
    def _factor(self) -> Array:
        return scipy.linalg.cholesky_banded(self._bands, lower=True, check_finite=False)

    @cached_property
    def _segment_factor(self) -> Array:
        """(3, segments, steps) The recursion's coefficients: 1 / diagonal, lag 1 and lag 2."""
        length, bands = self.timeline.segment_steps, self._bands.copy()
        bands[1:, length - 1 :: length] = 0
        bands[2, length - 2 :: length] = 0
        factor = scipy.linalg.cholesky_banded(bands, lower=True, check_finite=False)
        coefficients = np.stack(
            [np.ones(len(self.timeline)), np.roll(factor[1], 1), np.roll(factor[2], 2)]
        )
        coefficients *= self.has_equation / factor[0]
        padded = np.pad(coefficients, [(0, 0), (0, -len(self.timeline) % length)])
        return padded.reshape(3, -1, length)
