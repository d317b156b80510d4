"""Feature distances between rows, absolute and relative to the distance of one step."""

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.errors import NoMapError
from subjmap.neighbours import nearest

ROUNDING_FRACTION = 1e-4  # of the largest step distance; covers float32 rounding
MATCH_COUNT = 4
NOISE_VARIANCE_FRACTION = 0.8  # of the minimum squared distance between observations
SATURATION_STEPS = 1.2  # feature distance carries no information beyond this
MAX_MATCH_STEPS = 0.75  # for a single pair of observations
MAX_MEAN_MATCH_STEPS = 0.88  # for the mean of many pairs


def is_within_one_step(ratios: Array, counts: Array) -> Array:
    """Whether states are under one step apart, given ``ratios`` averaged over ``counts`` pairs."""
    thresholds = np.minimum(
        1 - (1 - MAX_MATCH_STEPS) / np.sqrt(np.maximum(counts, 1)), MAX_MEAN_MATCH_STEPS
    )
    return (counts > 0) & (ratios < thresholds)


class FeatureDistances:
    """Distance statistics of a recording's features.

    Attributes:
        step_distances: (n,) The feature distance of each transition.
        matches: (T, k) Each row's nearest rows, including itself, at ``match_distances``.
        min_distance: The minimum distance between two rows, which bounds the sensor noise.
        noise_free: Whether revisits have identical observations.
    """

    def __init__(self, features: Array, transitions: Transitions) -> None:
        self.features, self.transitions = features, transitions
        self.step_distances = self.compute_distances(transitions.source, transitions.target)
        if not self.step_distances.any():
            raise NoMapError(
                f"none of the {len(self.step_distances):,} transitions changes the observation; "
                "fit requires at least 1 that does"
            )
        self.rounding_tolerance = ROUNDING_FRACTION * self.step_distances.max()
        self.match_distances, self.matches = nearest(features, features, MATCH_COUNT + 1)
        self.min_distance = float(self.match_distances[:, 1].min())
        self.upper_quartile_step = np.quantile(
            self.step_distances[self.step_distances > self.rounding_tolerance], 0.75
        )
        self.noise_free = self.has_repeated_observations(
            self.step_distances <= self.rounding_tolerance, self.rounding_tolerance
        )

    def compute_distances(self, first: Array, second: Array) -> Array:
        return np.linalg.norm(self.features[first] - self.features[second], axis=1)

    def subtract_noise(self, distances: Array) -> Array:
        """Return ``distances`` with the estimated sensor noise variance removed."""
        return np.sqrt(
            np.maximum(
                distances**2 - NOISE_VARIANCE_FRACTION * self.min_distance**2,
                self.rounding_tolerance**2,
            )
        )

    def compute_step_ratios(self, first: Array, second: Array, blocked: Array) -> Array:
        """Return denoised distances between rows, relative to the minimum step at either."""
        distances, steps = (
            self.compute_distances(first, second),
            self.compute_min_step_distances(blocked),
        )
        ratios = self.subtract_noise(distances) / self.subtract_noise(
            np.minimum(steps[first], steps[second])
        )
        return np.minimum(ratios, SATURATION_STEPS)

    def compute_min_step_distances(self, blocked: Array) -> Array:
        """Return the (T,) minimum feature distance of an unblocked move to or from each row."""
        transitions = self.transitions
        starts_visit = np.ones(transitions.rows, dtype=int)
        starts_visit[transitions.target[blocked]] = 0
        visit_indices = np.cumsum(starts_visit) - 1  # Blocked moves do not end a visit.
        min_distances = np.full(transitions.rows, self.step_distances.max())
        for rows in (transitions.source, transitions.target):
            np.minimum.at(
                min_distances, visit_indices[rows[~blocked]], self.step_distances[~blocked]
            )
        return np.maximum(min_distances[visit_indices], self.rounding_tolerance)

    def has_repeated_observations(self, stationary: Array, noise_threshold: float) -> bool:
        """Whether more observations repeat than collisions and a fixed start explain."""
        repeated = np.count_nonzero(self.match_distances[:, 1] <= noise_threshold)
        episodes = len(self.transitions.starts)
        return bool(repeated > 2 * np.count_nonzero(stationary) + (episodes if episodes > 1 else 0))

    def pair_consecutive_moves(self, blocked: Array) -> tuple[Array, Array]:
        """Return each unblocked move and the next unblocked move of its episode."""
        unblocked = np.flatnonzero(~blocked)
        episode = self.transitions.episode[self.transitions.source[unblocked]]
        same_episode = episode[:-1] == episode[1:]
        return unblocked[:-1][same_episode], unblocked[1:][same_episode]


def compute_group_medians(values: Array, groups: Array) -> Array:
    """Replace each value by the median of its group."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    ordered, starts = values[np.lexsort([values, group])], np.cumsum(sizes) - sizes
    return (ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2])[group] / 2
