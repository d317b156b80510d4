"""A* through the action model, guided by distances on a roadmap."""

from functools import cached_property
from typing import Self, cast

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.components.capabilities import CollisionModel, supports
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.components.protocols import ActionModel
from subjmap.data.transitions import Transitions
from subjmap.errors import NoPlanError
from subjmap.geometry.grid import (
    compute_cell_keys,
    compute_group_means,
    group_by_cell,
)
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as
from subjmap_plugins.action_models.free_space import (
    FreeSpace,
    compute_action_units,
    compute_location_axes,
)

# Lengths are in typical actions: a step, a turn and a zoom are each one long.
NODE_SPACING_ACTIONS, MAX_POSE_SPACING_ACTIONS = 0.7, 2.0
MAX_NODE_COUNT = 4000
CELL_ACTIONS = 0.4
TOLERANCE_ACTIONS = 0.45
MAX_RESIDUAL_ACTIONS = 1.3  # Whole steps cannot land everywhere.
ENDPOINT_MARGIN_ACTIONS = 2.5
RESIDUAL_COST = 6.0  # Actions worth spending, per squared residual at the goal.
SMALL_RESIDUAL_ACTIONS, LARGE_RESIDUAL_COST = 0.8, 20.0
MAX_STALL_ITERATIONS, LARGE_RESIDUAL_STALL_ITERATIONS = 2, 5  # Spent on reducing the residual.
COLLISION_COST, WALL_COST = 1.0, 6.0  # Actions lost by a collision.
RECORDED_COST, REVERSED_COST = 5.0, 10.0
MAX_COLLISION_ODDS = 3.0
ACTION_COST = 0.5  # The rest of a typical step's cost is its length.
HEURISTIC_WEIGHT = 2.0
MAX_REPEAT_COUNT = 4  # Each action is tried up to this many times in a row.
BATCH_SIZE = 3


@saved_as(
    "astar",
    version_1_keys={"exact_": "is_discrete", "places_": "nodes"},
    max_states=float,
    free_space_=FreeSpace | None,
    units_=VECTOR,
    is_discrete_=bool,
    nodes_=MATRIX,
    choices_=MATRIX,
    costs_=VECTOR,
    edges_=MATRIX,
    lengths_=VECTOR,
)
class AStar:
    """Weighted A* over runs of one action, through free space only.

    Args:
        max_states: The search fails after generating this many states.

    Attributes:
        free_space_: The obstacles, only if the action model is no ``CollisionModel``.
        choices_, costs_: The action vectors that are tried, and what each costs.
        units_: Scales the states' columns to typical actions.
        is_discrete_: Whether the goal must be met exactly, as in a grid.
        nodes_: The roadmap's nodes, in those units. On a large map their headings are 0.
        edges_, lengths_: (2, e) Pairs of adjacent nodes, and the cost between them.
    """

    saved_types = (FreeSpace,)

    def __init__(self, *, max_states: int = 200_000) -> None:
        if max_states < 1:
            raise ValueError(f"max_states must be at least 1, not {max_states}")
        self.max_states = max_states

    def fit(self, embedded: Embedded, transitions: Transitions, model: ActionModel) -> Self:
        for derived in ("_tree", "_graph"):
            vars(self).pop(derived, None)
        states = embedded.states
        has_obstacles = supports(model, CollisionModel)
        self.free_space_ = None if has_obstacles else FreeSpace.fit(embedded, transitions)
        obstacles = self._get_obstacles(model)
        self.units_ = compute_action_units(embedded, transitions)
        space = resolve_state_space(embedded, transitions)
        self.is_discrete_, points = space.is_discrete, states * self.units_
        spacing = CELL_ACTIONS if self.is_discrete_ else NODE_SPACING_ACTIONS
        groups, used_spacing = group_by_cell(points, spacing, MAX_NODE_COUNT)
        self.nodes_ = compute_group_means(points, groups)

        nodes, choices = self.nodes_ / self.units_, transitions.action_set.choices
        successors = np.array([model.predict(nodes, choice) for choice in choices])
        self.choices_, self.costs_ = np.array(choices), np.ones(len(choices))
        if not self.is_discrete_:
            travel = np.linalg.norm(
                (successors - nodes) @ compute_location_axes(embedded, transitions), axis=2
            )
            travel = np.quantile(travel, 0.75, axis=1)
            self.costs_ = ACTION_COST + (1 - ACTION_COST) * travel

        if used_spacing > MAX_POSE_SPACING_ACTIONS and space.position_count and space.angle_count:
            # No action leaves so large a cell, and most headings lack a node: use positions alone.
            points[:, space.angle_columns] = 0
            groups, _ = group_by_cell(points, spacing, MAX_NODE_COUNT)
            self.nodes_ = compute_group_means(points, groups)
            recorded = groups[[transitions.source, transitions.target]]
            self.edges_ = np.unique(np.hstack([recorded, recorded[::-1]]), axis=1).astype(np.int32)
            self.lengths_ = np.linalg.norm(np.subtract(*self.nodes_[self.edges_]), axis=1)
            return self

        # Recorded transitions join whatever the model's edges miss, at a higher cost. Episodes
        # from one start may never have returned, so they guide the search in reverse too.
        recorded = groups[[transitions.source, transitions.target]]
        edges = [recorded, recorded[::-1]]
        lengths = [np.full(len(transitions), cost) for cost in (RECORDED_COST, REVERSED_COST)]
        for after, cost in zip(successors, self.costs_, strict=True):
            distances, reached = self._tree.query(after * self.units_)
            edges.append(np.array([np.arange(len(nodes)), reached]))
            lengths.append(cost + self._compute_move_costs(obstacles, nodes, after) + distances / 2)
        self.edges_, shortest = _select_shortest_edges(np.hstack(edges), np.concatenate(lengths))
        # Rounding to the nearest node must not carry an edge through a thin wall for free.
        odds = obstacles.compute_collision_odds(*nodes[self.edges_])
        self.lengths_ = np.maximum(
            shortest, _compute_collision_cost(np.minimum(odds, MAX_COLLISION_ODDS)) + 1
        )
        return self

    def plan(self, start: Array, goal: Array, model: ActionModel) -> Array:
        obstacles = self._get_obstacles(model)
        goal_distance, goal_node = self._tree.query(goal * self.units_)
        if goal_distance > MAX_RESIDUAL_ACTIONS and not obstacles.is_known(goal[None])[0]:
            raise NoPlanError(
                f"the goal is {goal_distance:.3g} steps from the nearest mapped state; "
                "choose a goal where the agent has been"
            )
        remaining = dijkstra(self._graph, indices=goal_node)
        remaining = np.minimum(remaining, 2 * remaining[np.isfinite(remaining)].max())
        tolerance = goal_distance + CELL_ACTIONS / 2 if self.is_discrete_ else TOLERANCE_ACTIONS
        max_residual = tolerance if self.is_discrete_ else MAX_RESIDUAL_ACTIONS

        # The start and the goal may lie just off the known map.
        ends = np.array([start, goal])
        ends = ends[~obstacles.is_known(ends)]

        search = _Search(start)
        states, path_costs = start[None], np.zeros(1)
        best, best_cost, remaining_iterations = 0, np.inf, MAX_STALL_ITERATIONS
        while True:
            scaled = states * self.units_
            residuals = np.linalg.norm(scaled - goal * self.units_, axis=1)
            terminal_costs = RESIDUAL_COST * residuals**2 + LARGE_RESIDUAL_COST * np.maximum(
                residuals - SMALL_RESIDUAL_ACTIONS, 0
            )
            totals = np.where(residuals <= max_residual, path_costs + terminal_costs, np.inf)
            if len(totals) and totals.min() < best_cost:
                last = int(totals.argmin())
                best, best_cost = search.size - len(states) + last, totals[last]
                remaining_iterations = (
                    MAX_STALL_ITERATIONS
                    if residuals[last] < SMALL_RESIDUAL_ACTIONS
                    else LARGE_RESIDUAL_STALL_ITERATIONS
                )
                if residuals[last] <= tolerance:
                    break
            elif best_cost < np.inf and (remaining_iterations := remaining_iterations - 1) == 0:
                break
            distances, nodes = self._tree.query(scaled)
            estimates = np.maximum(remaining[nodes] + distances / 2, residuals / self.costs_.max())
            search.push(
                path_costs + HEURISTIC_WEIGHT * estimates, compute_cell_keys(scaled, CELL_ACTIONS)
            )
            parents = search.pop(BATCH_SIZE + search.size // 200)
            if not len(parents) or search.size > self.max_states:
                if best_cost < np.inf:
                    break
                raise NoPlanError(
                    f"no path to the goal was found among {self.max_states:,} states; "
                    "raise AStar's max_states if there should be one"
                    if len(parents)
                    else "the goal is unreachable: no path leads to it through known free space"
                )
            states, path_costs = self._expand(search, parents, model, ends)
        return self.choices_[search.trace_actions(best)]

    def _expand(
        self, search: _Search, parents: Array, model: ActionModel, ends: Array
    ) -> tuple[Array, Array]:
        """Add the states along every run from the parents, and return them with their costs."""
        actions = np.arange(len(parents) * len(self.choices_)) % len(self.choices_)
        parents = parents.repeat(len(self.choices_))
        vectors, trajectory = self.choices_[actions], [search.states[parents]]
        for _ in range(MAX_REPEAT_COUNT):
            trajectory.append(model.predict(trajectory[-1], vectors))
        before, after = np.concatenate(trajectory[:-1]), np.concatenate(trajectory[1:])
        exempt = np.zeros(len(after), dtype=bool)
        for end in ends:
            exempt |= np.linalg.norm((after - end) * self.units_, axis=1) < ENDPOINT_MARGIN_ACTIONS
        move_costs = self._compute_move_costs(self._get_obstacles(model), before, after, exempt)
        steps = move_costs.reshape(MAX_REPEAT_COUNT, -1) + self.costs_[actions]
        path_costs = search.path_costs[parents] + steps.cumsum(axis=0)
        repeats, runs = np.nonzero(path_costs < np.inf)
        states, path_costs = after[repeats * len(parents) + runs], path_costs[repeats, runs]
        search.add(states, path_costs, np.column_stack([parents[runs], actions[runs], repeats + 1]))
        return states, path_costs

    def _get_obstacles(self, model: ActionModel) -> CollisionModel:
        return self.free_space_ or cast(CollisionModel, model)

    def _compute_move_costs(
        self, obstacles: CollisionModel, before: Array, after: Array, exempt: Array | bool = False
    ) -> Array:
        """Return each move's collision cost; infinite if it is blocked or leaves the map."""
        odds = obstacles.compute_collision_odds(before, after)
        known = obstacles.is_known(after) | exempt
        possible = known & (odds < MAX_COLLISION_ODDS) & (before != after).any(axis=1)
        return np.where(possible, _compute_collision_cost(odds), np.inf)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.nodes_)

    @cached_property
    def _graph(self) -> csr_array:
        """With every edge reversed, so that one search gives all distances to a goal."""
        sources, targets = self.edges_
        return csr_array((self.lengths_, (targets, sources)), shape=(len(self.nodes_),) * 2)


def _compute_collision_cost(odds: Array) -> Array:
    """Likely collisions cost far more than unlikely ones, since they may be a wall."""
    return odds * (COLLISION_COST + WALL_COST * odds)


def _select_shortest_edges(edges: Array, lengths: Array) -> tuple[Array, Array]:
    """Keep the shortest passable edge between each pair of nodes."""
    order = np.argsort(lengths)[: np.isfinite(lengths).sum()]
    _, first = np.unique(edges[0, order] * (edges.max() + 1) + edges[1, order], return_index=True)
    return edges[:, order[first]].astype(np.int32), lengths[order[first]]


class _Search:
    """The states generated so far, how each was reached, and which are still to be expanded."""

    def __init__(self, start: Array) -> None:
        self.states, self.path_costs = start[None], np.zeros(1)
        self._origins = np.zeros((1, 3), dtype=np.intp)  # Parent, action and repeats.
        self._priorities, self._keys = np.empty(0), np.empty(0, dtype=np.int64)
        self._closed: set[int] = set()

    @property
    def size(self) -> int:
        return len(self.states)

    def add(self, states: Array, path_costs: Array, origins: Array) -> None:
        self.states = np.concatenate([self.states, states])
        self.path_costs = np.concatenate([self.path_costs, path_costs])
        self._origins = np.concatenate([self._origins, origins])

    def push(self, priorities: Array, keys: Array) -> None:
        """Queue the states that were added last."""
        self._priorities = np.concatenate([self._priorities, priorities])
        self._keys = np.concatenate([self._keys, keys])

    def pop(self, count: int) -> Array:
        """Take the most promising states, one from each cell that has not been expanded."""
        queued = np.flatnonzero(self._priorities < np.inf)
        chosen: list[int] = []
        for row in queued[self._priorities[queued].argsort()]:
            self._priorities[row] = np.inf
            if (key := self._keys[row]) not in self._closed:
                self._closed.add(key)
                chosen.append(row)
                if len(chosen) == count:
                    break
        return np.array(chosen, dtype=np.intp)

    def trace_actions(self, row: int) -> list[int]:
        actions: list[int] = []
        while row:
            row, action, repeats = self._origins[row].tolist()
            actions += [action] * repeats
        return actions[::-1]
