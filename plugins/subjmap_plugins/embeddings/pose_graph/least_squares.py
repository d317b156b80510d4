"""Sparse least squares over a trajectory, in time linear in its length."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dpttrf, dpttrs
from scipy.sparse import csr_array, vstack

from subjmap.arrays import Array

GAUGE_PRIOR_WEIGHT = 1e-7
"""A weak prior on the update, which fixes the offset that differences leave free."""
RELATIVE_TOLERANCE = 1e-3
MAX_KNOTS = 300
ROWS_PER_KNOT = 4


class Equations(NamedTuple):
    """The system ``matrix @ x = residuals``, (m, c), with one of m ``weights`` for each row."""

    matrix: csr_array
    residuals: Array
    weights: Array


def build_combination_matrix(rows: Array, coefficients: Array, size: int) -> csr_array:
    """Return the (m, size) matrix that sums the (m, k) ``rows`` times their ``coefficients``."""
    count, width = rows.shape
    values = np.broadcast_to(coefficients, rows.shape).ravel().astype(float)
    return csr_array((values, rows.ravel(), width * np.arange(count + 1)), shape=(count, size))


def build_difference_matrix(links: Array, size: int) -> csr_array:
    """Return the matrix that subtracts the first row of each of (m, 2) links from the second."""
    return build_combination_matrix(links, np.array([-1.0, 1.0]), size)


def solve_least_squares(
    chain: Equations,
    constraints: Equations,
    max_iterations: int,
    coarse_basis: csr_array | None = None,
) -> Array:
    """Return the (size, c) weighted least-squares solution, for a size of 2 or more.

    Conjugate gradients run for at most ``max_iterations``. The two-level preconditioner solves the
    tridiagonal part of ``chain`` exactly, and the smooth modes in the span of ``coarse_basis``,
    which by default interpolates between evenly spaced knots.
    """
    matrix, targets = whiten_equations([chain, constraints])
    size, transposed = matrix.shape[1], matrix.T
    diagonal = np.bincount(matrix.indices, matrix.data**2, size) + GAUGE_PRIOR_WEIGHT
    tridiagonal_factor = dpttrf(diagonal, _compute_superdiagonal(chain))[:2]
    basis = build_interpolation_matrix(size, MAX_KNOTS) if coarse_basis is None else coarse_basis
    restriction, coarse_matrix = basis.T, matrix @ basis
    coarse_normal = (coarse_matrix.T @ coarse_matrix).toarray()
    coarse_normal[np.diag_indices_from(coarse_normal)] += GAUGE_PRIOR_WEIGHT * np.bincount(
        basis.indices, np.abs(basis.data) + basis.data**2, basis.shape[1]
    )
    coarse_factor = dpotrf(coarse_normal, overwrite_a=True)[0]

    def solve_column(residual: Array) -> Array:
        # SciPy's cg spends more time in its operator wrappers than in these small products.
        solution, direction, previous = np.zeros(size), np.zeros(size), np.inf
        tolerance = RELATIVE_TOLERANCE**2 * (residual @ residual)
        for _ in range(max_iterations):
            if residual @ residual <= tolerance:
                break
            coarse = dtrsv(coarse_factor, dtrsv(coarse_factor, restriction @ residual, trans=1))
            preconditioned = dpttrs(*tridiagonal_factor, residual)[0] + basis @ coarse
            product = residual @ preconditioned
            direction, previous = preconditioned + product / previous * direction, product
            image = transposed @ (matrix @ direction) + GAUGE_PRIOR_WEIGHT * direction
            step = product / (direction @ image)
            solution += step * direction
            residual = residual - step * image
        return solution

    return np.column_stack([solve_column(transposed @ target) for target in targets.T])


def whiten_equations(parts: list[Equations]) -> tuple[csr_array, Array]:
    """Stack ``parts`` into one matrix and its (m, c) targets, both with unit weights."""
    roots = np.sqrt(np.concatenate([part.weights for part in parts]))
    matrix = vstack([part.matrix for part in parts], format="csr")
    matrix.data = matrix.data * np.repeat(roots, np.diff(matrix.indptr))
    return matrix, roots[:, None] * np.vstack([part.residuals for part in parts])


def _compute_superdiagonal(chain: Equations) -> Array:
    """Return the normal matrix's superdiagonal. Each row of ``chain`` must have sorted indices."""
    matrix = chain.matrix
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    entries = np.flatnonzero((np.diff(matrix.indices) == 1) & (np.diff(rows) == 0))
    products = matrix.data[entries] * matrix.data[entries + 1] * chain.weights[rows[entries]]
    return np.bincount(matrix.indices[entries], products, matrix.shape[1] - 1).astype(float)


@lru_cache(maxsize=4)
def build_interpolation_matrix(size: int, max_knots: int) -> csr_array:
    """Return the (size, knots) matrix of linear interpolation between evenly spaced knots."""
    knots = max(2, min(max_knots, size // ROWS_PER_KNOT))
    coordinates = np.linspace(0, knots - 1, size)
    before = np.minimum(coordinates.astype(int), knots - 2)
    coefficients = np.column_stack([before + 1 - coordinates, coordinates - before])
    return build_combination_matrix(before[:, None] + [0, 1], coefficients, knots)
