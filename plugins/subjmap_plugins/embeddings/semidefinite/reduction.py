"""Facial reduction: shrink the program without changing its optimum.

Rows constrained to coincide become one *node*, and pairs of nodes constrained to be equidistant
become one *distance class*. Unlike the original, the reduced program is strictly feasible: a small
regular simplex is an interior point.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from subjmap.arrays import Array
from subjmap_plugins.embeddings.semidefinite.program import Program, iterate_isometry_pairs


@dataclass(frozen=True, eq=False)
class ReducedProgram:
    """A program over nodes.

    Attributes:
        weights: (n,) The number of rows at each node.
        pairs: (2, p) Every pair of nodes, sorted by class.
        sizes: (c,) The number of pairs in each class, in rising order.
        bounded: The classes that have a bound.
        bounds: Their squared bounds.
        exact: Whether the bounds are equalities.
    """

    weights: Array
    pairs: Array
    sizes: Array
    bounded: Array
    bounds: Array
    exact: bool

    @property
    def starts(self) -> Array:
        """Where each class begins in ``pairs``."""
        return np.cumsum(self.sizes) - self.sizes


def label_components(count: int, links: Array) -> Array:
    """Label ``count`` nodes by their connected component, given (m, 2) links."""
    graph = coo_array((np.ones(len(links), dtype=bool), tuple(links.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def merge_rows(rows: int, matched_pairs: Array, moves: Array) -> Array:
    """Return each row's node: the congruence closure of ``matched_pairs`` under ``moves``."""
    parent = list(range(rows))
    # An isometry is injective, so a node has one successor and one predecessor per action.
    edges: list[dict[int, int]] = [{} for _ in parent]
    pending = matched_pairs.tolist()

    def add_edge(row: int, edge_label: int, neighbour: int) -> None:
        if (known := edges[row].setdefault(edge_label, neighbour)) != neighbour:
            pending.append([known, neighbour])

    def find_root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for source, target, action in moves.tolist():
        add_edge(source, action, target)
        add_edge(target, ~action, source)
    while pending:
        kept, merged = sorted(map(find_root, pending.pop()))
        if kept != merged:
            parent[merged] = kept
            for edge_label, neighbour in edges[merged].items():
                add_edge(kept, edge_label, neighbour)
    return np.unique([find_root(row) for row in range(rows)], return_inverse=True)[1]


def label_distance_classes(node_indices: Array, moves: Array) -> Array:
    """Return the symmetric matrix of each node pair's class. Its diagonal is undefined."""
    count = node_indices.max() + 1
    upper = np.triu_indices(count, 1)
    index = np.zeros((count, count), dtype=np.int64)
    index[upper] = np.arange(len(upper[0]))
    index += index.T
    links = [
        np.column_stack([index[*a], index[*b]])
        for a, b in iterate_isometry_pairs(moves, node_indices)
    ]
    return label_components(len(upper[0]), np.vstack([np.empty((0, 2), dtype=int), *links]))[index]


def reduce_program(program: Program, node_indices: Array) -> ReducedProgram:
    """Restate the program over the nodes that ``merge_rows`` found."""
    classes = label_distance_classes(node_indices, program.moves)
    pairs = np.array(np.triu_indices(len(classes), 1))
    sizes = np.bincount(classes[*pairs])
    classes = np.argsort(np.argsort(sizes, kind="stable"))[classes]
    first, second = node_indices[program.neighbours.pairs].T
    is_distinct = first != second
    bounds = np.full(len(sizes), np.inf)
    np.minimum.at(
        bounds, classes[first, second][is_distinct], program.neighbours.lengths[is_distinct] ** 2
    )
    bounded = np.flatnonzero(np.isfinite(bounds))
    return ReducedProgram(
        weights=np.bincount(node_indices),
        pairs=pairs[:, np.argsort(classes[*pairs], kind="stable")],
        sizes=np.sort(sizes),
        bounded=bounded,
        bounds=bounds[bounded],
        exact=program.neighbours.exact,
    )
