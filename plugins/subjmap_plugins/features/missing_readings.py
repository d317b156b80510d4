"""Impute the readings that a mask or a sensor dropout has replaced by one fill value."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from subjmap.arrays import Array
from subjmap.serialization.schema import VECTOR, saved_as

SAMPLE_ROWS = 200
MIN_READING_COUNT = 64
TYPICAL_RESIDUAL_QUANTILE = 0.99
MISSING_FRACTION_RANGE = (0.15, 0.9)  # With more missing, too few readings are left to impute from.
MIN_COMMON_ROW_FRACTION = 0.1
MIN_RIDGE = 1e-3
LEVEL_SHIFT_FRACTION = 0.25  # Noise that is clipped at a sensor's limits shifts the mean reading.


@saved_as(
    "missing-readings",
    version_1_tag="Blanks",
    version_1_keys={
        "common": "common_values",
        "usual_residual": "typical_residual",
        "damaged_residual": "corrupt_residual",
    },
    common_values=VECTOR,
    typical_residual=float,
    corrupt_residual=float,
    variances=VECTOR,
)
@dataclass(frozen=True, eq=False)
class ReadingImputer:
    """Readings are missing if one value fills much of an observation with a large residual.

    Attributes:
        common_values: Values that fill much of the training observations, such as a saturated sky.
        typical_residual: A high quantile of the squared residual of the training observations.
        corrupt_residual: Twice its maximum. Only above this does a common value count as missing.
        variances: Each component's variance.
    """

    common_values: Array
    typical_residual: float
    corrupt_residual: float
    variances: Array

    @classmethod
    def learn(cls, readings: Array, centred: Array, axes: Array) -> Self:
        """Learn from (T, n) ``readings``, the same after centring and scaling, and (n, q) axes."""
        scores = centred @ axes
        # Rounding alone must not make an observation an outlier.
        residuals = _compute_residuals(centred, scores) + 1e-4 * np.vecdot(scores, scores).mean()
        typical = float(np.quantile(residuals, TYPICAL_RESIDUAL_QUANTILE))
        if readings.shape[1] < max(MIN_READING_COUNT, 2 * axes.shape[1]):
            typical = np.inf  # Too few readings to predict some from the others.
        sample = readings[:: 1 + len(readings) // SAMPLE_ROWS]
        modes, fractions = np.transpose([_find_mode(row) for row in sample])
        values, counts = np.unique(modes[fractions > MISSING_FRACTION_RANGE[0]], return_counts=True)
        common_values = values[counts > MIN_COMMON_ROW_FRACTION * len(modes)]
        variances = np.square(scores).mean(axis=0)
        return cls(common_values, typical, 2 * float(residuals.max()), variances)

    def project(self, readings: Array, centred: Array, axes: Array) -> Array:
        """Return ``centred @ axes``; for a corrupt row, its estimate without the corruption."""
        scores = centred @ axes
        residuals = _compute_residuals(centred, scores)
        for row in (residuals > self.typical_residual).nonzero()[0]:
            value, fraction = _find_mode(readings[row])
            is_corrupt = residuals[row] > self.corrupt_residual
            has_missing = MISSING_FRACTION_RANGE[0] < fraction < MISSING_FRACTION_RANGE[1]
            has_missing = has_missing and (is_corrupt or value not in self.common_values)
            if has_missing or is_corrupt:
                is_missing = (readings[row] == value) & has_missing
                scores[row] = self._estimate_scores(centred[row], is_missing, axes)
        return scores

    def _estimate_scores(self, centred: Array, is_missing: Array, axes: Array) -> Array:
        """Gaussian regression on the components and on a shift of all readings."""
        missing_axes, observed = axes[is_missing], np.where(is_missing, 0, centred)
        count, identity = len(observed) - len(missing_axes), np.eye(axes.shape[1])
        gram, products = identity - missing_axes.T @ missing_axes, observed @ axes
        fitted = np.linalg.solve(gram + MIN_RIDGE * identity, products)
        noise = max(observed @ observed - products @ fitted, 1e-12) / count
        shift = LEVEL_SHIFT_FRACTION**2 * max(noise - self.corrupt_residual / len(observed), 0)
        level = (~is_missing).astype(np.float32) @ axes
        level_gain = level * shift / (noise + shift * count)
        ridge = noise / np.maximum(self.variances, np.finfo(np.float32).tiny) + MIN_RIDGE
        normal = gram - np.outer(level_gain, level) + np.diag(ridge)
        scores = np.linalg.solve(normal, products - level_gain * observed.sum())
        # The ridge shrinks weak components most. Undoing that leaves white noise and no bias.
        return scores * (1 + ridge * len(observed) / count)


def _find_mode(readings: Array) -> tuple[float, float]:
    """Return the most frequent value, and the fraction of the readings that have it."""
    if readings.dtype == np.uint8:
        values, counts = np.arange(256), np.bincount(readings)
    else:
        values, counts = np.unique(readings, return_counts=True)
    return values[counts.argmax()], counts.max() / len(readings)


def _compute_residuals(centred: Array, scores: Array) -> Array:
    return np.vecdot(centred, centred) - np.vecdot(scores, scores)
