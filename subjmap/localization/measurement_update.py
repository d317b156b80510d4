"""The measurement update, with the scores of perceptually aliased states equalized."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array

HYPOTHESIS_RADIUS_CELLS = 7.0  # Closer states compete, or each state on a stripe is an alias.
MAX_ALIAS_COUNT = 8
ALIAS_SCORE_FRACTION = 0.6  # Of the best score.
UNMAPPED_PENALTY_NATS = 0.3
MIN_WEIGHT = 1e-30


class ScoredStates(NamedTuple):
    """The scores of one observation.

    Attributes:
        points: (P, dims) The states, measured in the filter's cells.
        prior: Their weights before the observation, or one weight for all.
        scores: (P,) Their log-likelihoods.
        get_saturation_threshold: Returns a score that only the true state and its aliases reach.
    """

    points: Array
    prior: Array | float
    scores: Array
    get_saturation_threshold: Callable[[], float] | None = None

    @property
    def best(self) -> float:
        return float(self.scores.max())

    @property
    def log_evidence(self) -> float:
        """The log of the observation's likelihood, summed over the prior."""
        return _compute_posterior(self.prior, self.scores)[1]

    def compute_saturated_posterior(
        self, is_unmapped: Callable[[], Array] | None = None
    ) -> tuple[Array, float]:
        """The posterior with each hypothesis capped at the threshold, and ``log_evidence``.

        ``is_unmapped`` returns the mask of the states where the map is too sparse to refute one.
        """
        weights, log_evidence = _compute_posterior(self.prior, self.scores)
        if (excess := self._compute_excess()) is not None:
            scores = self.scores - excess
            if is_unmapped is not None:
                exempt = (excess == 0) & is_unmapped()
                scores[exempt] = np.maximum(
                    scores[exempt], self._get_threshold() - UNMAPPED_PENALTY_NATS
                )
            weights, _ = _compute_posterior(self.prior, scores)
        return weights, log_evidence

    def compute_equalized_posterior(self) -> Array:
        """The posterior if every hypothesis above the threshold scored as much as the best."""
        scores = self.scores
        if (excess := self._compute_excess()) is not None:
            scores = scores + (excess > 0) * (excess.max() - excess)
        return _compute_posterior(self.prior, scores)[0]

    def has_alias(self) -> bool:
        """Whether a state far from the best one exceeds the threshold, with a similar score."""
        far = self.scores[~self._is_near(int(self.scores.argmax()))]
        return bool((far > max(self._get_threshold(), ALIAS_SCORE_FRACTION * self.best)).any())

    def _get_threshold(self) -> float:
        return (
            math.inf if self.get_saturation_threshold is None else self.get_saturation_threshold()
        )

    def _compute_excess(self) -> Array | None:
        """Each hypothesis's score above the threshold, by state; None if it has no effect."""
        if self.get_saturation_threshold is None or self._is_near(int(self.scores.argmax())).all():
            return None
        threshold, excess, remaining = (
            self._get_threshold(),
            np.zeros(len(self.scores)),
            self.scores.copy(),
        )
        for _ in range(MAX_ALIAS_COUNT):
            best = int(remaining.argmax())
            if remaining[best] <= threshold:
                return excess if excess.any() else None
            near = self._is_near(best) & (remaining > -np.inf)
            masses = (near * self.prior)[near] + MIN_WEIGHT
            log_evidence = _compute_posterior(masses / masses.sum(), self.scores[near])[1]
            excess[near], remaining[near] = max(log_evidence - threshold, 0), -np.inf
        return np.maximum(excess, remaining - threshold)

    def _is_near(self, row: int) -> Array:
        offsets = self.points - self.points[row]
        return np.vecdot(offsets, offsets) < HYPOTHESIS_RADIUS_CELLS**2


def _compute_posterior(prior: Array | float, log_likelihoods: Array) -> tuple[Array, float]:
    """The weights after an observation, and its log evidence."""
    peak = float(log_likelihoods.max())
    if peak == -math.inf:
        return np.full(len(log_likelihoods), 1 / len(log_likelihoods)), -1e300
    if not math.isfinite(peak):
        raise ValueError(f"the density model returned a log-likelihood of {peak}")
    weights = prior * np.exp(log_likelihoods - peak, dtype=np.float64)
    total = float(weights.sum())
    if not total:  # Only outcomes of zero probability explain the observation.
        return _compute_posterior(prior + MIN_WEIGHT, log_likelihoods)
    return weights / total, peak + math.log(total)
