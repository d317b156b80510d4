"""Reduce the frames of a fixed camera to the silhouette of an agent that is sometimes hidden."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as
from subjmap_plugins.features.markers import Markers

TEST_FRAME_COUNT = 500
CONTRAST_QUANTILE = 0.9  # of each frame's largest difference from the background
MIN_CONTRAST_FRACTION = 0.15
MAX_FOREGROUND_FRACTION = 0.05
MIN_HIDDEN_FRACTION, MAX_HIDDEN_FRACTION = 0.02, 0.6
MAX_PIXEL_OCCUPANCY = 0.5  # An agent that rests is part of the background, and leaves a hole.
COLOUR_BIN_COUNT = 12


@saved_as(
    "silhouette-filter",
    background=MATRIX,
    contrast=float,
    colour_edges=VECTOR,
    is_marker_colour=VECTOR,
)
@dataclass(frozen=True, eq=False)
class SilhouetteFilter:
    """Keeps the pixels that differ from the background and do not have a marker's colour.

    Attributes:
        background: (pixels, channels) The median frame.
        contrast: The difference of a typical object from it.
        colour_edges: The boundaries between the bins of each channel.
        is_marker_colour: For each combination of bins, whether markers have most of its pixels.
    """

    background: Array
    contrast: float
    colour_edges: Array
    is_marker_colour: Array

    @classmethod
    def learn(cls, frames: Array, background: Array, markers: Markers | None) -> Self | None:
        """Return None unless the (T, pixels, channels) ``frames`` sometimes lack the agent."""
        rows = sample_evenly(len(frames), TEST_FRAME_COUNT)
        sample = frames[rows]
        contrast, edges = estimate_contrast(sample, background), estimate_colour_edges(sample)
        bin_count = COLOUR_BIN_COUNT ** frames.shape[2]
        learned = cls(background, contrast, edges, np.zeros(bin_count, dtype=bool))
        indices, pixels, colours = learned._find_foreground(sample)
        if len(pixels) > MAX_FOREGROUND_FRACTION * sample.size:
            return None
        if markers is not None:
            offsets = markers.offsets[markers.row_indices[rows[indices]], pixels]
            is_still = np.abs(offsets).max(axis=1) > MIN_CONTRAST_FRACTION * contrast
            votes = np.bincount(colours, is_still - 0.5, bin_count)
            learned = replace(learned, is_marker_colour=votes > 0)
        masks = learned.apply(sample)[:, :, 0] > 0
        is_visible = masks.any(axis=1)
        is_hiding = (
            MIN_HIDDEN_FRACTION < 1 - is_visible.mean() < MAX_HIDDEN_FRACTION
            and masks[is_visible].mean(axis=0).max() < MAX_PIXEL_OCCUPANCY
        )
        return learned if is_hiding else None

    def apply(self, frames: Array) -> Array:
        """Return (N, pixels, 1) masks that sum to 1, or to 0 where the agent is hidden.

        Their first moments are the centroid, however little of the agent is visible.
        """
        indices, pixels, colours = self._find_foreground(frames)
        masks = np.zeros((*frames.shape[:2], 1), dtype=np.float32)
        masks[indices, pixels, 0] = ~self.is_marker_colour[colours]
        masks /= np.maximum(masks.sum(axis=1, keepdims=True), 1)
        return masks

    def render(self, masks: Array) -> Array:
        """Return frames in which ``masks`` brighten the background."""
        peaks = masks.max(axis=1, keepdims=True) + 1e-30
        return self.background + self.contrast * np.maximum(masks, 0) / peaks

    def _find_foreground(self, frames: Array) -> tuple[Array, Array, Array]:
        """Return the frame, pixel and colour bin of each value that differs from the background."""
        differences = frames - self.background
        is_different = np.abs(differences, out=differences) > MIN_CONTRAST_FRACTION * self.contrast
        indices, pixels, _ = np.unravel_index(np.flatnonzero(is_different), frames.shape)
        return indices, pixels, compute_colour_bins(frames[indices, pixels], self.colour_edges)


def estimate_contrast(frames: Array, background: Array) -> float:
    """Return the difference of a typical object in ``frames`` from ``background``."""
    return float(np.quantile(np.abs(frames - background).max(axis=(1, 2)), CONTRAST_QUANTILE))


def estimate_colour_edges(frames: Array) -> Array:
    return np.linspace(frames.min(), frames.max(), COLOUR_BIN_COUNT + 1)[1:-1]


def compute_colour_bins(colours: Array, edges: Array) -> Array:
    """Return one index for the bins of all channels of each of the (n, channels) ``colours``."""
    return np.digitize(colours, edges) @ COLOUR_BIN_COUNT ** np.arange(colours.shape[1])
