"""Dead reckoning with one axis per action, where revisits do not determine the motions."""

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.data.transitions import Transitions
from subjmap.geometry.motions import Motions
from subjmap_plugins.embeddings.pose_graph.trajectory import Trajectory

MAX_LABELS = 12
MIN_MOVED_FRACTION = 0.1


def has_route(transitions: Transitions, moved: Array, dims: int | None) -> bool:
    """Continuous actions, several episodes or undetected moves would merge distinct states."""
    labels = transitions.action_set.labels
    if labels is None or len(transitions.starts) > 1 or moved.mean() < MIN_MOVED_FRACTION:
        return False
    return (dims or 1) <= len(labels) <= MAX_LABELS


def embed_route(transitions: Transitions, moved: Array, dims: int | None) -> Embedded:
    """Give each action its own coordinate, so that no two rows of the route coincide."""
    shifts = np.eye(transitions.action_set.width)
    trajectory = Trajectory(transitions, Motions(shifts), moved)
    if dims is not None:
        states = trajectory.compute_states()
        axes = np.linalg.svd(states - states.mean(axis=0), full_matrices=False)[2]
        trajectory = Trajectory(transitions, Motions(axes[:dims].T), moved)
    states = trajectory.compute_states()
    # The shape is unknown, so the error can be as large as the route.
    radius = float(np.linalg.norm(states.std(axis=0)))
    return Embedded(
        states,
        motions=trajectory.motions,
        blocked=1 - moved,
        details={"shape": "unknown: too few loops, so each action has its own axis"},
        error_estimate=radius,
    )
