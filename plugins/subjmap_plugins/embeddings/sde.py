"""Semidefinite embedding (Weinberger and Saul, 2004), also called maximum variance unfolding."""

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.semidefinite.limits import MAX_ROWS, check_size_limit
from subjmap_plugins.embeddings.semidefinite.program import NeighbourRule, Program, Solver
from subjmap_plugins.embeddings.semidefinite.unfolding import (
    NEIGHBOUR_RULES,
    SOLVERS,
    resolve_setting,
    unfold_program,
)


class SemidefiniteEmbedding:
    """Maximize the variance of the states under neighbour distance bounds, ignoring actions.

    Args:
        neighbours: "nearest", "slides" or "steps", or a rule such as ``NearestViews(count=6)``.
        solver: "interior-point", "scs" or "clarabel", or a solver such as ``Cvxpy(seconds=10)``.
    """

    def __init__(
        self,
        *,
        neighbours: str | NeighbourRule = "nearest",
        solver: str | Solver = "interior-point",
    ) -> None:
        self.neighbours = resolve_setting(neighbours, NEIGHBOUR_RULES, "neighbour rule")
        self.solver = resolve_setting(solver, SOLVERS, "solver")

    def embed(self, features: Array, transitions: Transitions, dims: int | None) -> Embedded:
        check_size_limit(MAX_ROWS, len(features), "observations")
        neighbours = self.neighbours.connect(features, transitions)
        no_moves = np.empty((0, 3), dtype=int)
        return unfold_program(Program(len(features), neighbours, no_moves), self.solver, dims)
