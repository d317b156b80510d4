"""The posterior distribution of a localizer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import chdtri

from subjmap.arrays import Array
from subjmap.geometry.grid import compute_cell_keys

HYPOTHESIS_RADIUS_STEPS = 0.9  # Below 1, so that adjacent grid cells are separate hypotheses.
TIE_RADIUS_STEPS = 0.05
MAX_HYPOTHESIS_COUNT = 12
MIN_PROBABILITY = 1e-4


class Hypothesis(NamedTuple):
    state: Array
    probability: float


def iterate_clusters(
    particles: Array, weights: Array, radius: float, columns: slice
) -> Iterator[Hypothesis]:
    """Split weighted particles into clusters in ``columns``, starting with the densest."""
    scaled = particles[:, columns] / radius
    # Usually one cluster holds nearly all the weight, and no search is needed. It must lie within
    # half the radius, or it could be two clusters on either side of their mean.
    near = _is_within_unit_distance(2 * scaled, 2 * weights @ scaled) * weights
    while (remaining := weights.sum()) > MIN_PROBABILITY:
        if near.sum() < 0.9 * remaining:
            cells = np.unique(compute_cell_keys(scaled, 0.5), return_inverse=True)[1]
            seed = np.bincount(cells, weights)[cells].argmax()
            near = _is_within_unit_distance(scaled, scaled[seed]) * weights
        near = _is_within_unit_distance(scaled, near @ scaled / near.sum()) * weights
        probability = float(near.sum())
        yield Hypothesis(near @ particles / probability, probability)
        weights, near = weights - near, np.zeros(1)


def _is_within_unit_distance(points: Array, centre: Array) -> Array:
    offsets = points - centre
    return np.vecdot(offsets, offsets) < 1


def compute_feature_distances(features: Array, feature: Array, rows: list[int]) -> Array:
    """Return the distances from ``feature`` to the given rows of ``features``."""
    return np.linalg.norm(features[rows] - feature, axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class Belief:
    """A localizer's belief after one observation. Later steps do not change it.

    Attributes:
        particles: (P, dims) The states that the agent may be in.
        weights: (P,) Their probabilities, given that the agent is inside the map.
        lost: Whether the latest observations do not match the belief.
        step_length: The map's step length. Particles a step apart belong to different hypotheses.
        state_tree: The map's states.
        feature_distances: Returns the distances from the latest feature to those of given rows.
        map_deviation: The standard deviation, per column, that the map itself adds.
        degrees_of_freedom: The number of independent coordinates, if fewer than the columns.
        outside_probability: The probability that the agent is outside the map.
        configuration_columns: The columns that separate hypotheses: all but the velocities.
    """

    particles: Array
    weights: Array
    lost: bool
    step_length: float
    state_tree: KDTree
    feature_distances: Callable[[list[int]], Array] | None = None
    map_deviation: float = 0.0
    degrees_of_freedom: int | None = None
    outside_probability: float = 0.0
    configuration_columns: slice = slice(None)

    @property
    def state(self) -> Array:
        """The centre of the likeliest hypothesis; never an average of several."""
        return self._best_hypothesis.state

    @property
    def confidence(self) -> float:
        """The probability of the likeliest hypothesis, against the others and "outside the map"."""
        return self.mode_probability * (1 - self.outside_probability)

    @property
    def mode_probability(self) -> float:
        """The probability of the likeliest hypothesis, given that the agent is inside the map."""
        return min(self._best_hypothesis.probability, 1.0)

    @cached_property
    def nearest(self) -> int:
        """The row of the map's states closest to ``state``; ties go by feature distance."""
        _, row = self.state_tree.query(self.state)
        if self.feature_distances is None:
            return int(row)
        tied = self.state_tree.query_ball_point(
            self.state_tree.data[row], TIE_RADIUS_STEPS * self.step_length
        )
        return tied[self.feature_distances(tied).argmin()]

    @cached_property
    def hypotheses(self) -> list[Hypothesis]:
        """The leading hypotheses, likeliest first."""
        inside_probability = 1 - self.outside_probability
        return [Hypothesis(state, inside_probability * mass) for state, mass in self._clusters]

    @cached_property
    def covariance(self) -> Array:
        """(dims, dims) The expected outer product of the error in ``state``."""
        offsets = self.particles - self.state
        return (offsets.T * self.weights) @ offsets + self.map_deviation**2 * np.eye(
            len(self.state)
        )

    @property
    def uncertainty(self) -> float:
        """The expected root mean square error of ``state``, in the map's coordinates."""
        return float(np.sqrt(np.trace(self.covariance)))

    def contains(self, state: Array, level: float = 0.95) -> bool:
        """Whether a state lies in the ellipsoid that holds the truth with probability ``level``."""
        offset = state - self.state
        floor = (1e-3 * self.step_length) ** 2 * np.eye(len(offset))
        distance = offset @ np.linalg.solve(self.covariance + floor, offset)
        return bool(distance <= chdtri(self.degrees_of_freedom or len(offset), 1 - level))

    def compute_probability_near(self, state: Array, radius: float) -> float:
        """The probability of being within ``radius`` of a state, if inside the map."""
        offsets = (self.particles - state)[:, self.configuration_columns]
        return float(self.weights @ (np.vecdot(offsets, offsets) < radius**2))

    def condition_on(self, mask: Array) -> Self:
        """The belief restricted to the particles that ``mask`` selects."""
        weights = self.weights[mask]
        return replace(self, particles=self.particles[mask], weights=weights / weights.sum())

    @cached_property
    def _best_hypothesis(self) -> Hypothesis:
        first = next(self._iterate_clusters())
        return first if first.probability > 0.5 else self._clusters[0]

    @cached_property
    def _clusters(self) -> list[Hypothesis]:
        clusters = islice(self._iterate_clusters(), MAX_HYPOTHESIS_COUNT)
        return sorted(clusters, key=lambda cluster: -cluster.probability)

    def _iterate_clusters(self) -> Iterator[Hypothesis]:
        radius = HYPOTHESIS_RADIUS_STEPS * self.step_length
        return iterate_clusters(self.particles, self.weights, radius, self.configuration_columns)

    def __repr__(self) -> str:
        return (
            f"Belief(state={self.state.round(3)}, nearest={self.nearest}, lost={self.lost}, "
            f"confidence={self.confidence:.3f}, uncertainty={self.uncertainty:.3g})"
        )
