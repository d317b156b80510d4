"""Decide whether a recording is a discrete Markov chain, and if so index its observations."""

from typing import NamedTuple

import numpy as np

from subjmap import Transitions
from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.timeline import MAX_DELAY_STEPS

EQUALITY_TOLERANCE = 1e-5  # relative to the spread of the features
MAX_SYMBOL_COUNT = 20_000
MAX_DISTINCT_FRACTION = 0.7
MIN_OUTCOME_AGREEMENT = 0.2
MAX_HISTORY_GAIN = 0.15


class SymbolChain(NamedTuple):
    """A recording as transitions between distinct observations.

    Attributes:
        symbols: (T,) The index of each row's distinct observation, in order of first appearance.
        source, target: (n,) The symbols before and after each transition.
        labels: (n,) The label code that takes effect in each transition.
        delay_steps: The number of steps after which an action takes effect.
    """

    symbols: Array
    source: Array
    target: Array
    labels: Array
    delay_steps: int


def index_symbols(features: Array) -> Array:
    """Give rows that are equal up to rounding the same index, in order of first appearance."""
    directions = np.random.default_rng(0).standard_normal((features.shape[1], 3))
    keys = []
    for projection in ((features - features.mean(axis=0)) @ directions).T:
        order = np.argsort(projection)
        is_new = np.diff(projection[order]) > EQUALITY_TOLERANCE * projection.std()
        key = np.zeros(len(order), dtype=np.int64)
        key[order[1:]] = np.cumsum(is_new)
        keys.append(key)
    _, first_rows, symbols = np.unique(_combine_keys(*keys), return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[symbols]


def detect_symbol_chain(features: Array, transitions: Transitions) -> SymbolChain | None:
    """Return the chain if observations recur exactly and the last one predicts the next.

    A continuous system that is rendered on a pixel grid repeats its observations too, but its
    outcomes are many, or depend on the previous observation through the velocity.
    """
    if transitions.action_set.continuous:
        return None
    symbols = index_symbols(features)
    if symbols.max() + 1 > min(MAX_SYMBOL_COUNT, MAX_DISTINCT_FRACTION * len(symbols)):
        return None
    rows = transitions.source
    episode_steps = transitions.elapsed_steps[rows]

    def build_chain(delay_steps: int) -> SymbolChain:
        kept = np.flatnonzero(episode_steps >= delay_steps)
        labels = transitions.codes[kept - delay_steps]
        return SymbolChain(
            symbols, symbols[rows[kept]], symbols[rows[kept] + 1], labels, delay_steps
        )

    chains = [
        build_chain(delay) for delay in range(min(MAX_DELAY_STEPS, episode_steps.max() // 2) + 1)
    ]
    agreements = [_measure_agreement(each.target, each.source, each.labels) for each in chains]
    chain = chains[int(np.argmax(np.array(agreements) * 0.97 ** np.arange(len(chains))))]
    previous = symbols[rows[episode_steps >= chain.delay_steps] - 1]
    agreement = agreements[chain.delay_steps]
    history_gain = (
        _measure_agreement(chain.target, chain.source, chain.labels, previous) - agreement
    )
    return (
        chain if agreement >= MIN_OUTCOME_AGREEMENT and history_gain <= MAX_HISTORY_GAIN else None
    )


def _combine_keys(*keys: Array) -> Array:
    """Return consecutive integers that are equal where all of the non-negative ``keys`` are."""
    combined = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        combined = np.unique(combined * (key.max() + 1) + key, return_inverse=True)[1]
    return combined


def _measure_agreement(outcomes: Array, *conditions: Array) -> float:
    """Estimate the probability that two transitions with equal ``conditions`` agree."""
    groups = _combine_keys(*conditions)
    cells = _combine_keys(groups, outcomes)
    others, agreeing = np.bincount(groups)[groups] - 1, np.bincount(cells)[cells] - 1
    return float(np.sum(agreeing / np.maximum(others, 1)) / max(np.count_nonzero(others), 1))
