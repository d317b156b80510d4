"""Infer why a symbol repeats after an action: a wall, an action failure or aliasing."""

import numpy as np
from scipy.special import betainc

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.lattice.lattice import Lattice
from subjmap_plugins.embeddings.lattice.symbols import compute_group_sums

MAX_NOISE_RATE = 0.07
"""Of noise changing the symbol at a wall, or preserving it elsewhere."""
LONG_ALIASED_RUN_PROBABILITY = 1e-4
"""That a symbol which almost never changes is a long run of aliased states, not a wall."""
RELIABLE_CHANGE_LOG_ODDS = 8.0
"""Against a wall, for each symbol change that no single corruption explains."""
MIN_OUTCOME_FRACTION = 0.02


def classify_repeats(
    symbols: Array, transitions: Transitions, lattice: Lattice
) -> tuple[Array, Array]:
    """Return, per step, the probabilities that its symbol and action imply a wall, or aliasing."""
    before, after = symbols[transitions.source], symbols[transitions.target]
    symbol_actions = transitions.codes * len(symbols) + before
    stays, changes = (
        compute_group_sums(symbol_actions, each) for each in (before == after, before != after)
    )
    # Each cause is an interval of rates, with equal prior mass distributed uniformly over it.
    wall, distinct = (
        _compute_noise_bayes_factor(changes, stays),
        _compute_noise_bayes_factor(stays, changes),
    )
    aliasing = np.maximum(1 - MAX_NOISE_RATE * (wall + distinct), 0) / (1 - 2 * MAX_NOISE_RATE)
    aliasing += LONG_ALIASED_RUN_PROBABILITY * wall

    reliable = _count_reliable_changes(symbols, transitions)
    wall *= np.exp(-np.clip(RELIABLE_CHANGE_LOG_ODDS * (reliable - 0.5), 0, 100))
    tested, returned = _find_reversals(before, after, transitions, lattice)
    wall *= _compute_noise_bayes_factor(
        *(compute_group_sums(symbol_actions, tested & outcome) for outcome in (~returned, returned))
    )
    total = wall + distinct + aliasing
    return wall / total, aliasing / total


def _compute_noise_bayes_factor(exceptions: Array, others: Array) -> Array:
    """Return the Bayes factor of an exception rate below ``MAX_NOISE_RATE`` against any rate."""
    return betainc(exceptions + 1, others + 1, MAX_NOISE_RATE) / MAX_NOISE_RATE


def _find_reversals(
    before: Array, after: Array, transitions: Transitions, lattice: Lattice
) -> tuple[Array, Array]:
    """Mark the steps that begin a run of one symbol followed by the inverse of its entry action.

    Also return whether that restored the earlier symbol, as it must if the run was blocked.
    """
    codes, episodes = transitions.codes, transitions.episode[transitions.source]
    changes = np.flatnonzero(before != after)
    entries, exits = changes[:-1], changes[1:]
    repeats = np.cumsum(np.diff(codes, prepend=0) != 0)
    increments = lattice.increments[codes[entries], 0]
    undone = lattice.increments[codes[exits], increments % lattice.headings] == -increments
    runs = (exits > entries + 1) & (repeats[entries + 1] == repeats[exits - 1])
    tested, returned = np.zeros((2, len(codes)), dtype=bool)
    tested[entries + 1] = runs & undone & (episodes[entries] == episodes[exits])
    returned[entries + 1] = before[entries] == after[exits]
    return tested, returned


def _count_reliable_changes(symbols: Array, transitions: Transitions) -> Array:
    """Return, per step, the maximum count of one reliable successor of its symbol and action.

    A change is unreliable if either symbol may be corrupted: the first was unexpected, or the next
    transition is the one that would have followed without the change.
    """
    count = symbols.max() + 1
    before, after = symbols[transitions.source], symbols[transitions.target]
    symbol_actions = transitions.codes * count + before
    outcomes = symbol_actions * count + after
    outcome_counts = compute_group_sums(outcomes)
    recurring = (outcome_counts > 1) & (
        outcome_counts > MIN_OUTCOME_FRACTION * compute_group_sums(symbol_actions)
    )
    unchanged = np.roll(transitions.codes * count * count + after, -1) + before * count
    reliable = (before != after) & np.roll(recurring, 1) & ~np.isin(unchanged, outcomes[recurring])
    reliable[:-1] &= np.diff(transitions.source) == 1
    groups = np.unique(symbol_actions, return_inverse=True)[1]
    max_counts = np.zeros(groups.max() + 1)
    np.maximum.at(max_counts, groups, compute_group_sums(outcomes, reliable))
    return max_counts[groups]
