"""Test the hypothesis that the actions have no noise.

Under perceptual aliasing most matches can be false, and they bend a trajectory as far as the
assumed action noise permits. Exact odometry rejects them, but it must itself be verified: a
deterministic environment may still slide the agent along a wall, or teleport it.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial import KDTree

from subjmap.arrays import Array, sample_evenly
from subjmap.geometry.motions import Motions
from subjmap_plugins.embeddings.pose_graph.breaks import PRIOR_CUT_COUNT, split_transitions
from subjmap_plugins.embeddings.pose_graph.revisits import (
    DUPLICATE_DISTANCE_RATIO,
    LONG_LAG_STEPS,
    MAX_MATCH_DISTANCE,
    SAME_VISIT_STEPS,
    Revisits,
    find_replayed_pairs,
)
from subjmap_plugins.embeddings.pose_graph.trajectory import SCALE, Trajectory

COINCIDENT_STEPS = 0.35
MIN_PAIR_COUNT = 10
MAX_OPEN_LOOP_FRACTION = 0.02
MAX_LOOP_RESIDUAL_STEPS = 1.0
MAX_CALIBRATION_PAIRS = 5000
MIN_MATCH_DEVIATION_STEPS, MOTION_DEVIATION_STEPS = 0.02, 0.01
MAX_EVALUATIONS = 5
NEIGHBOUR_COUNT = 16
MIN_CROSSING_COUNT = 30
MAX_MISMATCH_FRACTION = 0.02
MAX_SEGMENT_MISMATCH_FRACTION = 0.5
"""Of the crossings of one segment. An offset of one step gives about this fraction."""
MAX_MISPLACED_FRACTION = 0.003


def closes_exact_loops(trajectory: Trajectory, revisits: Revisits, step_changes: Array) -> bool:
    """Whether observations recur exactly within episodes, and ``trajectory`` then does too.

    Only for agents that turn: otherwise loops close at any scale of each axis, and calibrating
    the motions would collapse one.
    """
    if trajectory.motions.turns is None:
        return False
    pairs = revisits.pairs[np.diff(revisits.pairs)[:, 0] <= LONG_LAG_STEPS]
    pairs = pairs[np.diff(trajectory.transitions.episode[pairs])[:, 0] == 0]
    pairs = pairs[compute_feature_steps(pairs, revisits, step_changes) < DUPLICATE_DISTANCE_RATIO]
    if len(pairs) < MIN_PAIR_COUNT or not trajectory.motions.position_dims:
        return False
    residuals = trajectory.compute_distances(pairs)
    return bool(np.mean(residuals > MAX_LOOP_RESIDUAL_STEPS) <= MAX_OPEN_LOOP_FRACTION)


def calibrate_motions(trajectory: Trajectory, revisits: Revisits, step_changes: Array) -> Motions:
    """Refit the motions so that dead reckoning alone satisfies the matches that it nearly does.

    Exact odometry leaves the poses no freedom to absorb an error of the motions. The initial
    motions bias the choice of matches, so a second round chooses them again.
    """
    motions = _fit_motions_to_matches(trajectory, revisits, step_changes)
    trajectory = Trajectory(trajectory.transitions, motions, trajectory.moved)
    return _fit_motions_to_matches(trajectory, revisits, step_changes)


def _fit_motions_to_matches(
    trajectory: Trajectory, revisits: Revisits, step_changes: Array
) -> Motions:
    transitions, motions = trajectory.transitions, trajectory.motions
    origins = np.arange(transitions.rows)
    firsts, others = find_shared_starts(transitions.starts, revisits, step_changes).T
    origins[others] = firsts
    origins = origins[transitions.starts][transitions.episode]
    is_usable = trajectory.compute_distances(revisits.pairs) < MAX_LOOP_RESIDUAL_STEPS
    is_usable &= np.diff(origins[revisits.pairs])[:, 0] == 0
    is_usable &= ~find_replayed_pairs(transitions, revisits)
    indices = np.flatnonzero(is_usable)
    indices = indices[sample_evenly(len(indices), MAX_CALIBRATION_PAIRS)]
    deviations = MIN_MATCH_DEVIATION_STEPS + revisits.match_distances[indices, None]
    is_turn = np.zeros(0, dtype=bool) if motions.turns is None else motions.turns != 0
    usage = trajectory.moved @ transitions.vectors**2

    def apply_changes(changes: Array) -> Motions:
        shift_changes, turn_changes = np.split(changes, [motions.shifts.size])
        shifts = motions.shifts + shift_changes.reshape(motions.shifts.shape)
        # Fixing the norm instead would let the position's offset on the body replace the shifts.
        shifts *= np.sum(usage @ motions.shifts**2) / np.sum(usage @ (shifts * motions.shifts))
        if motions.turns is None:
            return replace(motions, shifts=shifts)
        turns = motions.turns.copy()
        turns[is_turn] += turn_changes / motions.heading_radius
        return replace(motions, shifts=shifts, turns=turns)

    def compute_residuals(changes: Array) -> Array:
        reckoned = Trajectory(transitions, apply_changes(changes), trajectory.moved)
        offsets = reckoned.compute_offsets(*revisits.pairs[indices].T) * reckoned.lengths
        return np.append(offsets[:, :SCALE] / deviations, changes / MOTION_DEVIATION_STEPS)

    initial = np.zeros(motions.shifts.size + is_turn.sum())
    return apply_changes(
        least_squares(compute_residuals, initial, loss="soft_l1", max_nfev=MAX_EVALUATIONS).x
    )


def find_shared_starts(starts: Array, revisits: Revisits, step_changes: Array) -> Array:
    """Return (m, 2) pairs of ``starts``: the first with some observation, and each later one."""
    features = revisits.features[starts].astype(float)
    tolerances = DUPLICATE_DISTANCE_RATIO * step_changes[starts]
    tree, firsts = KDTree(features), np.arange(len(starts))
    for index in range(len(starts)):
        if firsts[index] == index:
            firsts[tree.query_ball_point(features[index], tolerances[index])] = index
    return np.column_stack([starts[firsts], starts])[firsts != np.arange(len(starts))]


def is_confirmed_by_crossings(
    trajectory: Trajectory, revisits: Revisits, step_changes: Array, break_priors: Array
) -> bool:
    """Whether different paths to one pose have matching features, in all and in each segment.

    Segments end at suspected breaks, and few rows may follow one that no crossing disproves.
    """
    pairs = _find_crossings(trajectory, revisits.is_valid)
    is_mismatch = compute_feature_steps(pairs, revisits, step_changes) > MAX_MATCH_DISTANCE
    if len(pairs) < MIN_CROSSING_COUNT or is_mismatch.mean() > MAX_MISMATCH_FRACTION:
        return False
    transitions = trajectory.transitions
    segments = split_transitions(transitions, np.flatnonzero(break_priors)).episode
    is_across = np.diff(segments[pairs])[:, 0] != 0
    ends = segments[pairs[is_across]].ravel()
    counts = np.bincount(ends, minlength=segments[-1] + 1)
    mismatch_counts = np.bincount(ends, is_mismatch[is_across].repeat(2), len(counts))
    is_unconfirmed = mismatch_counts >= MAX_SEGMENT_MISMATCH_FRACTION * counts
    if np.any(is_unconfirmed & (counts >= MIN_PAIR_COUNT)):
        return False
    suspects = np.flatnonzero(break_priors)
    following = segments[transitions.target[suspects]]
    is_open = is_unconfirmed[following]
    # Each disproved suspect makes the others less likely.
    probabilities = break_priors[suspects] * PRIOR_CUT_COUNT / (PRIOR_CUT_COUNT + np.sum(~is_open))
    misplaced_count = (is_open * probabilities) @ np.bincount(segments)[following]
    return bool(misplaced_count <= MAX_MISPLACED_FRACTION * transitions.rows)


def compute_feature_steps(pairs: Array, revisits: Revisits, step_changes: Array) -> Array:
    """Return the feature distances of (m, 2) ``pairs``, in units of one step's."""
    differences = revisits.features[pairs[:, 0]] - revisits.features[pairs[:, 1]]
    return np.linalg.norm(differences, axis=1) / np.sqrt(step_changes[pairs].prod(axis=1))


def _find_crossings(trajectory: Trajectory, is_valid: Array) -> Array:
    """Return (m, 2) rows with coincident poses, which paths of different lengths reached.

    Repeating a path from a shared start, or turning on the spot, repeats any odometry error too.
    """
    transitions, states = trajectory.transitions, trajectory.compute_states()
    shifts = np.linalg.norm(trajectory.compute_moves()[:, trajectory.position], axis=1)
    path_lengths = np.zeros(transitions.rows)
    path_lengths[transitions.target] = (trajectory.moved * shifts).round(1)
    path_lengths = path_lengths.cumsum()
    path_lengths -= path_lengths[transitions.starts][transitions.episode]
    keys = np.column_stack([states / COINCIDENT_STEPS, path_lengths]).round()
    rows = np.flatnonzero(is_valid)
    rows = rows[np.unique(keys[rows] + 0.0, axis=0, return_index=True)[1]]
    distances, found = KDTree(states[rows]).query(
        states[rows], NEIGHBOUR_COUNT, distance_upper_bound=COINCIDENT_STEPS
    )
    others = rows.take(found, mode="clip")
    is_crossing = np.isfinite(distances) & (np.abs(others - rows[:, None]) > SAME_VISIT_STEPS)
    is_crossing &= np.abs(path_lengths[others] - path_lengths[rows, None]) > 2 * COINCIDENT_STEPS
    has_crossing = is_crossing.any(axis=1)
    chosen = is_crossing[has_crossing].argmax(axis=1)
    return np.column_stack([rows[has_crossing], others[has_crossing, chosen]])
