"""A Matérn mean with a local, full covariance."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, sample_evenly, split_blocks
from subjmap.geometry.poses import PoseSpace
from subjmap.neighbours import nearest
from subjmap.serialization.schema import ARRAY, MATRIX, saved_as
from subjmap_plugins.densities.kriging import Kriging, Prediction

MAX_FEATURES = 512
MAX_RESIDUALS = 8192
MAX_REGIONS = 2048
MAX_COVARIANCE_VALUES = 2_000_000
RESIDUALS_PER_FEATURE = 2
MIN_RESIDUALS = 30
# Nearest points excluded from each residual. Larger counts sample extrapolation errors.
LEFT_OUT_COUNTS = (1, 3, 6)
REWEIGHTING_ITERATIONS = 2
SHRINKAGES = (0.01, 0.03, 0.1, 0.3, 0.7)
TUNING_REGIONS = 256
DEGREES_OF_FREEDOM = 20.0
# A covariance from few residuals underestimates its smallest eigenvalues, which fix the state.
INVERSE_TEMPERATURE = 0.5
# The number of best poses that each Gauss-Newton iteration updates.
KEPT_POSE_COUNTS = (None, 12, 6, 3, 2)
MAX_STEP_SCALES = 0.125  # in units of PoseSpace.scale


@saved_as("matern", mean_=Kriging, centres_=MATRIX, whiteners_=ARRAY)
class MaternField:
    """A smooth mean with correlated Student-t errors, which widen away from the training states.

    The mean is a Gaussian process. At an occlusion edge all features change together, so its errors
    have low rank. Each region estimates their covariance from leave-one-out residuals, and the
    directions of low variance then determine the state precisely.
    """

    saved_types = (Kriging,)

    def fit(self, states: Array, features: Array) -> Self:
        feature_count = features.shape[1]
        if feature_count > MAX_FEATURES:
            raise ValueError(
                f"the matern density takes at most {MAX_FEATURES} features, not {feature_count:,}; "
                'use features="pca"'
            )
        self.mean_ = mean = Kriging.fit(states, features)
        rows = mean.sample_rows(MAX_RESIDUALS)
        points, values = mean.points[rows], mean.values[rows]
        residuals = _compute_residuals(mean, points, values)
        regions = min(len(rows), MAX_REGIONS, MAX_COVARIANCE_VALUES // feature_count**2)
        centre_rows = sample_evenly(len(rows), regions)
        self.centres_ = points[centre_rows]
        count = max(RESIDUALS_PER_FEATURE * feature_count, 2 * len(rows) // regions, MIN_RESIDUALS)
        nearby, weights = _find_neighbourhoods(points, values, centre_rows, count)
        min_variance = 1e-12 * features.var(axis=0).mean()

        # The nearest neighbours' residuals depend on the centre's values, and would bias the score.
        outer_neighbours = slice(1 + nearby.shape[1] // 6, None)
        tuning_regions = sample_evenly(regions, TUNING_REGIONS)
        held_out_covariances = _estimate_covariances(
            residuals[nearby[tuning_regions, outer_neighbours]],
            weights[tuning_regions, outer_neighbours],
            min_variance,
        )
        shrinkage = _choose_shrinkage(
            held_out_covariances, residuals[centre_rows[tuning_regions], 0], min_variance
        )
        covariances = _estimate_covariances(residuals[nearby], weights, min_variance)
        self.whiteners_ = _compute_whiteners(covariances, shrinkage, min_variance)
        vars(self).pop("_regions", None)  # Cached for an earlier fit.
        return self

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        return self.log_likelihoods(feature[None], states)[0]

    def log_likelihoods(self, features: Array, states: Array) -> Array:
        """(n, P) The log likelihood of each of n features from each of P states."""
        table = np.empty((len(features), len(states)))
        feature_count = features.shape[1]
        for block in split_blocks(len(states), 2 * feature_count * (feature_count + len(features))):
            prediction, whiteners = self._predict(states[block])
            errors = (features[:, None] - prediction.means).swapaxes(0, 1) @ whiteners.mT
            squares = np.einsum("pnq,pnq->np", errors, errors)
            table[:, block] = _compute_student_log_density(squares, whiteners, prediction.variances)
        return table

    def moments(self, states: Array) -> tuple[Array, Array]:
        """Each feature's own mean and squared scale at (P, dims) states."""
        means, variances, _ = self.mean_.predict(states)
        regional = (np.linalg.inv(self.whiteners_) ** 2).sum(axis=2)
        return means, variances[:, None] * regional[self._regions.query(states)[1]]

    def refine(self, features: Array, poses: Array, space: PoseSpace) -> tuple[Array, Array]:
        """Optimize (n, K, p) poses by Gauss-Newton, pruning the worst after each iteration."""
        poses, scores = poses.copy(), np.full(poses.shape[:2], -np.inf)
        scans = np.arange(len(poses))[:, None]
        for kept_count in KEPT_POSE_COUNTS:
            chosen = scans, np.argsort(-scores, axis=1, kind="stable")[:, :kept_count]
            shape = chosen[1].shape
            stepped, expected = self._take_gauss_newton_step(
                np.repeat(features, shape[1], axis=0), np.concatenate(poses[chosen]), space
            )
            poses[chosen], scores[chosen] = stepped.reshape(*shape, -1), expected.reshape(shape)
        return poses, scores

    def _take_gauss_newton_step(
        self, features: Array, poses: Array, space: PoseSpace
    ) -> tuple[Array, Array]:
        """Each pose after one step, and the log likelihood that its linear model expects there."""
        states = space.to_states(poses)
        prediction, whiteners = self._predict(states, slopes=True)
        assert prediction.slopes is not None
        slopes = space.compute_tangents(poses) @ prediction.slopes @ whiteners.mT
        errors = whiteners @ (features - prediction.means)[..., None]
        normal = slopes @ slopes.mT
        damping = 1e-9 * np.trace(normal, axis1=1, axis2=2) + np.finfo(float).tiny
        normal += damping[:, None, None] * np.eye(poses.shape[1])
        steps = np.linalg.solve(normal, slopes @ errors)
        lengths = np.linalg.norm(steps, axis=1, keepdims=True)
        steps /= np.maximum(1, lengths / (MAX_STEP_SCALES * space.scale))
        squares = ((errors - slopes.mT @ steps) ** 2).sum(axis=(1, 2))
        return (
            poses + steps[..., 0] / space.lengths,
            _compute_student_log_density(squares, whiteners, prediction.variances),
        )

    @cached_property
    def _regions(self) -> KDTree:
        return KDTree(self.centres_)

    def _predict(self, states: Array, slopes: bool = False) -> tuple[Prediction, Array]:
        whiteners = self.whiteners_[self._regions.query(states)[1]]
        return self.mean_.predict(states, slopes=slopes), whiteners


def _compute_residuals(mean: Kriging, points: Array, values: Array) -> Array:
    """(N, len(LEFT_OUT_COUNTS), q) Standardized leave-out errors at the training points."""
    predictions = (
        mean.predict(points, skip=min(skip, len(points) - 1)) for skip in LEFT_OUT_COUNTS
    )
    return np.stack([(values - p.means) / np.sqrt(p.variances)[:, None] for p in predictions], 1)


def _find_neighbourhoods(
    points: Array, values: Array, centre_rows: Array, count: int
) -> tuple[Array, Array]:
    """Return weighted rows near each centre in state and in features, so not across a wall."""
    spacings, closest = KDTree(points).query(points[centre_rows], [2])
    changes = np.linalg.norm(values[closest[:, 0]] - values[centre_rows], axis=1)
    joint = np.column_stack([points / spacings.mean(), values / (changes.mean() or 1.0)])
    distances, rows = nearest(joint[centre_rows], joint, count)
    return rows, np.exp(-2 * (distances / distances[:, -1:]) ** 2)


def _estimate_covariances(residuals: Array, weights: Array, min_variance: float) -> Array:
    """(R, q, q) Robust covariances of (R, m, k, q) residuals, whose m points have (R, m) weights.

    Reweighting as in Tyler's estimator stops a few large errors from hiding the rest.
    """
    weights = np.repeat(weights, residuals.shape[2], axis=1)[..., None]
    weights /= weights.sum(axis=1, keepdims=True)
    residuals = residuals.reshape(len(residuals), -1, residuals.shape[3])
    covariances = (residuals * weights).mT @ residuals
    for _ in range(REWEIGHTING_ITERATIONS):
        whitened = residuals @ _compute_whiteners(covariances, SHRINKAGES[0], min_variance).mT
        sizes = (whitened**2).mean(axis=2, keepdims=True)
        covariances = (residuals * (weights / (0.1 + 0.9 * sizes))).mT @ residuals
    return covariances


def _choose_shrinkage(covariances: Array, held_out: Array, min_variance: float) -> float:
    """The shrinkage with which R covariances best explain their (R, q) held-out residuals."""

    def score_shrinkage(shrinkage: float) -> float:
        whiteners = _compute_whiteners(covariances, shrinkage, min_variance)
        squares = ((whiteners @ held_out[..., None]) ** 2).sum(axis=(1, 2))
        return float(_compute_student_log_density(squares, whiteners, 1.0).mean())

    return max(SHRINKAGES, key=score_shrinkage)


def _compute_whiteners(covariances: Array, shrinkage: float, min_variance: float) -> Array:
    """Return the inverse Cholesky factors of the covariances, shrunk towards isotropy."""
    feature_count = covariances.shape[1]
    level = np.trace(covariances, axis1=1, axis2=2)[:, None, None] / feature_count
    shrunk = (1 - shrinkage) * covariances + (shrinkage * level + min_variance) * np.eye(
        feature_count
    )
    return np.linalg.inv(np.linalg.cholesky(shrunk))


def _compute_student_log_density(
    squares: Array, whiteners: Array, variances: Array | float
) -> Array:
    feature_count = whiteners.shape[1]
    log_volumes = feature_count / 2 * np.log(variances) - np.log(whiteners.diagonal(0, 1, 2)).sum(
        axis=1
    )
    tails = np.log1p(squares / (variances * DEGREES_OF_FREEDOM))
    return -INVERSE_TEMPERATURE * (log_volumes + (DEGREES_OF_FREEDOM + feature_count) / 2 * tails)
