"""The policy that maximises the probability of arrival under discrete random transitions."""

from typing import Self, cast

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import breadth_first_order
from scipy.sparse.linalg import spsolve

from subjmap.arrays import Array
from subjmap.components.capabilities import Policy
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.components.protocols import ActionModel
from subjmap.data.transitions import Transitions
from subjmap.errors import NoPlanError
from subjmap.serialization.schema import saved_as
from subjmap_plugins.action_models.transition_table import TransitionTable

DISCOUNT_PER_STEP = 0.999  # Below 1, so that of two equally safe policies the faster wins.
MIN_UNTRIED_RISK = 0.02
MIN_SURVIVAL = 0.1
MAX_POLICY_ITERATIONS = 500
MAX_ADAPTIVE_COUNT = 3  # Rows with more recorded transitions are not revised during a journey.
MAX_GOAL_DISTANCE_STEPS = 1.0
EPSILON = 1e-12


@saved_as("max-probability", step_length_=float, table_=TransitionTable | None)
class MaxProbabilityPlanner:
    """Policy iteration on a transition table, in which terminal states have value 0.

    Attributes:
        table_: The planner's own table, if the action model is not one.
    """

    saved_types = (TransitionTable,)

    def fit(self, embedded: Embedded, transitions: Transitions, model: ActionModel) -> Self:
        self.step_length_ = resolve_state_space(embedded, transitions).step_length
        is_table = isinstance(model, TransitionTable)
        self.table_ = None if is_table else TransitionTable().fit(embedded, transitions)
        return self

    def make_policy(self, goal: Array, model: ActionModel) -> Policy:
        table = self._get_table(model)
        return TablePolicy(table, self._find_goal(goal, table))

    def plan(self, start: Array, goal: Array, model: ActionModel) -> Array:
        """The fewest actions that reach the goal if each has its most typical outcome."""
        table = self._get_table(model)
        goal_index, (state_count, action_count) = self._find_goal(goal, table), table.counts_.shape
        sources, actions = np.divmod(np.arange(state_count * action_count), action_count)
        targets = table.find_indices(table.predict(table.states_[sources], table.choices_[actions]))
        reverse = csr_array((np.ones(len(sources)), (targets, sources)), shape=(state_count,) * 2)
        successors = breadth_first_order(reverse, goal_index)[1]
        index, chosen = table.find_indices(start), []
        while index != goal_index:
            if successors[index] < 0:
                raise NoPlanError("no typical outcomes lead from the start to the goal")
            leads_on = targets.reshape(state_count, -1)[index] == successors[index]
            chosen.append(np.argmax(leads_on * (1 + table.counts_[index])))
            index = successors[index]
        return table.choices_[np.array(chosen, dtype=np.intp)]

    def _get_table(self, model: ActionModel) -> TransitionTable:
        return self.table_ or cast(TransitionTable, model)

    def _find_goal(self, goal: Array, table: TransitionTable) -> int:
        index = int(table.find_indices(goal))
        distance = np.linalg.norm(table.states_[index] - goal) / self.step_length_
        if distance > MAX_GOAL_DISTANCE_STEPS:
            raise NoPlanError(f"the goal is {distance:.3g} steps from the nearest recorded state")
        return index


class TablePolicy:
    """Acts greedily on the discounted arrival probability, and revises rarely recorded rows."""

    def __init__(self, table: TransitionTable, goal_index: int) -> None:
        self._table, self._goal_index = table, goal_index
        self._successors = table.successors_.copy()
        self._probabilities = table.probabilities_.copy()
        self._counts = table.counts_.copy()
        # A rarely recorded action may have an unrecorded outcome, which may be terminal.
        randomness = np.average(1 - self._probabilities.max(axis=2), weights=self._counts + EPSILON)
        risk = table.is_terminal_.mean() + MIN_UNTRIED_RISK
        risks = risk * np.where(self._counts, randomness, 1) / (self._counts + 1) ** 2
        # An untried action rests on the prior alone, which may be weak.
        risks += (self._counts == 0) / (1 + table.prior_strength_)
        self._survival = DISCOUNT_PER_STEP * np.maximum(1 - risks, MIN_SURVIVAL)
        self._survival[table.is_terminal_] = 0
        self._policy = self._counts.argmax(axis=1)
        self._previous: tuple[int, int] | None = None
        self._iterate_policy()

    def act(self, state: Array) -> Array:
        index = int(self._table.find_indices(state))
        if self._previous is not None and not self._table.delay_steps:
            self._record_outcome(self._previous, index)
        if self._values[index] < EPSILON:
            raise NoPlanError("no known transitions lead from the current state to the goal")
        self._previous = index, self._policy[index]
        return self._table.choices_[self._policy[index]]

    def _record_outcome(self, row: tuple[int, int], successor: int) -> None:
        successors, probabilities = self._successors[row], self._probabilities[row]
        expected = probabilities[successors == successor].sum()
        if expected > 0.9 or (self._table.counts_[row] > MAX_ADAPTIVE_COUNT and expected):
            return
        slot = np.argmax(np.where(successors == successor, 1 + probabilities, -probabilities))
        weight = self._counts[row] + min(self._table.prior_strength_, MAX_ADAPTIVE_COUNT)
        successors[slot] = successor
        probabilities[slot] += 1 / weight
        probabilities /= probabilities.sum()
        self._counts[row] += 1
        self._iterate_policy()

    def _iterate_policy(self) -> None:
        indices, slot_count = np.arange(len(self._policy)), self._successors.shape[2]
        is_goal = indices == self._goal_index
        for _ in range(MAX_POLICY_ITERATIONS):
            rows = indices, self._policy
            weights = (self._survival[rows] * ~is_goal)[:, None] * self._probabilities[rows]
            transitions = csr_array(
                (weights.ravel(), (indices.repeat(slot_count), self._successors[rows].ravel())),
                shape=(len(indices),) * 2,
            )
            self._values = spsolve(eye_array(len(indices)) - transitions, is_goal.astype(float))
            returns = self._survival * np.vecdot(
                self._probabilities, self._values[self._successors]
            )
            improves = returns.max(axis=1) > returns[rows] + EPSILON
            if not improves.any():
                return
            self._policy = np.where(improves, returns.argmax(axis=1), self._policy)
