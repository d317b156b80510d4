"""Solve a positive definite system to double precision, from a factor in either precision."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from scipy.sparse.linalg import LinearOperator, cg

from subjmap.arrays import Array

RELATIVE_RIDGE = 1e-14
MAX_CG_ITERATIONS = 25
CG_RELATIVE_TOLERANCE = 1e-7


class NewtonSystem:
    """Raises ``LinAlgError`` where the matrix's precision does not suffice.

    Args:
        lower: The matrix's lower triangle, which is overwritten.
        multiply: The matrix's exact product with a vector.
    """

    def __init__(self, lower: Array, multiply: Callable[[Array], Array]) -> None:
        self.multiply = multiply
        lower.flat[:: len(lower) + 1] *= 1 + max(RELATIVE_RIDGE, 4 * np.finfo(lower.dtype).eps)
        # The transpose is in Fortran order, which LAPACK factors in place.
        factorize = get_lapack_funcs("potrf", [lower])
        self.factor, failed = factorize(lower.T, clean=False, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the Newton system is singular")
        self.substitute = get_blas_funcs("trsv", [lower])

    def solve(self, right_hand_side: Array) -> Array:
        if self.factor.dtype == np.float64:
            return self._solve_by_factor(right_hand_side)
        operator, preconditioner = (
            LinearOperator(self.factor.shape, each, dtype=np.float64)
            for each in (self.multiply, self._solve_by_factor)
        )
        x, not_converged = cg(
            operator,
            right_hand_side,
            rtol=CG_RELATIVE_TOLERANCE,
            maxiter=MAX_CG_ITERATIONS,
            M=preconditioner,
        )
        if not_converged:
            raise np.linalg.LinAlgError("the Newton system needs double precision")
        return x

    def _solve_by_factor(self, right_hand_side: Array) -> Array:
        forward_solution = self.substitute(self.factor, right_hand_side, trans=1)
        return self.substitute(self.factor, forward_solution).astype(np.float64)
