"""Suppress objects that are still within an episode and move between episodes, such as a goal."""

from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array

MIN_EPISODE_COUNT = 4
MIN_EPISODE_FRAMES = 8
STILL_QUANTILE = 0.1
MAX_CAMERA_MOTION_RATIO = 0.2
MIN_MARKER_ENERGY_FRACTION = 0.03
MARKER_PENALTY = 30.0


class Markers(NamedTuple):
    """The objects that persist through each episode.

    Attributes:
        offsets: (E, pixels, channels) Their difference from the background. The last is 0.
        row_indices: (T,) The index in ``offsets`` of each frame; the last for a short episode.
    """

    offsets: Array
    row_indices: Array


def estimate_background(frames: Array) -> Array | None:
    """Return the (pixels, channels) median frame, or None if the camera moves."""
    sample = frames[:: 1 + len(frames) // 200]
    background = np.median(sample, axis=0)
    deviations = np.square(sample - background)
    is_fixed = np.median(deviations, axis=0).mean() < MAX_CAMERA_MOTION_RATIO**2 * deviations.mean()
    return background if is_fixed else None


def extract_markers(frames: Array, episodes: Array, background: Array) -> Markers | None:
    """Return None unless a significant offset from ``background`` persists within episodes."""
    _, starts, row_indices, sizes = np.unique_all(episodes)
    is_long = sizes >= MIN_EPISODE_FRAMES
    if is_long.sum() < MIN_EPISODE_COUNT:
        return None
    deviations = np.square(frames[:: 1 + len(frames) // 200] - background)
    offsets = np.zeros((is_long.sum() + 1, *background.shape), dtype=frames.dtype)
    for index, (start, size) in enumerate(zip(starts[is_long], sizes[is_long], strict=True)):
        group = frames[start : start + size]
        ordered = np.sort(group[:: 1 + len(group) // 20], axis=0)
        rank = round(STILL_QUANTILE * (len(ordered) - 1))
        offsets[index] = np.clip(background, ordered[rank], ordered[-1 - rank]) - background
    is_significant = np.square(offsets).mean() > MIN_MARKER_ENERGY_FRACTION * deviations.mean()
    indices = np.where(is_long, np.cumsum(is_long) - 1, len(offsets) - 1)
    return Markers(offsets, indices[row_indices]) if is_significant else None


def compute_suppression(values: Array, markers: Array) -> Array:
    """Return the (m, m) Wiener filter that passes the centred ``values`` but not ``markers``."""
    total = (values.T @ values / len(values)).astype(np.float64)
    interference = (markers.T @ markers / len(markers)).astype(np.float64)
    total += 1e-6 * np.trace(total) / len(total) * np.eye(len(total))
    return np.linalg.solve(total + MARKER_PENALTY * interference, total)
