"""Track and forecast held-out experience with a fitted pipeline."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap.components.measurement import get_delay_steps
from subjmap.components.pipeline import Pipeline
from subjmap.data.transitions import Transitions
from subjmap.localization.localizer import Localizer

SEGMENT_ROWS = 40
HORIZON_STEPS = (1, 2, 4, 8)
MAX_STRIDE = 4
SAMPLE_COUNT = 6
NEIGHBOUR_COUNT = 4
BLOCK_ROWS = 4  # Errors are averaged over blocks, since consecutive forecasts are correlated.


class Track(NamedTuple):
    """The localizer's estimates on segments of held-out experience.

    Attributes:
        rows: (n,) Ascending rows of the held-out experience.
        segments: (n,) The segment of each row.
        states: (n, dims)
        is_localized: (n,) Whether the estimate is scored.
        actions: (n, k) The vector of the action taken after each row; 0 at a segment's end.
    """

    rows: Array
    segments: Array
    states: Array
    is_localized: Array
    actions: Array


def track_segments(
    pipeline: Pipeline,
    features: Array,
    transitions: Transitions,
    is_mapped: Array,
    tolerance_steps: float,
    segment_count: int,
) -> Track:
    """Localize from an unknown start in evenly spaced segments of the held-out experience.

    A belief is ambiguous unless most of it lies within the tolerance of its state. In the rows that
    ``is_mapped`` marks, a lost belief is scored all the same.
    """
    segment_rows = SEGMENT_ROWS * _compute_stride(tolerance_steps)
    radius = tolerance_steps * pipeline.state_space.step_length
    bounds = [
        (start, min(start + segment_rows, episode_stop))
        for episode_start, episode_stop in pairwise([*transitions.starts, transitions.rows])
        for start in range(episode_start, episode_stop, segment_rows)
    ]
    # Short episodes get more segments, for the same number of rows.
    count = segment_count * SEGMENT_ROWS * len(bounds) // transitions.rows
    localizer, records = Localizer(pipeline, seed=0), []
    for segment in sample_evenly(len(bounds), count):
        start, stop = bounds[segment]
        first = start - transitions.episode[start]
        try:
            vectors = pipeline.action_set.encode_all(
                transitions.actions[first:][: stop - start - 1]
            )
        except ValueError:  # An action that the training rows lack.
            continue
        vectors = np.vstack([vectors, np.zeros(pipeline.action_set.width)])
        belief = localizer.start(features[start])
        for row, vector in enumerate(vectors, start):
            is_unimodal = belief.compute_probability_near(belief.state, radius) > 0.5
            is_localized = is_unimodal and (is_mapped[row] or not belief.lost)
            records.append((row, segment, belief.state, is_localized, vector))
            if row + 1 < stop:
                belief = localizer.advance(vector, features[row + 1])
    if not records:
        indices = np.empty(0, dtype=np.intp)
        return Track(
            indices, indices, pipeline.states[:0], indices > 0, pipeline.action_set.choices[:0]
        )
    return Track(*map(np.array, zip(*records, strict=True)))


def compute_forecast_errors(
    pipeline: Pipeline, features: Array, is_observed: Array, track: Track, tolerance_steps: float
) -> Array:
    """Return the squared errors of three forecasts, as (blocks, 3).

    The columns are for the recorded actions, for no change of state, and for shuffled actions.
    Observations are compared by their features or, with an encoder, by their configurations,
    which resolve motions far smaller than the spacing of the recorded states. Only the rows of
    ``features`` that ``is_observed`` marks are scored.
    """
    stride = _compute_stride(tolerance_steps)
    horizons = [stride * horizon for horizon in HORIZON_STEPS]
    delay = get_delay_steps(pipeline.action_model)
    indices = np.arange(delay, len(track.rows) - 1)
    origins = indices[
        track.is_localized[indices] & _are_in_one_segment(track, indices - delay, indices + 1)
    ]
    if not len(origins):
        return np.empty((0, 3))
    rng, encoder = np.random.default_rng(0), pipeline.embedded.encoder
    targets = features[track.rows] if encoder is None else encoder.encode(features[track.rows])
    recorded = np.minimum(origins[:, None] - delay + np.arange(max(horizons)), indices[-1])
    recorded = recorded.repeat(SAMPLE_COUNT, axis=0)
    sequences = np.vstack([recorded, rng.permutation(recorded)])
    # Past the end of a segment there is no action; those forecasts are not scored.
    actions = np.where(
        track.actions.any(axis=1)[:, None], track.actions, pipeline.action_set.choices[0]
    )
    states = np.tile(track.states[origins].repeat(SAMPLE_COUNT, axis=0), (2, 1))
    unchanged = _predict_targets(pipeline, track.states[origins])
    errors = np.zeros((len(origins), 3))
    for step, sequence in enumerate(sequences.T, 1):
        states = pipeline.action_model.sample(states, actions[sequence], rng)
        if step in horizons:
            ends = np.minimum(origins + step, len(track.rows) - 1)
            is_scored = _are_in_one_segment(track, origins, ends) & (ends == origins + step)
            is_scored &= is_observed[track.rows[ends]]
            expected = _predict_targets(pipeline, states).reshape(2, len(origins), SAMPLE_COUNT, -1)
            predicted, shuffled = expected.mean(axis=2)
            residuals = np.stack([predicted, unchanged, shuffled]) - targets[ends]
            errors += np.vecdot(residuals, residuals).T * is_scored[:, None]
    blocks = np.unique(track.rows[origins] // (stride * BLOCK_ROWS), return_inverse=True)[1]
    return np.column_stack([np.bincount(blocks, column) for column in errors.T])


def _compute_stride(tolerance_steps: float) -> int:
    """A forecast must reach past the map's resolution, which grows with its size."""
    return int(np.clip(round(2 * tolerance_steps / max(HORIZON_STEPS)), 1, MAX_STRIDE))


def _are_in_one_segment(track: Track, first: Array, second: Array) -> Array:
    return track.segments[first] == track.segments[second]


def _predict_targets(pipeline: Pipeline, states: Array) -> Array:
    if pipeline.embedded.encoder is not None:
        return states[:, pipeline.state_space.configuration_columns]
    ranks = np.arange(min(NEIGHBOUR_COUNT, len(pipeline.states))) + 1
    return pipeline.features[pipeline.state_tree.query(states, ranks)[1]].mean(axis=1)
