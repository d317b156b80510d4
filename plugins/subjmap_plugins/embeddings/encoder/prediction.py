"""Test by nearest neighbours whether one quantity is a function of some coordinates."""

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, sample_evenly
from subjmap_plugins.embeddings.encoder.coordinates import Coordinate, stack_configurations
from subjmap_plugins.embeddings.encoder.timeline import Timeline

MAX_ROWS = 5000
MIN_DISTINCT_FRACTION = 0.2
JITTER_DEVIATION = 0.1
NEIGHBOUR_RANKS = (1, 2, 3)


class NeighbourPredictor:
    """Predicts a sample of the rows from the rows of other folds with similar coordinates."""

    def __init__(self, coordinates: list[Coordinate], timeline: Timeline) -> None:
        configurations = stack_configurations(coordinates)
        rows = sample_evenly(len(configurations), MAX_ROWS)
        if len(np.unique(configurations[rows], axis=0)) < MIN_DISTINCT_FRACTION * len(rows):
            # Exact revisits would predict anything, from any small admixture of another coordinate.
            noise = np.random.default_rng(0).normal(0, JITTER_DEVIATION, configurations.shape)
            configurations = configurations + noise
        is_even = timeline.row_folds[rows] % 2 == 0
        halves = rows[is_even], rows[~is_even]
        self._rows = np.concatenate(halves)
        self._neighbours = np.vstack(
            [
                known[
                    KDTree(configurations[known]).query(configurations[queried], NEIGHBOUR_RANKS)[1]
                ]
                for queried, known in (halves, halves[::-1])
            ]
        )

    def measure_explained_fraction(self, targets: Array) -> float:
        """Return the R² of the (T,) or (T, k) ``targets``."""
        expected, predicted = targets[self._rows], targets[self._neighbours].mean(axis=1)
        error = np.square(predicted - expected).sum()
        return float(1 - error / (np.square(expected - expected.mean(axis=0)).sum() + 1e-30))

    def measure_phase_error_rate(self, phase: Array) -> float:
        """Return the fraction of the rows whose predicted ``phase`` is off by over 90°."""
        agreements = np.cos(phase[self._neighbours] - phase[self._rows, None]).sum(axis=1)
        return float(np.mean(agreements < 0))
