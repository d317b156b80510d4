"""Exploration without a map: go to the nearest cluster of observations with an untried action."""

from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap.collection.explorer import MAX_STALL_CHANGE_FRACTION, NOISE_FLOOR_FACTOR
from subjmap.exploration.clustering import Clustering, pool_observation
from subjmap.exploration.graph import TransitionGraph

MIN_CLUSTERING_ROWS = 50
INITIAL_HOLD_PROBABILITY = 0.8  # of the random walk before the first clustering
RECLUSTERING_GROWTH = 1.3
MAX_CLUSTERS = 4000
ROWS_PER_CLUSTER = 12
ROWS_PER_EXACT_CLUSTER = 2  # where observations repeat exactly
MIN_REPEATED_FRACTION = 0.05
# A dwell is the mean number of steps between changes of cluster.
TRIAL_COST_DWELLS = 25
SWITCH_COST_DWELLS = 1.0
MAX_HOLD_DWELLS = 8
RANDOM_ACTION_PROBABILITY = 0.02


class Row(NamedTuple):
    """A pooled observation, and the row and primitive that led to it: -1 after a reset."""

    vector: Array
    previous: int
    primitive: int
    terminated: bool


class GraphStrategy:
    """The history of all sub-environments, and its graph, which is updated when it is queried."""

    def __init__(self, primitive_count: int, rng: np.random.Generator) -> None:
        self._primitive_count = primitive_count
        self._rng = rng
        self._rows: list[Row] = []
        self._step_count = 0
        self._reclustering_step = MIN_CLUSTERING_ROWS
        self._nodes: list[int] = []
        self._hold_counts: list[int] = []  # steps of the trial in progress at each row

    def append(self, observation: Array, previous: int, primitive: int, terminated: bool) -> int:
        """Record an observation, and return the index of its row."""
        self._rows.append(Row(pool_observation(observation), previous, primitive, terminated))
        self._step_count += previous >= 0
        return len(self._rows) - 1

    def choose_primitive(self, index: int) -> int:
        """Return the primitive to execute after row ``index``."""
        row = self._rows[index]
        if self._step_count < MIN_CLUSTERING_ROWS:
            is_held = row.previous >= 0 and self._rng.random() < INITIAL_HOLD_PROBABILITY
            return row.primitive if is_held else int(self._rng.integers(self._primitive_count))
        self._update_graph()
        if self._hold_counts[index]:
            return row.primitive
        if self._rng.random() < RANDOM_ACTION_PROBABILITY:  # Escapes cycles due to aliasing.
            return int(self._rng.integers(self._primitive_count))
        costs = self._graph.compute_costs(self._nodes[index], TRIAL_COST_DWELLS * self._dwell_steps)
        costs = costs + self._rng.uniform(0, 0.5, len(costs))
        if row.previous >= 0 and self._nodes[index] != self._nodes[row.previous]:
            costs[row.primitive] -= SWITCH_COST_DWELLS * self._dwell_steps
        return int(costs.argmin())

    def _update_graph(self) -> None:
        if self._step_count >= self._reclustering_step:
            self._recluster()
        for row in self._rows[len(self._nodes) :]:
            self._add_row(row, self._clustering.assign(row.vector))

    def _recluster(self) -> None:
        """Start again with more clusters, so that the resolution grows with the experience."""
        vectors = np.array([row.vector for row in self._rows])
        pairs = np.array(
            [(row.previous, i) for i, row in enumerate(self._rows) if row.previous >= 0]
        )
        changes = np.linalg.norm(vectors[pairs[:, 1]] - vectors[pairs[:, 0]], axis=1)
        self._stall_threshold = min(
            NOISE_FLOOR_FACTOR * changes.min(), MAX_STALL_CHANGE_FRACTION * changes.mean()
        )
        is_exact = measure_repeated_fraction(vectors[pairs[changes > 0, 1]]) > MIN_REPEATED_FRACTION
        count = len(vectors) // (ROWS_PER_EXACT_CLUSTER if is_exact else ROWS_PER_CLUSTER)
        self._clustering = Clustering(vectors, pairs, min(count, MAX_CLUSTERS))
        labels = self._clustering.labels
        has_moved = changes > self._stall_threshold
        exit_count = np.count_nonzero(labels[pairs[:, 0]] != labels[pairs[:, 1]])
        self._dwell_steps = max(1.0, has_moved.sum() / max(exit_count, 1))
        self._graph = TransitionGraph(self._primitive_count)
        self._nodes, self._hold_counts = [], []
        for row, label in zip(self._rows, labels.tolist(), strict=True):
            self._add_row(row, label)
        self._reclustering_step = int(RECLUSTERING_GROWTH * self._step_count) + MIN_CLUSTERING_ROWS

    def _add_row(self, row: Row, node: int) -> None:
        self._graph.add_node(node)
        hold_count = 0
        if row.previous >= 0:
            before, source = self._rows[row.previous], self._nodes[row.previous]
            held = self._hold_counts[row.previous] if before.primitive == row.primitive else 0
            # Nothing can be tried in a terminal state, so no edge leads to one.
            target = source if row.terminated else node
            self._graph.add_step(source, row.primitive, target, is_new_trial=not held)
            is_stalled = np.linalg.norm(row.vector - before.vector) <= self._stall_threshold
            if node == source and not is_stalled and held < MAX_HOLD_DWELLS * self._dwell_steps:
                hold_count = held + 1
        self._nodes.append(node)
        self._hold_counts.append(hold_count)


def measure_repeated_fraction(observations: Array) -> float:
    """The fraction of ``observations`` that are identical to an earlier one."""
    distinct_count = len({hash(observation.tobytes()) for observation in observations})
    return 1 - distinct_count / max(len(observations), 1)
