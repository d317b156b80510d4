"""Infer each action's lattice motion from short action sequences that close a loop.

A sequence that composes to the identity ends on the symbol that it began with. Given the turns,
each such sequence is a linear equation in the shifts. The selected lattice maximizes the log odds
that its identity sequences close.
"""

from collections.abc import Iterator
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np
import scipy.linalg

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions
from subjmap.errors import NoMapError
from subjmap_plugins.embeddings.lattice.lattice import (
    MAX_DIMS,
    Lattice,
    compute_unit_roots,
    round_to_cells,
)

MAX_SEQUENCE_STEPS = 9
MAX_STEPS = 60_000
MAX_MOVING_ACTIONS = 26
IDLE_CHANGE_RATIO = 0.1
"""An action is a no-op if its rate of symbol change is below this ratio to the maximum rate."""
LOOP_MATCH_PROBABILITY = 0.95
ALIASED_MATCH_PROBABILITY = 0.5
MIN_LOOP_LOG_ODDS = 2.0
"""Above this, a sequence is a loop candidate."""
MIN_LOG_ODDS_PER_STEP = 0.025
"""The evidence that a lattice requires, per step that changed the symbol."""
HEADING_COUNTS = (4, 6)
"""With their divisors, these are the only rotations that take a plane lattice onto itself."""
MAX_TURNING_ACTIONS = 3
MAX_TURN_CHOICES = 40
MAX_EQUATIONS = 60
MIN_CLOSED_FRACTION = 0.8
MIN_EVIDENCE_RATIO = 1.02
ZERO_TOLERANCE = 1e-6


class ActionSequences(NamedTuple):
    """Distinct (n, MAX_SEQUENCE_STEPS) action sequences padded with -1, and their loop log odds."""

    action_codes: Array
    evidence: Array


def infer_lattice(symbols: Array, transitions: Transitions) -> Lattice:
    """Return the lattice that best explains which action sequences restore the symbol."""
    changed = symbols[transitions.source] != symbols[transitions.target]
    change_rates = np.bincount(transitions.codes, changed) / np.bincount(transitions.codes)
    moving = change_rates > IDLE_CHANGE_RATIO * change_rates.max()
    action_count = int(moving.sum())
    if not 0 < action_count <= MAX_MOVING_ACTIONS:
        raise NoMapError(
            f"{action_count} actions change the observation, and are-symbolic requires 1 to "
            f"{MAX_MOVING_ACTIONS}; try embedding='are-graph'"
        )
    sequences = _collect_sequences(symbols, transitions, moving)
    # Among thousands of sequences some close at random, but they cover few of the steps.
    best, best_evidence = (
        None,
        2 * MIN_LOOP_LOG_ODDS + MIN_LOG_ODDS_PER_STEP * changed[:MAX_STEPS].sum(),
    )
    for headings, turns in islice(
        _iterate_turn_candidates(sequences, action_count), MAX_TURN_CHOICES
    ):
        shifts, evidence = _solve_shifts(sequences, headings, turns)
        if evidence > MIN_EVIDENCE_RATIO * best_evidence:
            best, best_evidence = (headings, turns, shifts), evidence
    if best is None:
        raise NoMapError(
            "no action sequence reliably restores the observation, so no lattice explains the "
            "actions; check that action t lies between observations t and t + 1"
        )
    headings, turns, shifts = best
    steps, axes = (
        _quantize_sliding_shifts(shifts.real)
        if headings == 1
        else _quantize_driving_shifts(shifts, headings)
    )
    expansion = np.eye(len(moving), dtype=np.int64)[:, moving]
    return Lattice(expansion @ turns, expansion @ steps, axes)


def _collect_sequences(symbols: Array, transitions: Transitions, moving: Array) -> ActionSequences:
    """Collect the sequences in which every step changed the symbol, and so was not blocked."""
    rows, codes = transitions.source[:MAX_STEPS], transitions.codes[:MAX_STEPS]
    # A no-op does not interrupt a sequence.
    kept = np.ones(len(symbols), dtype=bool)
    kept[rows + 1] = moving[codes]
    symbols, rows, codes = (
        symbols[kept],
        (kept.cumsum() - 1)[rows][moving[codes]],
        codes[moving[codes]],
    )
    usable = symbols[rows] != symbols[rows + 1]
    action_codes = np.full(len(symbols), -1)
    action_codes[rows[usable]] = (np.cumsum(moving) - 1)[codes[usable]]
    starts = rows[usable]
    keys = np.zeros(len(starts), dtype=np.int64)
    found = []
    for length in range(1, MAX_SEQUENCE_STEPS + 1):
        last = action_codes[starts + length - 1]
        starts, keys = starts[last >= 0], (keys * len(moving) + last)[last >= 0]
        _, first_indices, keys = np.unique(keys, return_index=True, return_inverse=True)
        odds = np.where(
            symbols[starts] == symbols[starts + length],
            LOOP_MATCH_PROBABILITY / ALIASED_MATCH_PROBABILITY,
            (1 - LOOP_MATCH_PROBABILITY) / (1 - ALIASED_MATCH_PROBABILITY),
        )
        padded_codes = np.full((len(first_indices), MAX_SEQUENCE_STEPS), -1)
        padded_codes[:, :length] = action_codes[starts[first_indices, None] + np.arange(length)]
        found.append((padded_codes, np.bincount(keys, np.log(odds))))
    return ActionSequences(*map(np.concatenate, zip(*found, strict=True)))


def _iterate_turn_candidates(
    sequences: ActionSequences, action_count: int
) -> Iterator[tuple[int, Array]]:
    """Yield heading counts and turns that give most loops no net turn, simplest first."""
    yield 1, np.zeros(action_count, dtype=np.int64)
    loops = sequences.evidence > MIN_LOOP_LOG_ODDS
    uses = (sequences.action_codes[loops, :, None] == np.arange(action_count)).sum(axis=1)
    evidence = sequences.evidence[loops]
    for turning, headings in product(range(1, MAX_TURNING_ACTIONS + 1), HEADING_COUNTS):
        sizes = np.array(list(product(range(1, headings), repeat=turning)))
        sizes = sizes[sizes[:, 0] <= headings // 2]  # A mirror image is the same map.
        for actions in map(list, combinations(range(action_count), turning)):
            closed = evidence @ (uses[:, actions] @ sizes.T % headings == 0)
            for chosen in sizes[closed > MIN_CLOSED_FRACTION * evidence.sum()]:
                turns = np.zeros(action_count, dtype=np.int64)
                turns[actions] = chosen
                yield headings, turns


def _solve_shifts(sequences: ActionSequences, headings: int, turns: Array) -> tuple[Array, float]:
    """Return a (k, n) basis of the shifts that close the convincing loops, and their evidence."""
    equations, evidence = _build_loop_equations(sequences, headings, turns)
    shifts = np.eye(len(turns), dtype=equations.dtype)
    if turns.any():  # Take the centre of the first turn as the agent's position.
        shifts = np.delete(shifts, np.flatnonzero(turns)[0], axis=1)

    def find_closed_loops(basis: Array) -> Array:
        return np.abs(equations @ basis).sum(axis=1) < ZERO_TOLERANCE

    closes = find_closed_loops(shifts)
    for _ in range(len(turns)):
        # Once the shifts fit a lattice, a spurious loop must not reduce its dimension.
        gain = MIN_EVIDENCE_RATIO if shifts.shape[1] <= (1 if turns.any() else MAX_DIMS) else 1
        candidates = np.flatnonzero(~closes & (evidence > MIN_LOOP_LOG_ODDS))
        for loop in candidates[np.argsort(-evidence[candidates])][:MAX_EQUATIONS]:
            constrained_shifts = shifts @ scipy.linalg.null_space(equations[[loop]] @ shifts)
            # A periodic pattern also restores symbols, but implies other loops that do not close.
            if evidence @ find_closed_loops(constrained_shifts) > gain * (evidence @ closes):
                shifts, closes = constrained_shifts, find_closed_loops(constrained_shifts)
                break
        else:
            break
    return shifts, float(evidence @ closes)


def _build_loop_equations(
    sequences: ActionSequences, headings: int, turns: Array
) -> tuple[Array, Array]:
    """Return each action's coefficient in the shift of zero-turn sequences, and their log odds."""
    turned = np.append(turns, 0)[sequences.action_codes]
    has_no_net_turn = turned.sum(axis=1) % headings == 0
    action_codes, turned = sequences.action_codes[has_no_net_turn], turned[has_no_net_turn]
    directions = compute_unit_roots(headings)[(np.cumsum(turned, axis=1) - turned) % headings]
    weights = np.zeros((len(action_codes), len(turns) + 1), dtype=complex)
    for step_codes, direction in zip(action_codes.T, directions.T, strict=True):
        weights[np.arange(len(action_codes)), step_codes] += direction
    weights = weights[:, :-1]
    keys = np.round(weights @ np.random.default_rng(0).random(len(turns)), 9)
    _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    distinct = weights[first_indices].real if headings == 1 else weights[first_indices]
    return distinct, np.bincount(groups, sequences.evidence[has_no_net_turn])


def _quantize_sliding_shifts(shifts: Array) -> tuple[Array, Array]:
    """Return integer steps along the shortest independent shifts, and those unit axes."""
    dims = shifts.shape[1]
    if dims <= MAX_DIMS:
        # The basis is orthonormal, which makes a symmetric set of moves look symmetric.
        lengths = np.linalg.norm(shifts, axis=1)
        for actions in combinations(np.argsort(lengths.round(6), kind="stable"), dims):
            axes = shifts[list(actions)]
            if abs(np.linalg.det(axes)) < ZERO_TOLERANCE:
                continue
            steps = shifts @ np.linalg.inv(axes)
            if np.allclose(steps, np.rint(steps), atol=ZERO_TOLERANCE):
                axes = axes / np.linalg.norm(axes, axis=1, keepdims=True)
                return np.rint(steps).astype(np.int64)[None], np.linalg.cholesky(axes @ axes.T)
    raise _create_no_lattice_error()


def _quantize_driving_shifts(shifts: Array, headings: int) -> tuple[Array, Array]:
    """Return integer steps for each heading, with the shortest shift as one cell forward."""
    if shifts.shape[1] == 0:
        return np.zeros((headings, len(shifts), 0), dtype=np.int64), np.zeros((0, 0))
    roots = compute_unit_roots(headings)
    shortest = min(shifts[np.abs(shifts) > ZERO_TOLERANCE], key=lambda shift: round(abs(shift), 6))
    points = np.outer(roots, shifts[:, 0] / shortest)
    axes = np.column_stack([roots[:2].real, roots[:2].imag])
    steps = round_to_cells(points, axes)
    if shifts.shape[1] > 1 or not np.allclose(steps @ roots[:2], points, atol=ZERO_TOLERANCE):
        raise _create_no_lattice_error()
    return steps, axes


def _create_no_lattice_error() -> NoMapError:
    return NoMapError(
        "the action sequences that restore the observation fit no square or hexagonal lattice; "
        "record more steps with every action, or try embedding='are-graph'"
    )
