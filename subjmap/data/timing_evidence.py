"""Estimate from the observations whether a row's action precedes or follows its observation.

Three statistics compare the two timings. *Forward model*: which timing better predicts the change
in observation. *Direction change*: at which row the observation trajectory changes direction when
the action changes, which is measurable in short recordings. *Policy model*: in closed loop, which
observation predicts the action. It keeps an action that is correlated with the observation that
triggered it from being taken for that observation's cause.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from subjmap.arrays import Array
from subjmap.data.actions import ActionSet

MIN_ROW_COUNT = 16
SAMPLE_ROW_COUNT = 600
SAMPLE_COLUMN_COUNT = 1024
RIDGE_PENALTY = 0.3
MIN_Z_SCORE = 4.0
MIN_Z_SCORE_SUM = 5.0  # of two scores, so 3.5 standard errors
MIN_FORWARD_LOG_RATIO = 0.03
MIN_POLICY_LOG_RATIO = 0.15


class Comparison(NamedTuple):
    """The advantage of "next" over "previous": a log ratio of squared errors, and its z-score."""

    log_ratio: float
    z_score: float

    def is_significant(self, min_log_ratio: float) -> bool:
        return abs(self.log_ratio) >= min_log_ratio and abs(self.z_score) >= MIN_Z_SCORE


def estimate_timing(observations: Array, actions: Array, starts: Array) -> str | None:
    """Return "next", "previous", or None if inconclusive. Every row has an action."""
    rng = np.random.default_rng(0)
    rows = _sample_informative_rows(actions, starts, rng)
    if len(rows) < MIN_ROW_COUNT:
        return None
    flat = observations.reshape(len(observations), -1)
    columns = rng.permutation(flat.shape[1])[:SAMPLE_COLUMN_COUNT]
    before, current, after = _standardize([flat[np.ix_(rows + k, columns)] for k in (-1, 0, 1)])
    vectors = [ActionSet.from_actions(actions).encode_all(actions[rows + k]) for k in (-1, 0, 1)]
    earlier, own, later = _standardize(vectors) if actions.dtype.kind == "f" else vectors

    state_kernel, history_kernel = _compute_kernel(current), _compute_kernel(earlier)
    forward = _compare_regressions(
        state_kernel * _compute_kernel(own), state_kernel * _compute_kernel(later), after - current
    )
    policy = _compare_regressions(
        history_kernel * (1 + state_kernel), history_kernel * (1 + _compute_kernel(before)), own
    )
    z_score_sum = forward.z_score + _score_direction_change(
        current - before, after - current, own - earlier, later - own
    )
    is_closed_loop = policy.is_significant(MIN_POLICY_LOG_RATIO)
    if forward.is_significant(MIN_FORWARD_LOG_RATIO):
        is_contradicted = is_closed_loop and policy.log_ratio / forward.log_ratio < -1
        evidence = 0.0 if is_contradicted else forward.log_ratio
    elif is_closed_loop:
        evidence = policy.log_ratio
    else:
        evidence = z_score_sum if abs(z_score_sum) >= MIN_Z_SCORE_SUM else 0.0
    return None if not evidence else "next" if evidence > 0 else "previous"


def _sample_informative_rows(actions: Array, starts: Array, rng: np.random.Generator) -> Array:
    """Sample rows in the interior of episodes, preferring those where the action changes."""
    rows = np.setdiff1d(np.arange(1, len(actions) - 1), np.r_[starts, starts - 1])
    changes = (actions[1:] != actions[:-1]).reshape(len(actions) - 1, -1).any(axis=1)
    rows = rng.permutation(rows)
    is_switch = changes[rows - 1] | changes[rows]
    constant_count = max(SAMPLE_ROW_COUNT // 4, SAMPLE_ROW_COUNT - is_switch.sum())
    return np.r_[rows[~is_switch][:constant_count], rows[is_switch]][:SAMPLE_ROW_COUNT]


def _standardize(arrays: list[Array]) -> Array:
    values = np.array(arrays, dtype=float)
    values -= values.mean(axis=(0, 1))
    scale = np.abs(values).mean(axis=(0, 1))
    return values / np.where(scale > 0, scale, 1)


def _compute_kernel(points: Array) -> Array:
    distances = squareform(pdist(points, "sqeuclidean"))
    return np.exp(-distances / (distances.mean() or 1))


def _compare_regressions(next_kernel: Array, previous_kernel: Array, targets: Array) -> Comparison:
    """Compare two kernel ridge regressions by their leave-one-out errors."""
    errors = []
    for kernel in (next_kernel, previous_kernel):
        inverse = np.linalg.inv(kernel + RIDGE_PENALTY * np.eye(len(kernel)))
        residuals = inverse @ (targets - targets.mean(axis=0)) / np.diag(inverse)[:, None]
        errors.append(np.sum(residuals**2, axis=1))
    differences = errors[1] - errors[0]
    if not differences.std() > 0:
        return Comparison(0.0, 0.0)
    log_ratio = np.log(errors[1].mean() / errors[0].mean())
    z_score = differences.mean() / differences.std() * np.sqrt(len(differences))
    return Comparison(float(log_ratio), float(z_score))


def _score_direction_change(incoming: Array, outgoing: Array, *action_changes: Array) -> float:
    """Regress the cosine between consecutive displacements on each timing's change of action."""
    lengths = np.linalg.norm(incoming, axis=1) * np.linalg.norm(outgoing, axis=1)
    moved = lengths > 0
    if moved.sum() < MIN_ROW_COUNT:
        return 0.0
    cosines = np.sum(incoming * outgoing, axis=1)[moved] / lengths[moved]
    as_next, as_previous = (np.linalg.norm(change[moved], axis=1) for change in action_changes)
    design = np.column_stack([as_previous - as_next, as_previous + as_next, np.ones(moved.sum())])
    inverse = np.linalg.pinv(design)
    weights = inverse @ cosines
    standard_error = np.std(cosines - design @ weights) * np.linalg.norm(inverse[0])
    return float(weights[0] / (standard_error + 1e-6))
