"""A sensor model for lattice maps, in which each state shows exactly one symbol."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array
from subjmap.geometry.grid import compute_cell_keys
from subjmap.serialization.schema import MATRIX, VECTOR, Field, saved_as
from subjmap_plugins.embeddings.lattice.symbols import compute_group_modes, encode_symbols

SAME_STATE_CELLS = 0.25
MATCH_SCORE_NATS, MISMATCH_SCORE_NATS = 6.0, -2.0
OFF_MAP_NATS_PER_CELL = 2.0
"""Any known symbol may be observed just off the map."""
MATCH_DECAY_RATE = 2.0
"""How fast a match decays, as a feature moves from the nearest symbol towards the next."""
MAX_COMPLETE_FRACTION, COMPLETE_MAP_LOG_ODDS = 0.02, 4.0
# Unvisited states repeat many of the map's symbols, and even whole sequences of them.
SEARCHED_LOG_ODDS, UNIQUE_SYMBOL_LOG_ODDS, SHARED_SYMBOL_LOG_ODDS = 0.3, 0.5, 0.2
TRACKED_MISMATCH_LOG_ODDS = -1.0  # A single mismatch is usually a corrupt observation.
MAX_MATCH_SEPARATION = 0.1
"""Of the distance to the next symbol. A more distant feature is a symbol of its own."""


@saved_as(
    "symbol-table",
    version_1_keys={"shown_": "symbols", "places_": "states", "views_": "features"},
    symbols_=VECTOR,
    states_=MATRIX,
    features_=MATRIX,
    single_visit_fraction_=Field(float, default=0.0),
)
class SymbolTable:
    """Scores every state that shows a symbol equally, however often it was visited.

    An interpolating model favours frequently visited states, and over a long trajectory that alone
    would decide between two perceptually aliased states.

    Attributes:
        states_: (N, dims) The distinct states.
        features_: (V, q) The features of the distinct symbols.
        symbols_: (N,) The symbol that each state showed most often.
        single_visit_fraction_: The fraction of the states that were visited once.
    """

    requires = frozenset({"lattice"})

    def fit(self, states: Array, features: Array) -> Self:
        vars(self).pop("_tree", None)
        keys = compute_cell_keys(states, SAME_STATE_CELLS)
        _, firsts, indices = np.unique(keys, return_index=True, return_inverse=True)
        symbols = encode_symbols(features)
        modes, self.symbols_ = np.unique(
            compute_group_modes(indices, symbols)[firsts], return_inverse=True
        )
        self.states_ = states[firsts]
        self.single_visit_fraction_ = float(np.mean(np.bincount(indices) == 1))
        self.features_ = features[np.unique(symbols, return_index=True)[1][modes]]
        return self

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        scores = self._compute_scores(feature)
        distances, indices = self._tree.query(states)
        off_map_scores = np.maximum(
            scores.max() - OFF_MAP_NATS_PER_CELL * distances, MISMATCH_SCORE_NATS
        )
        return np.where(
            distances < SAME_STATE_CELLS, scores[self.symbols_[indices]], off_map_scores
        )

    def log_background(self, feature: Array) -> float:
        return 0.0

    def compute_match_log_odds(self, feature: Array, state: Array, *, is_tracked: bool) -> float:
        """Compare the match with the probability that an unmapped state shows the same symbol."""
        distance, index = self._tree.query(state)
        nearest, separation = self._find_symbol(feature)
        is_same = nearest == self.symbols_[index] and separation < MAX_MATCH_SEPARATION
        if distance >= SAME_STATE_CELLS or not is_same:
            return TRACKED_MISMATCH_LOG_ODDS if is_tracked else -MATCH_SCORE_NATS
        # Good-Turing: states that were visited once imply others that were never visited.
        if self.single_visit_fraction_ < MAX_COMPLETE_FRACTION:
            return COMPLETE_MAP_LOG_ODDS
        if not is_tracked:
            return SEARCHED_LOG_ODDS
        is_unique = np.count_nonzero(self.symbols_ == nearest) == 1
        return UNIQUE_SYMBOL_LOG_ODDS if is_unique else SHARED_SYMBOL_LOG_ODDS

    def candidates(self, feature: Array) -> tuple[Array, float]:
        """Return the states that show the symbol, or all if none does, and the prior of each."""
        scores = self._compute_scores(feature)[self.symbols_]
        return self.states_[scores >= min(scores.max(), 0)], 1 / len(scores)

    def _compute_scores(self, feature: Array) -> Array:
        """The score of each of the map's symbols."""
        nearest, separation = self._find_symbol(feature)
        scores = np.full(len(self.features_), MISMATCH_SCORE_NATS)
        decay = np.exp(-MATCH_DECAY_RATE * separation**2)
        scores[nearest] += (MATCH_SCORE_NATS - MISMATCH_SCORE_NATS) * decay
        return scores

    def _find_symbol(self, feature: Array) -> tuple[int, float]:
        """Return the nearest symbol, and its distance relative to that symbol's own nearest."""
        distances = np.linalg.norm(self.features_ - feature, axis=1)
        nearest = int(distances.argmin())
        others = np.linalg.norm(self.features_ - self.features_[nearest], axis=1)
        return nearest, distances[nearest] / np.delete(others, nearest).min(initial=np.inf)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.states_)
