"""A prior over discrete transitions, in which equal displacements have equal probabilities."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import softmax

from subjmap.arrays import Array, sample_evenly, split_blocks

KERNEL_WIDTH_STEPS = 0.2
KERNEL_TAIL_EXPONENT = 2.0
MAX_REFERENCE_EDGES = 1500
HALF_RELIABILITY_COUNT = 10
MIN_RATE = 0.03  # A pooled rate below this is leakage between directions.
TESTED_ABSENCE_PROBABILITY = 0.05
PRIOR_STRENGTHS = (0.01, 0.1, 1.0, 10.0, 100.0)  # In transitions.


class EdgeCounts(NamedTuple):
    """E recorded or proposed edges, sorted by source, each source with a self-loop.

    Attributes:
        shifts: (E, dims) The displacements, in steps.
        counts: (E, A) How often each action took the edge.
        totals: (E, A) How often each action was taken at its source.
    """

    sources: Array
    is_move: Array
    shifts: Array
    counts: Array
    totals: Array

    def sum_by_source(self, values: Array) -> Array:
        edges = np.arange(len(self.sources))
        return csr_array((np.ones(len(edges)), (self.sources, edges))) @ values

    def select_references(self) -> Array:
        recorded = np.flatnonzero(self.is_move & self.counts.any(axis=1))
        return recorded[sample_evenly(len(recorded), MAX_REFERENCE_EDGES)]

    def compute_squared_distances(self, edges: Array | slice, references: Array) -> Array:
        """Between displacements, in kernel widths."""
        squares = cdist(self.shifts[edges], self.shifts[references], "sqeuclidean")
        return squares / KERNEL_WIDTH_STEPS**2


def pool_rates(table: EdgeCounts) -> Array:
    """(E, A) How often other states' edges of similar displacement are taken."""
    references = table.select_references()
    totals = table.totals[references]
    # Reliability saturates, so that no one state decides a rate.
    reliabilities = totals / (totals + HALF_RELIABILITY_COUNT)
    frequencies = table.counts[references] / np.maximum(totals, 1)
    rates = np.zeros_like(table.counts)
    for block in split_blocks(len(rates), len(references)):
        kernel = np.exp(-table.compute_squared_distances(block, references) / 2)
        kernel *= table.sources[block, None] != table.sources[references]
        rates[block] = kernel @ (reliabilities * frequencies) / (kernel @ reliabilities + 0.1)
    return rates


def refine_rates(table: EdgeCounts, rates: Array) -> Array:
    """Weigh the references of each recorded edge by the likelihood of its own counts too.

    A rarely visited state is poorly located, so its actions also indicate an edge's direction.
    """
    references, rates = table.select_references(), rates.copy()
    pooled = rates[references]
    clipped = np.clip(pooled, 1e-3, 1 - MIN_RATE)
    recorded = np.flatnonzero(table.is_move & table.counts.any(axis=1))
    for block in split_blocks(len(recorded), len(references)):
        edges = recorded[block]
        successes, failures = table.counts[edges], table.totals[edges] - table.counts[edges]
        scores = successes @ np.log(clipped).T + failures @ np.log1p(-clipped).T
        squares = table.compute_squared_distances(edges, references)
        rates[edges] = softmax(scores - KERNEL_TAIL_EXPONENT * np.log1p(squares), axis=1) @ pooled
    return rates


def compute_prior(table: EdgeCounts, rates: Array) -> Array:
    """(E, A) Probabilities that sum to 1 for each source and action; self-loops get the rest."""
    rates = rates * ((rates > MIN_RATE) & table.is_move[:, None])
    is_recorded = table.counts.any(axis=1)
    # An unrecorded edge exists as often as well-tested ones do, discounted by its failures.
    absence = np.exp(np.sum(table.totals * np.log1p(-np.minimum(rates, 0.99)), axis=1))
    is_tested = absence < TESTED_ABSENCE_PROBABILITY
    base_rate = (np.sum(is_tested & is_recorded) + 1) / (is_tested.sum() + 2)
    existence = base_rate * absence / (base_rate * absence + 1 - base_rate)
    prior = rates * np.where(is_recorded, 1, existence)[:, None]
    prior *= prior > MIN_RATE / 3
    moving = table.sum_by_source(prior)
    prior /= np.maximum(moving, 1)[table.sources]
    prior[~table.is_move] = np.maximum(1 - moving, 0)
    return prior


def select_strength(table: EdgeCounts, prior: Array) -> float:
    """The weight of ``prior`` that maximises the leave-one-out likelihood of the transitions."""
    counts, totals, prior = (each[table.counts > 0] for each in (table.counts, table.totals, prior))

    def compute_log_likelihood(strength: float) -> float:
        predicted = (counts - 1 + strength * prior) / (totals - 1 + strength)
        return float(counts @ np.log(predicted + 1e-3))

    return max(PRIOR_STRENGTHS, key=compute_log_likelihood)
