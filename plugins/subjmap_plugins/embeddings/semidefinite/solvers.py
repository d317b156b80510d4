"""The specialized interior-point solver, and the cvxpy reference solver."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from subjmap.arrays import Array
from subjmap.errors import NoMapError
from subjmap_plugins.embeddings.semidefinite.formulations import (
    DistanceForm,
    KernelForm,
    MultiplierForm,
)
from subjmap_plugins.embeddings.semidefinite.interior_point import follow_central_path
from subjmap_plugins.embeddings.semidefinite.limits import (
    MAX_APPROXIMATE_BOUNDS,
    MAX_APPROXIMATE_NODES,
    MAX_CVXPY_ROWS,
    MAX_NODES,
    MAX_UNKNOWNS,
    check_size_limit,
)
from subjmap_plugins.embeddings.semidefinite.program import (
    Program,
    Solution,
    iterate_isometry_pairs,
)
from subjmap_plugins.embeddings.semidefinite.reduction import (
    ReducedProgram,
    merge_rows,
    reduce_program,
)

MAX_EXACT_SDE_NODES = 200
LAPLACIAN_BASIS_SIZE = 40
EIGENVALUE_RELATIVE_TOLERANCE = 1e-13


@dataclass(frozen=True)
class InteriorPoint:
    """Reduce the program, then solve it in whichever form has fewer unknowns.

    A program of upper bounds alone is solved approximately if it has more than 200 nodes, in a
    basis of the graph Laplacian's lowest eigenvectors (Weinberger, Sha, Zhu and Saul, 2007).

    Args:
        tolerance: The relative duality gap, and the residuals, at which to stop. Above 1,500
            unknowns, where each iteration is costly, the gap may be 1,000 times as large.
    """

    tolerance: float = 2e-7

    def solve(self, program: Program) -> Solution:
        neighbours = program.neighbours
        node_indices = merge_rows(
            program.rows, neighbours.pairs[neighbours.lengths == 0], program.moves
        )
        count = int(node_indices.max()) + 1
        if count == 1:
            raise NoMapError(
                "the constraints merge all observations into one state; under perceptual "
                "aliasing, use embedding='are-symbolic' or 'are-graph'"
            )
        only_bounds = not len(program.moves) and not neighbours.exact
        check_size_limit(
            MAX_APPROXIMATE_NODES if only_bounds else MAX_NODES, count, "distinct states"
        )
        reduced = reduce_program(program, node_indices)
        if (solution := _solve_with_active_bounds(reduced, node_indices)) is not None:
            return solution
        form = _choose_formulation(reduced, only_bounds and count > MAX_EXACT_SDE_NODES)
        point, iterations = follow_central_path(form, form.create_initial_iterate(), self.tolerance)
        kernel, variance_bound = form.extract_solution(point)
        centred = form.basis - form.basis[node_indices].mean(axis=0)
        details = {
            "solver": "interior-point",
            "nodes": count,
            "unknowns": len(point.x),
            "iterations": iterations,
            "approximate": isinstance(form, KernelForm),
        }
        return Solution(
            node_indices, centred @ kernel @ centred.T, variance_bound * len(node_indices), details
        )


def _solve_with_active_bounds(reduced: ReducedProgram, node_indices: Array) -> Solution | None:
    """Return the configuration that attains a bound on every distance, if one exists."""
    if len(reduced.bounded) < len(reduced.sizes):
        return None
    squares = np.zeros((len(reduced.weights),) * 2)
    squares[*reduced.pairs] = np.repeat(reduced.bounds, reduced.sizes)
    squares += squares.T
    means = squares @ reduced.weights / len(node_indices)
    trace = float(reduced.weights @ means) / 2
    kernel = (np.add.outer(means, means) - squares) / 2 - trace / len(node_indices)
    if np.linalg.eigvalsh(kernel)[0] < -EIGENVALUE_RELATIVE_TOLERANCE * trace:
        return None
    details = {"solver": "interior-point", "nodes": len(kernel), "iterations": 0}
    return Solution(node_indices, kernel, trace, details)


def _choose_formulation(
    reduced: ReducedProgram, approximate: bool
) -> DistanceForm | MultiplierForm | KernelForm:
    if approximate:
        check_size_limit(MAX_APPROXIMATE_BOUNDS, len(reduced.bounded), "pairs of neighbours")
        return KernelForm(reduced, _compute_laplacian_basis(reduced))
    classes = len(reduced.sizes)
    constraints = reduced.pairs.shape[1] - classes + len(reduced.bounded)
    by_distance = classes < constraints and not reduced.exact
    check_size_limit(
        MAX_UNKNOWNS, classes if by_distance else constraints, "unknowns after reduction"
    )
    basis = scipy.linalg.helmert(len(reduced.weights)).T
    return (DistanceForm if by_distance else MultiplierForm)(reduced, basis)


def _compute_laplacian_basis(reduced: ReducedProgram) -> Array:
    """Return the graph Laplacian's lowest eigenvectors, excluding the constant one."""
    links = np.zeros((len(reduced.weights),) * 2)
    links[*reduced.pairs[:, reduced.starts[reduced.bounded]]] = 1 / reduced.bounds
    links += links.T
    laplacian = np.diag(links.sum(axis=1)) - links
    return scipy.linalg.eigh(laplacian, subset_by_index=(1, LAPLACIAN_BASIS_SIZE))[1]


@dataclass(frozen=True)
class Cvxpy:
    """Solve the unreduced program with cvxpy.

    Args:
        solver: "SCS" or "CLARABEL".
        seconds: The solver's timeout.
    """

    solver: str = "SCS"
    seconds: float = 60.0

    def solve(self, program: Program) -> Solution:
        check_size_limit(
            MAX_CVXPY_ROWS, program.rows, "observations", "solver='interior-point' or "
        )
        import cvxpy

        kernel = cvxpy.Variable((program.rows,) * 2, PSD=True)

        def build_squared_distances(pairs: Array) -> Any:
            i, j = pairs
            return kernel[i, i] + kernel[j, j] - 2 * kernel[i, j]

        rows, neighbours = np.arange(program.rows), program.neighbours
        spans, bounds = build_squared_distances(neighbours.pairs.T), neighbours.lengths**2
        bound_constraint = spans == bounds if neighbours.exact else spans <= bounds
        isometry_constraints = [
            build_squared_distances(a) == build_squared_distances(b)
            for a, b in iterate_isometry_pairs(program.moves, rows)
            if a.size
        ]
        problem = cvxpy.Problem(
            cvxpy.Maximize(cvxpy.trace(kernel)),
            [cvxpy.sum(kernel) == 0, bound_constraint, *isometry_constraints],
        )
        limit = "time_limit_secs" if self.solver == "SCS" else "time_limit"
        try:
            problem.solve(solver=self.solver, **{limit: self.seconds})
        except cvxpy.SolverError as error:
            raise NoMapError(f"{self.solver} failed; use solver='interior-point'") from error
        if kernel.value is None:
            raise NoMapError(
                f"{self.solver} returned status {problem.status}; "
                "use upper bounds and solver='interior-point'"
            )
        details = {"solver": self.solver.lower(), "iterations": problem.solver_stats.num_iters}
        return Solution(rows, kernel.value, float(bound_constraint.dual_value @ bounds), details)
