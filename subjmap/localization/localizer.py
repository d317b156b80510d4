"""Localization on a fitted map, by a particle filter or, with an encoder, by a tracker."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from subjmap.arrays import Array, validate_optional_count
from subjmap.components.adapters import sample_outcomes
from subjmap.components.capabilities import OutcomeModel, supports
from subjmap.components.pipeline import Pipeline
from subjmap.data.experience import Experience
from subjmap.localization.aliasing import is_in_aliased_area
from subjmap.localization.belief import Belief, compute_feature_distances
from subjmap.localization.inside_filter import InsideFilter
from subjmap.localization.map_statistics import create_density_adapter, get_map_statistics
from subjmap.localization.particle_filter import PARTICLE_COUNT, ParticleFilter
from subjmap.localization.tracking import create_tracker
from subjmap.progress import report_progress

CELL_STEPS = 0.5
# An unchanged observation shows that sensor noise is as low as in the recording. For some steps
# after one, a blocked move is unlikely to change the observation.
LOW_NOISE_MEMORY_STEPS, STATIONARY_CHANGE_PROBABILITY = 100, 0.1
# A model that can only sample needs more particles to cover its rarer outcomes.
SAMPLING_PARTICLE_COUNT = 5 * PARTICLE_COUNT

# While "outside" is the likelier, the map is searched, and a clearly better match takes over.
# Until a track has left every aliased area, it may be in a twin that the map predicts poorly.
ALIASED_OUTSIDE_PROBABILITY = 0.2
SEARCH_LOG_ODDS = -0.5
SEARCH_PERIOD_STEPS, MIN_RELOCATION_GAIN_NATS, RELOCATION_FRACTION = 2, 1.5, 0.7


class Localizer:
    """Tracks one agent through a map, from an unknown start.

    It accepts any action model and density, and uses the optional members in ``capabilities`` that
    they have.

    Args:
        particle_count: The number of particles drawn by weight; each minor hypothesis adds a few.
            A map with an encoder is tracked without particles.

    Attributes:
        belief: The latest belief, once there has been an observation.
    """

    def __init__(
        self, pipeline: Pipeline, *, seed: int | None = None, particle_count: int | None = None
    ) -> None:
        self.pipeline = pipeline
        has_outcomes = supports(pipeline.action_model, OutcomeModel)
        self.particle_count = validate_optional_count("particle_count", particle_count) or (
            PARTICLE_COUNT if has_outcomes else SAMPLING_PARTICLE_COUNT
        )
        self.belief: Belief | None = None
        self._statistics = get_map_statistics(pipeline)
        self._rng = np.random.default_rng(seed)
        self._density = create_density_adapter(pipeline)
        self._inside, self._outside_steps = InsideFilter(), 0
        self._tracker = create_tracker(pipeline)
        self._filter: ParticleFilter | None = None
        self._last_feature = np.empty(0)
        self._is_blocked = self._may_be_aliased = False
        self._low_noise_steps = 0

    def reset(self, observation: Any) -> Belief:
        """Discard the belief, and initialize it from one observation."""
        return self.start(self.extract_feature(observation))

    def step(self, action: Any, observation: Any) -> Belief:
        """Update the belief with an action and the observation that followed it."""
        return self.advance(
            self.pipeline.action_set.encode(action), self.extract_feature(observation)
        )

    def start(self, feature: Array) -> Belief:
        """``reset``, for an observation whose features are already extracted."""
        if self._tracker:
            self.belief = self._tracker.start(feature)
            return self.belief
        space = self.pipeline.state_space
        cell = np.full(space.dims, np.inf)  # Velocities do not separate hypotheses.
        cell[space.configuration_columns] = CELL_STEPS * space.step_length
        self._low_noise_steps = self._outside_steps = 0
        self._is_blocked, self.belief = False, None
        self._filter = ParticleFilter(cell, self._rng, self.particle_count)
        return self._observe(self._filter, feature, is_repeated=False)

    def advance(self, vector: Array, feature: Array) -> Belief:
        """``step``, for an action vector and extracted features."""
        if self._tracker and self._tracker.has_started:
            self.belief = self._tracker.advance(vector, feature)
            return self.belief
        if self._filter is None:
            raise ValueError("the localizer has no belief yet; call reset(observation) first")
        before, change = self._filter.particles, feature - self._last_feature
        is_repeated = bool(change @ change < self._statistics.stationary_threshold)
        after, probabilities = sample_outcomes(
            self.pipeline.action_model, before, vector, self._rng
        )
        self._low_noise_steps = (
            LOW_NOISE_MEMORY_STEPS if is_repeated else max(self._low_noise_steps - 1, 0)
        )
        if self._low_noise_steps:
            stayed = (after.reshape(-1, *before.shape) == before).all(axis=2)
            odds = (
                self._statistics.stationary_odds if is_repeated else STATIONARY_CHANGE_PROBABILITY
            )
            # A collision that was counted a step ago is no new evidence.
            probabilities = np.where(
                stayed,
                odds * (1 if is_repeated and self._is_blocked else probabilities),
                probabilities,
            )
            self._is_blocked = (
                is_repeated
                and _compute_mass_fraction(probabilities * self._filter.weights, stayed) > 0.5
            )
        self._filter.predict(after, probabilities)
        return self._observe(self._filter, feature, is_repeated=is_repeated)

    def _observe(self, particles: ParticleFilter, feature: Array, *, is_repeated: bool) -> Belief:
        density, space = self._density, self.pipeline.state_space
        background = density.log_background(feature)

        def log_likelihood(states: Array) -> Array:
            return density.log_likelihood(feature, states) - background

        # Weighting by one observation repeatedly would turn a small map error into certainty.
        if is_repeated:
            particles.check_observation(log_likelihood)
        else:
            particles.weight(
                log_likelihood,
                lambda: density.candidates(feature),
                lambda: density.log_ample(feature) - background,
                density.unmapped,
            )
            self._last_feature = feature
            if self.belief is not None and self._inside.log_odds < SEARCH_LOG_ODDS:
                self._relocalize(particles, feature)
            self._update_inside_filter(particles, feature)
        particles.resample()
        self.belief = Belief(
            particles.particles,
            particles.weights,
            particles.lost or self._inside.lost,
            space.step_length,
            self.pipeline.state_tree,
            partial(compute_feature_distances, self.pipeline.features, feature),
            density.blur_,
            space.degrees_of_freedom,
            max(
                self._inside.outside_probability, ALIASED_OUTSIDE_PROBABILITY * self._may_be_aliased
            ),
            space.configuration_columns,
        )
        return self.belief

    def _relocalize(self, particles: ParticleFilter, feature: Array) -> None:
        """Look for a state at which an agent outside the map has entered it."""
        self._outside_steps += 1
        if self._outside_steps % SEARCH_PERIOD_STEPS:
            return
        candidates, _ = self._density.candidates(feature)
        scores = self._density.log_likelihood(feature, candidates)
        found, tracked = (
            self._density.compute_match_log_odds(feature, state, is_tracked=False)
            for state in (candidates[scores.argmax()], _get_likeliest_particle(particles))
        )
        if found > max(tracked + MIN_RELOCATION_GAIN_NATS, 0):
            particles.inject(candidates, scores, RELOCATION_FRACTION)

    def _update_inside_filter(self, particles: ParticleFilter, feature: Array) -> None:
        """Filter the binary state "inside the map", beside the particles that assume it."""
        # After a relocation, the evidence so far was for another hypothesis.
        is_tracked = self.belief is not None and particles.relocated_probability < 0.5
        state = _get_likeliest_particle(particles)
        log_odds = self._density.compute_match_log_odds(feature, state, is_tracked=is_tracked)
        space = self.pipeline.state_space
        if (self._may_be_aliased or not is_tracked) and not space.is_discrete:
            self._may_be_aliased = is_in_aliased_area(self.pipeline, state)
        update = self._inside.update if is_tracked else self._inside.reset
        update(log_odds, state[space.location_columns] / space.step_length)

    def extract_feature(self, observation: Any) -> Array:
        """Return the features of one observation."""
        return self.pipeline.extract([observation])[0]

    def __repr__(self) -> str:
        return f"Localizer(belief={self.belief})"


def _get_likeliest_particle(particles: ParticleFilter) -> Array:
    return particles.particles[particles.weights.argmax()]


def _compute_mass_fraction(masses: Array, chosen: Array) -> float:
    return float(masses[chosen].sum() / masses.sum())


def iterate_beliefs(
    pipeline: Pipeline, experience: Experience, seed: int | None = 0
) -> Iterator[Belief]:
    """Yield the belief at each row of an experience, from an unknown start in each episode."""
    features = pipeline.extract(experience.observations)
    actions = experience.actions
    vectors = iter(pipeline.action_set.encode_all(actions) if len(actions) else ())
    starts = set(experience.starts.tolist())
    localizer = Localizer(pipeline, seed=seed)
    for row, feature in enumerate(features):
        yield (
            localizer.start(feature) if row in starts else localizer.advance(next(vectors), feature)
        )
        report_progress("localizing", row + 1, len(features))


def track_states(pipeline: Pipeline, experience: Experience, seed: int | None = 0) -> Array:
    """Return the (T, dims) states of an experience, each from its episode's past observations."""
    return np.array([belief.state for belief in iterate_beliefs(pipeline, experience, seed)])
