"""A particle filter that preserves competing hypotheses and relocalizes after mismatches."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from subjmap.arrays import Array
from subjmap.geometry.grid import compute_cell_keys
from subjmap.localization.measurement_update import ScoredStates

type LogLikelihood = Callable[[Array], Array]
type Candidates = Callable[[], tuple[Array, Array | float]]

PARTICLE_COUNT = 40
MAX_PARTICLE_COUNT = 4096
MIN_CELL_PROBABILITY = 1e-6  # A cell with at least this probability always keeps a particle.
MIN_OUTCOME_RATIO = 1e-3  # Rarer outcomes of an action are left to the global search.
# A cell above this probability keeps several particles, since a single one drifts.
MAJOR_CELL_PROBABILITY, MAJOR_CELL_PARTICLE_COUNT = 1e-3, 3

OUTLIER_PROBABILITY = 0.02  # An observation is independent of the state.
MISLEADING_OUTLIER_PROBABILITY = 4e-4  # It is an outlier, and yet matches a hypothesis.
KIDNAP_PROBABILITY = 0.002
# Errors of the map look like short jumps of the agent.
LOCAL_JUMP_PROBABILITY, LOCAL_JUMP_RADIUS_CELLS, LOCAL_JUMP_SAMPLE_COUNT = 0.01, 3.0, 16
# A global search can miss the true state. The first, and any whose candidates gain
# RESTART_PROBABILITY, is therefore repeated for a few steps with a larger kidnap probability.
SEARCH_REPEAT_COUNT, UNCONVERGED_KIDNAP_PROBABILITY, RESTART_PROBABILITY = 5, 0.02, 0.03
MIN_SEARCH_GAIN_NATS, SEARCH_BACKOFF_STEPS = 1.5, 4  # A search that gains less delays the next.
ALIAS_INJECTION_FRACTION = 0.3  # The weight that a repeated search gives to the aliases it finds.

# Fractions of the running mean of the log evidence.
SEARCH_EVIDENCE_FRACTION, RELOCATION_EVIDENCE_FRACTION = 0.1, 0.7
# Time constants of that mean. It falls slowly, so that it survives a period of being lost.
EVIDENCE_RISE_STEPS, EVIDENCE_FALL_STEPS = 15, 40
LOST_MISMATCH_COUNT, MAX_MISMATCH_COUNT, MISMATCH_DECREMENT = 4, 6, 3


class ParticleFilter:
    """Weighted states, updated by ``predict``, ``weight`` and ``resample`` in turn.

    A log-likelihood here is a ratio: 0 means that a state explains the observation no better than
    the background model does. A new filter has no particles, and begins with ``weight``.

    Args:
        cell: States this far apart are separate hypotheses. One length, or one per column.
        rng: The source of randomness.
        count: The number of particles drawn by weight. Each minor hypothesis adds a few more.

    Attributes:
        relocated_probability: The weight that the latest update moved to distant candidates.
    """

    def __init__(
        self, cell: float | Array, rng: np.random.Generator, count: int = PARTICLE_COUNT
    ) -> None:
        self.cell = cell
        self.rng = rng
        self.count = count
        self.particles = np.empty((0, 0))
        self.weights = np.empty(0)
        self.relocated_probability = 0.0
        self._mismatch_count = 0
        self._mean_log_evidence = 0.0
        self._backoff_steps = 0
        self._remaining_searches = SEARCH_REPEAT_COUNT

    @property
    def lost(self) -> bool:
        """Whether several observations mismatched the particles, or the last matches elsewhere."""
        return self._mismatch_count >= LOST_MISMATCH_COUNT

    def predict(self, successors: Array, probabilities: Array | None = None) -> None:
        """Replace the particles by their (P, dims) successors.

        With (B, P) ``probabilities``, ``successors`` holds B outcomes of each, as (B * P, dims).
        """
        if probabilities is None:
            self.particles = successors
            return
        likely = (
            (probabilities > MIN_OUTCOME_RATIO * probabilities.max(axis=0)).ravel().nonzero()[0]
        )
        weights = (probabilities * self.weights).take(likely)
        self.particles, self.weights = successors.take(likely, axis=0), weights / weights.sum()

    def weight(
        self,
        log_likelihood: LogLikelihood,
        propose_candidates: Candidates,
        get_saturation_threshold: Callable[[], float] | None = None,
        is_unmapped: Callable[[Array], Array] | None = None,
    ) -> None:
        """Weight the particles by an observation, and search the map if its evidence is low.

        Args:
            log_likelihood: Scores the observation at (P, dims) states.
            propose_candidates: Returns states that may explain the observation, and the prior
                probability of each.
            get_saturation_threshold: Returns a score above which no hypothesis gains on another.
                A map predicts one of two aliased states slightly better, which is no evidence.
            is_unmapped: Returns the mask of the states too far from any recording to be refuted.
        """

        def score_states(states: Array, prior: Array | float) -> ScoredStates:
            return ScoredStates(
                states / self.cell, prior, log_likelihood(states), get_saturation_threshold
            )

        if not len(self.weights):
            self.particles, prior = propose_candidates()
            searched = score_states(self.particles, prior)
            self.weights = searched.compute_equalized_posterior()
            self._mismatch_count = int(searched.best < 0)
            self._mean_log_evidence = max(searched.best, 0.0)
            return
        tracked = score_states(self.particles, self.weights)
        posterior, log_evidence = tracked.compute_saturated_posterior(
            is_unmapped and partial(is_unmapped, self.particles)
        )
        self.relocated_probability = 0.0
        self._backoff_steps = max(self._backoff_steps - 1, 0)
        is_unexpected = log_evidence < SEARCH_EVIDENCE_FRACTION * self._mean_log_evidence
        if self._remaining_searches or (is_unexpected and not self._backoff_steps):
            candidates, prior = propose_candidates()
            self._merge_candidates(
                candidates, score_states(candidates, prior), posterior, log_evidence
            )
        else:
            outlier = MISLEADING_OUTLIER_PROBABILITY
            self.weights = (1 - outlier) * posterior + outlier * self.weights
        self._update_mismatch_count(log_evidence)

    def inject(self, candidates: Array, scores: Array, fraction: float) -> None:
        """Give ``fraction`` of the weight to ``candidates``, in proportion to their likelihood."""
        self.particles = np.concatenate([self.particles, candidates])
        self.weights = np.concatenate([(1 - fraction) * self.weights, fraction * softmax(scores)])
        self.relocated_probability = fraction

    def check_observation(self, log_likelihood: LogLikelihood) -> None:
        """Instead of ``weight``, for a repeated observation: update only ``lost``."""
        self._update_mismatch_count(
            ScoredStates(self.particles, self.weights, log_likelihood(self.particles)).log_evidence
        )

    def resample(self) -> None:
        """Draw particles by weight, but at least one from every cell of non-negligible mass.

        Importance weights correct for that, so the belief is unchanged in expectation.
        """
        keys = compute_cell_keys(self.particles, self.cell)
        order = keys.argsort(kind="stable")
        keys, weights = keys[order], self.weights[order]
        cells = np.zeros(len(keys), dtype=np.intp)
        (keys[1:] != keys[:-1]).cumsum(out=cells[1:])
        masses = np.bincount(cells, weights)
        # The weight that each particle drawn from a cell will carry.
        sample_weights = np.where(
            masses > MAJOR_CELL_PROBABILITY,
            masses / MAJOR_CELL_PARTICLE_COUNT,
            np.maximum(masses, MIN_CELL_PROBABILITY),
        )
        sample_weights = np.minimum(sample_weights, 1 / self.count)[cells]
        cumulative = (weights / sample_weights).cumsum()
        stride = max(1.0, cumulative[-1] / max(MAX_PARTICLE_COUNT, 2 * self.count))
        thresholds = np.arange(self.rng.random() * stride, cumulative[-1], stride)
        drawn = cumulative[:-1].searchsorted(thresholds, side="right")
        self.particles = self.particles.take(order[drawn], axis=0)
        sample_weights = sample_weights[drawn]
        self.weights = sample_weights / sample_weights.sum()

    def _merge_candidates(
        self, candidates: Array, searched: ScoredStates, posterior: Array, log_evidence: float
    ) -> None:
        """Update the belief as a mixture of three components: inlier, outlier and jump."""
        nearby_prior = searched.prior * self._compute_proximity(candidates)
        local_prior = nearby_prior / max(nearby_prior.sum(), np.mean(searched.prior))
        kidnap = UNCONVERGED_KIDNAP_PROBABILITY if self._remaining_searches else KIDNAP_PROBABILITY
        jumped = searched._replace(
            prior=kidnap * searched.prior + LOCAL_JUMP_PROBABILITY * local_prior
        )
        # Tempered scores need many observations to overcome a prior of one in thousands, so one
        # that matches a candidate and mismatches the particles is counted twice.
        contrast = max(searched.best, 0.0) if log_evidence < 0 else 0.0
        inlier, outlier, jump = _normalize_log_masses(
            log_evidence - contrast,
            math.log(OUTLIER_PROBABILITY) + searched.log_evidence,
            jumped.log_evidence,
        )
        kept, new = (
            inlier * posterior + outlier * self.weights,
            jump * jumped.compute_equalized_posterior(),
        )
        if self._remaining_searches and searched.has_alias():
            # Earlier searches may have missed an alias in a sparse part of the map.
            kept, new = (
                (1 - ALIAS_INJECTION_FRACTION) * kept,
                (1 - ALIAS_INJECTION_FRACTION) * new
                + ALIAS_INJECTION_FRACTION * searched.compute_equalized_posterior(),
            )
        self.relocated_probability = float(new[nearby_prior == 0].sum())
        if self._remaining_searches:
            self._remaining_searches -= 1
        elif self.relocated_probability > RESTART_PROBABILITY:
            self._remaining_searches = SEARCH_REPEAT_COUNT
        elif searched.best < log_evidence + MIN_SEARCH_GAIN_NATS:
            self._backoff_steps = SEARCH_BACKOFF_STEPS
        self.particles = np.concatenate([self.particles, candidates])
        self.weights = np.concatenate([kept, new])
        relocation_threshold = RELOCATION_EVIDENCE_FRACTION * self._mean_log_evidence
        if log_evidence < 0 < relocation_threshold < searched.best:
            self._mismatch_count = max(self._mismatch_count, LOST_MISMATCH_COUNT - 1)

    def _compute_proximity(self, states: Array) -> Array:
        """The probability that the agent is within a local jump of each state."""
        quantiles = (np.arange(LOCAL_JUMP_SAMPLE_COUNT) + 0.5) / LOCAL_JUMP_SAMPLE_COUNT
        samples = self.particles[self.weights.cumsum()[:-1].searchsorted(quantiles)]
        return (cdist(states / self.cell, samples / self.cell) < LOCAL_JUMP_RADIUS_CELLS).mean(
            axis=1
        )

    def _update_mismatch_count(self, log_evidence: float) -> None:
        self._mismatch_count = min(
            max(self._mismatch_count + (1 if log_evidence < 0 else -MISMATCH_DECREMENT), 0),
            MAX_MISMATCH_COUNT,
        )
        change = max(log_evidence, 0.0) - self._mean_log_evidence
        self._mean_log_evidence += change / (
            EVIDENCE_RISE_STEPS if change > 0 else EVIDENCE_FALL_STEPS
        )


def _normalize_log_masses(*log_masses: float) -> list[float]:
    masses = [math.exp(each - max(log_masses)) for each in log_masses]
    return [mass / sum(masses) for mass in masses]
