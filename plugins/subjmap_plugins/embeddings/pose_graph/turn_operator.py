"""Predict the features at the same position under another heading, where a turn is linear.

With a panoramic sensor, two visits to one position can then be compared whatever their headings.
"""

from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.pose_graph.feature_dynamics import FeatureDynamics
from subjmap_plugins.embeddings.pose_graph.revisits import Revisits
from subjmap_plugins.embeddings.pose_graph.trajectory import HEADING, Trajectory

MAX_SHIFT_STEPS = 0.2
ANGLE_TOLERANCE_FRACTION = 0.03
MIN_TURNS_PER_COMPONENT = 4
MAX_ERROR_STEPS = 0.3
"""The largest prediction error of one turn, relative to the feature distance of one step."""


class TurnOperator(NamedTuple):
    """Linear models of a turn by ``angle`` and by its negative, with an ``error`` per turn."""

    angle: float
    forwards: FeatureDynamics
    backwards: FeatureDynamics
    error: float

    def rotate(self, features: Array, turn_counts: Array) -> Array:
        """Return ``features`` after their signed numbers of turns."""
        features = features.copy()
        for sign, dynamics in ((1, self.forwards), (-1, self.backwards)):
            for count in range(int((sign * turn_counts).max(initial=0))):
                rows = np.flatnonzero(sign * turn_counts > count)
                features[rows] = dynamics.predict(features[rows], np.ones((len(rows), 1)))
        return features


def fit_turn_operator(
    trajectory: Trajectory, revisits: Revisits, step_changes: Array
) -> TurnOperator | None:
    """Fit the recording's turns in place; return None if there are too few, or they are noisy."""
    transitions, motions = trajectory.transitions, trajectory.motions
    if motions.turns is None or not motions.position_dims:
        return None
    moves = motions.compute_moves(transitions.vectors)
    is_turn = revisits.select_observed_moves(transitions) & ~trajectory.is_cut
    is_turn &= (np.linalg.norm(moves[:, :HEADING], axis=1) < MAX_SHIFT_STEPS) & (
        moves[:, HEADING] != 0
    )
    if not is_turn.any():
        return None
    angle = float(np.median(np.abs(moves[is_turn, HEADING])))
    is_turn &= np.abs(np.abs(moves[:, HEADING]) - angle) < ANGLE_TOLERANCE_FRACTION * angle
    if is_turn.sum() < MIN_TURNS_PER_COMPONENT * revisits.features.shape[1]:
        return None
    rows, is_positive = transitions.source[is_turn], moves[is_turn, HEADING] > 0
    before, after = revisits.features[[rows + ~is_positive, rows + is_positive]]
    ones = np.ones((len(rows), 1))
    forwards, backwards = FeatureDynamics(before, after, ones), FeatureDynamics(after, before, ones)
    error = float(np.median(forwards.errors))
    if error > MAX_ERROR_STEPS * np.median(step_changes):
        return None
    return TurnOperator(angle, forwards, backwards, error)
