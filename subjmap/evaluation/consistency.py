"""Model-free tests of the correspondence between a map's states and its observations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, sample_evenly
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.data.transitions import Transitions
from subjmap.geometry.state_space import StateSpace
from subjmap.neighbours import nearest

QUERY_COUNT = 1000
MAX_REFERENCE_COUNT = 20_000
NEIGHBOUR_COUNT = 12
SAME_VISIT_ROWS = 10
SAME_STATE_STEPS = 0.5
DISTINCT_STATE_STEPS = 2.5
MIN_PAIR_COUNT = 20
UNRELATED_DISTANCE_FRACTION = 0.5  # Of the feature distance between random rows.
UNRELATED_QUANTILE = 0.4  # Of the same distances, if the state is partial.
OMITTED_DISTANCE_FRACTION, OMITTED_CHANGE_STEPS = 0.4, 1.5  # Of the unrelated distance.
DUPLICATE_DISTANCE_FRACTION = 0.5  # Of the feature change in a typical step.
MAX_JUMP_FRACTION, MAX_TELEPORT_OVERLAP_FRACTION, TELEPORT_DISTANCE_RATIO = 0.001, 0.06, 1.5
STATIONARY_STEPS, FULL_STEP_STEPS = 0.25, 0.7
MIN_MEAN_EFFECT_STEPS = 0.08
SYMBOL_DECIMALS, ROUNDING_FRACTION = 5, 1e-3
ALIAS_TEST_COUNT = 8
REVISIT_QUANTILE, MIN_REFUTED_FRACTION = 0.95, 0.12
NOISE_QUANTILE, NOISE_MARGIN = 0.02, 2.5
MAX_IDLE_CHANGE_FRACTION = 0.3  # Of the feature change in a typical step.


@dataclass(frozen=True, eq=False)
class Consistency:
    """Statistics of one embedding, each 0 for a perfect map of a static environment.

    Attributes:
        tolerance_steps: The error that a right map may have.
        is_partial: Whether the state is known to omit part of what the observation shows, as the
            progress along a route omits the offset across it.
    """

    embedded: Embedded
    features: Array
    transitions: Transitions
    tolerance_steps: float
    is_partial: bool = False

    @cached_property
    def space(self) -> StateSpace:
        return resolve_state_space(self.embedded, self.transitions)

    @cached_property
    def overlap_fraction(self) -> float:
        """The fraction of revisited states whose two observations are unrelated."""
        return _compute_fraction(self._are_unrelated(*self._revisits))

    @cached_property
    def episode_overlap_fraction(self) -> float | None:
        """The same for revisits within one episode, or None if there are too few."""
        first, second = self.transitions.episode[np.array(self._revisits)]
        is_unrelated = self._are_unrelated(*self._revisits)[first == second]
        return float(is_unrelated.mean()) if len(is_unrelated) >= MIN_PAIR_COUNT else None

    @cached_property
    def duplicate_error(self) -> float:
        """The RMS error, in steps, that repeated observations with distant states imply.

        It is 0 under perceptual aliasing, where one observation does belong to several states.
        """
        distances = self._duplicates[2]
        error = float(np.sqrt(np.sum(distances**2) / (2 * max(len(distances), MIN_PAIR_COUNT))))
        return 0.0 if not error or self._has_aliasing else error

    @cached_property
    def _has_aliasing(self) -> bool:
        """Whether the duplicates are distinct states: their surroundings look different.

        The motion that takes one state of a duplicate to the other is applied to the whole map.
        If the two are copies of one state, it takes every state to one with the same observation.
        """
        rows, others, distances = self._duplicates
        # Pairs are tested in proportion to their contribution to the error.
        cumulative, refutations = np.cumsum(distances**2), []
        quantiles = (np.arange(ALIAS_TEST_COUNT) + 0.5) / ALIAS_TEST_COUNT
        usual = np.append(self._compute_feature_distances(*self._revisits), 0)
        limit = max(np.quantile(usual, REVISIT_QUANTILE), self._match_distance)
        tested = cumulative.searchsorted(quantiles * cumulative[-1])
        for row, other in zip(rows[tested], others[tested], strict=True):
            sources, targets = self._find_revisits(self._transport(row, other), self._queries)
            # Copies overlap widely, and then match as closely as ordinary revisits do.
            is_mismatch = self._compute_feature_distances(sources, targets) > limit
            refutations.append(is_mismatch.mean() if len(sources) >= MIN_PAIR_COUNT else 1.0)
        return float(np.median(refutations)) > MIN_REFUTED_FRACTION

    @cached_property
    def discontinuity_fraction(self) -> float:
        """The fraction of transitions in which the state jumps but the observation does not."""
        if self.space.is_discrete:
            return 0.0
        is_jump = self._state_changes > DISTINCT_STATE_STEPS + 3 * np.quantile(
            self._state_changes, 0.9
        )
        is_smooth = self._feature_changes < min(
            np.quantile(self._feature_changes, 0.9), self._unrelated_distance
        )
        return float(np.mean(is_jump & is_smooth))

    @cached_property
    def has_merged_aliases(self) -> bool:
        """Whether an encoder jumps at the edges of two areas that look alike, and merges them.

        A teleport is a jump too, but it changes the observation entirely and overlaps no states.
        """
        if self.embedded.encoder is None or self.space.is_discrete:
            return False
        usual = max(float(np.quantile(self._state_changes, 0.9)), self.tolerance_steps)
        is_jump = self._state_changes > DISTINCT_STATE_STEPS * usual
        is_gradual = self._feature_changes < TELEPORT_DISTANCE_RATIO * self._unrelated_distance
        if self.overlap_fraction <= MAX_TELEPORT_OVERLAP_FRACTION:
            is_jump &= is_gradual
        return bool(is_jump.mean() > MAX_JUMP_FRACTION)

    @cached_property
    def has_lost_axis(self) -> bool:
        """Whether some action changes the observation while the state stays as it is."""
        if self.space.velocity_count or self.is_partial:
            return False  # The observation may show a velocity, or what the state omits.
        changes, is_stationary = self._feature_changes, self._state_changes < STATIONARY_STEPS
        limit = (
            self._match_distance
            if self._is_symbolic
            else MAX_IDLE_CHANGE_FRACTION * self._step_change
        )
        if self.transitions.action_set.continuous:
            if is_stationary.sum() < 2 * MIN_PAIR_COUNT:
                return False
            # Noise and distractors change the observation under weak and strong actions alike.
            actions = self.transitions.vectors[is_stationary, :-1]
            orders = np.argsort(np.abs(actions - np.median(actions, axis=0)), axis=0)
            weak, _, strong = np.array_split(changes[is_stationary][orders], 3)
            return bool((np.median(strong, axis=0) - np.median(weak, axis=0) > limit).any())
        limit += NOISE_MARGIN * np.quantile(changes, NOISE_QUANTILE)
        return any(
            self._is_idle(is_taken) and np.median(changes[is_taken]) > limit
            for is_taken in self.transitions.vectors.T > 0
            if is_taken.any()
        )

    @cached_property
    def _queries(self) -> Array:
        return self._sample_observed_rows(QUERY_COUNT)

    @cached_property
    def _references(self) -> Array:
        return self._sample_observed_rows(MAX_REFERENCE_COUNT)

    @cached_property
    def _revisits(self) -> tuple[Array, Array]:
        return self._find_revisits(self.embedded.states[self._queries], self._queries)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.embedded.states[self._references], balanced_tree=False)

    @cached_property
    def _feature_changes(self) -> Array:
        return np.linalg.norm(np.diff(self.features, axis=0), axis=1)[self.transitions.source]

    @cached_property
    def _state_changes(self) -> Array:
        states, source = self.embedded.states, self.transitions.source
        return self.space.compute_distances(states[source], states[source + 1])

    @cached_property
    def _step_change(self) -> float:
        changes = self._feature_changes
        is_full_step = self._state_changes > FULL_STEP_STEPS
        if self.transitions.action_set.continuous and is_full_step.sum() >= MIN_PAIR_COUNT:
            changes = changes[is_full_step]  # Most continuous actions are shorter than a step.
        return float(np.quantile(changes[changes > 0], 0.6)) if changes.any() else 1.0

    @cached_property
    def _unrelated_distance(self) -> float:
        shuffled = np.random.default_rng(0).permutation(self._queries)
        distances = np.linalg.norm(self.features[shuffled] - self.features[self._queries], axis=1)
        if self.is_partial:
            return float(np.quantile(distances, UNRELATED_QUANTILE))
        return UNRELATED_DISTANCE_FRACTION * float(np.quantile(distances, 0.6))

    @cached_property
    def _duplicates(self) -> tuple[Array, Array, Array]:
        """Rows, their best matches from other visits, and their states' distances if large."""
        features, states = self.features, self.embedded.states
        distances, found = nearest(
            features[self._queries], features[self._references], NEIGHBOUR_COUNT
        )
        others = self._references[found]
        is_match = np.abs(others - self._queries[:, None]) > SAME_VISIT_ROWS
        is_match &= distances <= self._match_distance
        rows, others = _choose_pairs(self._queries, others, is_match)
        separations = self.space.compute_distances(states[rows], states[others])
        is_distinct = separations > DISTINCT_STATE_STEPS * self.tolerance_steps
        return rows, others, separations * is_distinct

    @cached_property
    def _is_symbolic(self) -> bool:
        """Whether observations recur exactly, so that any difference between two is significant."""
        distinct_count = len(np.unique(self.features[self._queries].round(SYMBOL_DECIMALS), axis=0))
        return 2 * distinct_count < len(self._queries)

    @cached_property
    def _match_distance(self) -> float:
        fraction = ROUNDING_FRACTION if self._is_symbolic else DUPLICATE_DISTANCE_FRACTION
        return fraction * self._step_change

    def _sample_observed_rows(self, count: int) -> Array:
        is_observed = self.embedded.is_observed
        rows = np.arange(len(self.features)) if is_observed is None else np.flatnonzero(is_observed)
        return rows[sample_evenly(len(rows), count)]

    def _is_idle(self, is_taken: Array) -> bool:
        """Whether the transitions leave the state unchanged, up to an encoder's noise."""
        if np.mean(self._state_changes[is_taken] < STATIONARY_STEPS) > 0.75:
            return True
        if self.embedded.encoder is None or self.space.is_discrete:
            return False
        states, source = self.embedded.states, self.transitions.source[is_taken]
        effect = self.space.compute_increments(states[source], states[source + 1]).mean(axis=0)
        has_delay = self.embedded.details.get("delay_steps")
        return not has_delay and bool(
            np.linalg.norm(effect) < MIN_MEAN_EFFECT_STEPS * self.space.step_length
        )

    def _find_revisits(self, states: Array, rows: Array) -> tuple[Array, Array]:
        """Pair ``rows`` with the rows of other visits whose states are near ``states``."""
        ranks = np.arange(min(4 * NEIGHBOUR_COUNT, self._tree.n)) + 1
        distances, found = self._tree.query(states, ranks)
        others = self._references[found]
        is_revisit = distances < SAME_STATE_STEPS * self.space.step_length
        is_revisit &= np.abs(others - rows[:, None]) > SAME_VISIT_ROWS
        return _choose_pairs(rows, others, is_revisit)

    def _compute_feature_distances(self, rows: Array, others: Array) -> Array:
        return np.linalg.norm(self.features[rows] - self.features[others], axis=1)

    def _are_unrelated(self, rows: Array, others: Array) -> Array:
        distances = self._compute_feature_distances(rows, others)
        if self._is_symbolic and self.space.is_discrete:
            return distances > self._match_distance
        is_unrelated = distances > max(self._unrelated_distance, self._step_change)
        if self.embedded.encoder is None or self.is_partial or len(rows) < MIN_PAIR_COUNT:
            return is_unrelated
        # An encoder can omit a coordinate that is small in the observation, yet many steps long.
        # A velocity in the observation is no such coordinate, so it is regressed out.
        offsets = self.embedded.states[rows] - self.embedded.states[others]
        differences = self.features[rows] - self.features[others]
        residuals = differences - offsets @ np.linalg.lstsq(offsets, differences)[0]
        limit = max(
            OMITTED_DISTANCE_FRACTION * self._unrelated_distance,
            OMITTED_CHANGE_STEPS * self._step_change,
        )
        return is_unrelated | (np.linalg.norm(residuals, axis=1) > limit)

    def _transport(self, row: int, other: int) -> Array:
        """Apply the rigid motion from state ``row`` to state ``other`` to the query states."""
        states, motions = self.embedded.states, self.embedded.motions
        queries = states[self._queries]
        if motions is None:
            return queries + states[other] - states[row]
        origins, targets = (np.broadcast_to(states[i], queries.shape) for i in (row, other))
        return motions.apply_moves(targets, motions.compute_relative_moves(origins, queries))


def _compute_fraction(mask: Array) -> float:
    return float(mask.sum() / max(len(mask), MIN_PAIR_COUNT))


def _choose_pairs(rows: Array, others: Array, is_eligible: Array) -> tuple[Array, Array]:
    """Pair each row with a random eligible neighbour: the embedding itself matched the nearest."""
    has_pair = np.flatnonzero(is_eligible.any(axis=1))
    chosen = (is_eligible * np.random.default_rng(0).random(is_eligible.shape)).argmax(axis=1)
    return rows[has_pair], others[has_pair, chosen[has_pair]]
