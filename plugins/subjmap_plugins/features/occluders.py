"""Remove objects that move across the image of a moving camera, by comparison with templates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from subjmap.arrays import Array, sample_evenly
from subjmap.serialization.schema import ARRAY, saved_as

MAX_TEMPLATE_COUNT = 2500
MAX_TEMPLATE_VALUES = 6_000_000
MATCH_COUNT = 3
MATCH_TEMPERATURE = 0.02
DESCRIPTOR_RADIANS_PER_DEVIATION = 2.0
TEST_FRAME_COUNT = 240
MAX_REFERENCE_FRAMES = 5000
NEIGHBOUR_COUNT = 6
VISIT_FRAMES = 8  # Frames this close in time show an occluder at about the same pixels.
DESCRIPTOR_SIDE_PIXELS = 16
MIN_RESIDUAL_DEVIATIONS = 4.0  # in robust deviations of the residual
MIN_CONTRAST_DEVIATIONS = 1.0  # in deviations of the pixel values
MAX_MEDIAN_RESIDUAL_THRESHOLDS = 0.33  # twice the typical median residual
BLOB_SIDE_FRACTION = 0.1  # Thinner differences come from misaligned edges.
MIN_OCCLUDED_FRACTION = 0.002
MIN_OCCLUDED_ENERGY_FRACTION = 0.25
# The fractions of one frame's residual energy in blobs that suggest, and that prove, an occluder.
SUGGESTIVE_ENERGY_FRACTION, CONCLUSIVE_ENERGY_FRACTION = 0.2, 0.6
MIN_CONCLUSIVE_FRAME_FRACTION = 0.02


@saved_as("occluder-filter", templates=ARRAY, deviation=float, threshold=float)
@dataclass(frozen=True, eq=False)
class OccluderFilter:
    """Replaces blobs that differ from the most similar template by the template's pixels.

    Attributes:
        templates: (n, height, width, channels) Centred frames without occluders, in ``deviation``.
        deviation: The standard deviation of the pixel values.
        threshold: The minimum difference of an occluded pixel, in ``deviation``.
    """

    templates: Array
    deviation: float
    threshold: float

    @classmethod
    def learn(cls, images: Array) -> Self | None:
        """Return None unless the centred (T, height, width, channels) ``images`` are occluded."""
        images = images[:: 1 + len(images) // (MAX_REFERENCE_FRAMES + 2)]
        if len(images) < 4 * NEIGHBOUR_COUNT * VISIT_FRAMES:
            return None
        deviation = float(images[:: 1 + len(images) // TEST_FRAME_COUNT].std())
        descriptors = _describe_images(images, deviation)
        rows = sample_evenly(len(images), TEST_FRAME_COUNT)
        residuals = (images[rows] - _compute_medians(images, descriptors, rows)) / deviation
        noise = 1.5 * float(np.median(np.abs(residuals)))
        threshold = max(MIN_RESIDUAL_DEVIATIONS * noise, MIN_CONTRAST_DEVIATIONS)
        # A frame with no similar visit differs from its median everywhere, not in one blob.
        residuals = residuals[np.median(np.abs(residuals), axis=(1, 2, 3)) <= noise]
        if not _has_occluders(residuals, threshold):
            return None
        rows = sample_evenly(
            len(images), min(MAX_TEMPLATE_COUNT, MAX_TEMPLATE_VALUES // images[0].size)
        )
        templates = images[rows] / deviation
        medians = _compute_medians(images, descriptors, rows) / deviation
        is_occluded = _find_blobs(templates - medians, threshold)
        templates[is_occluded] = medians[is_occluded]
        return cls(templates.astype(np.float16), deviation, threshold)

    def apply(self, images: Array) -> Array:
        """Return a copy of the centred ``images`` without occluders."""
        similarities = _describe_images(images, self.deviation) @ self._descriptors.T
        best = np.argpartition(similarities, -MATCH_COUNT, axis=1)[:, -MATCH_COUNT:]
        scores = np.take_along_axis(similarities, best, axis=1) / (self._descriptors.shape[1] / 2)
        weights = softmax(scores / MATCH_TEMPERATURE, axis=1) * self.deviation
        templates = np.einsum("nk,nkhwc->nhwc", weights, self._single_templates[best])
        residuals, threshold = images - templates, self.threshold * self.deviation
        # An image of another scene differs everywhere, and must not be replaced by the templates.
        is_similar = np.abs(residuals) <= MAX_MEDIAN_RESIDUAL_THRESHOLDS * threshold
        is_known = is_similar.mean(axis=(1, 2, 3)) >= 0.5
        is_occluded = _find_blobs(residuals, threshold) & is_known[:, None, None]
        return np.where(is_occluded[..., None], templates, images)

    @cached_property
    def _single_templates(self) -> Array:
        return self.templates.astype(np.float32)

    @cached_property
    def _descriptors(self) -> Array:
        return _describe_images(self._single_templates, 1.0)


def _has_occluders(residuals: Array, threshold: float) -> bool:
    """Return whether blobs hold much of the energy of all frames, or nearly all that of a few."""
    is_occluded, energies = _find_blobs(residuals, threshold), np.square(residuals).sum(axis=-1)
    in_blobs, totals = (energies * is_occluded).sum(axis=(1, 2)), energies.sum(axis=(1, 2))
    is_frequent = (
        is_occluded.mean() >= MIN_OCCLUDED_FRACTION
        and in_blobs.sum() >= MIN_OCCLUDED_ENERGY_FRACTION * totals.sum()
    )
    # A poor match gives blobs too, but it leaves energy elsewhere in the frame.
    conclusive = np.mean(in_blobs > CONCLUSIVE_ENERGY_FRACTION * totals)
    suggestive = np.mean(in_blobs > SUGGESTIVE_ENERGY_FRACTION * totals)
    return bool(is_frequent or conclusive > max(MIN_CONCLUSIVE_FRAME_FRACTION, suggestive / 2))


def _describe_images(images: Array, deviation: float) -> Array:
    """Return vectors whose inner product gives each pixel's difference a bounded influence."""
    stride = max(min(images.shape[1:3]) // DESCRIPTOR_SIDE_PIXELS, 1)
    phases = (
        images[:, ::stride, ::stride].reshape(len(images), -1)
        * (DESCRIPTOR_RADIANS_PER_DEVIATION / deviation)
    ).astype(np.float32)
    return np.hstack([np.cos(phases), np.sin(phases)])


def _compute_medians(images: Array, descriptors: Array, rows: Array) -> Array:
    """Return the pixelwise median of each of ``rows`` and its best matches from other visits."""
    similarities = descriptors[rows] @ descriptors.T
    chosen = [rows]
    for _ in range(NEIGHBOUR_COUNT):
        visit = np.clip(
            chosen[-1][:, None] + np.arange(-VISIT_FRAMES, VISIT_FRAMES + 1), 0, len(images) - 1
        )
        np.put_along_axis(similarities, visit, -np.inf, axis=1)
        chosen.append(similarities.argmax(axis=1))
    return np.array(
        [np.sort(images[group], axis=0)[NEIGHBOUR_COUNT // 2] for group in np.transpose(chosen)]
    )


def _find_blobs(residuals: Array, threshold: float) -> Array:
    """Return (n, height, width) whether each pixel is in or beside a blob of large residuals."""
    side = 2 * round(BLOB_SIDE_FRACTION * min(residuals.shape[1:3]) / 2 - 0.5) + 1
    side = max(side, 3)
    is_large = (np.abs(residuals).max(axis=-1) > threshold).astype(np.float32)
    is_core = ndimage.uniform_filter(is_large, side, axes=(1, 2)) > 0.6
    return ndimage.maximum_filter(is_core, side, axes=(1, 2))
