"""Remove from a state vector what changes only between episodes, such as a goal."""

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.timeline import Timeline

MIN_EPISODES_PER_COLUMN = 10
MIN_EXPLAINED_FRACTION = 0.15


def build_goal_filter(features: Array, timeline: Timeline) -> Array:
    """Return the (q, m) linear map to the columns that change within episodes.

    A column that is an offset from the goal has its regression on the goal subtracted. Functions
    of the goal never change within an episode, so they would displace every other slow function.
    """
    is_changing = np.diff(features, axis=0)[timeline.is_valid].any(axis=0)
    is_changing |= not is_changing.any()
    mapping = np.eye(features.shape[1])[:, is_changing]
    episode_count = 1 + np.count_nonzero(~timeline.is_valid)
    if 0 < MIN_EPISODES_PER_COLUMN * np.count_nonzero(~is_changing) <= episode_count:
        centred = features - features.mean(axis=0)
        goals, others = centred[:, ~is_changing], centred[:, is_changing]
        weights = np.linalg.lstsq(goals, others)[0]
        is_offset = (goals @ weights).var(axis=0) > MIN_EXPLAINED_FRACTION * others.var(axis=0)
        mapping[~is_changing] = -weights * is_offset
    return mapping
