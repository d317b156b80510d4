"""Weight position, heading and zoom by the rate at which each changes the features."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.geometry.motions import Motions
from subjmap_plugins.embeddings.pose_graph.blocked_moves import (
    compute_feature_changes,
    compute_local_mean,
)
from subjmap_plugins.embeddings.pose_graph.revisits import Revisits

SATURATION_TURN_RADIANS = 0.5
"""The feature change saturates beyond this turn."""
LENGTH_RANGE_STEPS = (1.5, 8.0)


def calibrate_metric(
    motions: Motions, revisits: Revisits, transitions: Transitions
) -> tuple[Motions, Array]:
    """Return ``motions`` with calibrated lengths, and the (T,) feature distance of one step."""
    moves = motions.compute_moves(transitions.vectors)
    turns = np.minimum(np.abs(moves[:, -2]), SATURATION_TURN_RADIANS)
    sizes = np.column_stack([np.linalg.norm(moves[:, :-2], axis=1), turns, moves[:, -1]]) ** 2
    changes = compute_feature_changes(revisits.features, transitions)
    moved = (
        revisits.moved
        * revisits.is_valid[transitions.source]
        * revisits.is_valid[transitions.target]
        + 1e-6
    )
    rates = nnls(moved[:, None] * sizes, moved * changes**2)[0]
    if motions.position_dims:
        lengths = np.sqrt(rates[1:] / max(rates[0], 1e-12)).clip(*LENGTH_RANGE_STEPS)
    else:
        lengths = np.sqrt(rates[1:] / np.average(changes**2, weights=moved)).clip(1e-3)
    distances = np.sqrt(sizes @ [1, *lengths**2])
    change, distance = (
        compute_local_mean(values, moved, transitions, revisits.neighbours)
        for values in (changes, distances)
    )
    calibrated = replace(motions, heading_radius=float(lengths[0]), zoom_length=float(lengths[1]))
    return calibrated, np.maximum(change, 1e-6) / np.maximum(distance, 0.1)
