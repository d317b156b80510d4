"""Pure pursuit along a route, for systems that can accelerate in every direction."""

import math

import numpy as np

from subjmap.arrays import Array
from subjmap.errors import NoPlanError
from subjmap_plugins.planners.control.plant import Plant
from subjmap_plugins.planners.control.roadmap import Routes

LOOKAHEAD_NODES = 14
CORRIDOR_SPACINGS = 0.8
MAX_DEVIATION_SPACINGS = 2.5
BRAKING_FRACTION = 0.7  # Of the acceleration that is available in every direction.
APPROACH_GAIN_PER_STEP = 0.5
MAX_SPEED_INCREASE_STEPS = 2.0  # Asking for more would leave no force to correct the direction.
MIN_STALL_STEPS = 4
TURNING_BRAKING_TIMES = 3.0  # To stop, and then to return to where the braking began.
MAX_STALLS = 25


class RouteFollower:
    """Steers at the farthest waypoint whose chord stays near the route, slowly enough to stop.

    Where the agent stalls, the edge ahead becomes more expensive and the route is searched again.

    Args:
        goal: In minimal coordinates.
        authority: The acceleration, or without momentum the speed, available in every direction.
    """

    def __init__(self, plant: Plant, routes: Routes, goal: Array, authority: float) -> None:
        self._plant, self._routes, self._goal, self._authority = plant, routes, goal, authority
        self._points = plant.coordinates.from_states(routes.roadmap.nodes)
        self._spacing = routes.roadmap.spacing
        steps_per_cell = self._spacing / authority
        if plant.coordinates.velocity_count:
            steps_per_cell = 2 * np.sqrt(2 * steps_per_cell)
        self._max_stall_steps = MIN_STALL_STEPS + 2 * steps_per_cell
        self._node: int | None = None
        self._best_cost, self._peak_speed = np.inf, 0.0
        self._stall_steps = self._stall_count = 0

    def act(self, state: Array) -> Array:
        coordinates = self._plant.coordinates
        point, configuration = coordinates.from_states(state), state[: coordinates.width]
        self._peak_speed = max(self._peak_speed, math.hypot(*point[coordinates.count :]))
        route = self._update_route(configuration)
        offset = self._choose_waypoint(point[: coordinates.count], route)
        distance = float(np.linalg.norm(offset)) + 1e-12
        speed = min(distance, 2 * self._authority)
        if coordinates.velocity_count:
            braking = BRAKING_FRACTION * self._authority
            current = max(point[coordinates.count :] @ offset / distance, 0)
            speed = min(
                np.sqrt(braking**2 / 4 + 2 * braking * distance) - braking / 2,
                APPROACH_GAIN_PER_STEP * distance,
                current + MAX_SPEED_INCREASE_STEPS * self._authority,
            )
        return self._plant.find_action(point, offset * (speed / distance))

    def _update_route(self, configuration: Array) -> list[int]:
        """Advance along the current route, since the nearest node may be across a thin wall."""
        routes, nodes = self._routes, self._routes.roadmap.nodes
        if self._node is None:
            self._node = routes.find_node(configuration)
        route = routes.get_route(self._node, LOOKAHEAD_NODES)
        distances = np.linalg.norm(nodes[route] - configuration, axis=1)
        self._node = route[distances.argmin()]
        if distances.min() > MAX_DEVIATION_SPACINGS * self._spacing:
            self._node = routes.find_node(configuration)
        route = routes.get_route(self._node, LOOKAHEAD_NODES)
        if not self._detect_stall(route):
            return route
        routes.penalize(route[0], route[1])
        ahead = nodes[route[min(2, len(route) - 1)]] - configuration
        self._node = routes.find_node(configuration - self._spacing * ahead / np.linalg.norm(ahead))
        return routes.get_route(self._node, LOOKAHEAD_NODES)

    def _choose_waypoint(self, position: Array, route: list[int]) -> Array:
        """The offset from ``position`` to the point to steer at."""
        path = np.vstack([position, self._points[route]])
        if self._routes.successors[route[-1]] < 0:
            path[-1] = self._goal
        offsets = self._plant.coordinates.subtract(path[1:], path[:-1]).cumsum(axis=0)
        products = offsets @ offsets.T
        squares = products.diagonal() + 1e-12
        # Entry (i, j) is the squared distance of waypoint j from the chord to waypoint i.
        fractions = np.clip(products / squares[:, None], 0, 1)
        deviations = squares - 2 * fractions * products + fractions**2 * squares[:, None]
        is_direct = np.tril(deviations).max(axis=1) < (CORRIDOR_SPACINGS * self._spacing) ** 2
        is_direct[:2] |= squares[0] < self._spacing**2
        is_direct[0] = True
        return offsets[np.flatnonzero(is_direct)[-1]]

    def _detect_stall(self, route: list[int]) -> bool:
        """Whether the cost to go has not fallen for too long: the agent is stuck, or in a cycle."""
        cost = self._routes.costs[route[0]]
        if cost < self._best_cost or len(route) < 2:
            self._best_cost, self._stall_steps, self._peak_speed = cost, 0, 0.0
        self._stall_steps += 1
        turning_steps = TURNING_BRAKING_TIMES * self._peak_speed / self._authority
        if self._stall_steps <= self._max_stall_steps + turning_steps:
            return False
        self._best_cost, self._stall_count = np.inf, self._stall_count + 1
        if self._stall_count > MAX_STALLS:
            raise NoPlanError(f"the agent was obstructed on {MAX_STALLS} routes to the goal")
        return True
