"""Principal components, by singular value decomposition."""

import math
from typing import Self

import numpy as np

from subjmap.arrays import Array, split_blocks
from subjmap.progress import report_progress
from subjmap.serialization.schema import MATRIX, VECTOR, Field, saved_as
from subjmap_plugins.features.frame_layout import FrameLayout
from subjmap_plugins.features.missing_readings import ReadingImputer
from subjmap_plugins.features.svd import compute_leading_axes, describe_identical_observations

SAMPLE_ROWS = 3000
SAMPLE_VALUES = 40_000_000
MIN_SAMPLE_ROWS = 256
MAX_NARROW_WIDTH = 256
MAX_UNPOOLED_VALUES = 100_000


@saved_as(
    "pca",
    version_1_keys={"blanks_": "imputer"},
    components=int | None,
    whitening=float,
    seed=int | None,
    shape_=tuple,
    mean_=VECTOR,
    axes_=MATRIX,
    scales_=VECTOR,
    peak_=float,
    imputer_=ReadingImputer,
    layout_=Field(FrameLayout | None, default=None),
)
class PrincipalComponents:
    """Project observations onto their leading principal components.

    Features are divided by the observations' overall spread, so they do not depend on the unit.
    Long recordings are fitted on a sample of rows and projected in blocks. Images of over
    100,000 values are first averaged over square blocks of pixels.

    Args:
        components: How many to keep at most; None keeps every one that varies.
        whitening: Each component is divided by its deviation to this power: 0 preserves distances,
            and 1 gives all components the same variance.
    """

    saved_types = (FrameLayout, ReadingImputer)

    def __init__(
        self, *, components: int | None = 64, whitening: float = 0.0, seed: int = 0
    ) -> None:
        if components is not None and components < 1:
            raise ValueError(f"components must be at least 1 or None, not {components}")
        self.components = components
        self.whitening = whitening
        self.seed = seed

    def fit(self, observations: Array) -> Self:
        rng = np.random.default_rng(self.seed)
        self.shape_ = observations.shape[1:]
        self.layout_: FrameLayout | None = None
        if math.prod(self.shape_) > MAX_UNPOOLED_VALUES:
            layout = FrameLayout.from_shape(self.shape_)
            self.layout_ = layout if layout.pooling > 1 else None
        sample = self._sample_readings(observations, rng)
        mean = sample.mean(axis=0, dtype=np.float64)
        # Single precision is twice as fast, but would lose small changes on a large offset.
        self.mean_ = mean.astype(np.result_type(sample.dtype, np.float32))
        centred = sample - self.mean_
        peak = float(max(centred.max(), -centred.min()))
        if peak == 0:
            raise ValueError(describe_identical_observations(len(observations)))
        centred /= peak
        values, axes = compute_leading_axes(
            centred.astype(np.float32, copy=False), self.components, rng
        )
        deviations = values.astype(np.float64) / np.sqrt(len(sample))
        self.axes_ = axes
        divisors = deviations**self.whitening
        self.scales_ = divisors * np.linalg.norm(deviations / divisors)
        self.peak_ = peak
        self.imputer_ = ReadingImputer.learn(sample, centred, self.axes_)
        return self

    def transform(self, observations: Array) -> Array:
        features = np.empty((len(observations), len(self.scales_)))
        for block in split_blocks(len(observations), len(self.mean_)):
            readings = self._extract_readings(observations[block])
            centred = readings - self.mean_
            centred /= self.peak_
            features[block] = self.imputer_.project(
                readings, centred.astype(np.float32, copy=False), self.axes_
            )
            if block.start:
                report_progress("extracting features", block.stop, len(observations))
        return features / self.scales_

    def inverse_transform(self, features: Array) -> Array:
        readings = (features * self.scales_ * self.peak_) @ self.axes_.T + self.mean_
        if self.layout_ is not None:
            readings = self.layout_.restore_observations(readings)
        return readings.reshape(len(features), *self.shape_)

    def _extract_readings(self, observations: Array) -> Array:
        frames = observations if self.layout_ is None else self.layout_.extract_frames(observations)
        return frames.reshape(len(observations), -1)

    def _sample_readings(self, observations: Array, rng: np.random.Generator) -> Array:
        width = self._extract_readings(observations[:1]).size
        count = SAMPLE_VALUES // width
        # Narrow rows are cheap, and a rare observation may be the only one to use some column.
        count = max(
            count if width <= MAX_NARROW_WIDTH else min(SAMPLE_ROWS, count), MIN_SAMPLE_ROWS
        )
        rows = np.arange(len(observations))
        if len(rows) > count:
            rows = np.sort(rng.choice(len(rows), count, replace=False))
        if self.layout_ is None:
            return self._extract_readings(observations[rows])
        return self.layout_.read_rows(observations, rows).reshape(len(rows), width)
