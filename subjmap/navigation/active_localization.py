"""Find the actions that distinguish two perceptually aliased states."""

import numpy as np

from subjmap.arrays import Array
from subjmap.components.pipeline import Pipeline
from subjmap.geometry.grid import compute_cell_keys

MAX_PAIR_COUNT = 4000
CELL_STEPS = 0.4
CONTINUOUS_NEIGHBOUR_COUNT, DISCRETE_NEIGHBOUR_COUNT = 3, 9  # Their median ignores outliers.
NOISE_SAMPLE_COUNT = 200
DECISIVE_SPREAD_FRACTION = 0.9  # Of the spread of all features.
OVERHEAD_STEPS = 5  # The cost of any disambiguation, besides its own actions.


def find_disambiguating_actions(pipeline: Pipeline, state: Array, competing_state: Array) -> Array:
    """Return (n, k) actions after which the two states predict different features; n may be 0."""
    step, choices = pipeline.state_space.step_length, pipeline.action_set.choices
    threshold, decisive_threshold = _estimate_thresholds(pipeline)
    best, best_utility = np.empty(0, dtype=np.intp), 0.0
    pairs = np.array([[state, competing_state]])
    routes = np.empty((1, 0), dtype=np.intp)
    seen: set[int] = set()
    while len(pairs) and len(seen) < MAX_PAIR_COUNT:
        actions = np.tile(np.arange(len(choices)), len(pairs))
        routes = np.column_stack([routes.repeat(len(choices), axis=0), actions])
        before = pairs.repeat(len(choices), axis=0).reshape(-1, len(state))
        after = pipeline.action_model.predict(before, choices[actions.repeat(2)])
        distances, features = _get_recorded_features(pipeline, after)
        on_map = np.maximum(distances[::2], distances[1::2]) < 2 * CELL_STEPS * step
        differences = np.linalg.norm(features[::2] - features[1::2], axis=1) * on_map
        if pipeline.state_space.is_discrete:
            # A seldom visited cell may hold an outlier, which the density has rejected.
            for pair in np.flatnonzero(differences > threshold):
                own, other = pipeline.density.log_likelihood(
                    features[2 * pair], after[2 * pair :][:2]
                )
                differences[pair] *= own > other
        utility = (differences.max() - threshold) / (routes.shape[1] + OVERHEAD_STEPS)
        if differences.max() > decisive_threshold:
            return choices[routes[differences.argmax()]]
        if utility > best_utility:
            best, best_utility = routes[differences.argmax()], utility
        pairs = after.reshape(-1, 2, len(state))
        keys, first = np.unique(
            compute_cell_keys(pairs.reshape(len(pairs), -1), CELL_STEPS * step), return_index=True
        )
        unseen = first[[key not in seen for key in keys.tolist()] & on_map[first]]
        seen.update(keys.tolist())
        pairs, routes = pairs[unseen], routes[unseen]
    return choices[best]


def _get_recorded_features(pipeline: Pipeline, states: Array) -> tuple[Array, Array]:
    """Return each state's distance from the recorded ones, and the features recorded there."""
    count = (
        DISCRETE_NEIGHBOUR_COUNT if pipeline.state_space.is_discrete else CONTINUOUS_NEIGHBOUR_COUNT
    )
    ranks = np.arange(min(count, len(pipeline.states))) + 1
    distances, rows = pipeline.state_tree.query(states, ranks)
    # A seldom visited state must not borrow its neighbours' features.
    own = (distances < distances[:, :1] + CELL_STEPS * pipeline.state_space.step_length).sum(
        axis=1, keepdims=True
    )
    rows = np.take_along_axis(rows, (ranks - 1) % own, axis=1)
    return distances[:, 0], np.median(pipeline.features[rows], axis=1)


def _estimate_thresholds(pipeline: Pipeline) -> tuple[float, float]:
    """Return a feature distance that noise seldom reaches, and one that is decisive."""
    sample = slice(None, None, 1 + len(pipeline.states) // NOISE_SAMPLE_COUNT)
    features = _get_recorded_features(pipeline, pipeline.states[sample])[1]
    noise = np.quantile(np.linalg.norm(pipeline.features[sample] - features, axis=1), 0.9)
    spread = float(np.linalg.norm(features.std(axis=0)))
    threshold = float(2 * noise + 1e-3 * spread)
    if pipeline.state_space.is_discrete:
        return threshold, threshold
    # Off a grid, the recordings nearest to two aliased states have different offsets from them.
    return threshold, max(threshold, DECISIVE_SPREAD_FRACTION * spread)
