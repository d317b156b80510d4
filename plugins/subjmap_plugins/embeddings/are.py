"""Action Respecting Embedding (Bowling, Ghodsi and Wilkinson, 2005)."""

from dataclasses import replace

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.data.transitions import Transitions
from subjmap.errors import NoMapError
from subjmap_plugins.embeddings.semidefinite.applicability import (
    has_ambiguous_collisions,
    is_scripted,
    is_verified_lattice,
)
from subjmap_plugins.embeddings.semidefinite.association import associate_observations
from subjmap_plugins.embeddings.semidefinite.feature_distances import FeatureDistances
from subjmap_plugins.embeddings.semidefinite.limits import MAX_ROWS, check_size_limit
from subjmap_plugins.embeddings.semidefinite.program import (
    NeighbourRule,
    Program,
    Solver,
    select_unblocked_moves,
)
from subjmap_plugins.embeddings.semidefinite.unfolding import (
    NEIGHBOUR_RULES,
    SOLVERS,
    resolve_setting,
    unfold_program,
)

MAX_DEFAULT_ROWS = 150


def is_applicable(features: Array, transitions: Transitions) -> bool:
    """Whether the run is one short episode that is scripted, or verifiably made of translations."""
    if transitions.action_set.continuous or len(transitions.starts) > 1:
        return False
    if len(features) > MAX_DEFAULT_ROWS:
        return False
    try:
        metric = FeatureDistances(features, transitions)
        association = associate_observations(metric)
    except NoMapError:
        return False
    if has_ambiguous_collisions(metric, association):
        return False
    return is_scripted(transitions) or is_verified_lattice(metric, association)


class ActionRespectingEmbedding:
    """Maximum variance unfolding under the constraint that each action is an isometry.

    Blocked moves are exempt. One unit of the map is a typical step.

    Args:
        neighbours: "steps", "slides" or "nearest", or a rule such as ``NearestViews(count=6)``.
        solver: "interior-point", "scs" or "clarabel", or a solver such as ``Cvxpy(seconds=10)``.
    """

    requires = frozenset({"labels"})

    def __init__(
        self,
        *,
        neighbours: str | NeighbourRule = "steps",
        solver: str | Solver = "interior-point",
    ) -> None:
        self.neighbours = resolve_setting(neighbours, NEIGHBOUR_RULES, "neighbour rule")
        self.solver = resolve_setting(solver, SOLVERS, "solver")

    def build_program(self, features: Array, transitions: Transitions) -> Program:
        """Return the unreduced semidefinite program."""
        check_size_limit(MAX_ROWS, len(features), "observations")
        neighbours = self.neighbours.connect(features, transitions)
        return Program(
            len(features), neighbours, select_unblocked_moves(transitions, neighbours.blocked)
        )

    def embed(self, features: Array, transitions: Transitions, dims: int | None) -> Embedded:
        program = self.build_program(features, transitions)
        neighbours = program.neighbours
        # Rows separated only by blocked moves count as one visit.
        arrivals = np.ones(len(features), dtype=bool)
        arrivals[transitions.target[neighbours.blocked]] = False
        revisits = neighbours.pairs[(neighbours.lengths == 0) & arrivals[neighbours.pairs[:, 1]]]
        embedded = unfold_program(program, self.solver, dims)
        return replace(
            embedded,
            blocked=neighbours.blocked.astype(np.float64),
            revisits=revisits,
        )
