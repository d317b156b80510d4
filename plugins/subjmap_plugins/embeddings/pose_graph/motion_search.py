"""Select the simplest motion model that the loops support."""

from typing import NamedTuple

import numpy as np

from subjmap.data.transitions import Transitions
from subjmap.geometry.motions import Motions
from subjmap.progress import report_progress
from subjmap_plugins.embeddings.pose_graph.motion_axes import find_candidate_axes, fit_sliding
from subjmap_plugins.embeddings.pose_graph.motion_circles import (
    MIN_TURN_RADIANS,
    find_revolution_turns,
)
from subjmap_plugins.embeddings.pose_graph.motion_frames import (
    compute_action_basis,
    convert_to_motions,
)
from subjmap_plugins.embeddings.pose_graph.motion_loops import Loops, find_loops
from subjmap_plugins.embeddings.pose_graph.motion_shifts import Fit, select_best_fit
from subjmap_plugins.embeddings.pose_graph.motion_turns import fit_rotation, fit_turning
from subjmap_plugins.embeddings.pose_graph.motion_zooms import fit_optional_zoom, fit_zooming
from subjmap_plugins.embeddings.pose_graph.revisits import Revisits

COMPETING_GAIN_RATIO = 0.9
MIN_TUNED_GAIN_RATIO = 0.9
MIN_SIMPLE_GAIN_NATS = 0.2
TASK = "learning the motions"


class Candidate(NamedTuple):
    """Motions, and their mean log likelihood ratio per loop."""

    motions: Motions
    gain: float


def learn_motions(
    transitions: Transitions, revisits: Revisits, rng: np.random.Generator, min_dims: int = 1
) -> list[Candidate]:
    """Return the simplest motions that explain the revisits, then any close competitor.

    The list is empty if the revisits close too few loops. Sliding has at least ``min_dims`` axes.
    """
    action_set = transitions.action_set
    basis = compute_action_basis(transitions)
    loops = find_loops(transitions, revisits, basis, rng)
    if loops is None:
        # With one action and no loop, the trajectory is a line.
        return [Candidate(Motions(np.ones((1, 1))), 0.0)] if action_set.width == 1 else []
    taken = transitions.vectors[revisits.moved > 0.5]
    return [
        Candidate(convert_to_motions(fit, basis, action_set, taken), fit.gain)
        for fit in _search_models(loops, rng, min_dims)
    ]


def _search_models(loops: Loops, rng: np.random.Generator, min_dims: int) -> list[Fit]:
    report_progress(TASK, 0, 2)
    axes = find_candidate_axes(loops.short)
    revolution_turns = find_revolution_turns(loops, axes, rng)
    sliding = fit_sliding(loops.long, min_dims)
    fits = [sliding]
    if revolution_turns:
        fits.append(fit_rotation(loops.long, revolution_turns))
    # Turns and zooms refine these two models, and cannot close loops that neither closes.
    if max(fit.gain for fit in fits) < MIN_SIMPLE_GAIN_NATS:
        return [sliding]
    if sliding.dims > 1:
        fits.append(fit_zooming(loops, sliding, axes))
    report_progress(TASK, 1, 2)
    if loops.choices.shape[1] > 1:
        turning = fit_turning(loops, axes, revolution_turns, MIN_TUNED_GAIN_RATIO * sliding.gain)
        if turning is not None and np.abs(loops.choices @ turning.turns).max() >= MIN_TURN_RADIANS:
            fits.append(fit_optional_zoom(loops.long, turning))
    report_progress(TASK, 2, 2)

    best = sliding
    for fit in fits:
        if fit.closure.is_better_than(best.closure, loops.overfitting_gain):
            best = fit
    competing = [
        fit for fit in fits if fit is not best and fit.gain > COMPETING_GAIN_RATIO * best.gain
    ]
    return [best, select_best_fit(competing)] if competing else [best]
