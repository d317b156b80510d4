"""Choose among candidate turns by how well shifts then close the loops."""

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.pose_graph.motion_circles import refine_turns
from subjmap_plugins.embeddings.pose_graph.motion_closure import fit_closure
from subjmap_plugins.embeddings.pose_graph.motion_loops import Loops
from subjmap_plugins.embeddings.pose_graph.motion_shifts import (
    Fit,
    compute_turn_residuals,
    fit_shifts,
    select_best_fit,
)
from subjmap_plugins.embeddings.pose_graph.motion_tuning import (
    prune_rates,
    search_line,
    select_shortlist,
)

TRIAL_ANGLES = np.radians([10, 20, 40])
COARSE_STEP = 0.2
FINE_STEP = 0.04
MIN_COUPLING_STEPS = 0.3
MAX_TUNED_ACTIONS = 6


def fit_rotation(loops: Loops, revolution_turns: list[Array]) -> Fit:
    """Fit pure rotation."""
    return select_best_fit(
        Fit(
            np.empty((len(turns), 0)),
            turns,
            None,
            0.0,
            fit_closure(loops, compute_turn_residuals(loops, turns)),
        )
        for turns in revolution_turns
    )


def fit_turning(
    loops: Loops, axes: list[Array], revolution_turns: list[Array], min_gain: float
) -> Fit | None:
    """Fit planar shifts, with turns from ``revolution_turns`` or along one of ``axes``.

    Loops with whole revolutions give the angle precisely. Without them, it follows from the
    curvature of the trajectory. The result is None if no initial fit reaches ``min_gain``.
    """
    short, long = loops.short, loops.long
    trials = [
        select_best_fit(fit_shifts(short, turns=angle * axis, rounds=2) for angle in TRIAL_ANGLES)
        for axis in axes
    ]
    curvature_fit = select_best_fit(
        fit_shifts(long, turns=fit.angles) for fit in select_shortlist(trials)
    )
    trials = select_shortlist(
        [fit_shifts(short, turns=turns, rounds=2) for turns in revolution_turns]
    )
    revolution_fits = [_fit_sparse_turns(long, fit.angles) for fit in trials]
    # Twice the true turns also complete revolutions, and short loops may not discriminate.
    revolution_fits += [_fit_sparse_turns(long, fit.angles / 2) for fit in trials[:1]]
    if max(fit.gain for fit in [*revolution_fits, curvature_fit]) < min_gain:
        return None
    if select_best_fit([*revolution_fits, curvature_fit]) is curvature_fit:
        curvature_fit = _search_scale(long, curvature_fit, COARSE_STEP)
        revolution_fits.append(_fit_sparse_turns(long, refine_turns(loops, curvature_fit.angles)))
    return _tune_turns(long, select_best_fit([*revolution_fits, curvature_fit]))


def _tune_turns(loops: Loops, fit: Fit) -> Fit:
    """Search the turn directions that the heading does not identify, such as along the shifts."""
    for shifts in (fit.shifts[:, 0].real, fit.shifts[:, 0].imag):
        coupling = np.where(fit.angles == 0, 0, shifts)
        if loops.compute_rms(coupling) > MIN_COUPLING_STEPS:
            fit = _search_direction(loops, fit, coupling * loops.compute_rms(fit.angles))
    # Short loops suggest simple ratios between unequal turns, such as 2:3 for 20° and 33°.
    turning = np.flatnonzero(fit.angles)
    if len(turning) <= MAX_TUNED_ACTIONS:
        for action in turning[1:]:
            fit = _search_direction(
                loops, fit, 2 * fit.angles * (np.arange(len(fit.angles)) == action)
            )
    return _search_scale(loops, fit, FINE_STEP)


def _fit_sparse_turns(loops: Loops, turns: Array) -> Fit:
    return prune_rates(lambda turns: fit_shifts(loops, turns=turns), turns)


def _search_scale(loops: Loops, fit: Fit, step: float) -> Fit:
    return search_line(lambda x: fit_shifts(loops, turns=fit.angles * np.exp(x)), fit, step)


def _search_direction(loops: Loops, fit: Fit, change: Array) -> Fit:
    return search_line(lambda x: fit_shifts(loops, turns=fit.angles + x * change), fit, FINE_STEP)
