"""Find transitions that are not motion, such as unmarked resets and teleports."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subjmap.arrays import Array
from subjmap.data.actions import ActionSet
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.pose_graph.blocked_moves import compute_local_mean
from subjmap_plugins.embeddings.pose_graph.feature_dynamics import (
    FeatureDynamics,
    select_components,
    standardise_vectors,
)
from subjmap_plugins.embeddings.pose_graph.revisits import (
    MAX_MATCH_DISTANCE,
    SAME_VISIT_STEPS,
    Revisits,
)

MIN_TRAINING_STEPS = 50
ERROR_FLOOR, SUSPECT_ERROR, LIKELY_ERROR = 0.02, 0.5, 0.9
"""Prediction errors, relative to the standard deviation of the features."""
SUSPECT_ERROR_RATIO, LIKELY_ERROR_RATIO = 2.0, 3.0
"""Prediction errors, relative to the typical one among similar observations."""
MAX_SUSPECT_FRACTION = 0.05
SUSPECT_PRIOR, LIKELY_PRIOR = 0.25, 0.75
PRIOR_CUT_COUNT = 2
"""The weight of those priors, against the suspects that matches have resolved."""


@dataclass(frozen=True, eq=False)
class _SplitTransitions(Transitions):
    """Keeps the original action set, even if every use of some label was removed."""

    original: Transitions | None = None

    @cached_property
    def action_set(self) -> ActionSet:
        assert self.original is not None
        return self.original.action_set


def split_transitions(transitions: Transitions, cuts: Array) -> Transitions:
    """Remove the transitions with indices ``cuts``, and start an episode after each."""
    if not len(cuts):
        return transitions
    starts = np.union1d(transitions.starts, transitions.target[cuts])
    actions = np.delete(transitions.actions, cuts, axis=0)
    return _SplitTransitions(actions, starts, original=transitions)


def estimate_break_priors(revisits: Revisits, transitions: Transitions) -> Array:
    """Return (n,) prior probabilities of a break, which are 0 where the result is predictable."""
    steps = np.flatnonzero(revisits.select_observed_moves(transitions))
    priors = np.zeros(len(transitions))
    if len(steps) < MIN_TRAINING_STEPS:
        return priors
    vectors = standardise_vectors(transitions.vectors, transitions.action_set.continuous)
    features = select_components(revisits.features, vectors.shape[1], len(steps))
    rows = transitions.source[steps]
    errors, weights = np.zeros((2, len(transitions)))
    errors[steps] = FeatureDynamics(features[rows], features[rows + 1], vectors[steps]).errors
    errors, weights[steps] = errors / np.linalg.norm(features.std(axis=0)), 1
    log_errors = np.log(errors + ERROR_FLOOR)

    def compute_ratios(values: Array) -> Array:
        typical = compute_local_mean(values, weights + 1e-9, transitions, revisits.neighbours)
        return np.exp(values - np.maximum(*typical[[transitions.source, transitions.target]]))

    # Some actions are less predictable than others, and so are some regions.
    design = np.hstack([vectors, vectors**2])
    action_means = design @ np.linalg.lstsq(design[steps], log_errors[steps])[0]
    ratios = np.minimum(compute_ratios(log_errors), compute_ratios(log_errors - action_means))
    suspects = np.flatnonzero((ratios > SUSPECT_ERROR_RATIO) & (errors > SUSPECT_ERROR))
    if len(suspects) > MAX_SUSPECT_FRACTION * len(transitions):
        return priors
    suspects = suspects[~_is_corroborated(transitions.source[suspects], revisits)]
    is_likely = (ratios > LIKELY_ERROR_RATIO) & (errors > LIKELY_ERROR)
    # Most real breaks are likely ones, so an excess of other suspects is the tail of the noise.
    ranked = suspects[np.lexsort((-(ratios * errors)[suspects], ~is_likely[suspects]))]
    suspects = ranked[: 2 * is_likely[suspects].sum() + 3]
    priors[suspects] = np.where(is_likely[suspects], LIKELY_PRIOR, SUSPECT_PRIOR)
    return priors


def _is_corroborated(rows: Array, revisits: Revisits) -> Array:
    """Whether another visit passed between matches of each row and of its successor."""
    before, after = (
        np.where(
            (revisits.neighbour_distances[ends] < MAX_MATCH_DISTANCE)
            & (np.abs(revisits.neighbours[ends] - ends[:, None]) > SAME_VISIT_STEPS),
            revisits.neighbours[ends],
            np.nan,
        )
        for ends in (rows, rows + 1)
    )
    return (np.abs(before[:, :, None] - after[:, None]) <= 1).any(axis=(1, 2))
