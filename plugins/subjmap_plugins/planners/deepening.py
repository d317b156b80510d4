"""Iterative deepening depth-first search, over any graph."""

import math
from collections.abc import Hashable, Iterable
from typing import Protocol

from subjmap.errors import NoPlanError


class Graph[Node: Hashable](Protocol):
    def get_successors(self, node: Node) -> Iterable[tuple[int, Node]]:
        """Each action and where it leads."""

    def estimate_distance(self, node: Node) -> float:
        """A lower bound on the number of steps to the goal."""

    def is_goal(self, node: Node) -> bool: ...


def search_iteratively[Node: Hashable](
    graph: Graph[Node], start: Node, max_depth: int, max_visits: int
) -> list[int]:
    """Return a shortest list of actions.

    Each pass skips the nodes that cannot reach the goal within its depth, and those to which a
    shorter path is known.
    """
    depths = {start: 0}
    visits = 0
    for limit in range(max(0, math.ceil(graph.estimate_distance(start))), max_depth + 1):
        entered: dict[Node, int] = {}
        stack: list[tuple[Node, list[int]]] = [(start, [])]
        while stack:
            node, actions = stack.pop()
            if len(actions) > depths[node] or entered.get(node) == len(actions):
                continue
            if graph.is_goal(node):
                return actions
            entered[node] = len(actions)
            visits += 1
            if visits > max_visits:
                raise NoPlanError(
                    f"found no plan in {max_visits:,} visits, at a depth of {limit}; "
                    "raise max_visits, or use planner='astar'"
                )
            depth = len(actions) + 1
            for action, child in graph.get_successors(node):
                if depth <= depths.get(child, depth):
                    depths[child] = depth
                    if depth + max(0, graph.estimate_distance(child)) <= limit:
                        stack.append((child, [*actions, action]))
        if len(entered) == len(depths):
            raise NoPlanError("no sequence of actions is known to lead from the start to the goal")
    raise NoPlanError(f"found no plan of {max_depth} steps or fewer; raise max_depth")
