"""Distinguish frames that the sensor repeated from moves that were blocked.

Both leave the observation unchanged. After a repeated frame, the next new frame also shows the
effect of the earlier action, and after a blocked move it does not.
"""

import numpy as np
from scipy.special import softmax

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.pose_graph.feature_dynamics import (
    FeatureDynamics,
    select_components,
    standardise_vectors,
)

MAX_RUN_STEPS = 6
"""A longer run of duplicates is treated as a collision."""
MIN_RUN_COUNT = 20
MIN_TRAINING_STEPS = 100
MIN_MOVED_FRACTION = 0.4
"""The sensor repeats frames if this fraction of isolated duplicates hides a move."""
ERROR_DEGREES_OF_FREEDOM = 8.0
MOVE_PRIOR_LOG_ODDS = 2.5


def has_isolated_duplicates(is_duplicate: Array) -> bool:
    """Whether enough runs of duplicates have length 1 to test for repeated frames."""
    return bool(
        np.sum(is_duplicate[1:-1] & ~is_duplicate[:-2] & ~is_duplicate[2:]) >= MIN_RUN_COUNT
    )


def estimate_hidden_moves(
    features: Array, transitions: Transitions, is_duplicate: Array, moved: Array
) -> Array | None:
    """Return the (n,) probabilities ``moved``, corrected in and just after runs of duplicates.

    ``is_duplicate`` masks the transitions that change no feature at all. The result is None
    unless there is evidence that the sensor repeats frames.
    """
    steps = np.arange(len(transitions))
    continues_run = np.append(False, is_duplicate[:-1] & (np.diff(transitions.source) == 1))
    run_lengths = steps + 1 - np.maximum.accumulate(np.where(continues_run, 0, steps))
    run_lengths[is_duplicate] = 0
    training = np.flatnonzero((run_lengths == 1) & (moved > 0.5))
    if not np.any(run_lengths == 2) or len(training) < MIN_TRAINING_STEPS:
        return None
    vectors = standardise_vectors(transitions.vectors, transitions.action_set.continuous)
    features = select_components(features, vectors.shape[1], len(training))
    rows = transitions.source[training]
    dynamics = FeatureDynamics(features[rows], features[rows + 1], vectors[training])

    def infer_moves(length: int, prior_log_odds: float) -> tuple[Array, Array]:
        """Enumerate which actions took effect in each run of ``length`` transitions."""
        runs = np.flatnonzero(run_lengths == length)[:, None] + np.arange(1 - length, 1)
        predictions = [features[transitions.source[runs[:, 0]]]]
        for step in runs.T:
            predictions += [dynamics.predict(each, vectors[step]) for each in predictions]
        errors = np.linalg.norm(predictions - features[transitions.target[runs[:, -1]]], axis=2)
        subsets = np.arange(2**length)[:, None] >> np.arange(length) & 1
        log_priors = prior_log_odds * subsets.sum(axis=1, keepdims=True)
        posteriors = softmax(log_priors - ERROR_DEGREES_OF_FREEDOM * np.log(errors + 1e-9), axis=0)
        return runs, posteriors.T @ subsets

    if np.mean(infer_moves(2, 0.0)[1][:, 0] > 0.75) < MIN_MOVED_FRACTION:
        return None
    moved = np.where(is_duplicate, 0.0, moved)
    for length in range(2, MAX_RUN_STEPS + 1):
        runs, probabilities = infer_moves(length, MOVE_PRIOR_LOG_ODDS)
        moved[runs] = probabilities.clip(0, 1)
    return moved
