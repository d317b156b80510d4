"""Prior probabilities for each transition, estimated from symbols and actions without a map."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.lattice.lattice import Lattice
from subjmap_plugins.embeddings.lattice.repeat_causes import classify_repeats
from subjmap_plugins.embeddings.lattice.symbols import compute_group_sums

MAX_WALL_PROBABILITY = 0.9999
MAX_GENUINE_ODDS = 1e4
NEW_STATE_ODDS = 0.85
"""Below 1, so that of two equally good maps the smaller wins."""
RARE_HIDDEN_WALL_RATE = 0.02
COMMON_HIDDEN_WALL_RATE = 0.25
PERSISTENCE_RATIO = 0.8
PRIOR_NOISE_RATE = 0.01
CERTAINTY_THRESHOLD = 0.9
COMMON_SUCCESSOR_PROBABILITY = 0.005
"""A successor symbol at least this probable has no penalty at a new state."""
MAX_SEGMENT_ROWS = 1000
MAX_HIDDEN_WALL_SEGMENT_ROWS = 100
MIN_SEGMENT_COUNT = 10
SHARED_START_P_VALUE = 1e-3


class NoiseRates(NamedTuple):
    """The probabilities of an action failure, a corrupted observation and an unobservable wall."""

    action_failure: float
    corruption: float
    hidden_wall: float

    @classmethod
    def from_clipped(
        cls, action_failure: float, corruption: float, hidden_wall: float
    ) -> NoiseRates:
        """Clip measured rates to be positive, and too low to explain an arbitrary map."""
        return cls(
            *np.clip([action_failure, corruption, hidden_wall], MIN_RATES, MAX_RATES).tolist()
        )


MIN_RATES = NoiseRates(action_failure=1e-4, corruption=1e-4, hidden_wall=1e-3)
MAX_RATES = NoiseRates(action_failure=0.1, corruption=0.05, hidden_wall=0.4)


@dataclass(frozen=True, eq=False)
class TransitionPriors:
    """Per-row statistics of the transition into that row.

    Attributes:
        symbols: The row's symbol.
        actions: The code of the preceding action; -1 at the start of an episode.
        frequency: The fraction of all rows that have this symbol.
        wall: The probability that the action is blocked, given the preceding symbol.
        changing: The probability that the preceding symbol and action always change the symbol.
        successor: The probability of this symbol given that symbol, that action and a move.
    """

    symbols: Array
    actions: Array
    frequency: Array
    wall: Array
    changing: Array
    successor: Array

    @classmethod
    def from_symbols(
        cls, symbols: Array, transitions: Transitions, lattice: Lattice
    ) -> TransitionPriors:
        rows, size = transitions.target, len(symbols)
        frequency = compute_group_sums(symbols) / size
        symbol_actions = transitions.codes * size + symbols[transitions.source]
        same = symbols[transitions.source] == symbols[rows]
        attempt_counts, stays = (
            compute_group_sums(symbol_actions),
            compute_group_sums(symbol_actions, same),
        )
        outcome_counts = compute_group_sums(symbol_actions * size + symbols[rows])
        row_frequency = frequency[rows]
        at_wall, aliasing = classify_repeats(symbols, transitions, lattice)
        repeat = np.clip(
            aliasing / np.maximum(1 - at_wall, 1e-9) * stays / attempt_counts,
            1 / size,
            1 - PRIOR_NOISE_RATE,
        )
        change = (outcome_counts - 1 + row_frequency) / np.maximum(attempt_counts - stays, 1)

        actions, wall, successor = np.full(size, -1), np.zeros(size), frequency.copy()
        actions[rows], wall[rows] = transitions.codes, at_wall
        successor[rows] = np.where(same, repeat, (1 - repeat) * change)
        changing = np.zeros(size)
        changing[rows] = 1 - at_wall - aliasing
        return cls(symbols, actions, frequency, wall, changing, successor)

    @cached_property
    def rates(self) -> NoiseRates:
        """Initial estimates, from the transitions whose outcome the symbol nearly determines."""
        same = self.symbols == np.roll(self.symbols, 1)
        walls, changing = self.wall > CERTAINTY_THRESHOLD, self.changing > CERTAINTY_THRESHOLD
        walls_are_visible = walls.sum() > RARE_HIDDEN_WALL_RATE * same.sum()
        return NoiseRates.from_clipped(
            action_failure=(same[changing].sum() + 1) / (changing.sum() + 1 / PRIOR_NOISE_RATE),
            corruption=((~same[walls]).sum() + 1) / (walls.sum() + 1 / PRIOR_NOISE_RATE),
            hidden_wall=0
            if walls_are_visible and not self._do_repeats_persist(same)
            else COMMON_HIDDEN_WALL_RATE,
        )

    def _do_repeats_persist(self, same: Array) -> bool:
        """Whether an action that repeated the symbol tends to do so again, at no visible wall.

        A run of aliased states has the opposite tendency, since each move approaches its end.
        """
        symbol_actions = self.actions * len(same) + np.roll(self.symbols, 1)
        change_rate = compute_group_sums(symbol_actions, ~same) / compute_group_sums(symbol_actions)
        repeated = (
            np.roll(same, 1) & (np.roll(self.actions, 1) == self.actions) & (self.actions >= 0)
        )
        repeated &= self.wall < CERTAINTY_THRESHOLD
        expected = change_rate[repeated].sum()
        return bool((~same[repeated]).sum() < PERSISTENCE_RATIO * expected - 2 * np.sqrt(expected))

    @cached_property
    def episodes(self) -> list[range]:
        starts = np.flatnonzero(self.actions < 0).tolist()
        return list(map(range, starts, [*starts[1:], len(self.actions)], strict=True))

    @cached_property
    def segment_indices(self) -> Array:
        """Each row's segment: its episode, or part of a long one. Their errors are independent."""
        first_rows = np.zeros(len(self.actions), dtype=np.int64)
        max_rows = MAX_HIDDEN_WALL_SEGMENT_ROWS if self.hidden_walls else MAX_SEGMENT_ROWS
        length = min(max_rows, max(len(first_rows) / MIN_SEGMENT_COUNT, 1))
        for rows in self.episodes:
            count = max(round(len(rows) / length), 1)
            first_rows[rows[0] + np.arange(count) * len(rows) // count] = 1
        return np.cumsum(first_rows) - 1

    @cached_property
    def shared_starts(self) -> frozenset[int]:
        """The first rows of the episodes with a common first symbol, if a significant majority."""
        first_rows = np.flatnonzero(self.actions < 0)
        common_starts = first_rows[
            self.symbols[first_rows] == np.bincount(self.symbols[first_rows]).argmax()
        ]
        p_value = bdtrc(
            len(common_starts) - 2, len(first_rows) - 1, self.frequency[common_starts[0]]
        )
        shared = len(common_starts) > max(1, len(first_rows) / 2) and p_value < SHARED_START_P_VALUE
        return frozenset(common_starts.tolist() if shared else ())

    @property
    def hidden_walls(self) -> bool:
        """Whether the symbol rarely predicts that a move will be blocked."""
        return self.rates.hidden_wall > RARE_HIDDEN_WALL_RATE

    @cached_property
    def wall_table(self) -> Array:
        """(k, symbols) ``wall`` for each action and symbol; zero for unobserved pairs."""
        rows = np.flatnonzero(self.actions >= 0)
        table = np.zeros((self.actions.max() + 1, self.symbols.max() + 1))
        table[self.actions[rows], self.symbols[rows - 1]] = np.minimum(
            self.wall[rows], MAX_WALL_PROBABILITY
        )
        return table

    @cached_property
    def new_state_likelihood(self) -> Array:
        """The likelihood of each row's symbol at an unmapped state."""
        probability = self.successor
        if self.hidden_walls:  # Only the symbols then distinguish a wall from a move.
            return 2 * probability / (1 + probability)
        return np.maximum(
            probability, np.minimum(probability / COMMON_SUCCESSOR_PROBABILITY, 1) ** 2
        )

    def build_step_priors(self, rates: NoiseRates) -> list[StepPrior]:
        """Return each row's probabilities at ``rates``, as Python floats for the beam search."""
        corruption_likelihood = rates.corruption * self.frequency
        wall = np.clip(self.wall, rates.hidden_wall, MAX_WALL_PROBABILITY)
        genuine_odds = np.minimum(1 + self.successor / corruption_likelihood, MAX_GENUINE_ODDS)
        novel_likelihood = NEW_STATE_ODDS * self.new_state_likelihood + corruption_likelihood
        columns = (
            self.symbols,
            self.actions,
            wall,
            novel_likelihood,
            corruption_likelihood,
            genuine_odds,
        )
        return list(map(StepPrior, *(column.tolist() for column in columns), strict=True))


class StepPrior(NamedTuple):
    """The priors of one row, and of the transition into it.

    Attributes:
        wall: The probability that the action is blocked, on an edge not yet attempted.
        novel_likelihood: The likelihood of this symbol at an unmapped state.
        corruption_likelihood: The probability of this symbol as a corruption of another.
        genuine_odds: The odds that this symbol is uncorrupted.
    """

    symbol: int
    action: int
    wall: float
    novel_likelihood: float
    corruption_likelihood: float
    genuine_odds: float
