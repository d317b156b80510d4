"""Plan by iterative deepening, through unrecorded states only where the model is accurate."""

from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.components.protocols import ActionModel
from subjmap.data.transitions import Transitions
from subjmap.errors import NoPlanError
from subjmap.geometry.grid import compute_cell_keys
from subjmap.serialization.schema import MATRIX, Field, saved_as
from subjmap_plugins.action_models.free_space import get_failure_probabilities
from subjmap_plugins.planners.deepening import search_iteratively

SAME_STATE_STEPS = 0.25
TOLERANCE_STEPS = 0.75  # The middle of a square cell is 0.71 from its corners.
MAX_MODEL_ERROR_STEPS = 0.15  # A more accurate model is trusted beyond the recorded moves.
NO_SUCCESSOR = -1


@saved_as(
    "iddfs",
    version_1_keys={
        "step_": "step_length",
        "places_": "nodes",
        "tracks_": "successors",
        "open_": "generalizes",
        "looped_": "has_loop",
    },
    max_depth=float,
    max_visits=float,
    choices_=MATRIX,
    step_length_=float,
    nodes_=MATRIX,
    successors_=MATRIX,
    generalizes_=bool,
    has_loop_=bool,
    has_obstacles_=Field(bool, default=False),
)
class IterativeDeepening:
    """Find a shortest plan by depth-first searches of growing depth.

    Where every action is one shift, or the embedding knows the motions, a plan may cross
    unrecorded states. On other maps it uses only recorded states, as it does if the recording has
    no loop, since turns are then indistinguishable from sideways shifts. Of two equally short
    plans, the one through recorded states is returned. If the recording has a collision,
    unrecorded space may have obstacles too, so plans stay near the recorded states.

    Args:
        max_depth: The longest plan to look for.
        max_visits: The search fails after visiting this many states.
    """

    def __init__(self, *, max_depth: int = 200, max_visits: int = 100_000) -> None:
        if max_depth < 0 or max_visits < 1:
            raise ValueError(
                f"max_depth must be at least 0 and max_visits at least 1, "
                f"not {max_depth} and {max_visits}"
            )
        self.max_depth = max_depth
        self.max_visits = max_visits

    def fit(self, embedded: Embedded, transitions: Transitions, model: ActionModel) -> Self:
        states, self.choices_ = embedded.states, transitions.action_set.choices
        before, after = states[transitions.source], states[transitions.target]
        moved = get_failure_probabilities(embedded, transitions) <= 0.5
        self.step_length_ = resolve_state_space(embedded, transitions).step_length
        self.nodes_, node = np.unique(states, axis=0, return_inverse=True)
        self.successors_ = np.full((len(self.nodes_), len(self.choices_)), NO_SUCCESSOR)
        vars(self).pop("_tree", None)
        self.generalizes_ = self.has_loop_ = True
        self.has_obstacles_ = not moved.all()
        if embedded.motions is not None or transitions.action_set.continuous:
            return self

        codes, ends = transitions.codes, node[[transitions.source, transitions.target]]
        errors = model.predict(before, transitions.vectors) - after
        for action, choice in enumerate(self.choices_):
            taken = moved & (codes == action)
            if not taken.any():
                continue
            shifts = (after - before)[taken]
            self.generalizes_ &= self._is_small(shifts - shifts.mean(axis=0))
            if self._is_small(errors[taken]):
                residuals, reached = self._tree.query(model.predict(self.nodes_, choice))
                self.successors_[:, action] = np.where(
                    residuals < SAME_STATE_STEPS * self.step_length_, reached, NO_SUCCESSOR
                )
        self.has_loop_ = _has_loop(
            compute_cell_keys(self.nodes_, SAME_STATE_STEPS * self.step_length_)[ends]
        )
        if self.generalizes_ and not self.has_loop_:
            # States that merely seem adjacent may not be, so keep only the recorded links.
            count = len(self.nodes_)
            links = np.append(ends[0] * count + ends[1], ends[1] * count + ends[0])
            self.successors_[
                ~np.isin(np.arange(count)[:, None] * count + self.successors_, links)
            ] = NO_SUCCESSOR
        self.successors_[ends[0], codes] = ends[1]
        return self

    def plan(self, start: Array, goal: Array, model: ActionModel) -> Array:
        residuals, (first, last) = self._tree.query([start, goal])
        graph = _RecordedGraph(self.successors_, int(last))
        recorded = residuals.max() <= TOLERANCE_STEPS * self.step_length_
        if not self.generalizes_ or (recorded and not self.has_loop_):
            if not recorded:
                raise NoPlanError(
                    f"the {('start', 'goal')[residuals.argmax()]} is "
                    f"{residuals.max() / self.step_length_:.2g} steps from any recorded state, "
                    "and this map's actions are known only there"
                )
            return self.choices_[
                search_iteratively(graph, int(first), self.max_depth, self.max_visits)
            ]

        space = _OpenSpace(self, model, start, goal)
        actions = None
        with suppress(NoPlanError):
            if residuals.max() < SAME_STATE_STEPS * self.step_length_:
                actions = search_iteratively(graph, int(first), self.max_depth, self.max_visits)
                actions = search_iteratively(space, space.start, len(actions) - 1, self.max_visits)
        if actions is None:
            actions = search_iteratively(space, space.start, self.max_depth, self.max_visits)
        return self.choices_[actions]

    def _is_small(self, errors: Array) -> bool:
        return bool(
            np.mean(np.sum(errors**2, axis=1)) < (MAX_MODEL_ERROR_STEPS * self.step_length_) ** 2
        )

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.nodes_)


def _has_loop(ends: Array) -> bool:
    """Whether (2, n) links join their nodes in more ways than a tree would."""
    links = np.unique(np.sort(ends[:, ends[0] != ends[1]], axis=0), axis=1)
    return links.shape[1] >= len(np.unique(ends))


class _RecordedGraph:
    """The recorded states, and the moves that are known to join them."""

    def __init__(self, successors: Array, goal: int) -> None:
        self.successors, self.goal = successors, goal

    def get_successors(self, node: int) -> list[tuple[int, int]]:
        return [
            move for move in enumerate(self.successors[node].tolist()) if move[1] != NO_SUCCESSOR
        ]

    def estimate_distance(self, node: int) -> float:
        return 0

    def is_goal(self, node: int) -> bool:
        return node == self.goal


type Cell = tuple[int, ...]


class _OpenSpace:
    """All the states that the model reaches. Each cell is represented by its first state."""

    def __init__(
        self, planner: IterativeDeepening, model: ActionModel, start: Array, goal: Array
    ) -> None:
        self.model, self.choices, self.origin, self.goal = model, planner.choices_, start, goal
        sample = planner.nodes_[:: len(planner.nodes_) // 200 + 1]
        shifts = np.vstack([model.predict(sample, choice) - sample for choice in self.choices])
        lengths = np.linalg.norm(shifts, axis=1)
        self.longest = max(lengths.max(), planner.step_length_)
        self.width = SAME_STATE_STEPS * planner.step_length_
        self.tolerance = TOLERANCE_STEPS * planner.step_length_
        self.gradient = _compute_heuristic_gradient(shifts, goal - start, planner.step_length_)
        self.tree = planner._tree if planner.has_obstacles_ else None
        self.unknown_cells: set[Cell] = set()
        self.states: dict[Cell, Array] = {}
        self.distances: dict[Cell, float] = {}
        self.estimates: dict[Cell, float] = {}
        self.children: dict[Cell, list[tuple[int, Cell]]] = {}
        self.start = self._register_states(start[None])[0]

    def get_successors(self, node: Cell) -> list[tuple[int, Cell]]:
        """The nearest to the goal comes last, where a stack takes it first."""
        if node not in self.children:
            states = np.tile(self.states[node], (len(self.choices), 1))
            cells = self._register_states(self.model.predict(states, self.choices))
            moves = [move for move in enumerate(cells) if move[1] not in self.unknown_cells]
            self.children[node] = sorted(moves, key=lambda m: -self.distances[m[1]])
        return self.children[node]

    def estimate_distance(self, node: Cell) -> float:
        return self.estimates[node]

    def is_goal(self, node: Cell) -> bool:
        distance = self.distances[node]
        return distance <= self.tolerance and all(
            distance <= self.distances[child] for _, child in self.get_successors(node)
        )

    def _register_states(self, states: Array) -> list[Cell]:
        cells = list(map(tuple, np.rint((states - self.origin) / self.width).astype(int).tolist()))
        if self.tree is not None:
            is_unknown = self.tree.query(states)[0] > self.tolerance
            self.unknown_cells.update(compress(cells, is_unknown))
        offsets = self.goal - states
        distances = np.linalg.norm(offsets, axis=1)
        estimates = np.maximum(
            (distances - self.tolerance) / self.longest,
            offsets @ self.gradient - self.tolerance * np.linalg.norm(self.gradient),
        )
        for cell, state, distance, estimate in zip(
            cells, states, distances.tolist(), estimates.tolist(), strict=True
        ):
            if cell not in self.states:
                self.states[cell] = state
                self.distances[cell], self.estimates[cell] = distance, estimate
        return cells


def _compute_heuristic_gradient(shifts: Array, offset: Array, step: float) -> Array:
    """The vector y with the largest ``y @ offset``, given that no shift gains more than 1 along it.

    ``y @ offset`` then bounds the number of steps from below, and on a lattice it is exact.
    """
    from scipy.optimize import linprog

    shifts = np.unique(np.round(shifts / step, 3), axis=0)
    return linprog(-offset / step, shifts, np.ones(len(shifts)), bounds=(-4, 4)).x / step
