"""Group observations into graph nodes, under a metric in which a step has about unit length."""

import numpy as np
import scipy.linalg

from subjmap.arrays import Array, sample_evenly

MAX_POOLED_VALUES = 512
MAX_FEATURES = 24
MAX_COVARIANCE_ROWS = 3000
SHRINKAGE = 0.1  # of each value's own increment variance
RIDGE = 1e-3  # of the mean increment variance
DUPLICATE_TOLERANCE = 1e-9  # squared distance, relative to the largest squared norm


def pool_observation(observation: Array) -> Array:
    """Sum adjacent values along the longest axis until at most ``MAX_POOLED_VALUES`` remain."""
    values = np.asarray(observation, float)
    while values.size > MAX_POOLED_VALUES:
        axis = int(np.argmax(values.shape))
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], 2), axis=axis)
    return values.ravel()


def select_farthest_points(points: Array, count: int, first: int = 0) -> tuple[Array, Array, float]:
    """Return at most ``count`` centre indices, each point's nearest centre, and the radius."""
    norms = np.einsum("ij,ij->i", points, points)
    tolerance = DUPLICATE_TOLERANCE * norms.max()
    squared_distances = np.full(len(points), np.inf)
    labels = np.zeros(len(points), int)
    centres: list[int] = []
    index = first
    while len(centres) < count and squared_distances[index] > tolerance:
        to_centre = norms + norms[index] - 2 * (points @ points[index])
        labels[to_centre < squared_distances] = len(centres)
        np.minimum(squared_distances, to_centre, out=squared_distances)
        centres.append(index)
        index = int(squared_distances.argmax())
    return np.array(centres), labels, float(np.sqrt(max(squared_distances[index], tolerance)))


class Clustering:
    """Covers the slow features of pooled observations with balls of equal radius.

    Args:
        vectors: (T, n) pooled observations.
        pairs: (m, 2) indices of consecutive observations.
        count: The maximum number of initial clusters.

    Attributes:
        labels: The cluster of each of ``vectors``.
    """

    def __init__(self, vectors: Array, pairs: Array, count: int) -> None:
        self._mean = vectors.mean(axis=0)
        before, after = vectors[pairs[sample_evenly(len(pairs), MAX_COVARIANCE_ROWS)].T]
        self._projection = _fit_slow_features(after - self._mean, after - before)
        features = (vectors - self._mean) @ self._projection
        points, inverse = np.unique(features, axis=0, return_inverse=True)
        centres, labels, self._radius = select_farthest_points(points, count)
        self.labels = labels[inverse]
        self._centres = points[centres]
        self._norms = np.square(self._centres).sum(axis=1)

    def assign(self, vector: Array) -> int:
        """Return the cluster of a pooled observation, which is new if no ball contains it."""
        point = (vector - self._mean) @ self._projection
        nearest = int((self._norms - 2 * (self._centres @ point)).argmin())
        if np.linalg.norm(self._centres[nearest] - point) <= self._radius:
            return nearest
        self._centres = np.vstack([self._centres, point])
        self._norms = np.append(self._norms, point @ point)
        return len(self._centres) - 1


def _fit_slow_features(deviations: Array, increments: Array) -> Array:
    """Linear slow feature analysis, scaled so that each feature's increments have variance 1."""
    scatter = increments.T @ increments
    variances = np.diag(scatter)
    scatter = scatter + np.diag(SHRINKAGE * variances + (RIDGE * variances.mean() or 1.0))
    size = len(scatter)
    indices = [max(size - MAX_FEATURES, 0), size - 1]
    _, directions = scipy.linalg.eigh(deviations.T @ deviations, scatter, subset_by_index=indices)
    return directions * np.sqrt(len(increments))
