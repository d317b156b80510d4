"""Coordinates for the search, and for the motions that it returns."""

import numpy as np
import scipy.linalg

from subjmap.arrays import Array
from subjmap.data.actions import ActionSet
from subjmap.data.transitions import Transitions
from subjmap.geometry.motions import Motions
from subjmap_plugins.embeddings.pose_graph.motion_shifts import Fit

DEFAULT_ZOOM_LOG_SCALE = 0.1
"""The log scale of a typical zoom that does not scale shifts, and so is unobservable."""
IDLE_STEP_FRACTION = 0.15
RANK_TOLERANCE = 1e-4


def compute_action_basis(transitions: Transitions) -> Array:
    """Return the (k, k') map from action vectors to centred, unit-free coordinates."""
    action_set = transitions.action_set
    basis = np.eye(action_set.width)
    if not action_set.continuous:
        return basis
    low, high = np.asarray(action_set.low, float), np.asarray(action_set.high, float)
    basis[-1, :-1] = -(low + high) / 2
    basis[:, :-1] /= np.where(high > low, (high - low) / 2, np.inf)
    # A constant or linearly dependent component would cancel in every loop.
    triangle, order = scipy.linalg.qr(transitions.vectors @ basis, mode="raw", pivoting=True)[1:]
    sizes = np.abs(np.diag(triangle))
    return basis[:, np.sort(order[: np.count_nonzero(sizes > RANK_TOLERANCE * sizes[0])])]


def convert_to_motions(fit: Fit, basis: Array, action_set: ActionSet, taken: Array) -> Motions:
    """Express ``fit`` in action vectors, with a typical ``taken`` step of length 1."""
    turns = None if fit.turns is None else basis @ fit.turns
    shifts = basis @ fit.shifts
    if turns is not None:
        shifts = np.hstack([shifts.real, shifts.imag])
    shifts = _standardise_frame(shifts, action_set, taken, rigid=turns is not None)
    zooms = (
        None if fit.zooms is None else basis @ fit.zooms * (fit.zoom_rate or DEFAULT_ZOOM_LOG_SCALE)
    )
    return Motions(
        shifts,
        turns,
        zooms,
        # A typical turn or zoom then counts as much as a typical step.
        heading_radius=1.0 if turns is None else max(1.0, 1 / _compute_typical_step(taken @ turns)),
        zoom_length=1.0 if zooms is None else 1 / _compute_typical_step(taken @ zooms),
        zoom_scales_shifts=bool(fit.zoom_rate),
    )


def _standardise_frame(shifts: Array, action_set: ActionSet, taken: Array, *, rigid: bool) -> Array:
    """Align the first moving action with the first axis, and scale a typical step to 1.

    Turns fix the plane's metric, so a ``rigid`` frame only rotates. Otherwise it is also whitened.
    """
    if not shifts.size:
        return shifts
    moves = action_set.choices @ shifts
    if not rigid:
        spreads, axes = np.linalg.eigh(moves.T @ moves)
        shifts = shifts @ axes / np.sqrt(spreads + 1e-9 * spreads.max() + 1e-300)
    lengths = np.linalg.norm(shifts, axis=1)
    leading = shifts[lengths >= 0.5 * lengths.max()]
    if rigid:
        ahead, left = leading[0] / (np.linalg.norm(leading[0]) + 1e-300)
        shifts = shifts @ np.array([[ahead, -left], [left, ahead]])
    else:
        rotation, triangle = np.linalg.qr(leading.T, mode="complete")
        shifts = shifts @ rotation * np.copysign(1, triangle[0, 0])
    return shifts / _compute_typical_step(np.linalg.norm(taken @ shifts, axis=1))


def _compute_typical_step(changes: Array) -> float:
    """Return the root mean square of the non-negligible ``changes``."""
    moves = changes[np.abs(changes) > IDLE_STEP_FRACTION * np.abs(changes).max(initial=0)]
    return float(np.sqrt(np.mean(moves**2))) if len(moves) else 1.0
