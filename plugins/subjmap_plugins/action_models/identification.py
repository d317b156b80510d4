"""Identify the contact-free equation of motion from noisy configurations."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve1d, minimum_filter1d

from subjmap.arrays import Array, sample_evenly
from subjmap.components.embedded import Embedded
from subjmap.data.transitions import Transitions
from subjmap.geometry.coordinates import Coordinates
from subjmap.geometry.grid import compute_group_means
from subjmap_plugins.action_models.force_basis import ForceBasis

WINDOW_STEPS = (1, 3, 7, 15)
NOISE_WINDOW_STEPS = 7
DEGREES = (0, 2, 4, 6)
MAX_ROWS = 6000
MIN_REMAINING_FRACTION = 0.15
MIN_ROWS_PER_TERM = 5
IRLS_ITERATIONS = 6
SUFFICIENT_NOISE_RATIO = 0.4  # Residual scale over action effect.
# Contacts can be half of a recording, so scales come from a low quantile of the residuals.
SCALE_QUANTILE, NORMAL_SCALE_QUANTILE = 0.4, 0.524
EPSILON = 1e-9


class Equation(NamedTuple):
    """One robust regression of displacement or acceleration on a smoothed recording.

    Attributes:
        weights: (terms, n) Coefficients of the basis, then of the central velocity if any.
        rows: The transitions whose whole window is usable.
        residuals: (rows, n) Observed minus predicted.
        effect: The RMS variation that the actions cause.
    """

    basis: ForceBasis
    window: int
    lag: float
    weights: Array
    rows: Array
    residuals: Array
    effect: float

    @property
    def scales(self) -> Array:
        """(n,) The robust standard deviation of each residual column."""
        if not len(self.rows):
            return np.ones(self.weights.shape[1])
        quantiles = np.quantile(np.abs(self.residuals), SCALE_QUANTILE, axis=0)
        return quantiles / NORMAL_SCALE_QUANTILE + EPSILON


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A recording in minimal coordinates.

    Attributes:
        sources: (N, n) The configuration before each transition.
        moves: (N, n) Its displacement.
        is_motion: (N,) False at resets and teleports.
        max_lag: The longest action lag that is considered, in steps.
    """

    sources: Array
    moves: Array
    is_motion: Array
    transitions: Transitions
    has_momentum: bool
    max_lag: int

    @classmethod
    def from_embedded(
        cls, embedded: Embedded, transitions: Transitions, coordinates: Coordinates, delay: int
    ) -> Trajectory:
        points = coordinates.from_states(embedded.states[:, : coordinates.width])
        sources, is_motion = points[transitions.source], np.ones(len(transitions), dtype=bool)
        if embedded.breaks is not None:
            is_motion[embedded.breaks] = False
        moves = coordinates.subtract(points[transitions.target], sources)
        has_momentum = coordinates.velocity_count > 0
        max_lag = delay + (delay > 0 or has_momentum)
        return cls(sources, moves, is_motion, transitions, has_momentum, max_lag)

    def interpolate(self, is_repeat: Array) -> Trajectory:
        """Spread each displacement evenly over the repeated frames that precede it."""
        runs = np.append(0, np.cumsum(~is_repeat)[:-1])
        moves = compute_group_means(self.moves, runs)[runs]
        elapsed = np.arange(len(runs)) - runs.searchsorted(runs)
        return replace(self, sources=self.sources + elapsed[:, None] * moves, moves=moves)

    def fit_equation(
        self, basis: ForceBasis, window: int, lag: float, weights: Array | None = None
    ) -> Equation:
        """Regress with both sides smoothed over ``window`` steps, or only evaluate ``weights``.

        Smoothing leaves a linear equation exact and removes most of the differenced encoder
        noise. That noise is uncorrelated with the central velocity, so it causes no bias.
        """
        actions = self.get_actions(lag)
        design, targets = basis.evaluate(self.sources, actions), self.moves
        if self.has_momentum:
            previous = np.roll(self.moves, 1, axis=0)
            design = np.column_stack([design, (self.moves + previous) / 2])
            targets = self.moves - previous
        rows = self.find_rows(window)
        kernel = _create_window(window)
        design, targets = (convolve1d(each, kernel, axis=0)[rows] for each in (design, targets))
        if weights is None:
            sample = sample_evenly(len(rows), MAX_ROWS)
            weights = _regress_robustly(design[sample], targets[sample])
        unforced = basis.evaluate(
            self.sources, np.broadcast_to(actions.mean(axis=0), actions.shape)
        )
        forces = (design[:, : unforced.shape[1]] - convolve1d(unforced, kernel, axis=0)[rows]) @ (
            weights[: unforced.shape[1]]
        )
        effect = float(np.sqrt(np.sum(forces**2) / max(len(rows), 1)))
        return Equation(basis, window, lag, weights, rows, targets - design @ weights, effect)

    def exclude(self, mask: Array) -> Trajectory:
        """The trajectory without the transitions in ``mask``, unless too few would remain."""
        reduced = replace(self, is_motion=self.is_motion & ~mask)
        is_enough = len(reduced.find_rows(1)) >= MIN_REMAINING_FRACTION * len(self.find_rows(1))
        return reduced if is_enough else self

    def get_actions(self, lag: float) -> Array:
        """(N, k) The action that drives each transition; at a half-step lag, the mean of two."""
        vectors = self.transitions.vectors
        return sum(np.roll(vectors, int(each(lag)), axis=0) for each in (np.floor, np.ceil)) / 2

    def find_rows(self, window: int) -> Array:
        """The transitions for which ``window`` steps and every lag lie in one episode."""
        elapsed_steps = self.transitions.elapsed_steps[self.transitions.source]
        usable = self.is_motion & (elapsed_steps >= max(self.max_lag, self.has_momentum))
        if self.has_momentum:
            usable &= np.roll(self.is_motion, 1)
        return np.flatnonzero(minimum_filter1d(usable, window, mode="constant"))


def identify_equation(
    trajectory: Trajectory, coordinates: Coordinates, delay: int, degrees: tuple[int, ...] = DEGREES
) -> Equation:
    """Choose the smoothing window, the lag within a step of ``delay``, and the basis."""
    positions = trajectory.sources[:, : coordinates.position_count]
    constant = ForceBasis(positions.min(axis=0), positions.max(axis=0) + EPSILON, coordinates.radii)
    bases = [replace(constant, degree=degree) for degree in degrees]
    if len(coordinates.radii) and coordinates.position_count:
        bases += [replace(constant, degree=degree, rotates_actions=True) for degree in degrees[:2]]
    row_count = len(trajectory.find_rows(1))
    bases = [constant] + [
        basis
        for basis in bases[1:]
        if MIN_ROWS_PER_TERM * _count_terms(basis, trajectory) <= row_count
    ]
    pilot = max(bases, key=lambda basis: _count_terms(basis, trajectory))

    best = trajectory.fit_equation(pilot, 1, delay)
    for window in WINDOW_STEPS[1:]:
        if _compute_noise_ratio(best) < SUFFICIENT_NOISE_RATIO:
            break
        if len(trajectory.find_rows(window)) <= row_count / 3:
            break
        best = min(best, trajectory.fit_equation(pilot, window, delay), key=_compute_noise_ratio)

    # With momentum, a force that acts throughout a step appears half a step late.
    offsets = (-0.5, 0.5, -1, 1) if trajectory.has_momentum else (-1, 1)
    lags = [delay + offset for offset in offsets if 0 <= delay + offset <= trajectory.max_lag]
    best = _select_by_bic(
        [best, *(trajectory.fit_equation(pilot, best.window, lag) for lag in lags)]
    )
    others = (basis for basis in bases if basis is not pilot)
    return _select_by_bic(
        [best, *(trajectory.fit_equation(b, best.window, best.lag) for b in others)]
    )


def estimate_noise(trajectory: Trajectory, equation: Equation) -> tuple[Array, Array]:
    """The process variance and the white measurement variance of each coordinate.

    A smoothing window attenuates the two differently, so residuals at two widths separate them.
    """
    difference = [1, -2, 1] if trajectory.has_momentum else [1, -1]
    gains, variances = [], []
    for window in (1, NOISE_WINDOW_STEPS):
        kernel = _create_window(window)
        gains.append([kernel @ kernel, np.sum(np.convolve(kernel, difference) ** 2)])
        fitted = trajectory.fit_equation(equation.basis, window, equation.lag, equation.weights)
        variances.append(fitted.scales**2)
    process, measurement = np.linalg.solve(gains, variances)
    return np.clip(process, 0, variances[0]), np.clip(measurement, 0, variances[0] / gains[0][1])


def _create_window(width: int) -> Array:
    """A Hann window with ``width`` non-zero weights that sum to 1."""
    kernel = np.hanning(width + 2)[1:-1]
    return kernel / kernel.sum()


def _count_terms(basis: ForceBasis, trajectory: Trajectory) -> int:
    return basis.evaluate(trajectory.sources[:1], trajectory.transitions.vectors[:1]).shape[1]


def _compute_noise_ratio(equation: Equation) -> float:
    return float(np.linalg.norm(equation.scales)) / (equation.effect + EPSILON)


def _select_by_bic(equations: list[Equation]) -> Equation:
    """The best of equations on the same rows, by the BIC under Cauchy residuals."""
    scales = np.min([equation.scales for equation in equations], axis=0)

    def compute_bic(equation: Equation) -> float:
        loss = np.log1p(np.sum((equation.residuals / scales) ** 2, axis=1)).sum()
        penalty = equation.weights.size * np.log(len(equation.rows) + 2)
        return float((len(scales) + 1) * loss / equation.window + penalty)

    return min(equations, key=compute_bic)


def _regress_robustly(design: Array, targets: Array) -> Array:
    """Iteratively reweighted least squares with Cauchy weights on each row's residual norm."""
    weights = np.zeros((design.shape[1], targets.shape[1]))
    if not len(design):
        return weights
    row_weights = np.ones(len(design))
    for _ in range(IRLS_ITERATIONS):
        weighted = design.T * row_weights
        gram = weighted @ design
        gram[np.diag_indices_from(gram)] += 1e-6 * gram.diagonal() + EPSILON
        weights = np.linalg.solve(gram, weighted @ targets)
        squares = np.sum((targets - design @ weights) ** 2, axis=1)
        row_weights = 1 / (1 + squares / (4 * np.quantile(squares, SCALE_QUANTILE) + EPSILON**2))
    return weights
