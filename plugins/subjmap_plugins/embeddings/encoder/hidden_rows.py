"""Give states to the rows whose observation does not show the agent."""

from dataclasses import replace

import numpy as np

from subjmap import Embedded
from subjmap.arrays import Array
from subjmap.geometry.coordinates import Coordinates
from subjmap_plugins.embeddings.encoder.timeline import Timeline

MAX_BRIDGED_STEPS = 16


def select_bridged_rows(is_hidden: Array, timeline: Timeline) -> Array:
    """Return the visible rows, and the short gaps between them that the dynamics can bridge."""
    rows = np.flatnonzero(~is_hidden)
    before, after = _find_adjacent_indices(rows, timeline)
    spans = rows[after] - rows[before]
    is_bridged = (spans > 0) & (spans <= MAX_BRIDGED_STEPS)
    return np.flatnonzero(~is_hidden | is_bridged)


def interpolate_rows(
    embedded: Embedded, rows: Array, selected: Timeline, timeline: Timeline
) -> Embedded:
    """Extend the embedding of ``rows``, whose timeline is ``selected``, to all of ``timeline``.

    States are interpolated linearly. Over a long gap, the dynamics would carry them through walls
    that are hidden too.
    """
    space = embedded.state_space
    assert space is not None and embedded.breaks is not None
    all_rows = np.arange(len(timeline) + 1)
    before, after = _find_adjacent_indices(rows, timeline)
    spans = np.maximum(rows[after] - rows[before], 1)[:, None]
    coordinates = Coordinates(space)
    points, count = coordinates.from_states(embedded.states), coordinates.count
    velocities = coordinates.subtract(points[after, :count], points[before, :count]) / spans
    filled = points[before, :count] + velocities * (all_rows - rows[before])[:, None]
    states = coordinates.to_states(np.hstack([filled, velocities[:, : space.velocity_count]]))
    states[rows] = embedded.states
    is_observed = np.zeros(len(all_rows), dtype=bool)
    is_observed[rows] = True if embedded.is_observed is None else embedded.is_observed
    # A random walk of unit steps has this variance about the interpolation, or beyond its end.
    elapsed, remaining = np.abs(all_rows - rows[before]), np.abs(rows[after] - all_rows)
    variances = np.where(before == after, elapsed, elapsed * remaining / spans[:, 0])
    break_rows = rows[:-1][selected.is_valid][embedded.breaks]
    return replace(
        embedded,
        states=states,
        breaks=np.searchsorted(np.flatnonzero(timeline.is_valid), break_rows),
        is_observed=is_observed,
        error_estimate=float(np.hypot(embedded.error_estimate or 0, np.sqrt(variances.mean()))),
    )


def _find_adjacent_indices(rows: Array, timeline: Timeline) -> tuple[Array, Array]:
    """Return, for every row, the indices in ``rows`` of the previous and next of its episode.

    Both are the same at a member of ``rows``, and where the episode lacks one of them.
    """
    all_rows = np.arange(len(timeline) + 1)
    episodes = np.append(0, np.cumsum(~timeline.is_valid))
    before = np.maximum(np.searchsorted(rows, all_rows, side="right") - 1, 0)
    after = np.minimum(np.searchsorted(rows, all_rows), len(rows) - 1)
    before = np.where(episodes[rows[before]] == episodes, before, after)
    after = np.where(episodes[rows[after]] == episodes, after, before)
    return before, after
