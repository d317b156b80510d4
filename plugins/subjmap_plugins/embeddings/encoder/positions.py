"""Candidate positions: canonical variates between increments of functions and the actions."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap_plugins.embeddings.encoder.coordinates import Coordinate
from subjmap_plugins.embeddings.encoder.design import Design
from subjmap_plugins.embeddings.encoder.noise import ResidualNoise
from subjmap_plugins.embeddings.encoder.regression import RidgeRegression, maximize_ratio
from subjmap_plugins.embeddings.encoder.timeline import Timeline

MAX_RESIDUAL_RATIO = 3.0  # to the RMS target
MIN_EXPLAINED_FRACTION = 0.03
MIN_RELATIVE_EXPLAINED_FRACTION = 0.2
MIN_SLOW_FRACTION, CONCLUSIVE_SLOW_FRACTION = 0.25, 0.6
SLOW_RIDGE = 1e-3
CHANCE_SHIFT_FRACTIONS = (0.3, 0.5, 0.7)  # of the recording's length
MAX_POSITION_RESIDUAL = 0.6  # of an action's variance
MIN_ANGLE_ADVANTAGE = 1.6  # the ratio of the variances that real functions and an angle leave
MIN_RELATIVE_VARIANCE = 1 / 30


class Variates(NamedTuple):
    """(T, n) functions, and the fraction of an action that each one's change explains."""

    functions: Array
    fractions: Array


class PositionSearch:
    """Searches the slowest functions first, and the whole basis unless they are conclusive.

    A short recording determines the few weights of the slow functions far better, but distractors
    can be slower than the agent.
    """

    def __init__(
        self, design: Design, slow: Design, timeline: Timeline, drift: Array, noise: ResidualNoise
    ) -> None:
        self._design, self._slow, self._timeline = design, slow, timeline
        self._drift, self._noise = drift, noise
        self._slow_regression = slow.regress_increments(noise, drift)

    def find_functions(self, actions: Array) -> Array:
        """Return the (T, n) functions whose change explains ``actions``."""
        slow = self._find_slow_variates(actions)
        if np.sum(slow.fractions > CONCLUSIVE_SLOW_FRACTION) >= self._timeline.actions.shape[1]:
            return slow.functions
        found = self._find_held_out_variates(actions), slow
        return max(found, key=lambda each: np.sqrt(each.fractions).sum()).functions

    def find_leading_positions(self) -> tuple[list[Coordinate], float]:
        """Return the slowest functions that follow the action history, and their slowness.

        Velocities and marks of the last action follow it too, but have little variance in
        proportion to the actions' effect on them.
        """
        functions = self.find_functions(self._timeline.stack_action_history())
        if not functions.size:
            return [], np.inf
        variances, axes = np.linalg.eigh(functions.T @ functions)
        axes = axes[:, variances > MIN_RELATIVE_VARIANCE * variances[-1]][:, ::-1]
        functions = functions @ axes[:, : self._timeline.actions.shape[1]]
        increments = np.diff(functions, axis=0)[self._timeline.is_valid]
        slowness = float(np.mean(increments**2) / np.mean(functions**2))
        return [Coordinate(each, False) for each in functions.T], slowness

    def is_position_like(self, phase: Array, actions: Array) -> bool:
        """Whether real functions explain the action that advances ``phase`` about as well as it.

        On a thinly covered plane, the phase of two positions is a less noisy position.
        """
        regression, noise = self._slow_regression, self._noise
        advance = noise.whiten(wrap_angle(np.diff(phase))[:, None], subtract_momentum=True)
        advance, targets = map(regression.remove_nuisance, (advance, noise.whiten(actions)))
        target = targets @ np.linalg.lstsq(targets, advance)[0]
        by_phase, by_real = (
            np.sum(residuals**2) / (np.sum(target**2) + 1e-30)
            for residuals in (
                target - advance @ np.linalg.lstsq(advance, target)[0],
                regression.fit(target, SLOW_RIDGE)[1],
            )
        )
        return bool(by_real < min(MAX_POSITION_RESIDUAL, MIN_ANGLE_ADVANTAGE * by_phase))

    def _find_slow_variates(self, actions: Array) -> Variates:
        """Score in sample, above the chance level that actions shifted in time reach.

        Held-out segments of a short recording lie in regions that the rest never visits.
        """
        regression = self._slow_regression

        def correlate(shift_fraction: float) -> tuple[Array, Array]:
            shifted = np.roll(actions, int(shift_fraction * len(actions)), axis=0)
            targets = regression.remove_nuisance(self._noise.whiten(shifted))
            weights, residuals = regression.fit(targets, SLOW_RIDGE)
            fractions, directions = _compute_explained_fractions(targets, residuals)
            return fractions, weights @ directions

        chance = max(correlate(each)[0].max(initial=0) for each in CHANCE_SHIFT_FRACTIONS)
        fractions, weights = correlate(0)
        fractions = (fractions - chance) / max(1 - chance, 1e-3)
        is_kept = fractions > MIN_SLOW_FRACTION
        return Variates(self._slow.evaluate(weights[:, is_kept]), fractions[is_kept])

    def _find_held_out_variates(self, actions: Array) -> Variates:
        regression, ridge = self._regression_and_ridge
        targets = regression.remove_nuisance(self._noise.whiten(actions))
        residuals = regression.cross_validate(targets, ridge)
        # Extrapolation to states that only one fold visits must not outweigh all other steps.
        limit = MAX_RESIDUAL_RATIO * np.sqrt(np.square(targets).sum(axis=1).mean())
        residuals *= limit / np.maximum(
            np.linalg.norm(residuals, axis=1, keepdims=True), limit + 1e-30
        )
        fractions, directions = _compute_explained_fractions(targets, residuals)
        relative = MIN_RELATIVE_EXPLAINED_FRACTION * fractions.max(initial=0)
        is_kept = fractions > max(MIN_EXPLAINED_FRACTION, relative)
        weights = regression.fit(targets @ directions[:, is_kept], ridge)[0]
        return Variates(self._design.evaluate(weights), fractions[is_kept])

    @cached_property
    def _regression_and_ridge(self) -> tuple[RidgeRegression, float]:
        regression = self._design.regress_increments(self._noise, self._drift)
        history = self._noise.whiten(self._timeline.stack_action_history())
        return regression, regression.select_ridge(history, 1e-3)


def _compute_explained_fractions(targets: Array, residuals: Array) -> tuple[Array, Array]:
    total = targets.T @ targets
    return maximize_ratio(total - residuals.T @ residuals, total)
