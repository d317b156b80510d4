"""Convert revisits into loops: action sequences whose net displacement should be zero."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.pose_graph.revisits import Revisits, find_replayed_pairs

BAND_EDGES_STEPS = (0, 4, 8, 16, 32, 64, 128, 256, 512)
SHORT_LOOP_STEPS = 32
LONG_LOOP_STEPS = 256
LOOPS_PER_BAND = 300
MIN_LOOPS_PER_BAND = 4
CONTROLS_PER_BAND = 900
MAX_PAIRS = 60_000
LENGTH_JITTER = 0.25
OVERFITTING_STEPS = 60


@dataclass(frozen=True, eq=False)
class ActionSequences:
    """Action sequences, each made of two segments of the recording.

    A segment that ends before it starts is traversed backwards, which negates its actions.

    Attributes:
        vectors: (n, k) The actions that moved the agent, in time order.
        segments: (w, 2, 2) The start and end of each sequence's segments.
        bands: (w,) Each sequence's length band, ascending from 0.
    """

    vectors: Array
    segments: Array
    bands: Array

    def __len__(self) -> int:
        return len(self.bands)

    @cached_property
    def lengths(self) -> Array:
        return _compute_lengths(self.segments)

    @cached_property
    def band_sizes(self) -> Array:
        return np.bincount(self.bands)

    def sum_bands(self, values: Array) -> Array:
        return np.add.reduceat(values, np.cumsum(self.band_sizes) - self.band_sizes)

    def select_bands(self, count: int) -> ActionSequences:
        keep = self.bands < count
        return ActionSequences(self.vectors, self.segments[keep], self.bands[keep])

    @cached_property
    def counts(self) -> Array:
        """(w, k) The sum of each sequence's actions."""
        return self._sum_segments(self.vectors).sum(axis=1)

    @cached_property
    def usage(self) -> Array:
        """(w, k) The sum of their squares, to which the displacement variance is proportional."""
        return np.abs(self._sum_segments(self.vectors**2)).sum(axis=1)

    def _sum_segments(self, values: Array) -> Array:
        totals = np.cumsum(np.pad(values, ((1, 0), (0, 0))), axis=0, dtype=np.float64)
        return totals[self.segments[..., 1]] - totals[self.segments[..., 0]]

    def compute_effects(self, turns: Array | None, zooms: Array | None) -> Array:
        """Return the (w, k) matrix from the actions' shifts to each sequence's displacement.

        With turns it is complex. Displacements are relative to the mean heading and scale.
        """
        if turns is None and zooms is None:
            return self.counts
        gains = self._incidence.data
        if zooms is not None:
            gains = gains * np.exp(self._accumulate_rates(zooms))
        if turns is None:
            return self._sum_weighted_actions(gains)
        headings = self._accumulate_rates(turns)
        ahead = self._sum_weighted_actions(gains * np.cos(headings))
        return ahead + 1j * self._sum_weighted_actions(gains * np.sin(headings))

    @cached_property
    def _incidence(self) -> csr_array:
        """(w, n) Each sequence's steps in traversal order: 1 forwards and -1 backwards."""
        starts, ends = self.segments.reshape(-1, 2).T
        lengths = np.abs(ends - starts)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        signs = np.repeat(np.sign(ends - starts), lengths)
        walked = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        steps = np.repeat(starts, lengths) + signs * walked - (signs < 0)
        shape = (len(self), len(self.vectors))
        return csr_array((signs.astype(np.float32), steps, offsets[::2]), shape=shape)

    def _accumulate_rates(self, rates: Array) -> Array:
        """Return the sum of ``rates`` at the middle of every step, centred per sequence."""
        incidence = self._incidence
        changes = incidence.data * (self.vectors @ rates.astype(np.float32))[incidence.indices]
        sums = np.cumsum(changes) - changes / 2
        means = np.add.reduceat(sums, incidence.indptr[:-1]) / self.lengths
        return sums - np.repeat(means.astype(np.float32), self.lengths)

    def _sum_weighted_actions(self, gains: Array) -> Array:
        incidence = self._incidence
        weighted = csr_array((gains, incidence.indices, incidence.indptr), shape=incidence.shape)
        return (weighted @ self.vectors).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Loops:
    """Sequences that revisits close, and controls: equally long sequences at random times.

    Attributes:
        choices: (c, k) Representative actions, each counted once.
    """

    closed: ActionSequences
    controls: ActionSequences
    choices: Array

    @property
    def overfitting_gain(self) -> float:
        """The spurious gain of a richer model, as the loops of a short run overlap."""
        return OVERFITTING_STEPS / len(self.closed.vectors)

    def compute_rms(self, rates: Array) -> Array:
        """The root mean square, over the choice of actions, of (k,) or (k, d) rates."""
        return np.sqrt(np.mean(np.abs(self.choices @ rates) ** 2, axis=0)) + 1e-12

    @cached_property
    def short(self) -> Loops:
        """Loops that are cheap to evaluate and seldom contain a whole revolution."""
        return self._select_up_to(SHORT_LOOP_STEPS)

    @cached_property
    def long(self) -> Loops:
        """All but the longest loops, whose displacement is dominated by heading noise."""
        return self._select_up_to(LONG_LOOP_STEPS)

    def _select_up_to(self, length: int) -> Loops:
        """The loops of at most about this many steps, or else the shortest band."""
        count = self.closed.bands[self.closed.lengths <= length].max(initial=0) + 1
        return Loops(
            self.closed.select_bands(count), self.controls.select_bands(count), self.choices
        )


def find_loops(
    transitions: Transitions, revisits: Revisits, basis: Array, rng: np.random.Generator
) -> Loops | None:
    """Sample loops in every length band, with actions in ``basis``; None if there are too few.

    One revisit closes the segment between its rows. Two revisits between the same two passes close
    a loop too, at any lag. That kind is more frequent, spans episodes, and remains valid when both
    revisits come from a repeated texture.
    """
    is_new, moves = ~find_replayed_pairs(transitions, revisits), revisits.moved > 0.5
    pairs, match_distances = revisits.pairs[is_new], revisits.match_distances[is_new]
    vectors = (transitions.vectors[moves] @ basis).astype(np.float32)
    # Time is counted in moves, which removes blocked steps from every sequence.
    move_counts = np.searchsorted(
        transitions.target[moves], np.arange(transitions.rows), side="right"
    )
    order = np.argsort(match_distances * rng.uniform(0.5, 1, len(pairs)), kind="stable")[:MAX_PAIRS]
    times, episodes = move_counts[pairs[order]], transitions.episode[pairs[order]]
    bounds = np.append(move_counts[transitions.starts], len(vectors))

    closed, controls = [], []
    for shortest, longest in pairwise(BAND_EDGES_STEPS):
        segments = _sample_loops(times, episodes, shortest, longest, rng)
        if len(segments) >= MIN_LOOPS_PER_BAND:
            closed.append(segments)
            controls.append(_sample_controls(segments, bounds, rng))
    if not closed:
        return None
    choices = transitions.action_set.choices @ basis
    return Loops(_build_sequences(vectors, closed), _build_sequences(vectors, controls), choices)


def _sample_loops(
    times: Array, episodes: Array, shortest: int, longest: int, rng: np.random.Generator
) -> Array:
    """Return loops within a length band, from revisits sorted by match distance."""
    alone = np.flatnonzero(episodes[:, 0] == episodes[:, 1])
    single = np.stack([times[alone], times[alone][:, [1, 1]]], axis=1)

    # Pairing each revisit with one other in its cell keeps dense cells from dominating.
    cells = (times + rng.integers(longest, size=2)) // longest + episodes
    keys = cells[:, 0] * (cells.max(initial=0) + 1) + cells[:, 1]
    by_cell = np.argsort(keys, kind="stable")
    one, other = by_cell[:-1], by_cell[1:]
    joined = (keys[one] == keys[other]) & (episodes[one] == episodes[other]).all(axis=1)
    # Passes that overlap would cancel, and leave a much shorter loop.
    joined &= np.maximum(times[one, 0], times[other, 0]) <= np.minimum(
        times[one, 1], times[other, 1]
    )
    one, other = one[joined], other[joined]
    double = np.column_stack([times[one, 0], times[other], times[one, 1]]).reshape(-1, 2, 2)

    segments = np.concatenate([single, double])
    ranks = np.concatenate([alone, other]) * rng.random(len(segments))
    lengths = _compute_lengths(segments)
    fitting = np.flatnonzero((shortest < lengths) & (lengths <= longest))
    best = fitting[np.argsort(ranks[fitting], kind="stable")[:LOOPS_PER_BAND]]
    return np.unique(segments[best], axis=0)


def _sample_controls(templates: Array, bounds: Array, rng: np.random.Generator) -> Array:
    """Return segments with about the lengths and directions of ``templates``, within episodes."""
    spans = np.resize(templates[..., 1] - templates[..., 0], (CONTROLS_PER_BAND, 2))
    episodes = np.searchsorted(bounds, rng.integers(bounds[-1], size=spans.shape), side="right")
    first, last = bounds[episodes - 1], bounds[episodes]
    # Without jitter, an agent with one action would have controls that all close.
    jitter = 1 + rng.uniform(-LENGTH_JITTER, LENGTH_JITTER, spans.shape)
    lengths = np.minimum(np.round(np.abs(spans) * jitter).astype(int), last - first)
    starts = rng.integers(first, last - lengths + 1)
    forwards = np.stack([starts, starts + lengths], axis=-1)
    return np.where(spans[..., None] < 0, forwards[..., ::-1], forwards)


def _compute_lengths(segments: Array) -> Array:
    return np.abs(segments[..., 1] - segments[..., 0]).sum(axis=1)


def _build_sequences(vectors: Array, bands: list[Array]) -> ActionSequences:
    sizes = [len(band) for band in bands]
    return ActionSequences(vectors, np.concatenate(bands), np.repeat(np.arange(len(bands)), sizes))
