"""The semidefinite program, and the residuals of a solution.

Maximize the trace of a centred, positive semidefinite kernel, subject to distance bounds between
neighbours, and to each action preserving the distance between any two states it is applied to.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from subjmap.arrays import Array
from subjmap.data.transitions import Transitions


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The output of a neighbour rule.

    Attributes:
        pairs: (m, 2) Rows whose distance is bounded.
        lengths: (m,) The bounds, in typical steps. Zero merges two rows into one node.
        blocked: (n,) Whether each transition left the state unchanged.
        exact: Whether the distances must equal their bounds.
        distinct_pairs: (p, 2) Rows known to be distinct states. The program does not constrain
            them.
    """

    pairs: Array
    lengths: Array
    blocked: Array
    exact: bool = False
    distinct_pairs: Array = field(default_factory=lambda: np.empty((0, 2), dtype=int))


@dataclass(frozen=True, eq=False)
class Program:
    """``moves`` is (n, 3): the source row, target row and action of each constrained move."""

    rows: int
    neighbours: Neighbours
    moves: Array


@dataclass(frozen=True, eq=False)
class Solution:
    """The output of a solver.

    Attributes:
        node_indices: (T,) Each row's index in ``kernel``.
        kernel: The Gram matrix of the nodes, centred on the mean row.
        dual_objective: The dual upper bound on the trace.
        details: JSON values that describe the solver's run.
    """

    node_indices: Array
    kernel: Array
    dual_objective: float
    details: dict[str, object]

    @property
    def objective(self) -> float:
        return float(np.diag(self.kernel)[self.node_indices].sum())


class NeighbourRule(Protocol):
    def connect(self, features: Array, transitions: Transitions) -> Neighbours: ...


class Solver(Protocol):
    def solve(self, program: Program) -> Solution: ...


def select_unblocked_moves(transitions: Transitions, blocked: Array) -> Array:
    """Return the (n, 3) source, target and action of each unblocked transition."""
    return np.column_stack([transitions.source, transitions.target, transitions.codes])[~blocked]


def build_merge_pairs(labels: Array) -> Array:
    """Pair each row with the first row that has its label."""
    first_rows = np.unique(labels, return_index=True)[1]
    repeats = np.delete(np.arange(len(labels)), first_rows)
    return np.column_stack([first_rows[labels[repeats]], repeats])


def iterate_isometry_pairs(moves: Array, node_indices: Array) -> Iterator[tuple[Array, Array]]:
    """Yield, per action, (2, m) pairs of source nodes and the pairs of their target nodes."""
    distinct = np.unique(np.column_stack([node_indices[moves[:, :2]], moves[:, 2]]), axis=0)
    for action in np.unique(distinct[:, 2]):
        sources, targets, _ = distinct[distinct[:, 2] == action].T
        move_pairs = np.array(np.triu_indices(len(sources), 1))
        yield sources[move_pairs], targets[move_pairs]


def compute_squared_distances(kernel: Array) -> Array:
    norms = np.diag(kernel)
    return norms[:, None] + norms - 2 * kernel


def compute_residuals(program: Program, solution: Solution) -> dict[str, float]:
    """Return each constraint type's maximum violation in squared steps, and the duality gap."""
    squares, neighbours = compute_squared_distances(solution.kernel), program.neighbours
    excess = squares[*solution.node_indices[neighbours.pairs].T] - neighbours.lengths**2
    changes = [
        np.abs(squares[*before] - squares[*after]).max(initial=0)
        for before, after in iterate_isometry_pairs(program.moves, solution.node_indices)
    ]
    duality_gap = abs(solution.dual_objective - solution.objective)
    return {
        "neighbour_residual": float((abs(excess) if neighbours.exact else excess).max(initial=0)),
        "action_residual": float(max(changes, default=0)),
        "semidefinite_residual": float(max(0, -np.linalg.eigvalsh(solution.kernel)[0])),
        "duality_gap": duality_gap / max(abs(solution.objective), 1),
    }
