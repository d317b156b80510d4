"""Select the motion model whose pose graph agrees best with the features."""

from dataclasses import replace

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.errors import IncompatibleError, NoMapError
from subjmap.evaluation.metrics import align
from subjmap_plugins.embeddings.pose_graph.breaks import split_transitions
from subjmap_plugins.embeddings.pose_graph.diagnosis import find_unexplained_moves
from subjmap_plugins.embeddings.pose_graph.motion_search import Candidate, learn_motions
from subjmap_plugins.embeddings.pose_graph.optimization import (
    MIN_RECOVERABLE_SCORE,
    TURN_DIVISORS,
    Solution,
    optimize_pose_graph,
)
from subjmap_plugins.embeddings.pose_graph.revisits import SAME_VISIT_STEPS, Revisits
from subjmap_plugins.embeddings.pose_graph.trajectory import HEADING

MAX_SEARCHES = 2
MIN_GAIN_NATS = 0.5
GOOD_SCORE = 0.85
MIN_SCORE = 0.6
MIN_REVISITED_ROWS = 100
TIE_GAIN_RATIO = 0.99
MIN_DISTINCT_TURN_RADIANS = np.radians(9)
"""A model with smaller turns is a perturbation of sliding, not a competitor."""
NEW_OPTIMUM_GAIN_RATIO = 1.1
TIE_SCORE = 0.05
MAX_RETRIED_ROWS = 1500
NEGLIGIBLE_EXPLAINED_FRACTION = 0.1


class UndeterminedMotionsError(Exception):
    """The revisits do not determine the motion model."""


def select_solution(
    revisits: Revisits,
    transitions: Transitions,
    break_priors: Array,
    dims: int | None,
    rng: np.random.Generator,
    explained_fraction: float | None,
) -> tuple[Solution, float]:
    """Return the best solution, and its RMS distance in steps from an equally good one.

    ``explained_fraction``, of the feature changes by the actions, serves the error message.
    """
    is_sparse = has_few_revisits(revisits)
    segments = split_transitions(transitions, np.flatnonzero(break_priors))
    segment_revisits = replace(revisits, moved=revisits.moved[break_priors == 0])
    solutions: list[Solution] = []
    ties: list[Solution] = []
    best_gain = 0.0
    # The motion search samples its loops, and occasionally ends in a local optimum.
    for _ in range(MAX_SEARCHES):
        candidates = _find_candidates(segment_revisits, segments, dims, rng, is_sparse)
        (motions, gain), *others = candidates
        if gain < MIN_GAIN_NATS and transitions.action_set.width > 1:
            if is_sparse:
                raise UndeterminedMotionsError("no motions close its few loops")
            evidence = "the actions between revisits cancel hardly better than random actions"
            raise _build_rigidity_error(evidence, explained_fraction)
        if solutions and gain < NEW_OPTIMUM_GAIN_RATIO * best_gain:
            break
        best_gain = gain
        solutions.append(optimize_pose_graph(motions, revisits, transitions, break_priors, rng))
        min_score = 0 if is_sparse else MIN_RECOVERABLE_SCORE
        is_improvable = min_score <= solutions[-1].score < GOOD_SCORE
        for other in others:
            is_tie = (
                is_sparse
                and other.gain > TIE_GAIN_RATIO * gain
                and _turns_notably(other, transitions)
            )
            if is_tie or is_improvable:
                solutions.append(
                    optimize_pose_graph(other.motions, revisits, transitions, break_priors, rng)
                )
                ties += solutions[-1:] if is_tie else []
        if motions.turns is not None and max(each.score for each in solutions) < MIN_SCORE:
            # Loops that only retrace their steps close under any multiple of the true turns.
            divided = (replace(motions, turns=motions.turns / each) for each in TURN_DIVISORS)
            solutions += [
                optimize_pose_graph(each, revisits, transitions, break_priors, rng)
                for each in divided
                if transitions.rows <= MAX_RETRIED_ROWS
            ]
        if max(each.score for each in solutions) >= GOOD_SCORE:
            break
    best_score = max(solution.score for solution in solutions)
    if best_score < MIN_SCORE and is_sparse:
        raise UndeterminedMotionsError("no map agrees with its few revisits")
    if best_score < MIN_SCORE:
        evidence = (
            f"the best map agrees with {best_score:.0%} of them, and {MIN_SCORE:.0%} is required"
        )
        raise _build_rigidity_error(evidence, explained_fraction)
    # A tie goes to the earlier, simpler motions.
    best, *equals = (each for each in solutions if each.score >= best_score - TIE_SCORE)
    if best.uncut is not None and best.uncut.score >= MIN_SCORE:
        ties.append(best.uncut)
    return best, max((_measure_disagreement(best, other) for other in ties + equals), default=0.0)


def _turns_notably(candidate: Candidate, transitions: Transitions) -> bool:
    turns = candidate.motions.compute_moves(transitions.vectors)[:, HEADING]
    return bool(np.abs(turns).max() > MIN_DISTINCT_TURN_RADIANS)


def has_few_revisits(revisits: Revisits) -> bool:
    pairs = revisits.pairs[revisits.is_reliable]
    return len(np.unique(pairs[pairs[:, 1] - pairs[:, 0] > SAME_VISIT_STEPS])) < MIN_REVISITED_ROWS


def _find_candidates(
    revisits: Revisits,
    transitions: Transitions,
    dims: int | None,
    rng: np.random.Generator,
    is_sparse: bool,
) -> list[Candidate]:
    """Return the learned motions that have ``dims`` columns and explain every move."""
    found = learn_motions(transitions, revisits, rng)
    if not found:
        raise UndeterminedMotionsError("it almost never repeats an observation")
    simplest = found[0].motions
    is_incomplete = len(find_unexplained_moves(simplest, revisits, transitions)) > 0
    if is_sparse and is_incomplete and simplest.turns is None:
        # A few loops may not make a further axis significant, but the features show that it exists.
        found = learn_motions(transitions, revisits, rng, simplest.position_dims + 1) or found
    unexplained = [find_unexplained_moves(each.motions, revisits, transitions) for each in found]
    if found[0].gain >= MIN_GAIN_NATS and all(map(len, unexplained)):
        actions = "some actions"
        if not transitions.action_set.continuous:
            actions = f"the actions {np.unique(transitions.actions[unexplained[0]]).tolist()}"
        evidence = (
            f"{actions} change the observation in {len(unexplained[0]):,} steps, but no loop "
            "shows a motion for them"
        )
        if is_sparse:
            raise UndeterminedMotionsError(evidence)
        raise NoMapError(
            f"no rigid motions of these actions explain the revisits: {evidence}; their effect "
            "depends on the state, or is never reversed"
        )
    found = [
        each for each, steps in zip(found, unexplained, strict=True) if not len(steps)
    ] or found
    widths = [m.position_dims + 2 * (m.turns is not None) + (m.zooms is not None) for m, _ in found]
    if dims is not None and dims not in widths:
        raise IncompatibleError(
            f"dims={dims} does not fit these actions, whose motions need {widths[0]} coordinates "
            "(a heading takes two); omit dims, or choose another embedding"
        )
    return [each for each, width in zip(found, widths, strict=True) if dims in (None, width)]


def _measure_disagreement(solution: Solution, other: Solution) -> float:
    """Return the error of ``solution``, in steps, if the positions of ``other`` are the truth."""
    states: Array = other.trajectory.compute_states()
    positions = states[:, : other.trajectory.motions.position_dims or None]
    residuals = align(solution.trajectory.compute_states(), positions) - positions
    return float(np.sqrt(np.mean(np.sum(residuals**2, axis=1))))


def _build_rigidity_error(evidence: str, explained_fraction: float | None) -> NoMapError:
    if explained_fraction is not None and explained_fraction < NEGLIGIBLE_EXPLAINED_FRACTION:
        cause = (
            f"the actions explain only {max(explained_fraction, 0):.0%} of each change of "
            "observation, so they either act indirectly, as forces do, or were not recorded with "
            "these observations"
        )
    else:
        cause = (
            "a pose graph requires an unchanging world, in which each action has the same effect "
            "everywhere unless it is blocked"
        )
    return NoMapError(
        f"no rigid motions of these actions explain the revisits: {evidence}; {cause}"
    )
