"""A learned function from feature vectors to configurations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from subjmap.arrays import Array, split_blocks
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as


def compute_squared_distances(points: Array, landmarks: Array, squared_norms: Array) -> Array:
    """Return the (..., M) squared distances to ``landmarks``, whose ``squared_norms`` are given."""
    squared = points @ landmarks.T
    squared *= -2
    squared += squared_norms
    squared += np.vecdot(points, points)[..., None]
    return np.maximum(squared, 0, out=squared)


def evaluate_matern_kernel(squared_distances: Array) -> Array:
    """Return the Matérn 3/2 kernel (1 + d) exp(-d), for distances d in length scales."""
    distances = np.sqrt(squared_distances)
    return (1 + distances) * np.exp(-distances)


@saved_as(
    "encoder",
    feature_mean=VECTOR,
    projection=MATRIX,
    landmarks=MATRIX,
    weights=MATRIX,
    linear_weights=MATRIX,
    offset=VECTOR,
    angle_radii=tuple,
    error=VECTOR,
    novelty_distance=float,
    is_discrete=bool,
)
@dataclass(frozen=True, eq=False)
class Encoder:
    """Kernel regression from features to configurations: positions, then (r cos, r sin) pairs.

    With ``z = (features - feature_mean) @ projection``, a configuration, in steps, is
    ``kernel(z, landmarks) @ weights + z @ linear_weights + offset``, with each pair then scaled to
    its radius. A discrete encoder returns the row of ``weights`` of the nearest landmark.

    Attributes:
        feature_mean: (q,)
        projection: (q, m) Maps features to the kernel's input, in length scales.
        landmarks: (M, m) The kernel's centres; if discrete, every distinct observation.
        weights: (M, c) For c configuration columns.
        linear_weights: (m, c)
        offset: (c,)
        angle_radii: The radius of each (cos, sin) pair; the pairs are the last columns.
        error: (c,) The cross-validated standard deviation of each column's error. Both columns
            of a pair hold the error along the circle, as an arc length.
        novelty_distance: The distance to the nearest landmark at which novelty is 1.
        is_discrete: Whether the encoder is a lookup table.
    """

    feature_mean: Array
    projection: Array
    landmarks: Array
    weights: Array
    linear_weights: Array
    offset: Array
    angle_radii: tuple[float, ...]
    error: Array
    novelty_distance: float
    is_discrete: bool = False

    def encode(self, features: Array) -> Array:
        """Return the (N, c) configurations of (N, q) features."""
        return self.encode_with_novelty(features)[0]

    def encode_with_novelty(self, features: Array) -> tuple[Array, Array]:
        """Return the results of ``encode`` and ``measure_novelty``, for (N, q) or (q,) features."""
        if features.ndim == 1:
            return self._evaluate(self._project(features))
        configurations = np.empty((len(features), len(self.offset)))
        novelties = np.empty(len(features))
        for block in split_blocks(len(features), len(self.landmarks)):
            configurations[block], novelties[block] = self._evaluate(self._project(features[block]))
        return configurations, novelties

    def measure_novelty(self, features: Array) -> Array:
        """Return the (N,) distances to the nearest landmark, in units of ``novelty_distance``.

        About 99.5% of the observations of the mapped environment score at most 1. If the encoder
        is discrete, a recorded observation scores about 0 and any other more than 1.
        """
        return self.encode_with_novelty(features)[1]

    def match_landmark(self, feature: Array) -> tuple[Array, float]:
        """Return the nearest landmark's configuration, and the steps that separate ``feature``.

        The steps are the distance to the landmark over the change that one step causes there.
        """
        inputs = self._project(feature)
        index = self._find_landmark(inputs)
        configurations, step_changes = self._landmark_table
        distance = np.linalg.norm(inputs - self.landmarks[index])
        return configurations[index].copy(), float(distance / step_changes[index])

    def estimate_separation(self, reference: Array, feature: Array) -> float:
        """Return the steps of motion that would change ``reference`` as much as ``feature`` does.

        If it is far more than their configurations differ, a distractor has displaced one of them.
        """
        inputs = self._project(reference)
        step_change = self._landmark_table[1][self._find_landmark(inputs)]
        return float(np.linalg.norm(self._project(feature) - inputs) / step_change)

    def _find_landmark(self, inputs: Array) -> int:
        return int(compute_squared_distances(inputs, self.landmarks, self._squared_norms).argmin())

    def _project(self, features: Array) -> Array:
        return (features - self.feature_mean) @ self.projection

    def _evaluate(self, inputs: Array) -> tuple[Array, Array]:
        squared = compute_squared_distances(inputs, self.landmarks, self._squared_norms)
        if self.is_discrete:
            configurations = self.weights[squared.argmin(axis=-1)] + self.offset
        else:
            kernel = evaluate_matern_kernel(squared)
            configurations = kernel @ self.weights + inputs @ self.linear_weights + self.offset
        if self.angle_radii:
            pairs = configurations[..., -2 * len(self.angle_radii) :].view(complex)
            np.multiply(np.sign(pairs), self.angle_radii, out=pairs)
        return configurations, np.minimum.reduce(squared, axis=-1) ** 0.5 / self.novelty_distance

    @cached_property
    def _squared_norms(self) -> Array:
        return np.vecdot(self.landmarks, self.landmarks)

    @cached_property
    def _landmark_table(self) -> tuple[Array, Array]:
        """Each landmark's configuration, and the change of the kernel's input per step there."""
        configurations = self._evaluate(self.landmarks)[0]
        steps = cdist(configurations, configurations)
        # Between landmarks less than a step apart, noise would pass for motion.
        distances = np.where(steps < 1, np.inf, cdist(self.landmarks, self.landmarks))
        nearest = np.arange(len(steps)), distances.argmin(axis=1)
        changes = distances[nearest] / np.maximum(steps[nearest], 1)
        return configurations, np.where(np.isfinite(changes), changes, self.novelty_distance)
