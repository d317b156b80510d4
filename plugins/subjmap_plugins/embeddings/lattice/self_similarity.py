"""Detect translated copies within a map, which unrolled tori and unmodelled teleports leave."""

from collections.abc import Iterator

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.lattice.map_hypothesis import MapHypothesis
from subjmap_plugins.embeddings.lattice.symbols import compute_group_sums

MAX_SHIFT_COUNT = 500
MIN_EVIDENCE_NATS = 20.0
MIN_PERIODIC_OVERLAP_FRACTION = 0.25
MAX_PERIODIC_MISMATCH_FRACTION = 0.02
REGION_STATE_COUNT = 30
MIN_REGION_OVERLAP_FRACTION = 0.6
MAX_REGION_MISMATCH_FRACTION = 0.1
ANCHOR_COUNT = 4


class SelfSimilarity:
    """Compares the symbols and walls of a map with those of its translations."""

    def __init__(self, hypothesis: MapHypothesis) -> None:
        self._lattice, priors = hypothesis.lattice, hypothesis.priors
        genuine = np.flatnonzero(~hypothesis.corrupted)
        self._poses, first_indices, visit_counts = np.unique(
            hypothesis.poses[genuine], return_index=True, return_counts=True
        )
        self._by_visits = np.argsort(-visit_counts, kind="stable")
        self._symbols = priors.symbols[genuine[first_indices]]
        self._surprisals = np.log(len(self._poses) / compute_group_sums(self._symbols))
        # For each pose and action: 1 for a wall, -1 for a traversed edge, 0 if never attempted.
        self._edges = np.zeros((len(self._poses), len(self._lattice.turns)), dtype=np.int8)
        rows = np.flatnonzero((priors.actions >= 0) & ~hypothesis.failed)
        sources = np.searchsorted(self._poses, hypothesis.poses[rows - 1])
        self._edges[sources, priors.actions[rows]] = np.where(hypothesis.collided[rows], 1, -1)

    def is_periodic(self) -> bool:
        """Whether one translation maps the whole map onto itself, wherever the two overlap."""
        overlaps = self._iterate_overlaps(self._by_visits[0], np.arange(len(self._poses)))
        return any(
            overlap >= MIN_PERIODIC_OVERLAP_FRACTION and mismatch <= MAX_PERIODIC_MISMATCH_FRACTION
            for overlap, mismatch in overlaps
        )

    def has_duplicate_region(self) -> bool:
        """Whether the neighbourhood of one of the most visited states occurs again elsewhere."""
        states = self._lattice.to_states(self._poses)
        for anchor in self._by_visits[:ANCHOR_COUNT]:
            distances = np.linalg.norm(states - states[anchor], axis=1)
            region = np.argsort(distances, kind="stable")[:REGION_STATE_COUNT]
            if any(
                overlap >= MIN_REGION_OVERLAP_FRACTION and mismatch <= MAX_REGION_MISMATCH_FRACTION
                for overlap, mismatch in self._iterate_overlaps(anchor, region)
            ):
                return True
        return False

    def _iterate_overlaps(self, anchor: int, region: Array) -> Iterator[tuple[float, float]]:
        """Yield the overlap and mismatch fractions of ``region``, shifted to ``anchor``'s aliases.

        Overlaps that are small enough to match at random are skipped.
        """
        poses, symbols = self._poses, self._symbols
        shifts = poses[self._by_visits[symbols[self._by_visits] == symbols[anchor]]] - poses[anchor]
        shifts = shifts[(shifts != 0) & (shifts % self._lattice.headings == 0)]
        for shift in shifts[:MAX_SHIFT_COUNT]:
            targets = np.searchsorted(poses, poses[region] + shift).clip(max=len(poses) - 1)
            is_mapped = poses[targets] == poses[region] + shift
            sources, targets = region[is_mapped], targets[is_mapped]
            mismatched = symbols[sources] != symbols[targets]
            mismatched |= (self._edges[sources] * self._edges[targets] < 0).any(axis=1)
            if self._surprisals[sources[~mismatched]].sum() >= MIN_EVIDENCE_NATS:
                yield is_mapped.mean(), mismatched.mean()
