"""A graph of the recorded configurations, and shortest routes through it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.data.transitions import Transitions
from subjmap.errors import NoPlanError
from subjmap.geometry.coordinates import Coordinates
from subjmap.geometry.grid import compute_group_means, group_by_cell
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as
from subjmap_plugins.action_models.dynamics import Dynamics

MIN_SPACING_STEPS = 0.7
MAX_NODES = 2500
NEIGHBOUR_COUNT = 12
ADJACENT_SPACINGS, MAX_GAP_SPACINGS = 1.5, 4.0
CLEARANCE_SPACINGS = 3.5
MAX_EDGE_STEPS_QUANTILE = 0.995

# Costs are multiples of an edge's length.
UNRECORDED_COST = 1.5
BOUNDARY_COST = 10.0
CONTACT_COST = 150.0
CONTACT_RATE_COST = 300.0
TERMINATION_COST = 200.0
FAILURE_COST = 5.0


@saved_as("roadmap", nodes=MATRIX, edges=MATRIX, costs=VECTOR, spacing=float)
@dataclass(frozen=True, eq=False)
class Roadmap:
    """Cells of configuration space, joined by recorded transitions and across short gaps.

    Attributes:
        nodes: (M, columns) The mean configuration in each cell.
        edges: (E, 2) Directed pairs of nodes.
        costs: (E,) Their lengths, increased near boundaries and through contacts.
        spacing: The width of a cell.
    """

    nodes: Array
    edges: Array
    costs: Array
    spacing: float

    @classmethod
    def fit(
        cls, embedded: Embedded, transitions: Transitions, model: object, *, is_reversible: bool
    ) -> Self:
        """With ``is_reversible``, a recorded transition is evidence for both directions."""
        space = resolve_state_space(embedded, transitions)
        coordinates, step = Coordinates(space), space.step_length
        configurations = embedded.states[:, : coordinates.width]
        groups, spacing = group_by_cell(configurations, MIN_SPACING_STEPS * step, MAX_NODES)
        points = coordinates.from_states(compute_group_means(configurations, groups))
        nodes, node_count = coordinates.to_states(points), len(points)
        tree = KDTree(nodes)

        rows = np.delete(transitions.source, [] if embedded.breaks is None else embedded.breaks)
        lengths = np.linalg.norm(configurations[rows + 1] - configurations[rows], axis=1)
        if len(rows):  # The longest are encoder errors, which would bridge walls.
            rows = rows[lengths <= 1.2 * np.quantile(lengths, MAX_EDGE_STEPS_QUANTILE)]
        recorded = groups[rows] * node_count + groups[rows + 1]
        if is_reversible:
            recorded = np.append(recorded, groups[rows + 1] * node_count + groups[rows])
        distances, neighbours = tree.query(nodes, np.arange(NEIGHBOUR_COUNT) + 2)
        origins, slots = np.nonzero(distances < MAX_GAP_SPACINGS * spacing)
        ends = neighbours[origins, slots]
        keys = np.unique(np.r_[recorded, origins * node_count + ends, ends * node_count + origins])
        keys = keys[keys // node_count != keys % node_count]
        sources, targets = np.divmod(keys, node_count)

        moves = coordinates.subtract(points[targets], points[sources])
        lengths = np.linalg.norm(moves, axis=1) + 1e-6 * spacing
        gaps = np.maximum(lengths / (ADJACENT_SPACINGS * spacing), 1)
        factors = np.where(np.isin(keys, recorded), 1, UNRECORDED_COST * gaps**2)
        node_costs = BOUNDARY_COST * _measure_asymmetry(tree, CLEARANCE_SPACINGS * spacing) ** 2
        node_costs += TERMINATION_COST * _measure_termination_rates(groups, transitions) ** 2
        factors += node_costs[targets]
        if isinstance(model, Dynamics) and len(moves):
            allowed, normals = model.contacts_.resolve(coordinates, points[sources], moves)
            # Linear in the penetration, so that crossing at a shallow angle is no cheaper.
            factors += CONTACT_COST * np.maximum(np.vecdot(allowed - moves, normals), 0) / lengths
            # Planes have gaps, but a thin wall also shows in how often its cells had a contact.
            contact_rows = transitions.target[model.contacts_.transition_indices]
            rates = np.bincount(groups[contact_rows], minlength=node_count) / (
                np.bincount(groups) + 2
            )
            rates = np.maximum(rates - np.median(rates), 0)
            middles = tree.query(coordinates.to_states(points[sources] + moves / 2))[1]
            factors += CONTACT_RATE_COST * np.maximum(rates[targets], rates[middles]) ** 2
        return cls(nodes, np.column_stack([sources, targets]), lengths * factors, spacing)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.nodes)


class Routes:
    """The cheapest route from every node to one goal.

    Attributes:
        costs: (M,) The cost to go from each node, infinite where there is no route.
        successors: The next node of each, negative at the goal's node.
    """

    def __init__(self, roadmap: Roadmap, goal: Array) -> None:
        self.roadmap = roadmap
        distance, self._goal_node = roadmap.tree.query(goal)
        if distance > MAX_GAP_SPACINGS * roadmap.spacing:
            raise NoPlanError(
                f"the goal is {distance:.3g} from the nearest recorded configuration, and the "
                f"limit is {MAX_GAP_SPACINGS * roadmap.spacing:.3g}; record experience near it"
            )
        self._edge_costs = roadmap.costs.copy()
        self._search()

    def find_node(self, configuration: Array) -> int:
        """The node nearest to ``configuration``. Raises ``NoPlanError`` if it has no route."""
        node = int(self.roadmap.tree.query(configuration)[1])
        if np.isinf(self.costs[node]):
            raise NoPlanError(
                "no recorded free space connects the start to the goal; record more experience"
            )
        return node

    def get_route(self, node: int, max_nodes: int) -> list[int]:
        """The first ``max_nodes`` nodes on the route from ``node``."""
        route = [node]
        while len(route) < max_nodes and (node := self.successors[node]) >= 0:
            route.append(node)
        return route

    def penalize(self, source: int, target: int) -> None:
        """Increase the cost of the edges near ``source`` that point towards ``target``."""
        nodes, spacing = self.roadmap.nodes, self.roadmap.spacing
        starts, ends = nodes[self.roadmap.edges.T]
        direction = nodes[target] - nodes[source]
        direction /= np.linalg.norm(direction)
        offsets = (starts + ends) / 2 - (nodes[source] + nodes[target]) / 2
        is_similar = np.linalg.norm(offsets, axis=1) < ADJACENT_SPACINGS * spacing
        is_similar &= (ends - starts) @ direction > 0.3 * np.linalg.norm(ends - starts, axis=1)
        self._edge_costs[is_similar] *= FAILURE_COST
        self._search()

    def _search(self) -> None:
        sources, targets = self.roadmap.edges.T
        shape = (len(self.roadmap.nodes),) * 2
        reverse = csr_array((self._edge_costs, (targets, sources)), shape=shape)
        self.costs, successors = dijkstra(
            reverse, indices=self._goal_node, return_predecessors=True
        )
        self.successors: list[int] = successors.tolist()


def _measure_asymmetry(tree: KDTree, radius: float) -> Array:
    """The offset of the centroid of each node's neighbourhood, in radii: about 0.4 at a wall."""
    pairs = tree.sparse_distance_matrix(tree, radius, output_type="ndarray")
    centroids = compute_group_means(tree.data[pairs["j"]], pairs["i"])
    return np.linalg.norm(centroids - tree.data, axis=1) / radius


def _measure_termination_rates(groups: Array, transitions: Transitions) -> Array:
    """The fraction of each node's visits that terminated an episode."""
    visits = np.bincount(groups)
    if transitions.terminated is None:
        return np.zeros(len(visits))
    terminal_rows = transitions.final_rows[transitions.terminated]
    return np.bincount(groups[terminal_rows], minlength=len(visits)) / visits
