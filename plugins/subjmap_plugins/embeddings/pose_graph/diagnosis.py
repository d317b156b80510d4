"""Evidence that an experience has no rigid map. Each error claims only what was measured."""

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.errors import NoMapError
from subjmap.geometry.motions import Motions
from subjmap_plugins.embeddings.pose_graph.blocked_moves import compute_feature_changes
from subjmap_plugins.embeddings.pose_graph.feature_dynamics import (
    FeatureDynamics,
    select_components,
    standardise_vectors,
)
from subjmap_plugins.embeddings.pose_graph.revisits import Revisits

MIN_OBSERVATIONS = 20
UNRELATED_DISTANCE_RATIO = 0.95
"""Consecutive rows are independent above this fraction of a random pair's distance."""
MIN_TRANSITIONS, MAX_TRANSITIONS = 300, 2000
LAGS = (-1, 0, 1, 2, 3, 4)
"""How many steps before a transition its candidate cause was recorded."""
MIN_EXPLAINED_FRACTION = 0.25
PEAK_RATIO = 1.4
"""One lag is the sole cause if it explains this many times more than any other."""
SIGNIFICANCE_DEVIATIONS = 3.0
NULL_MOVE_FRACTION = 0.25
MIN_NULL_MOVES = 5
MAX_NULL_CHANGE_FRACTION = 0.7


def require_temporal_structure(revisits: Revisits, transitions: Transitions) -> None:
    """Raise ``NoMapError`` if the features neither change gradually nor recur."""
    features = revisits.features
    if len(features) < MIN_OBSERVATIONS:
        return
    shuffled = np.random.default_rng(0).permutation(features)
    stepwise, at_random = (
        compute_feature_changes(rows, transitions).mean() for rows in (features, shuffled)
    )
    has_revisits = np.any(revisits.match_distances < 0.3)
    if stepwise > UNRELATED_DISTANCE_RATIO * at_random and not has_revisits:
        raise NoMapError(
            "the observations look like noise: consecutive ones are no more similar than random "
            "ones, and none recurs; record observations that depend on the agent's state"
        )


def require_immediate_actions(revisits: Revisits, transitions: Transitions) -> float | None:
    """Raise ``NoMapError`` if an action at another lag predicts the feature changes better.

    Return the fraction of their variance that the action at lag 0 explains, or None if the
    recording is too short to tell.
    """
    steps = np.flatnonzero(revisits.select_observed_moves(transitions))
    steps = steps[(steps >= max(LAGS)) & (steps < len(transitions) + min(LAGS))]
    episodes = transitions.episode[transitions.source]
    steps = steps[episodes[steps - max(LAGS)] == episodes[steps - min(LAGS)]]
    if len(steps) < MIN_TRANSITIONS:
        return None
    steps = steps[:: -(-len(steps) // MAX_TRANSITIONS)]
    vectors = standardise_vectors(transitions.vectors, transitions.action_set.continuous)
    features = select_components(revisits.features, vectors.shape[1], len(steps))
    before, after = features[transitions.source[steps]], features[transitions.target[steps]]
    baseline = np.mean(FeatureDynamics(before, after, np.ones((len(steps), 1))).errors ** 2)
    errors = {
        lag: FeatureDynamics(before, after, vectors[steps - lag]).errors ** 2 / (baseline + 1e-30)
        for lag in LAGS
    }
    explained = {lag: 1 - float(errors[lag].mean()) for lag in LAGS}
    *_, second, lag = sorted(LAGS, key=explained.__getitem__)
    sampling_error = np.std(errors[0] - errors[lag]) / np.sqrt(len(steps))
    is_significant = explained[lag] - explained[0] > SIGNIFICANCE_DEVIATIONS * sampling_error
    if explained[lag] < MIN_EXPLAINED_FRACTION or not is_significant:
        return explained[0]
    evidence = (
        f"the action {abs(lag)} step(s) {'earlier' if lag > 0 else 'later'} explains "
        f"{explained[lag]:.0%} of each change of observation, and its own action "
        f"{max(explained[0], 0):.0%}"
    )
    if explained[lag] < PEAK_RATIO * explained[second] or lag == max(LAGS):
        raise NoMapError(
            f"the effect of an action is spread over several steps or long delayed: {evidence}; "
            "momentum and stacked frames both do that, and are not rigid motion"
        )
    action, observation = ("last", "first") if lag > 0 else ("first", "last")
    raise NoMapError(
        f"the actions are offset by {abs(lag)} step(s): {evidence}; action t must lead from "
        f"observation t to t + 1, so drop each episode's {action} {abs(lag)} action(s) and "
        f"{observation} {abs(lag)} observation(s)"
    )


def find_unexplained_moves(motions: Motions, revisits: Revisits, transitions: Transitions) -> Array:
    """Return the transitions to which ``motions`` give no effect although the features change.

    The result is empty unless they change about as much as in other moves: the model then lacks
    an axis.
    """
    steps = np.flatnonzero(revisits.select_observed_moves(transitions))
    lengths = [*[1.0] * motions.position_dims, motions.heading_radius, motions.zoom_length]
    sizes = np.linalg.norm(motions.compute_moves(transitions.vectors[steps]) * lengths, axis=1)
    is_null = sizes < NULL_MOVE_FRACTION * np.sqrt(np.sum(sizes**2) / max(len(sizes), 1))
    if is_null.sum() < MIN_NULL_MOVES:
        return steps[:0]
    changes = compute_feature_changes(revisits.features, transitions)[steps]
    is_changed = np.median(changes[is_null]) > MAX_NULL_CHANGE_FRACTION * np.median(
        changes[~is_null]
    )
    return steps[is_null & is_changed]
