"""From a program to states: solve it, measure the solution, and take its principal components."""

from collections.abc import Mapping

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.errors import NoMapError
from subjmap_plugins.embeddings.semidefinite.distance_rules import NearestViews, TemporalRadius
from subjmap_plugins.embeddings.semidefinite.program import (
    NeighbourRule,
    Program,
    Solution,
    Solver,
    compute_residuals,
)
from subjmap_plugins.embeddings.semidefinite.reduction import label_components
from subjmap_plugins.embeddings.semidefinite.solvers import Cvxpy, InteriorPoint
from subjmap_plugins.embeddings.semidefinite.step_rule import StepsAndRevisits

from ..spectrum import MAX_DIMS, choose_dimension_count, select_leading_columns

NEIGHBOUR_RULES: Mapping[str, NeighbourRule] = {
    "steps": StepsAndRevisits(),
    "slides": TemporalRadius(),
    "nearest": NearestViews(),
}
SOLVERS: Mapping[str, Solver] = {
    "interior-point": InteriorPoint(),
    "scs": Cvxpy("SCS"),
    "clarabel": Cvxpy("CLARABEL"),
}
MAX_RESIDUAL = 0.05  # in squared steps, or as a relative duality gap
MIN_SEPARATION_STEPS = 0.5
RETAINED_STEP_FRACTION = 0.75  # of the squared length


def resolve_setting[Setting](
    setting: str | Setting, choices: Mapping[str, Setting], setting_name: str
) -> Setting:
    """Return ``choices[setting]`` for a string, and any other ``setting`` unchanged."""
    if not isinstance(setting, str):
        return setting
    if setting not in choices:
        raise ValueError(
            f"unknown {setting_name} {setting!r}; choose from {list(choices)}, or pass an object"
        )
    return choices[setting]


def unfold_program(program: Program, solver: Solver, dims: int | None) -> Embedded:
    _require_connected(program)
    solution = solver.solve(program)
    measured = _check_residuals(program, solution)
    roots = np.sqrt(np.bincount(solution.node_indices))
    values, vectors = np.linalg.eigh(solution.kernel * np.outer(roots, roots))
    spectrum = np.maximum(values[::-1], 0)
    coordinates = vectors[:, ::-1] * np.sqrt(spectrum) / roots[:, None]
    if dims is None:
        leading = coordinates[:, : 4 * MAX_DIMS][solution.node_indices]
        dimension_count = max(
            choose_dimension_count(spectrum), _count_step_dimensions(program, leading)
        )
        states = _separate_crossings(
            select_leading_columns(coordinates, dimension_count), solution.node_indices, program
        )
    else:
        states = select_leading_columns(coordinates, dims)
    return Embedded(
        states=states[solution.node_indices],
        spectrum=spectrum,
        details=solution.details | {"objective": solution.objective} | measured,
    )


def _separate_crossings(states: Array, node_indices: Array, program: Program) -> Array:
    """Append a coordinate if nodes known to be distinct overlap, to separate them by a step.

    A step after a zoom is shorter, but the program gives it unit length, so segments can cross. The
    new coordinate is the least-squares smoothest function that separates the crossings.
    """
    first, second = node_indices[program.neighbours.distinct_pairs].T
    overlap = np.linalg.norm(states[first] - states[second], axis=1) < MIN_SEPARATION_STEPS
    crossings = np.unique(np.sort([first, second], axis=0)[:, overlap & (first != second)], axis=1)
    if not crossings.size:
        return states
    identity, steps = np.eye(len(states)), np.unique(node_indices[program.moves[:, :2]], axis=0).T
    step_incidence, crossing_incidence = (
        identity[ends[1]] - identity[ends[0]] for ends in (steps, crossings)
    )
    heights = np.linalg.lstsq(
        step_incidence.T @ step_incidence + crossing_incidence.T @ crossing_incidence,
        crossing_incidence.sum(axis=0),
    )[0]
    return np.column_stack([states, heights])


def _require_connected(program: Program) -> None:
    groups = np.bincount(label_components(program.rows, program.neighbours.pairs))
    if len(groups) > 1:
        raise NoMapError(
            f"the episodes fall into {len(groups)} groups that share no observation (the largest "
            f"has {groups.max()} of {program.rows} observations), so their relative poses are "
            "undetermined; record overlapping episodes, or fit each group separately"
        )


def _check_residuals(program: Program, solution: Solution) -> dict[str, float]:
    measured = compute_residuals(program, solution)
    for name, value in measured.items():
        if not value <= MAX_RESIDUAL:
            raise NoMapError(
                f"{solution.details['solver']} stopped with a {name.replace('_', ' ')} of "
                f"{value:.2g}; use upper bounds, and solver='interior-point' or more time"
            )
    return measured


def _count_step_dimensions(program: Program, coordinates: Array) -> int:
    """Return the minimum dimension that preserves the length of each action, or of neighbours.

    A corridor's width holds almost none of the variance, but the map requires that axis.
    """
    moves = program.moves
    groups = [moves[moves[:, 2] == action, :2] for action in np.unique(moves[:, 2])]
    dimension_count = 1
    for pairs in groups or [program.neighbours.pairs]:
        cumulative_squares = np.sum(
            (coordinates[pairs[:, 0]] - coordinates[pairs[:, 1]]) ** 2, axis=0
        ).cumsum()
        dimension_count = max(
            dimension_count,
            int(
                np.searchsorted(cumulative_squares, RETAINED_STEP_FRACTION * cumulative_squares[-1])
            )
            + 1,
        )
    return min(dimension_count, MAX_DIMS)
