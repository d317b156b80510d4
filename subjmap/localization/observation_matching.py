"""Match single observations to a map, without a prior belief."""

import math
from typing import Any, NamedTuple

import numpy as np

from subjmap.arrays import Array, split_blocks
from subjmap.components.capabilities import CandidateDensity, supports
from subjmap.components.measurement import MeasuringDensity
from subjmap.components.pipeline import Pipeline
from subjmap.localization.aliasing import is_in_aliased_area
from subjmap.localization.map_statistics import create_density_adapter, get_map_statistics
from subjmap.localization.measurement_update import ALIAS_SCORE_FRACTION
from subjmap.localization.novelty import NEIGHBOUR_COUNT, compute_feature_radii
from subjmap.localization.tracking import measure_states
from subjmap.neighbours import nearest

FEATURE_RELATIVE_TOLERANCE = 1e-4
# A state is an alias beyond the first distance if it ties with the best, and beyond the second if
# its score is merely similar. In a grid, every other cell or heading is beyond both.
TIE_DISTANCE_STEPS, ALIAS_DISTANCE_STEPS, DISCRETE_DISTANCE_STEPS = 1.2, 3.0, 0.4
TIE_MARGIN_NATS = 0.5
MIN_DISTANCE_RATIO = 1.2  # Of a distant state's recorded features, to the nearest ones.
# An encoder interpolates across gaps of the recording, and has a novelty test of its own.
ENCODER_LIMIT_FACTOR = 2.0
RECORDED_ALIAS_FRACTION = 0.85  # A match to within sensor noise is itself evidence for a state.


class Match(NamedTuple):
    """The best explanation of one observation.

    Attributes:
        state: The likeliest state.
        log_odds: The log odds that the observation is from a mapped state; infinite if it
            is a recorded one that no other state can show.
        novelty: The distance to the nearest recorded features, relative to its calibrated limit.
        feature_radius: The distance within which the features one step away lie.
        has_alias: Whether a distant state explains the observation about as well.
    """

    state: Array
    log_odds: float
    novelty: float
    feature_radius: float
    has_alias: bool


def locate_observations(pipeline: Pipeline, observations: Any) -> Array:
    """Return the likeliest state of each of N independent observations, as (N, dims)."""
    return _locate_features(pipeline, pipeline.extract(observations))


def match_observation(pipeline: Pipeline, feature: Array) -> Match:
    """Locate ``feature``, and test whether it is from the map and whether its state is unique."""
    space, state = pipeline.state_space, _locate_features(pipeline, feature[None])[0]
    blocks = split_blocks(*pipeline.features.shape)
    distances = np.concatenate(
        [np.linalg.norm(pipeline.features[b] - feature, axis=1) for b in blocks]
    )
    rows = distances.argsort()[:NEIGHBOUR_COUNT]
    limit, radius = compute_feature_radii(pipeline, rows)
    tie_distance, alias_distance = TIE_DISTANCE_STEPS, ALIAS_DISTANCE_STEPS
    if space.is_discrete:
        tie_distance = alias_distance = DISCRETE_DISTANCE_STEPS

    # Sensor noise makes a recorded observation unique, even where the scene is not.
    matches = distances**2 <= _compute_rounding(feature)
    is_exact = matches.any()
    if not is_exact:
        matches = distances**2 <= _compute_noise_threshold(pipeline, feature)
    is_recorded = matches.any()
    has_alias = (space.compute_distances(pipeline.states[matches], state) > tie_distance).any()

    density = create_density_adapter(pipeline)
    options = np.concatenate([[state], pipeline.states[rows], density.candidates(feature)[0]])
    scores = density.log_likelihood(feature, options) - density.log_background(feature)
    offsets = space.compute_distances(options, state)
    best = np.where(offsets <= tie_distance, scores, -np.inf).argmax()
    # A measuring density has a single mode, however wide.
    if not is_exact and not supports(pipeline.density, MeasuringDensity):
        fraction = RECORDED_ALIAS_FRACTION if is_recorded else ALIAS_SCORE_FRACTION
        has_alias |= (scores[offsets > tie_distance] > scores[best] - TIE_MARGIN_NATS).any()
        has_alias |= (scores[offsets > alias_distance] > fraction * scores[best]).any()
    if supports(pipeline.density, MeasuringDensity):
        limit *= ENCODER_LIMIT_FACTOR
    elif space.is_discrete and is_recorded:
        # Symbols recur exactly, so an unvisited state may show a recorded one.
        log_odds = density.compute_match_log_odds(feature, state, is_tracked=False)
        return Match(state, max(log_odds, 0.0), 0.0, radius, bool(has_alias))
    elif not has_alias:
        is_unique = is_exact and matches.sum() == 1
        has_alias = not is_unique and is_in_aliased_area(pipeline, state)
        # Where any two states look equally different, a new observation is near none of them.
        is_distant = space.compute_distances(pipeline.states, state) > alias_distance
        has_alias |= (distances[is_distant] < MIN_DISTANCE_RATIO * distances.min()).any()
    if is_recorded:
        return Match(state, math.inf, 0.0, radius, bool(has_alias))
    log_odds = density.compute_match_log_odds(feature, options[best], is_tracked=False)
    return Match(state, log_odds, float(distances.min() / limit), radius, bool(has_alias))


def _locate_features(pipeline: Pipeline, features: Array) -> Array:
    density = pipeline.density
    if supports(density, MeasuringDensity):
        return measure_states(density, pipeline.state_space, features)
    distances, rows = nearest(features, pipeline.features, NEIGHBOUR_COUNT)
    states = pipeline.states[rows[:, 0]]
    # An observation that the recording holds, up to sensor noise, needs no search.
    for index in np.flatnonzero(
        distances[:, 0] ** 2 > _compute_noise_threshold(pipeline, features)
    ):
        options = pipeline.states[rows[index]]
        if supports(density, CandidateDensity):
            options = np.concatenate([options, density.candidates(features[index])[0]])
        states[index] = options[density.log_likelihood(features[index], options).argmax()]
    return states


def _compute_noise_threshold(pipeline: Pipeline, features: Array) -> Array:
    """Return the squared distance from ``features`` that sensor noise and rounding explain."""
    return get_map_statistics(pipeline).stationary_threshold + _compute_rounding(features)


def _compute_rounding(features: Array) -> Array:
    return np.square(FEATURE_RELATIVE_TOLERANCE * features).sum(axis=-1)
