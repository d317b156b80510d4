"""Given the turns and zooms, find the shifts that close the loops."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from subjmap.arrays import Array, wrap_angle
from subjmap_plugins.embeddings.pose_graph.motion_closure import (
    Closure,
    Residuals,
    compute_moments,
    fit_closure,
)
from subjmap_plugins.embeddings.pose_graph.motion_loops import Loops

DENSITY_PENALTY_NATS = 0.08
MAX_TURN_UNIT_RADIANS = 0.5
"""A larger turn counts as more than one step, since features resolve it more finely."""


@dataclass(frozen=True, eq=False)
class Fit:
    """Motions, and how well they close the loops that they were fitted to.

    Attributes:
        shifts: (k, d) Real, or with turns (k, 1) complex: ahead + i left.
        zoom_rate: The log of the factor by which shifts grow per unit of ``zooms``.
    """

    shifts: Array
    turns: Array | None
    zooms: Array | None
    zoom_rate: float
    closure: Closure

    @property
    def gain(self) -> float:
        return self.closure.gain

    @property
    def angles(self) -> Array:
        """(k,) The turns, or zeros."""
        return np.zeros(len(self.shifts)) if self.turns is None else self.turns

    @property
    def dims(self) -> int:
        return self.shifts.shape[1]


def select_best_fit(fits: Iterable[Fit]) -> Fit:
    """Return the fit with the best gain, penalised for each action that turns or zooms."""

    def compute_penalised_gain(fit: Fit) -> float:
        fractions = (np.mean(rates != 0) for rates in (fit.turns, fit.zooms) if rates is not None)
        return fit.gain - DENSITY_PENALTY_NATS * sum(fractions)

    return max(fits, key=compute_penalised_gain)


def fit_shifts(
    loops: Loops,
    dims: int = 1,
    *,
    turns: Array | None = None,
    zooms: Array | None = None,
    zoom_rate: float = 0.0,
    inlier_probabilities: Array | None = None,
    rounds: int = 4,
) -> Fit:
    """Alternate between the shifts that close the inlier loops and the inlier probabilities.

    Displacement is linear in the shifts, so those that minimize it over loops, relative to
    controls, are generalised eigenvectors. With turns, ``dims`` counts planes.
    """
    scalings = zooms * zoom_rate if zooms is not None and zoom_rate else None
    closed, controls = (
        sequences.compute_effects(turns, scalings) for sequences in (loops.closed, loops.controls)
    )
    allowed = _compute_shift_basis(loops, turns, zooms, scalings)
    known = _create_empty_residuals(loops)
    if turns is not None:
        known += compute_turn_residuals(loops, turns)
    if zooms is not None:
        known += compute_linear_residuals(loops, zooms)
    if inlier_probabilities is None:
        inlier_probabilities = fit_closure(loops, known).inlier_probabilities

    weights, inlier_probabilities = inlier_probabilities / loops.closed.lengths, None
    for _ in range(rounds):
        shifts = find_min_variance_directions(
            *compute_moments(loops, closed, controls, weights), allowed
        )
        shifts = _normalise_shifts(loops, shifts[:, :dims])
        residuals = Residuals(_as_real(closed @ shifts), _as_real(controls @ shifts))
        closure = fit_closure(loops, residuals + known, inlier_probabilities, rounds=2)
        inlier_probabilities, weights = closure.inlier_probabilities, closure.compute_weights(loops)
    return Fit(shifts, turns, zooms, zoom_rate, closure)


def find_min_variance_directions(closed: Array, controls: Array, allowed: Array) -> Array:
    """Return directions in the span of ``allowed``, by ascending ratio of two second moments."""
    closed, controls = (allowed.conj().T @ each @ allowed for each in (closed, controls))
    return allowed @ scipy.linalg.eigh(controls, closed, check_finite=False)[1][:, ::-1]


def compute_turn_residuals(loops: Loops, turns: Array) -> Residuals:
    size = min(loops.compute_rms(turns), MAX_TURN_UNIT_RADIANS)
    closed, controls = (
        sequences.counts @ turns[:, None] for sequences in (loops.closed, loops.controls)
    )
    return Residuals(wrap_angle(closed) / size, wrap_angle(controls) / size)


def compute_linear_residuals(loops: Loops, rates: Array) -> Residuals:
    rates = rates[:, None] / loops.compute_rms(rates)
    return Residuals(loops.closed.counts @ rates, loops.controls.counts @ rates)


def _create_empty_residuals(loops: Loops) -> Residuals:
    return Residuals(np.empty((len(loops.closed), 0)), np.empty((len(loops.controls), 0)))


def _compute_shift_basis(
    loops: Loops, turns: Array | None, zooms: Array | None, scalings: Array | None
) -> Array:
    """Return a basis of the shifts, without those that only duplicate the heading or the zoom.

    A point offset from an agent that rotates in place moves on a circle, which closes whenever
    the heading does. Excluding it puts the agent's origin where its shifts are smallest.
    """
    choices = loops.choices
    if turns is None:
        repeats = None if zooms is None else choices @ zooms
    else:
        growth = 0 if scalings is None else choices @ scalings
        repeats = np.sinh((growth + 1j * (choices @ turns)) / 2)
    if repeats is None:
        return np.eye(choices.shape[1])
    return scipy.linalg.null_space((repeats.conj() @ choices)[None], check_finite=False)


def _normalise_shifts(loops: Loops, shifts: Array) -> Array:
    """Scale each column to a typical step of 1, and rotate complex ones towards the real axis."""
    moves = loops.choices @ shifts
    if np.iscomplexobj(shifts):
        shifts = shifts * np.exp(-0.5j * np.angle((moves**2).sum(axis=0)))
    return shifts / loops.compute_rms(shifts)


def _as_real(values: Array) -> Array:
    return np.hstack([values.real, values.imag]) if np.iscomplexobj(values) else values
