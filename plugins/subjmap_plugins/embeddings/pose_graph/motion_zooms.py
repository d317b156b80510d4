"""Find an axis that neither turns nor shifts, and whether steps grow along it."""

import numpy as np
import scipy.linalg

from subjmap.arrays import Array
from subjmap_plugins.embeddings.pose_graph.motion_closure import compute_moments
from subjmap_plugins.embeddings.pose_graph.motion_loops import Loops
from subjmap_plugins.embeddings.pose_graph.motion_shifts import (
    Fit,
    find_min_variance_directions,
    fit_shifts,
    select_best_fit,
)
from subjmap_plugins.embeddings.pose_graph.motion_tuning import (
    prune_rates,
    search_line,
    select_shortlist,
)

TRIAL_RATE = 0.1
RATE_STEP = 0.045
MIN_ZOOM_GAIN_FRACTION = 0.04
"""The threshold is low because features barely resolve one zoom step."""


def fit_optional_zoom(loops: Loops, turning: Fit) -> Fit:
    """Add a zoom to turning motions, if the loops keep one more sum of actions near zero."""
    used = np.column_stack([turning.angles / np.linalg.norm(turning.angles), turning.shifts.real])
    spare = scipy.linalg.null_space(used.T)
    if not spare.size:
        return turning
    weights = turning.closure.compute_weights(loops)
    axis = find_min_variance_directions(
        *compute_moments(loops, loops.closed.counts, loops.controls.counts, weights), spare
    )[:, 0]
    axis /= np.abs(loops.choices @ axis).max()
    unscaled = prune_rates(lambda zooms: fit_shifts(loops, turns=turning.angles, zooms=zooms), axis)
    # With no zoom to explain them, zooming actions may have been given small turns.
    unscaled = prune_rates(
        lambda turns: fit_shifts(loops, turns=turns, zooms=unscaled.zooms), turning.angles
    )
    zooming = _fit_zoom_rate(unscaled, loops)
    return (
        zooming
        if zooming.closure.is_better_than(
            turning.closure, MIN_ZOOM_GAIN_FRACTION * turning.gain + loops.overfitting_gain
        )
        else turning
    )


def fit_zooming(loops: Loops, sliding: Fit, axes: list[Array]) -> Fit:
    """Reinterpret one axis of ``sliding`` as a zoom that scales the others, if that fits."""
    trials = [
        select_best_fit(
            fit_shifts(loops.short, sliding.dims - 1, zooms=axis, zoom_rate=rate, rounds=2)
            for rate in (-TRIAL_RATE, TRIAL_RATE)
        )
        for axis in axes
    ]
    best = select_best_fit(
        _fit_at_rate(loops.long, fit, fit.zoom_rate) for fit in select_shortlist(trials)
    )
    zooming = _fit_zoom_rate(_fit_at_rate(loops.long, best, 0.0), loops.long)
    return zooming if zooming.zoom_rate else sliding


def _fit_zoom_rate(unscaled: Fit, loops: Loops) -> Fit:
    """Let shifts grow along the zoom, if some rate of growth closes the loops better."""
    scaled = search_line(lambda rate: _fit_at_rate(loops, unscaled, rate), unscaled, RATE_STEP)
    return scaled if scaled.closure.is_better_than(unscaled.closure) else unscaled


def _fit_at_rate(loops: Loops, fit: Fit, rate: float) -> Fit:
    return fit_shifts(loops, fit.dims, turns=fit.turns, zooms=fit.zooms, zoom_rate=rate)
