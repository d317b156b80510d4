"""Student-t errors of projected features, under the likeliest of a few noise conditions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from subjmap.arrays import Array
from subjmap.serialization.schema import VECTOR, saved_as

MIN_VARIANCE_FRACTION = 0.01  # Of each feature's variance.
MIN_RESIDUAL = 1e-3
DEGREES_OF_FREEDOM = 3.0  # Heavy tails let the scale of the noise adapt to each row.
# Each row holds a gain, white noise (a fraction of the mean feature variance) and clutter
# (a fraction of each feature's own): from as clean as the recording, to noisy and occluded.
CONDITIONS = np.array(
    [[1, 0, 0], [0.9, 0.02, 0], [0.7, 0.15, 0.03], [0.65, 0.01, 0.2], [0.5, 0.2, 0.5]],
    dtype=np.float32,
)
WHITE_NOISE_ROW = 2  # The row that white noise dominates.


class _Terms(NamedTuple):
    """The densities, expanded so that all c conditions take two matrix products.

    Each density's normalising constant is folded in, as a factor on all its terms.
    """

    precisions: Array  # (q, 2c) About the expected projection, then about the mean.
    tails: Array  # (2c,)
    cross: Array  # (c, q)
    square: Array  # (c, q)


@saved_as(
    "feature-noise", version_1_tag="ViewNoise", signal=VECTOR, shrinkage=VECTOR, variances=VECTOR
)
@dataclass(frozen=True, eq=False)
class FeatureNoise:
    """The errors of each feature.

    Attributes:
        signal: Its variance over the map.
        shrinkage: The factor on its prediction; smaller for a poorly predicted feature.
        variances: Its typical squared error after that.
    """

    signal: Array
    shrinkage: Array
    variances: Array

    @classmethod
    def fit(cls, projections: Array, expected: Array, signal: Array) -> Self:
        """Fit to held-out projections and their predictions."""
        products = (expected * projections).sum(axis=0) + signal
        shrinkage = np.clip(products / (np.square(expected).sum(axis=0) + signal), 0, 1)
        squares = np.square(projections - shrinkage * expected) + MIN_VARIANCE_FRACTION * signal
        # Each row has its own scale, and equal weight in the shape.
        scales = (squares / signal).mean(axis=1, keepdims=True)
        return cls(signal, shrinkage, (squares / scales).mean(axis=0) * np.median(scales))

    def compute_log_ratios(self, projection: Array, expected: Array, energies: Array) -> Array:
        """Return the log-likelihood ratio of each expected projection to the map's mean."""
        terms, count = self._terms, len(CONDITIONS)
        own = np.square(projection) @ terms.precisions + terms.tails
        residuals = energies - (terms.cross * projection) @ expected.T
        residuals += own[:count, None]
        best = np.maximum(residuals.min(axis=0), MIN_RESIDUAL)
        return (DEGREES_OF_FREEDOM + len(projection)) / 2 * np.log(min(own[count:].tolist()) / best)

    def compute_whiteness(self, projections: Array) -> Array:
        """The log odds that each row holds white noise, judged by its spectrum alone."""
        spreads = (np.square(projections) @ self._terms.precisions + self._terms.tails).T
        clean, noisy = spreads[len(CONDITIONS)], spreads[len(CONDITIONS) + WHITE_NOISE_ROW]
        return (DEGREES_OF_FREEDOM + projections.shape[-1]) / 2 * np.log(clean / noisy)

    def compute_energies(self, expected: Array) -> Array:
        """The part of ``compute_log_ratios`` that does not depend on the observation."""
        return self._terms.square @ np.square(expected).T

    @cached_property
    def _terms(self) -> _Terms:
        gains, white, clutter = CONDITIONS.T
        signal = self.signal[:, None]
        added = white * signal.mean() + clutter * signal
        variances = np.hstack([self.variances[:, None] + added, gains**2 * signal + added])
        volumes = np.exp(
            np.log(variances / signal).sum(axis=0) / (DEGREES_OF_FREEDOM + len(signal))
        )
        precisions = volumes / variances
        near, factors = precisions[:, : len(CONDITIONS)], gains * self.shrinkage[:, None]
        cross, square = (
            np.ascontiguousarray(each.T) for each in (2 * factors * near, factors**2 * near)
        )
        return _Terms(precisions, DEGREES_OF_FREEDOM * volumes, cross, square)
