"""A recording as one sequence of steps, with its actions and cross-validation folds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from subjmap import Transitions
from subjmap.arrays import Array

FOLD_COUNT = 4
MIN_SEGMENT_COUNT = 16
MAX_SEGMENT_STEPS = 128
MAX_ACTION_COLUMNS = 32
MAX_DELAY_STEPS = 6
SAMPLE_RUN_STEPS = 250
STALE_VARIANCE_FACTOR = 1e4


@dataclass(frozen=True, eq=False)
class Timeline:
    """Step t leads from row t to row t + 1. A step between two episodes is not valid.

    Attributes:
        is_valid: (T - 1,) Whether each step is a transition.
        actions: (T - 1, k) Centred, linearly independent action columns; zero where not valid.
        unit_actions: (n, k) Each label, or the range of each continuous axis, in those columns.
        is_stale: (T,) Whether each row lacks its state: a repeated frame, or a hidden agent.
    """

    is_valid: Array
    actions: Array
    unit_actions: Array
    is_stale: Array

    @classmethod
    def from_transitions(cls, transitions: Transitions) -> Self:
        vectors = transitions.vectors.astype(np.float64)
        if transitions.action_set.continuous:
            units = np.diag(np.ptp(vectors, axis=0))
        else:
            units = np.eye(vectors.shape[1]) - 1 / vectors.shape[1]
        scales = np.ptp(vectors, axis=0)
        scales[scales == 0] = np.inf
        vectors = (vectors - vectors.mean(axis=0)) / scales
        variances, axes = np.linalg.eigh(vectors.T @ vectors / len(vectors))
        axes = axes[:, variances > 1e-9][:, -MAX_ACTION_COLUMNS:]
        is_valid = np.zeros(transitions.rows - 1, dtype=bool)
        is_valid[transitions.source] = True
        actions = np.zeros((len(is_valid), axes.shape[1]))
        actions[is_valid] = vectors @ axes
        return cls(is_valid, actions, units / scales @ axes, np.zeros(transitions.rows, dtype=bool))

    def __len__(self) -> int:
        return len(self.is_valid)

    def select_rows(self, rows: Array) -> Self:
        """Return the timeline of the increasing ``rows``; a gap between them ends an episode."""
        is_valid = self.is_valid[rows[:-1]] & (np.diff(rows) == 1)
        return type(self)(
            is_valid,
            self.actions[rows[:-1]] * is_valid[:, None],
            self.unit_actions,
            self.is_stale[rows],
        )

    def sample_rows(self, max_count: int) -> Array:
        """Return at most ``max_count`` rows, in evenly spaced contiguous runs."""
        row_count = len(self) + 1
        if row_count <= max_count:
            return np.arange(row_count)
        starts = np.linspace(0, row_count - SAMPLE_RUN_STEPS, max_count // SAMPLE_RUN_STEPS)
        return (starts.astype(int)[:, None] + np.arange(SAMPLE_RUN_STEPS)).ravel()

    def find_observed_steps(self, has_momentum: bool) -> Array:
        """Return (T - 1,) whether all rows in the equation of each step are fresh frames."""
        is_observed = self.is_valid & ~self.is_stale[:-1] & ~self.is_stale[1:]
        return is_observed & np.append(False, is_observed[:-1]) if has_momentum else is_observed

    def find_shown_rows(self) -> Array:
        """Return (T,) the row whose frame each row shows: itself, unless it is stale."""
        return np.maximum.accumulate(np.arange(len(self.is_stale)) * ~self.is_stale)

    def stack_action_history(self) -> Array:
        """Return the actions at each delay from 0 to ``MAX_DELAY_STEPS``, side by side."""
        return np.hstack([self.delay_actions(delay) for delay in range(MAX_DELAY_STEPS + 1)])

    def delay_actions(self, delay_steps: float) -> Array:
        """Return the action taken ``delay_steps`` earlier in the episode, or zeros.

        A half-integer delay gives the mean of two actions, as exact integration of a force does.
        """
        if delay_steps % 1:
            return (
                self.delay_actions(delay_steps - 0.5) + self.delay_actions(delay_steps + 0.5)
            ) / 2
        delayed = np.roll(self.actions, int(delay_steps), axis=0)
        return delayed * (self.episode_step >= delay_steps)[:, None]

    @cached_property
    def episode_step(self) -> Array:
        """(T - 1,) The number of earlier steps in the episode; -1 where not valid."""
        steps = np.arange(len(self))
        return steps - np.maximum.accumulate(np.where(self.is_valid, -1, steps)) - 1

    @property
    def row_variance_factors(self) -> Array:
        """(T,) Multiplies the encoder's variance: a stale frame says nothing of its own row."""
        return np.where(self.is_stale, STALE_VARIANCE_FACTOR, 1.0)

    @property
    def segment_steps(self) -> int:
        """The length of the contiguous segments that are assigned to the folds in turn."""
        return int(np.clip(len(self) // MIN_SEGMENT_COUNT, 2, MAX_SEGMENT_STEPS))

    @cached_property
    def row_folds(self) -> Array:
        """(T,) The fold of each row, and of the step that leaves it."""
        return np.arange(len(self) + 1) // self.segment_steps % FOLD_COUNT
