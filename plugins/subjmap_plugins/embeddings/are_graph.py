"""Action respecting embedding for long, noisy experience, as a pose graph."""

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.data.transitions import Transitions
from subjmap.errors import DisconnectedError, NoMapError
from subjmap_plugins.embeddings.pose_graph import diagnosis
from subjmap_plugins.embeddings.pose_graph.breaks import estimate_break_priors
from subjmap_plugins.embeddings.pose_graph.model_selection import (
    UndeterminedMotionsError,
    has_few_revisits,
    select_solution,
)
from subjmap_plugins.embeddings.pose_graph.optimization import Solution
from subjmap_plugins.embeddings.pose_graph.revisits import find_revisits
from subjmap_plugins.embeddings.pose_graph.route import embed_route, has_route
from subjmap_plugins.embeddings.pose_graph.uncertainty import estimate_position_error

MAX_PLACEMENT_ERROR_STEPS = 0.7
MAX_SPARSE_ERROR_STEPS = 0.65
LISTED_ROW_COUNT = 5


class GraphEmbedding:
    """Learn each action as one rigid motion, and optimize the pose graph of the revisits.

    It handles collisions, turns, zoom, separate episodes, unmarked resets, repeated frames and
    continuous actions, in time near-linear in the steps. ``embed`` raises ``NoMapError`` where no
    rigid motions fit, or where parts of the recording cannot be placed. A run whose revisits do
    not determine the motions is embedded as a route, with an error estimate as large as the route.
    The states have as many columns as the motions need; any other ``dims`` is a ``ValueError``.
    """

    provides = frozenset({"motions"})

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = seed

    def embed(self, features: Array, transitions: Transitions, dims: int | None) -> Embedded:
        rng = np.random.default_rng(self.seed)
        revisits = find_revisits(features, transitions)
        diagnosis.require_temporal_structure(revisits, transitions)
        explained_fraction = diagnosis.require_immediate_actions(revisits, transitions)
        break_priors = estimate_break_priors(revisits, transitions)
        try:
            solution, model_error = select_solution(
                revisits, transitions, break_priors, dims, rng, explained_fraction
            )
        except UndeterminedMotionsError as cause:
            if has_route(transitions, revisits.moved, dims):
                return embed_route(transitions, revisits.moved, dims)
            raise _build_sparsity_error(str(cause)) from None
        trajectory = solution.trajectory
        placement_error = _require_placement(solution, transitions)
        links = np.vstack([solution.pairs, solution.components.anchors])
        posterior_error = estimate_position_error(trajectory, links, rng)
        error = float(np.linalg.norm([posterior_error, model_error, placement_error]))
        is_undetermined = error > MAX_SPARSE_ERROR_STEPS and has_few_revisits(revisits)
        if is_undetermined and not has_route(transitions, revisits.moved, dims):
            raise _build_sparsity_error(f"the map's estimated error is {error:.2g} steps")
        positions = trajectory.poses[:, trajectory.position]
        positions -= positions.mean(axis=0)
        return Embedded(
            states=trajectory.compute_states(),
            motions=trajectory.motions,
            blocked=np.where(trajectory.is_cut, 0, 1 - trajectory.moved),
            revisits=solution.pairs,
            breaks=trajectory.find_contradicted_cuts(),
            error_estimate=error,
        )


def _build_sparsity_error(evidence: str) -> NoMapError:
    return NoMapError(
        f"the run has too few loops to show what its actions do: {evidence}; "
        "record a longer run that often returns to the same positions and headings"
    )


def _compute_misplacement(solution: Solution) -> Array:
    """Return the (T,) probability that each row is misplaced relative to the largest component."""
    labels = solution.components.labels
    return np.where(labels == np.bincount(labels).argmax(), solution.components.misplacement, 1.0)


def _require_placement(solution: Solution, transitions: Transitions) -> float:
    """Return the RMS error that ambiguous merges add, in steps, or raise ``NoMapError``."""
    misplacement, trajectory = _compute_misplacement(solution), solution.trajectory
    states = trajectory.compute_states()[:, : trajectory.motions.position_dims or None]
    # Without a known alternative, a misplaced row is as far from its position as a random row.
    squared_distances = np.minimum(solution.components.separations**2, 2 * states.var(axis=0).sum())
    error = float(np.sqrt(np.mean(misplacement * squared_distances)))
    is_disconnected = misplacement == 1
    if error <= MAX_PLACEMENT_ERROR_STEPS and not is_disconnected.any():
        return error
    is_unplaced = is_disconnected if is_disconnected.any() else misplacement > 0
    starts = trajectory.segments.starts[is_unplaced[trajectory.segments.starts]]
    listed = ", ".join(map(str, starts[:LISTED_ROW_COUNT]))
    listed += ", ..." if len(starts) > LISTED_ROW_COUNT else ""
    cause = "match no other part" if is_disconnected.any() else "match the rest ambiguously"
    raise DisconnectedError(
        f"{is_unplaced.sum():,} of {transitions.rows:,} observations cannot be placed: the "
        f"{len(starts)} episode(s) or segment(s) that start at row {listed} {cause}; if they come "
        "from different worlds, fit them separately, and otherwise record more or longer episodes, "
        "so that they overlap",
        np.flatnonzero(is_disconnected).tolist(),
    )
