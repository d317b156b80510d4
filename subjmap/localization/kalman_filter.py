"""A sigma-point Kalman filter that is robust to contacts, outliers and teleports."""

import math

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf

from subjmap.arrays import Array
from subjmap.components.measurement import GaussianDynamics
from subjmap.geometry.coordinates import Coordinates

# Each update weighs these explanations of the innovation, and merges their posteriors.
NOMINAL, NOISY, OUTLIER, MODEL_ERROR, CONTACT, JUMP = range(6)
PRIORS = [0.85, 0.06, 0.004, 0.06, 0.025, 0.001]
PERSISTS = [True, True, False, True, True, False]
NOISY_VARIANCE_FACTOR = 9.0
MODEL_ERROR_VARIANCE_FACTOR = 16.0
OUTLIER_STEPS = 5.0
ADAPTATION_STEPS = 8


class KalmanFilter:
    """A Gaussian over minimal coordinates, updated by ``predict`` and ``update`` in turn.

    Args:
        step: The length of a typical step.
        extent: The diameter of the map.

    Attributes:
        mean: (N,) Configuration coordinates, then any velocities.
        covariance: (N, N)
        responsibilities: The posterior probability of each explanation at the last update.
    """

    def __init__(
        self, model: GaussianDynamics, coordinates: Coordinates, step: float, extent: float
    ) -> None:
        self._model, self._coordinates = model, coordinates
        count = coordinates.count
        size = count + coordinates.velocity_count
        force = np.tile(np.eye(count), (size // count, 1))  # It changes x and v alike.
        self._process_noise = force * model.process_variances_ @ force.T
        self._move_noise = force * model.move_variances_ @ force.T
        self._prior_variances = np.r_[np.full(count, extent**2), 2 * model.move_variances_][:size]
        self._disturbances = np.zeros((len(PRIORS), size, size))
        self._disturbances[MODEL_ERROR] = MODEL_ERROR_VARIANCE_FACTOR * self._process_noise
        self._disturbances[CONTACT] = self._move_noise
        self._disturbances[JUMP] = np.diag(self._prior_variances)
        self._noise_shapes = np.tile(np.eye(count), (len(PRIORS), 1, 1))
        self._noise_shapes[NOISY] *= NOISY_VARIANCE_FACTOR
        self._outlier_noise = np.zeros_like(self._noise_shapes)
        self._outlier_noise[OUTLIER] = (OUTLIER_STEPS * step) ** 2 * np.eye(count)
        self._noises_key, self._noises = b"", self._outlier_noise
        self._stacked_identities = np.tile(np.eye(count), (len(PRIORS), 1))
        self._block_sums = np.eye(len(PRIORS)).repeat(count, axis=0)
        self._blocks = self._block_sums @ self._block_sums.T
        self._block_indices = np.flatnonzero(self._blocks)
        self._jitter = (1e-5 * step) ** 2 * np.eye(size)
        self._sigma_pattern = np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        self.reset(np.zeros(count), np.zeros(count))

    def reset(self, position: Array, errors: Array) -> None:
        """Start from one measured configuration, with an unknown velocity."""
        variances = self._prior_variances.copy()
        variances[: len(position)] = self._get_measurement_variances(errors)
        self.mean = np.append(position, np.zeros(self._coordinates.velocity_count))
        self.covariance = np.diag(variances)
        self.responsibilities = self._recent = PRIORS

    def predict(self, action: Array, *, is_action_known: bool = True) -> None:
        spread = dpotrf(self.covariance + self._jitter)[0]  # Cholesky, without NumPy's overhead.
        points = self._model.advance(self.mean + self._sigma_pattern @ spread, action)
        self.mean, offsets = points[0], points[1:] - points[0]
        self.covariance = offsets.T @ offsets / 2 + self._process_noise
        if not is_action_known:
            self.covariance += self._move_noise

    def update(self, position: Array, errors: Array) -> None:
        count = len(position)
        innovation = self._coordinates.subtract(position, self.mean[:count])
        priors = self.covariance + self._disturbances
        totals = priors[:, :count, :count] + self._get_noises(errors)
        # One factorization of a block-diagonal matrix serves every explanation.
        self._blocks.put(self._block_indices, totals)
        factor, precisions, _ = dposv(self._blocks, self._stacked_identities)
        precisions = precisions.reshape(totals.shape)
        scaled = precisions @ innovation
        log_scales = np.log(factor.diagonal()) @ self._block_sums
        scores = (scaled @ innovation * -0.5 - log_scales).tolist()
        weights = self._weigh_explanations(scores)

        cross = priors[:, :, :count]
        corrections = np.matvec(cross, scaled)
        correction = weights @ corrections
        offsets = (corrections - correction)[:, :, None]
        self.mean = self.mean + correction
        self.covariance = (
            priors - cross @ precisions @ cross.mT + offsets * offsets.mT
        ).T @ weights

    def _weigh_explanations(self, log_likelihoods: list[float]) -> Array:
        """Return the posterior probabilities. For six values, floats are faster than arrays."""
        # Contacts and poorly encoded regions persist, so recent explanations are more probable.
        best, rows = max(log_likelihoods), (PRIORS, PERSISTS, self._recent, log_likelihoods)
        weights = [
            (prior + persists * recent) * math.exp(score - best)
            for prior, persists, recent, score in zip(*rows, strict=True)
        ]
        total = sum(weights)
        self.responsibilities = weights = [weight / total for weight in weights]
        self._recent = [
            recent + (weight - recent) / ADAPTATION_STEPS
            for recent, weight in zip(self._recent, weights, strict=True)
        ]
        return np.array(weights)

    def _get_noises(self, errors: Array) -> Array:
        """Each explanation's measurement covariance. Inside the map, ``errors`` is constant."""
        if (key := errors.tobytes()) != self._noises_key:
            variances = self._get_measurement_variances(errors)
            self._noises_key = key
            self._noises = self._noise_shapes * variances + self._outlier_noise
        return self._noises

    def _get_measurement_variances(self, errors: Array) -> Array:
        return np.maximum(self._model.measurement_variances_, errors**2)
