"""Basis functions of the feature vector: Nyström features of a Matérn kernel, and linear terms."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.linalg.blas import strmm
from scipy.spatial.distance import pdist

from subjmap.arrays import Array, split_blocks
from subjmap.components.encoder import compute_squared_distances, evaluate_matern_kernel
from subjmap_plugins.sampling import add_farthest_rows

MAX_LINEAR_COUNT = 48
MIN_ROWS_PER_LANDMARK = 3
KMEANS_ROWS = 8000
KMEANS_ITERATIONS = 2
LENGTH_SCALE_MEDIANS = 0.6  # in median distances between landmarks
KERNEL_JITTER = 1e-4
OUTLYING_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class KernelBasis:
    """Functions that are orthonormal in the kernel's norm, so that a ridge favours smoothness."""

    feature_mean: Array
    projection: Array
    landmarks: Array
    whitening: Array

    @classmethod
    def fit(cls, features: Array, projection: Array, landmark_count: int) -> Self:
        """Choose landmarks and a length scale for the inputs ``features @ projection``."""
        feature_mean = features.mean(axis=0)
        inputs = (features[:: 1 + len(features) // KMEANS_ROWS] - feature_mean) @ projection
        count = min(landmark_count, max(len(inputs) // MIN_ROWS_PER_LANDMARK, 2))
        landmarks = _cluster_inputs(inputs, count)
        length_scale = (
            LENGTH_SCALE_MEDIANS * np.median(pdist(landmarks)) if len(landmarks) > 1 else 1
        )
        landmarks /= length_scale
        kernel = evaluate_matern_kernel(_measure_squared_distances(landmarks, landmarks))
        factor = scipy.linalg.cholesky(kernel + KERNEL_JITTER * np.eye(len(landmarks)))
        whitening = scipy.linalg.lapack.dtrtri(factor)[0]
        return cls(feature_mean, projection / length_scale, landmarks, whitening)

    def evaluate(self, features: Array) -> Array:
        """Return the (T, M + m) values of the functions, in single precision."""
        count = len(self.landmarks)
        values = np.empty(
            (len(features), count + min(self.projection.shape[1], MAX_LINEAR_COUNT)),
            dtype=np.float32,
        )
        landmarks = self.landmarks.astype(np.float32)
        whitening = np.asfortranarray(self.whitening, dtype=np.float32)
        for block in split_blocks(len(features), 32 * count):
            inputs = ((features[block] - self.feature_mean) @ self.projection).astype(np.float32)
            kernel = evaluate_matern_kernel(_measure_squared_distances(inputs, landmarks))
            values[block, :count] = strmm(1.0, whitening, kernel.T, trans_a=1, overwrite_b=1).T
            values[block, count:] = inputs[:, :MAX_LINEAR_COUNT]
        return values

    def split_weights(self, weights: Array) -> tuple[Array, Array]:
        """Convert weights of the functions to weights of the kernel columns and of the inputs."""
        count = len(self.landmarks)
        padding = self.projection.shape[1] - len(weights[count:])
        return self.whitening @ weights[:count], np.pad(weights[count:], [(0, padding), (0, 0)])


def _measure_squared_distances(points: Array, landmarks: Array) -> Array:
    return compute_squared_distances(points, landmarks, np.vecdot(landmarks, landmarks))


def _cluster_inputs(inputs: Array, count: int) -> Array:
    """Run k-means from rows evenly spaced in time and from outlying rows; drop empty clusters."""
    single = inputs.astype(np.float32)
    outlying_count = int(OUTLYING_FRACTION * count)
    rows = np.linspace(0, len(inputs) - 1, count - outlying_count).astype(int)
    centroids = inputs[add_farthest_rows(single, rows, outlying_count)]
    for _ in range(KMEANS_ITERATIONS):
        labels = _measure_squared_distances(single, centroids.astype(np.float32)).argmin(axis=1)
        _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        averaging = scipy.sparse.csr_array((1 / sizes[labels], (labels, np.arange(len(labels)))))
        centroids = averaging @ inputs
    return centroids
