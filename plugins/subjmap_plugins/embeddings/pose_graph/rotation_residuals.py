"""Estimate from the features how far each turn deviated from its commanded angle.

The leading features are nearly bilinear: ``after = (A + residual * B) @ before``. An approximate
map gives residuals from which to regress A and B, which then estimate each residual several times
more precisely than the map.
"""

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap_plugins.embeddings.pose_graph.trajectory import HEADING, RotationResiduals, Trajectory

COMPONENT_COUNT = 16
MIN_TURN_COUNT = 150
MIN_CORRELATION = 0.5
UNMODELLED_VARIANCE_FRACTION = 0.04
"""The fraction of the residuals' variance assumed to escape the bilinear model."""
ITERATIONS = 2


def estimate_rotation_residuals(
    trajectory: Trajectory, features: Array, is_valid: Array, min_deviation: float = 0.0
) -> RotationResiduals | None:
    """Estimate the residuals of labels whose turns vary by over ``min_deviation``, or None."""
    transitions, turns = trajectory.transitions, trajectory.motions.turns
    if turns is None or transitions.action_set.continuous:
        return None
    angles, variance_fractions = np.zeros(len(transitions)), np.ones(len(transitions))
    for code in np.flatnonzero(turns):
        steps = np.flatnonzero((transitions.codes == code) & (trajectory.moved > 0.9))
        steps = steps[is_valid[transitions.source[steps]] & is_valid[transitions.target[steps]]]
        if len(steps) < MIN_TURN_COUNT:
            continue
        rows = transitions.source[steps]
        initial = wrap_angle(trajectory.compute_offsets(rows, rows + 1)[:, HEADING] - turns[code])
        if initial.std() <= min_deviation:
            continue
        refined, remaining = _regress_residuals(
            features[rows, :COMPONENT_COUNT], features[rows + 1, :COMPONENT_COUNT], initial
        )
        if np.mean(refined * initial) > MIN_CORRELATION * refined.std() * initial.std():
            angles[steps] = refined
            variance_fractions[steps] = np.minimum(remaining + UNMODELLED_VARIANCE_FRACTION, 1)
    return RotationResiduals(angles, variance_fractions) if angles.any() else None


def _regress_residuals(before: Array, after: Array, initial: Array) -> tuple[Array, Array]:
    """Return each rotation residual, and the fraction of its prior variance that remains."""
    before = np.column_stack([before, np.ones(len(before))])
    residuals = initial - initial.mean()
    for _ in range(ITERATIONS):
        design = np.hstack([before, residuals[:, None] * before])
        plain, extra = np.split(np.linalg.lstsq(design, after)[0], 2)
        unexplained, slopes = after - before @ plain, before @ extra
        errors = unexplained - residuals[:, None] * slopes
        weighted = slopes @ np.linalg.pinv(errors.T @ errors / len(errors), hermitian=True)
        precisions = np.sum(weighted * slopes, axis=1) + 1 / initial.var()
        residuals = np.sum(weighted * unexplained, axis=1) / precisions
        residuals -= residuals.mean()
    return residuals, 1 / (precisions * initial.var())
