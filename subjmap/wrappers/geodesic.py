"""Shortest-path distances through the recorded free space."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, eye_array, vstack
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.geometry.grid import MAX_CELL_COUNT, compute_group_means, group_by_cell

CELL_STEPS = 0.5
ROWS_PER_CELL = 8  # Sparser cells lack edges to their neighbours, which lengthens paths.
MIN_CELL_COUNT = 100
MAX_EDGE_RATIO = 2.0  # Of the 90th percentile of step lengths. Longer steps are resets or outliers.
MAX_FREE_ODDS = 1.0  # Of a collision, along a segment that counts as free.
QUERY_NODE_COUNT = 16

type CollisionOdds = Callable[[Array, Array], Array]


class DistanceField(NamedTuple):
    """The path length from each node to ``goal``, and the nodes that connect to it directly."""

    goal: Array
    node_distances: Array
    entry_nodes: Array


class GeodesicGraph:
    """Grid cells of recorded points, joined only where a recorded step went from one to the other.

    Args:
        points: (T, d) Coordinates, in steps.
        sources: The rows from which a step of ordinary motion leads to the next row.
        is_discrete: Whether each distinct point is a node.
        compute_odds: Returns the odds of a collision between two arrays of points. Without it, a
            wall thinner than a cell is not detected.
    """

    def __init__(
        self,
        points: Array,
        sources: Array,
        is_discrete: bool,
        compute_odds: CollisionOdds | None = None,
    ) -> None:
        self._compute_odds = None if is_discrete else compute_odds
        limit = int(np.clip(len(points) // ROWS_PER_CELL, MIN_CELL_COUNT, MAX_CELL_COUNT))
        nodes, spacing = group_by_cell(points, CELL_STEPS, MAX_CELL_COUNT if is_discrete else limit)
        lengths = np.linalg.norm(points[sources + 1] - points[sources], axis=1)
        if (is_long := lengths > CELL_STEPS).any():
            sources = sources[lengths <= MAX_EDGE_RATIO * np.quantile(lengths[is_long], 0.9)]
        if self._compute_odds:
            nodes = _split_cells_at_walls(points, nodes, spacing, self._compute_odds)
        self._centroids = compute_group_means(points, nodes)
        self._tree = KDTree(self._centroids)

        shape = (len(self._centroids),) * 2
        counts = coo_array((np.ones(len(sources)), (nodes[sources], nodes[sources + 1])), shape)
        self._adjacency = csr_array(counts + counts.T + eye_array(shape[0]))
        # Chords over two edges straighten paths, and bridge the edges that no step recorded.
        rows, columns = (self._adjacency @ self._adjacency).nonzero()
        lengths = np.linalg.norm(self._centroids[rows] - self._centroids[columns], axis=1)
        self._edges = csr_array((lengths, (rows, columns)), shape)

    def compute_field(self, goal: Array) -> DistanceField:
        _, nodes, offsets = self._connect_point(goal)
        node_count = len(self._centroids)
        goal_edges = csr_array((offsets, nodes, [0, len(nodes)]), (1, node_count))
        edges = vstack([self._edges, goal_edges], format="csr")
        edges.resize(node_count + 1, node_count + 1)
        return DistanceField(goal, dijkstra(edges, indices=node_count)[:-1], nodes)

    def compute_distance(self, point: Array, field: DistanceField) -> float:
        """Return the path length to the field's goal; the straight distance if no path exists."""
        nearest, nodes, offsets = self._connect_point(point)
        distance = (offsets + field.node_distances[nodes]).min()
        if nearest in field.entry_nodes or np.isinf(distance):
            distance = np.linalg.norm(point - field.goal)
        return float(distance)

    def _connect_point(self, point: Array) -> tuple[int, Array, Array]:
        """Return the nearest reachable node, all connected nodes, and their distances."""
        count = min(QUERY_NODE_COUNT, len(self._centroids)) if self._compute_odds else 1
        nodes = self._tree.query(point, np.arange(count) + 1)[1]
        if self._compute_odds:
            odds = self._compute_odds(np.tile(point, (count, 1)), self._centroids[nodes])
            nodes = nodes[odds <= max(MAX_FREE_ODDS, odds.min())]
        start, stop = self._adjacency.indptr[nodes[0] : nodes[0] + 2]
        connected = np.union1d(nodes, self._adjacency.indices[start:stop])
        return nodes[0], connected, np.linalg.norm(self._centroids[connected] - point, axis=1)


def _split_cells_at_walls(
    points: Array, cells: Array, spacing: float, compute_odds: CollisionOdds
) -> Array:
    """Return each point's node: its cell, or a node of its own where a wall may cross the cell."""
    centroids = compute_group_means(points, cells)
    odds = [
        compute_odds(centroids - offset, centroids + offset)
        for offset in spacing * np.eye(points.shape[1])
    ]
    is_split = np.max(odds, axis=0)[cells] > MAX_FREE_ODDS
    labels = np.where(is_split, len(centroids) + np.arange(len(points)), cells)
    return np.unique(labels, return_inverse=True)[1]
