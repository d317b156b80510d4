"""Transition probabilities between discrete states."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.data.transitions import Transitions
from subjmap.errors import IncompatibleError
from subjmap.neighbours import nearest
from subjmap.serialization.schema import ARRAY, MATRIX, VECTOR, saved_as
from subjmap_plugins.action_models.transition_prior import (
    MIN_RATE,
    EdgeCounts,
    compute_prior,
    pool_rates,
    refine_rates,
    select_strength,
)

NEIGHBOUR_COUNT, NEIGHBOUR_RADIUS_STEPS = 8, 1.8
SAME_STATE_STEPS = 0.2


@saved_as(
    "transition-table",
    states_=MATRIX,
    choices_=MATRIX,
    successors_=ARRAY,
    probabilities_=ARRAY,
    counts_=MATRIX,
    is_terminal_=VECTOR,
    prior_strength_=float,
    delay_steps=int,
)
class TransitionTable:
    """Counts transitions, with a prior that equal displacements have equal probabilities.

    Attributes:
        states_: (S, dims) The distinct states.
        choices_: (A, k) The actions. A continuous action counts as the nearest of them.
        successors_: (S, A, B) State indices, padded with entries of probability 0.
        probabilities_: (S, A, B) The probability of each successor.
        counts_: (S, A) How often each action was recorded in each state.
        is_terminal_: (S,) Whether the episode ends on entering the state.
        prior_strength_: The weight of the prior, chosen by leave-one-out likelihood.
        delay_steps: The steps between a command and its effect.
    """

    def fit(self, embedded: Embedded, transitions: Transitions) -> Self:
        space = resolve_state_space(embedded, transitions)
        if not space.is_discrete:
            raise IncompatibleError(
                "a transition table needs discrete states, and this embedding's are continuous; "
                "leave action_model= and planner= unset"
            )
        vars(self).pop("_tree", None)
        # An encoder repeats a state exactly; other embeddings repeat it up to a residual.
        keys = embedded.states
        if embedded.encoder is None:
            keys = np.rint(keys / (SAME_STATE_STEPS * space.step_length))
        _, firsts, indices = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        self.states_ = embedded.states[firsts]
        self.choices_ = np.array(transitions.action_set.choices)
        self.delay_steps = delay = int(embedded.details.get("delay_steps", 0))
        rows = np.flatnonzero(transitions.elapsed_steps[transitions.source] >= delay)
        sources, targets = indices[transitions.source[rows]], indices[transitions.target[rows]]
        actions = self._find_actions(transitions.vectors[rows - delay])

        state_count, action_count = len(self.states_), len(self.choices_)
        self.counts_ = np.zeros((state_count, action_count))
        np.add.at(self.counts_, (sources, actions), 1)
        self.is_terminal_ = _find_terminal_states(indices, transitions, state_count)

        step = space.step_length
        keys = sources * state_count + targets
        edges = np.unique(np.concatenate([keys, self._propose_edges(keys, step)]))
        edge_counts = np.zeros((len(edges), action_count))
        np.add.at(edge_counts, (edges.searchsorted(keys), actions), 1)
        sources, targets = np.divmod(edges, state_count)
        totals = self.counts_[sources]
        shifts = (self.states_[targets] - self.states_[sources]) / step
        table = EdgeCounts(sources, sources != targets, shifts, edge_counts, totals)
        rates = pool_rates(table)
        self.prior_strength_ = select_strength(table, compute_prior(table, rates))
        prior = compute_prior(table, refine_rates(table, rates))
        probabilities = (edge_counts + self.prior_strength_ * prior) / (
            totals + self.prior_strength_
        )
        # A planner would wait for a rare outcome, so one that was never recorded is dropped.
        probabilities[(edge_counts == 0) & (totals > 0) & (probabilities < MIN_RATE)] = 0
        probabilities /= table.sum_by_source(probabilities)[sources]
        is_absorbed = self.is_terminal_[sources]
        probabilities[is_absorbed] = (sources == targets)[is_absorbed, None]
        self._store_table(sources, targets, probabilities)
        return self

    def predict(self, states: Array, actions: Array) -> Array:
        """The successor nearest to the mean successor: on a tie in probability, the middle one."""
        successors, probabilities = self._get_rows(states, actions)
        outcomes = self.states_[successors]
        mean = np.vecmat(probabilities, outcomes)
        is_likely = probabilities >= 0.5 * probabilities.max(axis=1, keepdims=True)
        distances = np.where(is_likely, np.linalg.norm(outcomes - mean[:, None], axis=2), np.inf)
        return outcomes[np.arange(len(states)), distances.argmin(axis=1)]

    def sample(self, states: Array, actions: Array, rng: np.random.Generator) -> Array:
        successors, probabilities = self._get_rows(states, actions)
        cumulative = probabilities.cumsum(axis=1)
        drawn = (cumulative < rng.random((len(states), 1)) * cumulative[:, -1:]).sum(axis=1)
        return self.states_[successors[np.arange(len(states)), drawn]]

    def outcomes(
        self, states: Array, actions: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Every successor of each state as (B * P, dims), with their (B, P) probabilities."""
        successors, probabilities = self._get_rows(states, actions)
        return self.states_[successors.T.ravel()], probabilities.T

    def find_indices(self, states: Array) -> Array:
        """The row of ``states_`` that is nearest to each state."""
        return self._tree.query(states)[1]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.states_)

    def _get_rows(self, states: Array, actions: Array) -> tuple[Array, Array]:
        index = self.find_indices(states), self._find_actions(np.atleast_2d(actions))
        return self.successors_[index], self.probabilities_[index]

    def _find_actions(self, vectors: Array) -> Array:
        return cdist(vectors, self.choices_).argmin(axis=1)

    def _propose_edges(self, keys: Array, step: float) -> Array:
        """Edges that may exist unrecorded: self-loops, reversals and those to nearby states."""
        state_count = len(self.states_)
        distances, neighbours = nearest(self.states_, self.states_, NEIGHBOUR_COUNT + 1)
        origins = np.arange(state_count) * state_count
        nearby = (origins[:, None] + neighbours)[distances < NEIGHBOUR_RADIUS_STEPS * step]
        sources, targets = np.divmod(keys, state_count)
        loops = origins + np.arange(state_count)
        return np.concatenate([nearby, targets * state_count + sources, loops])

    def _store_table(self, sources: Array, targets: Array, probabilities: Array) -> None:
        """Pad the (E, A) edge probabilities, which are sorted by source, to a dense table."""
        actions, edges = np.nonzero(probabilities.T)
        pairs = actions * len(self.states_) + sources[edges]
        slots = np.arange(len(pairs)) - pairs.searchsorted(pairs)
        shape = (*self.counts_.shape, slots.max() + 1)
        self.successors_ = np.zeros(shape, dtype=np.int32)
        self.successors_[:] = np.arange(len(self.states_))[:, None, None]
        self.probabilities_ = np.zeros(shape)
        self.successors_[sources[edges], actions, slots] = targets[edges]
        self.probabilities_[sources[edges], actions, slots] = probabilities[edges, actions]


def _find_terminal_states(indices: Array, transitions: Transitions, state_count: int) -> Array:
    """States where most visits ended the episode: by termination, where that was recorded."""
    final_rows = transitions.final_rows
    if transitions.terminated is not None:
        final_rows = final_rows[transitions.terminated]
    endings = np.bincount(indices[final_rows], minlength=state_count)
    departures = np.bincount(indices[transitions.source], minlength=state_count)
    return endings > departures + (transitions.terminated is None)
