"""Optimize the pose graph that a motion model and candidate revisits define."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.geometry.motions import Motions
from subjmap_plugins.embeddings.pose_graph.blocked_moves import detrend_move_probabilities
from subjmap_plugins.embeddings.pose_graph.consistency import score_consistency
from subjmap_plugins.embeddings.pose_graph.exact_odometry import (
    calibrate_motions,
    closes_exact_loops,
    is_confirmed_by_crossings,
)
from subjmap_plugins.embeddings.pose_graph.loop_closing import close_loops
from subjmap_plugins.embeddings.pose_graph.merging import Components
from subjmap_plugins.embeddings.pose_graph.metric_calibration import calibrate_metric
from subjmap_plugins.embeddings.pose_graph.refinement import refine_poses
from subjmap_plugins.embeddings.pose_graph.revisits import Revisits
from subjmap_plugins.embeddings.pose_graph.rotation_residuals import estimate_rotation_residuals
from subjmap_plugins.embeddings.pose_graph.trajectory import (
    ACTION_NOISE,
    EXACT_ACTION_NOISE,
    NOMINAL_CHI_SQUARE,
    SEGMENT_STEPS,
    Trajectory,
)

MIN_ROTATION_DEVIATION_RADIANS = np.radians(2.5)
"""Below this deviation of a turn, loop closures alone determine the heading."""
TURN_DIVISORS = (2, 3)
MIN_NOISE_RATIO = 1.6
MAX_ACTION_NOISE = 0.35
OUTLIER_CHI_SQUARE_RATIO = 25.0
STRICT_GATE_WEIGHTS = (0.3, 0.4, 0.5)
DISTANT_LAG_STEPS = 200
MIN_RECOVERABLE_SCORE = 0.3
MIN_CUT_SUPPORT_RATIO = 1.005
BREAK_CHI_SQUARE_RATIO = 12.0
VIOLATED_DISTANCE_STEPS = 2.0
BREAK_MATCH_COUNT = 10
MIN_CONFIRMED_FRACTION = 0.3
FIRST_REFINEMENT_ITERATIONS, FINAL_REFINEMENT_ITERATIONS = 15, 25


class Solution(NamedTuple):
    """An optimized trajectory.

    Attributes:
        pairs: (m, 2) The inlier revisits.
        score: The agreement of poses and features, from 0 to 1.
        uncut: The solution without cuts, if perceptual aliasing could explain every break.
    """

    trajectory: Trajectory
    pairs: Array
    components: Components
    score: float
    uncut: Solution | None = None


def optimize_pose_graph(
    motions: Motions,
    revisits: Revisits,
    transitions: Transitions,
    break_priors: Array,
    rng: np.random.Generator,
) -> Solution:
    """Close loops and refine the poses.

    Exact odometry is tried first where observations recur exactly. Otherwise the first solution
    reveals rotation residuals, the action noise, breaks and merged aliased regions. If any of
    them is significant, the graph is optimized again.
    """
    motions, step_changes = calibrate_metric(motions, revisits, transitions)
    moved = revisits.moved
    if motions.turns is None:
        moved = detrend_move_probabilities(moved, transitions.vectors @ motions.shifts)

    def solve_once(
        trajectory: Trajectory, min_gate_weight: float = 0.0, rng: np.random.Generator = rng
    ) -> Solution:
        pairs, components = close_loops(trajectory, revisits, step_changes, rng, min_gate_weight)
        refine_poses(trajectory, revisits, step_changes, FIRST_REFINEMENT_ITERATIONS)
        score = score_consistency(trajectory, components.labels, revisits, step_changes)
        return Solution(trajectory, pairs, components, score)

    reckoned = Trajectory(transitions, motions, moved)
    # A loop that closes under the true turns also closes under a multiple of them.
    for divisor in (1, *TURN_DIVISORS):
        turns = None if motions.turns is None else motions.turns / divisor
        divided = Trajectory(transitions, replace(motions, turns=turns), moved)
        if closes_exact_loops(divided, revisits, step_changes):
            calibrated = calibrate_motions(divided, revisits, step_changes)
            exact = Trajectory(transitions, calibrated, moved, noise=EXACT_ACTION_NOISE)
            solution = solve_once(exact, rng=rng if divisor == 1 else rng.spawn(1)[0])
            if is_confirmed_by_crossings(exact, revisits, step_changes, break_priors):
                return solution
    solution = solve_once(reckoned)
    restart = partial(Trajectory, transitions, motions, moved)
    if solution.score >= MIN_RECOVERABLE_SCORE:
        noise, has_outliers = _analyse_residuals(solution.trajectory)
        residuals = estimate_rotation_residuals(
            solution.trajectory,
            revisits.features,
            revisits.is_valid,
            0 if has_outliers else MIN_ROTATION_DEVIATION_RADIANS,
        )
        motions = solution.trajectory.motions
        restart = partial(Trajectory, transitions, motions, moved, residuals, noise)
        if residuals or noise > ACTION_NOISE:
            solution = solve_once(restart())
    uncut = None
    # Odometry is what separates aliased regions, so it is only cut where the map requires that.
    is_unchecked = _has_unchecked_break(solution, break_priors)
    if is_unchecked or _has_contradicted_suspect(solution, revisits, break_priors):
        restart_cut = partial(restart, break_priors=break_priors)
        cut = solve_once(restart_cut())
        support, cut_support = (
            each.score * np.sum(~_find_violated_matches(each, revisits)) for each in (solution, cut)
        )
        is_better = is_unchecked or cut_support > MIN_CUT_SUPPORT_RATIO * support
        if is_better and _confirms_suspects(cut, break_priors):
            uncut = solution if _has_ambiguous_breaks(solution, cut, break_priors) else None
            solution, restart = cut, restart_cut
    if solution.score < MIN_RECOVERABLE_SCORE:
        return solution
    # With ambiguous merges, the outliers are not the result of false loop closures.
    if _analyse_residuals(solution.trajectory)[1] and not solution.components.misplacement.any():
        strict_solutions = (solve_once(restart(), weight) for weight in STRICT_GATE_WEIGHTS)
        solution = max([solution, *strict_solutions], key=_score_solution)
    refine_poses(solution.trajectory, revisits, step_changes, FINAL_REFINEMENT_ITERATIONS)
    return solution._replace(uncut=uncut)


def _find_violated_matches(solution: Solution, revisits: Revisits) -> Array:
    """Return a mask over the reliable matches, of those whose rows are apart on the map."""
    pairs = revisits.pairs[revisits.is_reliable]
    return solution.trajectory.compute_distances(pairs) > VIOLATED_DISTANCE_STEPS


def _confirms_suspects(solution: Solution, break_priors: Array) -> bool:
    """Whether enough of the likely breaks are real to trust the suspects in this recording."""
    trajectory, labels = solution.trajectory, solution.components.labels
    rows = trajectory.transitions.source
    is_break = labels[rows] != labels[rows + 1]
    is_break[trajectory.find_contradicted_cuts()] = True
    return bool(is_break.sum() > MIN_CONFIRMED_FRACTION * np.sum(break_priors > 0.5))


def _has_unchecked_break(solution: Solution, break_priors: Array) -> bool:
    """Whether no loop closure spans some likely break."""
    transitions = solution.trajectory.transitions
    firsts, lasts = np.sort(solution.pairs, axis=0).T
    rows = transitions.source[break_priors > 0.5]
    return bool(np.any(firsts.searchsorted(rows, "right") == lasts.searchsorted(rows, "right")))


def _has_ambiguous_breaks(uncut: Solution, cut: Solution, break_priors: Array) -> bool:
    """Whether ``cut`` has breaks, and matches are the only strong evidence for any of them.

    A teleport to a visited region gives the same matches as a move into an aliased region.
    """
    breaks = cut.trajectory.find_contradicted_cuts()
    if not len(breaks) or np.any(break_priors[breaks] > 0.5):
        return False
    return not _has_odometry_outlier(uncut.trajectory, breaks)


def _summarize_chi_squares(trajectory: Trajectory) -> tuple[Array, float]:
    """Return each segment's chi-square residual, and their median, at least the nominal one."""
    chi_squares = trajectory.compute_chi_squares()
    return chi_squares, max(float(np.median(chi_squares)), NOMINAL_CHI_SQUARE)


def _has_odometry_outlier(trajectory: Trajectory, steps: Array) -> bool:
    """Whether the poses violate the odometry of a segment that contains one of ``steps``."""
    chi_squares, typical = _summarize_chi_squares(trajectory)
    return bool(np.any(chi_squares[steps // SEGMENT_STEPS] > BREAK_CHI_SQUARE_RATIO * typical))


def _has_contradicted_suspect(solution: Solution, revisits: Revisits, break_priors: Array) -> bool:
    """Whether the map violates the odometry or the reliable matches beside a suspected break."""
    trajectory, suspects = solution.trajectory, np.flatnonzero(break_priors)
    if _has_odometry_outlier(trajectory, suspects):
        return True
    pairs = revisits.pairs[revisits.is_reliable]
    is_violated = _find_violated_matches(solution, revisits)
    for row in trajectory.transitions.source[suspects]:
        spans = (pairs[:, 0] <= row) & (row < pairs[:, 1])
        for lags in np.abs(pairs[spans] - row).T:
            nearest = is_violated[spans][np.argsort(lags)[:BREAK_MATCH_COUNT]]
            if nearest.sum() > len(nearest) / 2:
                return True
    return False


def _score_solution(solution: Solution) -> float:
    """Rejecting true matches also lowers the chi-square, so reward segments with a closure."""
    distant = solution.pairs[solution.pairs[:, 1] - solution.pairs[:, 0] > DISTANT_LAG_STEPS]
    closed_segment_count = len(np.unique(distant // SEGMENT_STEPS))
    return float(
        (1 + closed_segment_count) / np.sqrt(solution.trajectory.compute_chi_squares().mean())
    )


def _analyse_residuals(trajectory: Trajectory) -> tuple[float, bool]:
    """Return the estimated action noise, and whether some segments are gross outliers.

    Merging aliased regions leaves such residuals in the segments between them.
    """
    if not trajectory.motions.position_dims:
        return ACTION_NOISE, False
    chi_squares, typical = _summarize_chi_squares(trajectory)
    excess = np.sqrt(typical / NOMINAL_CHI_SQUARE)
    noise = (
        min(ACTION_NOISE * excess, MAX_ACTION_NOISE) if excess > MIN_NOISE_RATIO else ACTION_NOISE
    )
    worst = np.quantile(chi_squares, 0.997)
    return noise, bool(worst > OUTLIER_CHI_SQUARE_RATIO * typical)
