"""The density of Vlassis and Kröse (1999): Gaussian bases for each feature's mean and variance."""

from typing import Self

import numpy as np
from scipy.linalg import blas, lapack
from scipy.spatial.distance import cdist

from subjmap.arrays import Array, sample_evenly, split_blocks
from subjmap.progress import report_progress
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as

MAX_ROWS = 10_000
MAX_FEATURES = 1024
BASES_PER_DIMENSION = 64  # The cost rises with the square of the bases.
ROWS_PER_BASIS = 8
BASES_PER_VARIANCE_BASIS = 5
ALTERNATION_COUNT = 2
SCORING_STEPS = 12
# The weak priors that keep the solves regular where a basis covers few rows.
MEAN_RIDGE = 1e-2
VARIANCE_RIDGE = 1e-2
# Relative to a feature's variance over the whole map.
MIN_VARIANCE = 1e-6


@saved_as(
    "rbf",
    bases=float | None,
    variance_bases=float | None,
    calibrated=int,
    centres_=MATRIX,
    spread_=float,
    variance_centres_=MATRIX,
    variance_spread_=float,
    levels_=VECTOR,
    scales_=VECTOR,
    weights_=MATRIX,
    variance_weights_=MATRIX,
)
class GaussianBases:
    """Independent Gaussian features whose means and log variances are radial basis expansions.

    The centres are the occupied nodes of a regular grid, and the width is half its spacing.
    Equation numbers are those of "Robot Environment Modeling via Principal Component Regression".

    Args:
        bases: At most this many bases for the mean; by default one for every 8 states, up to 64
            for each of their dimensions.
        variance_bases: The same for the log variance; by default a fifth of that.
        calibrated: Refit the variance on leave-one-out residuals by gamma regression. False
            stops at the paper's equation 13, which is overconfident.
    """

    def __init__(
        self,
        *,
        bases: int | None = None,
        variance_bases: int | None = None,
        calibrated: bool = True,
    ) -> None:
        for name, count in (("bases", bases), ("variance_bases", variance_bases)):
            if count is not None and count < 1:
                raise ValueError(f"{name} must be at least 1 or None, not {count}")
        self.bases = bases
        self.variance_bases = variance_bases
        self.calibrated = calibrated

    def fit(self, states: Array, features: Array) -> Self:
        if features.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"the rbf density takes at most {MAX_FEATURES:,} features, not "
                f'{features.shape[1]:,}; use features="pca"'
            )
        rows = sample_evenly(len(states), MAX_ROWS)
        states, features = states[rows], features[rows]
        default_count = min(len(states) // ROWS_PER_BASIS, BASES_PER_DIMENSION * states.shape[1])
        self.centres_, self.spread_ = _build_centre_grid(states, self.bases or default_count)
        variance_bases = self.variance_bases or default_count // BASES_PER_VARIANCE_BASIS
        self.variance_centres_, self.variance_spread_ = _build_centre_grid(states, variance_bases)
        # Standardized, so that far from every basis a feature is distributed as over the whole map.
        self.levels_, deviations = features.mean(axis=0), features.std(axis=0)
        self.scales_ = np.where(deviations > 0, deviations, deviations.max() or 1.0)
        self._estimate_weights(
            *self._build_design_matrices(states), (features - self.levels_) / self.scales_
        )
        return self

    def moments(self, states: Array) -> tuple[Array, Array]:
        """Each feature's mean (1) and variance (3) at (P, dims) states."""
        design, variance_design = self._build_design_matrices(states)
        variances = np.exp(variance_design @ self.variance_weights_) + MIN_VARIANCE
        return self.levels_ + self.scales_ * (design @ self.weights_), self.scales_**2 * variances

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        return self.log_likelihoods(feature[None], states)[0]

    def log_likelihoods(self, features: Array, states: Array) -> Array:
        """(n, P) The product (4) of the densities (2), for n features from each of P states."""
        table = np.empty((len(features), len(states)))
        features = features - self.levels_
        for block in split_blocks(len(states), len(self.centres_) + features.shape[1]):
            means, variances = self.moments(states[block])
            means -= self.levels_
            table[:, block] = (
                features @ (means / variances).T
                - features**2 @ (0.5 / variances).T
                - 0.5 * (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
            )
        return table

    def _build_design_matrices(self, states: Array) -> tuple[Array, Array]:
        return (
            _evaluate_bases(states, self.centres_, self.spread_),
            _evaluate_bases(states, self.variance_centres_, self.variance_spread_),
        )

    def _estimate_weights(self, design: Array, variance_design: Array, features: Array) -> None:
        """Alternate between the means given the variances, and the variances given the means."""
        ridge = VARIANCE_RIDGE * np.eye(variance_design.shape[1])
        pseudoinverse = np.linalg.solve(
            variance_design.T @ variance_design + ridge, variance_design.T
        )
        variances = np.ones((len(features), 1))
        for iteration in range(ALTERNATION_COUNT):
            report_progress("fitting bases", iteration, ALTERNATION_COUNT)
            self.weights_, uncertainties = _fit_weighted_means(design, features, variances)
            squares = (features - design @ self.weights_) ** 2
            # Equations 12 and 13.
            weights = pseudoinverse @ np.log(squares + uncertainties + MIN_VARIANCE)
            if self.calibrated:
                left_out = squares / np.maximum(1 - uncertainties / variances, 0.01) ** 2
                weights = _fit_gamma_regression(variance_design, pseudoinverse, left_out, weights)
            self.variance_weights_ = weights
            variances = np.exp(variance_design @ weights) + MIN_VARIANCE
        report_progress("fitting bases", ALTERNATION_COUNT, ALTERNATION_COUNT)


def _fit_weighted_means(design: Array, features: Array, variances: Array) -> tuple[Array, Array]:
    """Each feature's weights (7), and the variance of its fitted mean, the last term of (12)."""
    weights = np.empty((design.shape[1], features.shape[1]))
    uncertainties = np.empty_like(variances)
    design, ridge = np.asfortranarray(design), MEAN_RIDGE * np.eye(design.shape[1])
    # With one column of variances, a single factorization serves every feature.
    groups = np.split(np.arange(features.shape[1]), variances.shape[1])
    for index, (columns, deviations) in enumerate(zip(groups, np.sqrt(variances.T), strict=True)):
        scaled = design / deviations[:, None]
        inverse, _ = lapack.dtrtri(np.linalg.cholesky(scaled.T @ scaled + ridge), lower=True)
        whitened = blas.dtrmm(1.0, inverse, design, side=1, lower=True, trans_a=True)
        weights[:, columns] = ((features[:, columns].T / deviations**2) @ whitened @ inverse).T
        uncertainties[:, index] = np.einsum("nk,nk->n", whitened, whitened)
    return weights, uncertainties


def _fit_gamma_regression(
    design: Array, pseudoinverse: Array, squares: Array, weights: Array
) -> Array:
    """Fisher scoring for log variances whose mean, not mean logarithm, fits ``squares``."""
    for _ in range(SCORING_STEPS):
        log_variances = design @ weights
        steps = pseudoinverse @ (
            log_variances + (squares + MIN_VARIANCE) / np.exp(log_variances) - 1
        )
        steps -= weights
        # One outlier could otherwise throw a variance far past its optimum.
        weights = weights + steps / np.maximum(1, np.abs(design @ steps).max(axis=0))
    return weights


def _evaluate_bases(states: Array, centres: Array, spread: float) -> Array:
    exponents = cdist(states, centres, "sqeuclidean") / (2 * spread**2)
    # The cap keeps products of bases from becoming denormal numbers, which are very slow.
    return np.exp(-np.minimum(exponents, 100))


def _build_centre_grid(states: Array, count: int) -> tuple[Array, float]:
    """The nodes nearest to the states, on the finest grid that needs at most ``count``."""
    low, high = states.min(axis=0), states.max(axis=0)
    extent = float((high - low).max()) or 1.0
    nodes, spacing = (low + high)[None] / 2, 2 * extent
    intervals = 1
    while intervals <= max(count, 1):
        finer = extent / intervals
        # Centred on each axis, so that the nodes reach both ends alike.
        origin = (low + high - finer * np.rint((high - low) / finer)) / 2
        cells = np.unique(np.rint((states - origin) / finer), axis=0)
        if len(cells) > count:
            break
        nodes, spacing = origin + finer * cells, finer
        intervals += 1 + intervals // 12
    return nodes, spacing / 2
