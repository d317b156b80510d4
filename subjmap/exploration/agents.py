"""Choose among the strategies, for one agent in each sub-environment."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from math import inf
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.collection.drivers import Event
from subjmap.data.experience import Experience
from subjmap.exploration.graph_strategy import GraphStrategy
from subjmap.exploration.grid_strategy import GridStrategy
from subjmap.exploration.loop_closing import (
    MIN_ERROR_STEPS,
    LoopClosingTour,
    fit_preliminary_map,
    iterate_uncertain_rows,
)
from subjmap.exploration.odometry import MAPPING_STEPS, Odometry, Pose, estimate_odometry

GRAPH_STEPS_FRACTION = 0.25  # of a pass over the grid, spent on untried actions after it
LOOP_CLOSING_FRACTION = 0.15  # of the steps, at the end
MIN_LOOP_CLOSING_STEPS = 150
RESAMPLING_PROBABILITY = 0.1  # of the action within a primitive that is held


class Coordinator:
    """The state that the agents of all sub-environments share.

    Args:
        primitives: Groups of similar actions.
        get_experience: Returns everything that has been recorded.
        steps: How many steps will be recorded.
    """

    def __init__(
        self,
        primitives: list[list[Any]],
        get_experience: Callable[[], Experience],
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.primitives, self.rng = primitives, rng
        self.graph = GraphStrategy(len(primitives), rng)
        self.odometry: Odometry | None = None
        self.grid: GridStrategy | None = None
        self.step_count = 0
        self.time_limit = inf
        self._get_experience = get_experience
        self._is_finite = all(len(group) == 1 for group in primitives)
        self._mapping_steps = deque(MAPPING_STEPS if self._is_finite else ())
        self._pass_start_step = 0
        closing_steps = LOOP_CLOSING_FRACTION * steps
        self._closing_step = (
            steps - closing_steps if closing_steps >= MIN_LOOP_CLOSING_STEPS else inf
        )
        self.create_tour: Callable[[], LoopClosingTour] | None = None

    def update(self) -> None:
        """Start odometry, loop closing or a pass over the grid, or end one, if that is due."""
        if self.odometry is None:
            if self._mapping_steps and self.step_count >= self._mapping_steps[0]:
                self._mapping_steps.popleft()
                self._start_odometry()
            elif self.step_count >= self._closing_step:
                self._closing_step = inf
                self._mapping_steps.clear()
                self._start_loop_closing()
        elif self.grid is None:
            # A new grid revisits everything, which closes loops and discards odometry errors.
            if self.step_count >= self._pass_start_step:
                self.grid = GridStrategy(self.odometry, self.rng)
        elif self.grid.is_finished:
            pass_steps = self.step_count - self._pass_start_step
            self._pass_start_step = self.step_count + 10 + int(GRAPH_STEPS_FRACTION * pass_steps)
            self.grid = None

    def _start_loop_closing(self) -> None:
        experience, seed = self._get_experience(), int(self.rng.integers(2**31))
        if self._is_finite and experience.transitions.action_set.continuous:
            return  # A navigator would choose actions between the permitted ones.
        if (fitted := fit_preliminary_map(experience, "are-graph", seed)) is None:
            return
        embedded = fitted.embedded
        if embedded.revisits is not None and (embedded.error_estimate or 0) > MIN_ERROR_STEPS:
            goal_rows = iterate_uncertain_rows(experience.transitions.episode, embedded.revisits)
            self.create_tour = partial(LoopClosingTour, fitted, goal_rows, seed)

    def _start_odometry(self) -> None:
        experience = self._get_experience()
        actions = [group[0] for group in self.primitives]
        if estimate := estimate_odometry(experience, actions, int(self.rng.integers(2**31))):
            self.odometry, moves = estimate
            self.grid = GridStrategy(self.odometry, self.rng)
            transitions = experience.transitions
            terminal_rows = transitions.final_rows[experience.terminated]
            are_terminal = np.isin(transitions.target, terminal_rows)
            for move, terminated in zip(moves, are_terminal.tolist(), strict=True):
                self.grid.add_move(move, terminated)


class ExploringAgent:
    """Acts in one sub-environment, with the strategy that ``coordinator`` has selected."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._row = self._primitive = -1
        self._action: Any = None
        self._observations: list[Array] = []  # of the current episode
        self._primitives: list[int] = []
        self._pose: Pose | None = None
        self._plan: deque[int] = deque()
        self._tour: LoopClosingTour | None = None

    def observe(self, event: Event, observation: Array) -> None:
        coordinator = self._coordinator
        if event.is_reset:
            self._row = self._primitive = -1
            self._observations, self._primitives, self._pose = [], [], None
            self._plan.clear()
            if self._tour:
                self._tour.reset()
        else:
            coordinator.step_count += 1
            self._primitives.append(self._primitive)
            self._update_pose(observation, event.terminated)
        if event.truncated:
            coordinator.time_limit = len(self._primitives)
        self._observations.append(observation)
        self._row = coordinator.graph.append(
            observation, self._row, self._primitive, event.terminated
        )

    def act(self) -> Any:
        coordinator = self._coordinator
        coordinator.update()
        if coordinator.create_tour:
            self._tour = self._tour or coordinator.create_tour()
            if (action := self._tour.act(self._observations[-1])) is not None:
                self._row = self._primitive = -1  # The action need not be a primitive.
                return action
        if coordinator.odometry and self._pose is None:
            moves = list(coordinator.odometry.track_episode(self._observations, self._primitives))
            self._pose = moves[-1].result if moves else Pose()
        if coordinator.grid and self._pose and not self._plan:
            self._plan.extend(coordinator.grid.plan(self._pose, coordinator.time_limit))
        primitive = (
            self._plan.popleft() if self._plan else coordinator.graph.choose_primitive(self._row)
        )
        if primitive != self._primitive or coordinator.rng.random() < RESAMPLING_PROBABILITY:
            group = coordinator.primitives[primitive]
            self._action = group[coordinator.rng.integers(len(group))]
        self._primitive = primitive
        return deepcopy(self._action)

    def _update_pose(self, observation: Array, terminated: bool) -> None:
        odometry, grid = self._coordinator.odometry, self._coordinator.grid
        if odometry is None or self._pose is None:
            return
        move = odometry.track(self._pose, self._primitive, self._observations[-1], observation)
        self._pose = move.result
        if grid:
            grid.add_move(move, terminated)
        if move.is_blocked:
            self._plan.clear()
