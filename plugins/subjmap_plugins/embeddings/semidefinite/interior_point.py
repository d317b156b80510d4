"""A primal-dual interior-point method: Nesterov-Todd scaling, with Mehrotra's corrector."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import lapack

from subjmap.arrays import Array
from subjmap.progress import report_progress
from subjmap_plugins.embeddings.semidefinite.newton_system import NewtonSystem

MAX_ITERATIONS = 80
MAX_STALL_ITERATIONS = 6  # longer stalls mean that rounding error dominates
LARGE_SYSTEM_UNKNOWNS = 1500
LARGE_SYSTEM_GAP_FACTOR = 1000  # relaxes the duality gap's tolerance, but not the residuals'


class MatrixInequality(Protocol):
    """Maximize ``objective @ x`` subject to a semidefinite matrix and non-negative slacks.

    The matrix is ``offset + apply_operator(x)``; the slacks are ``slack_offset + slack_matrix @
    x``.
    """

    objective: Array
    offset: Array
    slack_offset: Array
    slack_matrix: Any  # anything that multiplies as a matrix does

    def apply_operator(self, x: Array) -> Array: ...

    def apply_adjoint(self, matrix: Array) -> Array: ...

    def build_schur_matrix(self, scaling: Array, ratios: Array, dtype: DTypeLike) -> Array:
        """Return the lower triangle of the Schur complement, the matrix of the linear map

        ``apply_adjoint(scaling @ apply_operator(x) @ scaling) + slack_matrix.T @ (ratios *
        (slack_matrix @ x))``.
        """


class Iterate(NamedTuple):
    """The unknowns, the primal matrix and slacks, and their dual multipliers."""

    x: Array
    matrix: Array
    slacks: Array
    dual_matrix: Array
    dual_slacks: Array


Direction = Iterate
"""An increment to an ``Iterate``, with its matrices in the scaled frame."""


def follow_central_path(
    problem: MatrixInequality, point: Iterate, tolerance: float
) -> tuple[Iterate, int]:
    """Return the best iterate reached from the interior ``point``, and its iteration number."""
    best, min_error, best_iteration = point, np.inf, 0
    # Single precision halves the cost of a large system, until that grows too ill-conditioned.
    use_float32 = len(point.x) > LARGE_SYSTEM_UNKNOWNS
    for iteration in range(MAX_ITERATIONS):
        residuals = _Residuals.from_iterate(problem, point)
        if residuals.error < min_error:
            best, min_error, best_iteration = point, residuals.error, iteration
        stalled = min_error < 1e-3 and iteration - best_iteration >= MAX_STALL_ITERATIONS
        if min_error < tolerance or stalled:
            break
        report_progress("solving the semidefinite program", iteration, MAX_ITERATIONS)
        try:
            point = _NewtonIteration(problem, point, residuals, use_float32).advance()
        except np.linalg.LinAlgError:
            if not use_float32:
                break  # At the limit of precision. The caller measures the result.
            use_float32 = False
    report_progress("solving the semidefinite program", MAX_ITERATIONS, MAX_ITERATIONS)
    return best, best_iteration


@dataclass(frozen=True)
class _Residuals:
    """An iterate's infeasibility, and its largest error including the duality gap."""

    matrix: Array
    slacks: Array
    dual: Array
    error: float

    @classmethod
    def from_iterate(cls, problem: MatrixInequality, point: Iterate) -> _Residuals:
        matrix = problem.offset + problem.apply_operator(point.x) - point.matrix
        slacks = problem.slack_offset + problem.slack_matrix @ point.x - point.slacks
        dual = (
            problem.objective
            + problem.apply_adjoint(point.dual_matrix)
            + point.dual_slacks @ problem.slack_matrix
        )
        duality_gap = np.vdot(point.matrix, point.dual_matrix) + point.slacks @ point.dual_slacks
        infeasibility = max(np.abs(each).max(initial=0) for each in (matrix, slacks, dual))
        duality_gap /= max(abs(problem.objective @ point.x), 1e-9)
        error = max(
            duality_gap / (LARGE_SYSTEM_GAP_FACTOR if len(point.x) > LARGE_SYSTEM_UNKNOWNS else 1),
            infeasibility,
        )
        return cls(matrix, slacks, dual, float(error))


class _NewtonIteration:
    """The Newton system at one point, in the frame where both of its matrices are one diagonal."""

    def __init__(
        self, problem: MatrixInequality, point: Iterate, residuals: _Residuals, use_float32: bool
    ) -> None:
        self.problem, self.point, self.residuals = problem, point, residuals
        root = np.linalg.cholesky(point.matrix)
        squares, axes = np.linalg.eigh(root.T @ point.dual_matrix @ root)
        if squares[0] <= 0:
            raise np.linalg.LinAlgError("the dual matrix has reached its boundary")
        self.diagonal = np.sqrt(squares)
        axes *= np.sqrt(self.diagonal)
        self.frame = lapack.dtrtrs(root, axes, lower=True, trans=1)[0].T
        self.ratios = point.dual_slacks / point.slacks
        self.scaling = self.frame.T @ self.frame
        self.system = NewtonSystem(
            problem.build_schur_matrix(
                self.scaling, self.ratios, np.float32 if use_float32 else np.float64
            ),
            self._multiply,
        )
        self.scaled_residual = self.frame @ residuals.matrix @ self.frame.T

    def advance(self) -> Iterate:
        point, diagonal = self.point, np.diag(self.diagonal)
        predictor = self._compute_direction(-diagonal, -point.dual_slacks)
        primal, dual = self._compute_step_lengths(predictor, 1.0)
        duality_gap = self._compute_duality_gap(predictor, 0, 0)
        centring = (self._compute_duality_gap(predictor, primal, dual) / duality_gap) ** max(
            1, 3 * min(primal, dual) ** 2
        )
        target = centring * duality_gap / (len(diagonal) + len(point.slacks))

        product = predictor.matrix @ predictor.dual_matrix
        correction = 2 * target * np.eye(len(diagonal)) - product - product.T
        step = self._compute_direction(
            correction / np.add.outer(self.diagonal, self.diagonal) - diagonal,
            (target - predictor.slacks * predictor.dual_slacks) / point.slacks - point.dual_slacks,
        )
        primal, dual = self._compute_step_lengths(step, 0.9 + 0.09 * min(primal, dual))
        dual_change = self.frame.T @ step.dual_matrix @ self.frame
        return Iterate(
            point.x + primal * step.x,
            point.matrix + primal * (self.problem.apply_operator(step.x) + self.residuals.matrix),
            point.slacks + primal * step.slacks,
            point.dual_matrix + dual * (dual_change + dual_change.T) / 2,
            point.dual_slacks + dual * step.dual_slacks,
        )

    def _compute_direction(self, matrix_sum: Array, slack_sum: Array) -> Direction:
        """Return the Newton direction whose scaled primal and dual parts have the given sums."""
        problem, residuals, frame = self.problem, self.residuals, self.frame
        right_hand_side = residuals.dual + problem.apply_adjoint(
            frame.T @ (matrix_sum - self.scaled_residual) @ frame
        )
        right_hand_side += (slack_sum - self.ratios * residuals.slacks) @ problem.slack_matrix
        x = self.system.solve(right_hand_side)
        matrix = frame @ problem.apply_operator(x) @ frame.T + self.scaled_residual
        slacks = problem.slack_matrix @ x + residuals.slacks
        return Direction(x, matrix, slacks, matrix_sum - matrix, slack_sum - self.ratios * slacks)

    def _multiply(self, x: Array) -> Array:
        problem, scaling = self.problem, self.scaling
        bounds = (self.ratios * (problem.slack_matrix @ x)) @ problem.slack_matrix
        return problem.apply_adjoint(scaling @ problem.apply_operator(x) @ scaling) + bounds

    def _compute_step_lengths(
        self, step: Direction, boundary_fraction: float
    ) -> tuple[float, float]:
        """Return primal and dual step lengths: ``boundary_fraction`` of the feasible, up to 1."""
        scale = np.outer(self.diagonal, self.diagonal) ** -0.5

        def compute_step_length(matrix: Array, slacks: Array) -> float:
            min_eigenvalue = lapack.dsyevr(matrix * scale, compute_v=False, range="I", il=1, iu=1)[
                0
            ]
            return boundary_fraction / max(
                boundary_fraction, -slacks.min(initial=min_eigenvalue[0])
            )

        return (
            compute_step_length(step.matrix, step.slacks / self.point.slacks),
            compute_step_length(step.dual_matrix, step.dual_slacks / self.point.dual_slacks),
        )

    def _compute_duality_gap(self, step: Direction, primal: float, dual: float) -> float:
        diagonal, point = np.diag(self.diagonal), self.point
        matrices = np.vdot(diagonal + primal * step.matrix, diagonal + dual * step.dual_matrix)
        slacks = point.slacks + primal * step.slacks
        return float(matrices + slacks @ (point.dual_slacks + dual * step.dual_slacks))
