"""Complete a stage with the fallbacks of the optional members that it lacks."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from subjmap.arrays import Array
from subjmap.components import capabilities
from subjmap.components.capabilities import supports
from subjmap.components.protocols import ActionModel, DensityModel


@dataclass(frozen=True, eq=False)
class DensityAdapter:
    """A density with every member that localization uses.

    Attributes:
        states: States that cover the map evenly: the candidates, by default.
        background_states: A few of those, over which the default background likelihood averages.
    """

    density: DensityModel
    states: Array
    background_states: Array

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        return np.asarray(self.density.log_likelihood(feature, states))

    def log_likelihoods(self, features: Array, states: Array) -> Array:
        if supports(density := self.density, capabilities.BatchDensity):
            return density.log_likelihoods(features, states)
        return np.array([self.log_likelihood(feature, states) for feature in features])

    def log_background(self, feature: Array) -> float:
        if supports(density := self.density, capabilities.BackgroundDensity):
            return float(density.log_background(feature))
        scores = self.log_likelihood(feature, self.background_states)
        return float(np.nan_to_num(logsumexp(scores), neginf=0) - np.log(len(scores)))

    def compute_match_log_odds(self, feature: Array, state: Array, *, is_tracked: bool) -> float:
        if supports(density := self.density, capabilities.MatchingDensity):
            return float(density.compute_match_log_odds(feature, state, is_tracked=is_tracked))
        return float(self.log_likelihood(feature, state[None])[0]) - self.log_background(feature)

    def candidates(self, feature: Array) -> tuple[Array, Array | float]:
        if supports(density := self.density, capabilities.CandidateDensity):
            return density.candidates(feature)
        return self.states, 1 / len(self.states)

    def log_ample(self, feature: Array) -> float:
        if supports(density := self.density, capabilities.SaturatingDensity):
            return density.log_ample(feature)
        return math.inf

    def unmapped(self, states: Array) -> Array:
        if supports(density := self.density, capabilities.CoverageDensity):
            return density.unmapped(states)
        return np.zeros(len(states), dtype=bool)

    @property
    def blur_(self) -> float:
        if supports(density := self.density, capabilities.BlurredDensity):
            return density.blur_
        return 0.0


def sample_outcomes(
    model: ActionModel, states: Array, action: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the model's ``outcomes``, or else one sample for each state, with probability 1."""
    if supports(model, capabilities.OutcomeModel):
        return model.outcomes(states, action, rng)
    return model.sample(states, action, rng), np.ones((1, len(states)))
