"""Distinguish a camera that repeats frames from a stationary agent."""

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.timeline import Timeline

EQUALITY_TOLERANCE = 1e-5  # relative to the mean change of the features
MIN_STALE_FRACTION = 0.01
MIN_CATCH_UP_PER_REPEAT = 0.12  # in ordinary steps
SLOW_FUNCTION_COUNT = 8


def find_repeated_rows(features: Array, timeline: Timeline) -> Array:
    """Return (T,) whether each row's features equal those of the previous row of its episode.

    Rows that ``timeline`` already marks as stale do not count.
    """
    changes = np.abs(np.diff(features, axis=0)).max(axis=1)
    is_equal = changes <= EQUALITY_TOLERANCE * changes.mean()
    return np.append(False, timeline.is_valid & is_equal) & ~timeline.is_stale


def has_stale_frames(is_repeat: Array, slow_functions: Array, timeline: Timeline) -> bool:
    """Repeated frames are stale if the step after them makes up for the missing motion."""
    is_move = timeline.find_observed_steps(has_momentum=False) & ~is_repeat[1:]
    is_catching_up, is_ordinary = is_move & is_repeat[:-1], is_move & ~is_repeat[:-1]
    if min(is_catching_up.mean(), is_ordinary.mean()) < MIN_STALE_FRACTION:
        return False
    lengths = np.linalg.norm(np.diff(slow_functions[:, :SLOW_FUNCTION_COUNT], axis=0), axis=1)
    lengths = np.minimum(lengths, np.quantile(lengths[is_move], 0.99))  # Resets are not steps.
    # An agent that is stuck in a corner repeats many frames, and then takes an ordinary step.
    min_ratio = 1 + MIN_CATCH_UP_PER_REPEAT * is_repeat.sum() / is_catching_up.sum()
    return bool(lengths[is_catching_up].mean() > min_ratio * lengths[is_ordinary].mean())
