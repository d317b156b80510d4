"""A Gaussian process with a Matérn kernel, conditioned on each query's nearest points only."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, sample_evenly, split_blocks
from subjmap.components.encoder import evaluate_matern_kernel
from subjmap.geometry.grid import compute_group_means
from subjmap.serialization.schema import MATRIX, saved_as

NEIGHBOUR_COUNT = 12
TREND_VARIANCE = 10.0  # Of a local linear trend, which removes bias at the boundary.
# Candidate length scales, in radii of a neighbourhood, and variances of noise against signal.
LENGTH_SCALE_RADII = (0.5, 2.0)
NUGGETS = (1e-4, 1e-3, 1e-2, 1e-1)
TUNING_ROWS = 300
# States closer than this fraction of their extent are merged.
MERGE_EXTENT_FRACTION = 1e-6


class Prediction(NamedTuple):
    """At P states: (P, q) means, (P,) relative variances, and (P, dims, q) slopes if asked for."""

    means: Array
    variances: Array
    slopes: Array | None


@saved_as(
    "kriging", version_1_tag="Kriging", points=MATRIX, values=MATRIX, length=float, nugget=float
)
@dataclass(frozen=True, eq=False)
class Kriging:
    """Interpolates values between points, at a cost per query that hardly grows with their number.

    Attributes:
        points: (N, dims) Distinct states.
        values: (N, q) The mean features at each.
        length: The kernel's length scale.
        nugget: The variance of the noise, relative to that of the signal.
    """

    points: Array
    values: Array
    length: float = 1.0
    nugget: float = NUGGETS[-1]

    @classmethod
    def fit(cls, states: Array, features: Array) -> Kriging:
        """Choose the length and nugget that best predict points which are left out."""
        untuned = cls(*_merge_duplicate_states(states, features))
        if len(untuned.points) < 2:
            raise ValueError(
                f"all {len(states):,} states are equal; fit requires 2 distinct states"
            )
        rows = untuned.sample_rows(TUNING_ROWS)
        distances, neighbours = untuned.find_neighbours(untuned.points[rows], skip=1)
        radius = float(np.median(distances[:, -1]))

        def compute_error(candidate: Kriging) -> float:
            means = candidate._predict(untuned.points[rows], neighbours, False).means
            return float(np.linalg.norm(means - untuned.values[rows], axis=1).mean())

        settings = product(LENGTH_SCALE_RADII, NUGGETS)
        return min(
            (replace(untuned, length=radius * s, nugget=n) for s, n in settings), key=compute_error
        )

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points)

    def sample_rows(self, count: int) -> Array:
        """Return at most ``count`` rows, stratified by the k-d tree."""
        return self.tree.indices[sample_evenly(len(self.points), count)]

    def find_neighbours(self, states: Array, skip: int = 0) -> tuple[Array, Array]:
        ranks = np.arange(skip, min(skip + NEIGHBOUR_COUNT, len(self.points))) + 1
        return self.tree.query(states, ranks)

    def predict(self, states: Array, *, slopes: bool = False, skip: int = 0) -> Prediction:
        """Predict at (P, dims) states. ``skip=1`` leaves each state's own point out."""
        # Small blocks stay in the processor's cache.
        parts = [
            self._predict(states[block], self.find_neighbours(states[block], skip)[1], slopes)
            for block in split_blocks(
                len(states), 16 * NEIGHBOUR_COUNT * (NEIGHBOUR_COUNT + self.values.shape[1])
            )
        ]
        means, variances, gradients = zip(*parts, strict=True)
        return Prediction(
            np.concatenate(means),
            np.concatenate(variances),
            np.concatenate(gradients) if slopes else None,
        )

    def _predict(self, states: Array, neighbours: Array, slopes: bool) -> Prediction:
        offsets = (self.points[neighbours] - states[:, None]) / self.length
        squares = np.einsum("pkd,pkd->pk", offsets, offsets)
        products = offsets @ offsets.mT
        pair_squares = np.abs(squares[:, :, None] + squares[:, None] - 2 * products)
        gram = (
            evaluate_matern_kernel(pair_squares)
            + TREND_VARIANCE * (1 + products)
            + self.nugget * np.eye(neighbours.shape[1])
        )
        targets = evaluate_matern_kernel(squares)[..., None] + TREND_VARIANCE
        if slopes:
            distances = np.sqrt(squares)[..., None]
            gradients = offsets * (np.exp(-distances) + TREND_VARIANCE) / self.length
            targets = np.concatenate([targets, gradients], axis=2)
        weights = np.linalg.solve(gram, targets)
        values = self.values[neighbours]
        local_mean = values.mean(axis=1)
        estimates = weights.mT @ values - weights.sum(axis=1)[..., None] * local_mean[:, None]
        explained = np.einsum("pk,pk->p", weights[..., 0], targets[..., 0])
        variances = np.maximum(1 + TREND_VARIANCE - explained, 0) + self.nugget
        return Prediction(
            local_mean + estimates[:, 0], variances, estimates[:, 1:] if slopes else None
        )


def _merge_duplicate_states(states: Array, features: Array) -> tuple[Array, Array]:
    """Average exact revisits, which would otherwise predict each other perfectly."""
    cell = MERGE_EXTENT_FRACTION * (np.ptp(states, axis=0).max() or 1.0)
    _, first, groups = np.unique(
        np.rint((states - states[0]) / cell),
        axis=0,
        return_index=True,
        return_inverse=True,
    )
    return states[first], compute_group_means(features.astype(np.float64, copy=False), groups)
