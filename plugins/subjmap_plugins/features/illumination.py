"""Detect a change of illumination, and divide it out."""

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap.neighbours import nearest

TEST_FRAME_COUNT = 2000
TEST_VALUE_COUNT = 400
BLOCK_COUNT = 8
MIN_LOG_GAIN_CHANGE = 0.03
MIN_CHANGE_RATIO = 2.0  # between visits, to between consecutive frames


def normalize_brightness(frames: Array, brightness: float) -> Array:
    """Scale each of the (N, pixels, channels) ``frames`` to the mean ``brightness``."""
    means = frames.mean(axis=(1, 2), keepdims=True)
    return frames * (brightness / np.maximum(means, 1e-3 * brightness))


def has_varying_illumination(frames: Array) -> bool:
    """Return whether the same scene recurs at another brightness, which changes only slowly."""
    values = frames.reshape(len(frames), -1)
    means = values.mean(axis=1)
    if (
        len(frames) < 2 * BLOCK_COUNT
        or means.min() <= 0
        or values[:: 1 + len(values) // 50].min() < 0
    ):
        return False
    log_means = np.log(means)
    if log_means.std() < MIN_LOG_GAIN_CHANGE:
        return False
    rows = sample_evenly(len(frames), TEST_FRAME_COUNT)
    pixels = values[:, sample_evenly(values.shape[1], TEST_VALUE_COUNT)]
    scenes = pixels[rows] / means[rows, None]
    is_even = np.arange(len(rows)) * BLOCK_COUNT // len(rows) % 2 == 0
    matches = rows[~is_even][nearest(scenes[is_even], scenes[~is_even], 1)[1][:, 0]]
    # The median over the pixels ignores objects, and the offset keeps black pixels finite.
    offset = 0.05 * means.mean()
    gains = np.median(np.log((pixels[rows[is_even]] + offset) / (pixels[matches] + offset)), axis=1)
    change = np.median(np.abs(gains))
    return bool(
        change > max(MIN_LOG_GAIN_CHANGE, MIN_CHANGE_RATIO * np.median(np.abs(np.diff(log_means))))
    )
