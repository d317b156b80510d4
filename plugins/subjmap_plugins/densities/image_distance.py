"""The sensor model of Bowling (2005): the closer two observations, the closer their states."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.geometry.grid import (
    MAX_CELL_COUNT,
    compute_group_means,
    group_by_cell,
)
from subjmap.geometry.state_space import StateSpace
from subjmap.serialization.schema import MATRIX, VECTOR, Field, saved_as
from subjmap_plugins.densities.configuration import ConfigurationDensity

CENTROID_SPACING_STEPS = 0.25
BLENDED_CENTROID_COUNT = 4
CALIBRATION_CENTROID_COUNT, CALIBRATION_NEIGHBOUR_COUNT = 300, 16
BIN_WIDTH_STEPS = 0.5
WHITENING_EXPONENT = 0.65  # Broad shading would otherwise dominate the correlation.
ENERGY_FLOOR = 0.15  # Of a typical energy. Features with less are indistinguishable.
EFFECTIVE_READING_COUNT = 2.5  # Few, since successive observations share their errors.
MIN_UNEXPLAINED_VARIANCE = 1e-4
BACKGROUND_CORRELATION = 0.25  # What an observation from outside the map reaches.


@saved_as(
    "image-distance",
    version_1_keys={"step_": "step_length", "views_": "features", "likenesses_": "correlations"},
    step_length_=float,
    states_=MATRIX,
    mean_=VECTOR,
    scales_=VECTOR,
    features_=MATRIX,
    energies_=VECTOR,
    map_distances_=VECTOR,
    correlations_=VECTOR,
    state_space_=Field(StateSpace | None, default=None),
)
class ImageDistance(ConfigurationDensity):
    """Score a state by the correlation of a feature with those recorded around it.

    The fit tabulates correlation against map distance. A state is penalised where it lies too far
    from the recording for so good a match. A poor match says little, since the agent may have
    drifted in a direction that the map lacks.
    """

    def fit(self, states: Array, features: Array) -> Self:
        self.step_length_ = self._resolve_state_space(states).step_length
        states = self._select_configurations(states)
        indices, _ = group_by_cell(
            states, CENTROID_SPACING_STEPS * self.step_length_, MAX_CELL_COUNT
        )
        self.states_ = compute_group_means(states, indices)
        vars(self).pop("_tree", None)
        self.mean_, variances = features.mean(axis=0), features.var(axis=0)
        damping = (variances + 1e-3 * variances.max()) ** (WHITENING_EXPONENT / 2)
        self.scales_ = damping * np.linalg.norm(np.sqrt(variances) / damping)
        self.features_ = self._whiten(compute_group_means(features, indices))
        self.energies_ = np.vecdot(self.features_, self.features_)
        self._calibrate()
        return self

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        states = self._select_configurations(states)
        distances, indices = self._find_centroids(states, BLENDED_CENTROID_COUNT + 1)
        # A weight reaches zero as its centroid leaves the nearest few, so the blend is continuous.
        inverse_distances = 1 / (distances + 1e-6)
        weights = inverse_distances[:, :-1] - inverse_distances[:, -1:] + 1e-9
        weights /= weights.sum(axis=1, keepdims=True)
        indices = indices[:, :-1]
        blends = np.vecmat(weights, self.features_[indices])
        # Blending reduces energy, which would favour centroids over the states between.
        energies = np.vecdot(weights, self.energies_[indices])
        blends *= np.sqrt((energies + ENERGY_FLOOR) / (np.vecdot(blends, blends) + ENERGY_FLOOR))[
            :, None
        ]
        observed = _compute_correlation(blends, self._whiten(feature))
        offsets = (states - np.vecmat(weights, self.states_[indices])) / self.step_length_
        # Correlation is flat at distance zero, so squares interpolate better.
        max_correlation = np.interp(
            np.vecdot(offsets, offsets), self.map_distances_**2, self.correlations_
        )
        return _compute_log_ratio(observed, np.minimum(observed, max_correlation))

    def log_background(self, feature: Array) -> float:
        return float(_compute_log_ratio(BACKGROUND_CORRELATION, BACKGROUND_CORRELATION))

    def _calibrate(self) -> None:
        """Tabulate the mean correlation of two centroids' features, by their map distance."""
        sample = slice(None, None, len(self.states_) // CALIBRATION_CENTROID_COUNT + 1)
        distances, indices = self._find_centroids(self.states_[sample], CALIBRATION_NEIGHBOUR_COUNT)
        correlations = _compute_correlation(self.features_[indices], self.features_[sample, None])
        _, bins = np.unique(
            np.ceil(distances.ravel() / BIN_WIDTH_STEPS - 1e-3), return_inverse=True
        )
        means = compute_group_means(
            np.column_stack([distances.ravel(), correlations.ravel()]), bins
        )
        self.map_distances_ = np.append(means[:, 0], 2 * means[-1, 0] + 1)
        self.correlations_ = np.append(np.minimum.accumulate(means[:, 1]), 0)

    def _whiten(self, features: Array) -> Array:
        return (features - self.mean_) / self.scales_

    def _find_centroids(self, states: Array, count: int) -> tuple[Array, Array]:
        """Return distances in steps, and indices. On a tiny map the furthest is repeated."""
        distances, indices = self._tree.query(states, count)
        ranks = np.minimum(np.arange(count), len(self.states_) - 1)
        return distances[:, ranks] / self.step_length_, indices[:, ranks]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.states_)


def _compute_correlation(first: Array, second: Array) -> Array:
    """Image distance as a correlation, from 0 to 1. A fainter copy correlates less."""
    energy = np.maximum(np.vecdot(first, first), np.vecdot(second, second))
    return np.clip((np.vecdot(first, second) + ENERGY_FLOOR) / (energy + ENERGY_FLOOR), 0, 1)


def _compute_log_ratio(observed: Array | float, expected: Array | float) -> Array:
    """Return the Gaussian log-likelihood ratio of correlation ``expected`` to none."""
    unexplained = 1 - expected**2 + MIN_UNEXPLAINED_VARIANCE
    return (
        -EFFECTIVE_READING_COUNT
        / 2
        * (np.log(unexplained) + 2 * expected * (expected - observed) / unexplained)
    )
