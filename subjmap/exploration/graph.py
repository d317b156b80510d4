"""Counts of transitions between clusters, and shortest paths to rarely tried actions."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from subjmap.arrays import Array

MAX_QUERIES_PER_SOLVE = 20


class TransitionGraph:
    """A trial is one decision to hold a primitive in a node, and may last several steps."""

    def __init__(self, primitive_count: int) -> None:
        self._step_counts = np.zeros((1, primitive_count))
        self._trial_counts = np.zeros((1, primitive_count))
        self._node_count = 0
        self._edge_indices: dict[tuple[int, int, int], int] = {}
        self._edges = np.zeros((1, 4), np.int32)  # source, primitive, target, count
        self._costs_to_go = np.zeros(0)
        self._query_count = 0

    def add_node(self, node: int) -> None:
        self._node_count = max(self._node_count, node + 1)
        self._step_counts = _reserve_row(self._step_counts, node)
        self._trial_counts = _reserve_row(self._trial_counts, node)

    def add_step(self, source: int, primitive: int, target: int, is_new_trial: bool) -> None:
        self._step_counts[source, primitive] += 1
        self._trial_counts[source, primitive] += is_new_trial
        if target != source:
            edge = source, primitive, target
            index = self._edge_indices.setdefault(edge, len(self._edge_indices))
            self._edges = _reserve_row(self._edges, index)
            self._edges[index] = *edge, self._edges[index, 3] + 1

    def compute_costs(self, node: int, trial_cost: float) -> Array:
        """For each primitive, the minimum of travel steps + ``trial_cost`` · log(1 + trials)."""
        costs = trial_cost * np.log1p(self._trial_counts[node])
        if not costs.min():
            return costs
        self._query_count += 1
        if self._query_count <= MAX_QUERIES_PER_SOLVE and node < len(self._costs_to_go):
            cached = self._look_ahead(node, costs)
            if cached.min() <= self._costs_to_go[node] + 1:  # The frontier is still there.
                return cached
        self._solve(trial_cost)
        return self._look_ahead(node, costs)

    def _look_ahead(self, node: int, costs: Array) -> Array:
        edges = self._edges[: len(self._edge_indices)]
        edges = edges[edges[:, 0] == node]
        # Nodes that were added after the last solve are frontiers.
        costs_to_go = np.append(self._costs_to_go, 0)[
            np.minimum(edges[:, 2], len(self._costs_to_go))
        ]
        costs = costs.copy()
        np.minimum.at(costs, edges[:, 1], self._compute_lengths(edges) + costs_to_go)
        return costs

    def _compute_lengths(self, edges: Array) -> Array:
        """The steps spent per traversal of each edge, so that an unreliable edge is long."""
        return self._step_counts[edges[:, 0], edges[:, 1]] / edges[:, 3]

    def _solve(self, trial_cost: float) -> None:
        """Run Dijkstra's algorithm backwards from a sink, which each node reaches at its cost."""
        sink, edges = self._node_count, self._edges[: len(self._edge_indices)]
        # The offset keeps zero costs as explicit edges.
        final_costs = trial_cost * np.log1p(self._trial_counts[:sink].min(axis=1)) + 1e-6
        targets = np.concatenate([edges[:, 2], np.full(sink, sink)])
        order = np.argsort(targets, kind="stable")
        # Built from index pointers, because the other constructors would sum parallel edges.
        reversed_graph = csr_array(
            (
                np.concatenate([self._compute_lengths(edges), final_costs])[order],
                np.concatenate([edges[:, 0], np.arange(sink, dtype=np.int32)])[order],
                np.searchsorted(targets[order], np.arange(sink + 2)).astype(np.int32),
            ),
            shape=(sink + 1, sink + 1),
        )
        self._costs_to_go = dijkstra(reversed_graph, indices=sink)[:sink]
        self._query_count = 0


def _reserve_row(array: Array, index: int) -> Array:
    """Return ``array``, extended with zeros if it has no row ``index``."""
    return array if index < len(array) else np.pad(array, ((0, 2 * index + 1 - len(array)), (0, 0)))
