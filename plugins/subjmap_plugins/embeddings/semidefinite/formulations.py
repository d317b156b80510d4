"""Three formulations of a reduced program for the interior-point method.

An iteration is cubic in the number of unknowns. A trajectory with revisits has few distance
classes, so the unknowns are their distances. One without has few constraints, so the unknowns are
the dual multipliers. If both are too many, they are the entries of a low-rank kernel, and the
solution is approximate.

Kernels are expressed in a ``basis`` whose columns are orthonormal and sum to zero.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from subjmap.arrays import Array
from subjmap_plugins.embeddings.semidefinite.interior_point import Iterate
from subjmap_plugins.embeddings.semidefinite.program import compute_squared_distances
from subjmap_plugins.embeddings.semidefinite.reduction import ReducedProgram

BLOCK_VALUES = 60_000  # per block of a Newton system, to stay in the CPU cache


def _build_variance_matrix(reduced: ReducedProgram, basis: Array) -> Array:
    """Return the matrix whose inner product with a kernel is the variance of the rows."""
    fractions = reduced.weights / reduced.weights.sum()
    return basis.T @ (np.diag(fractions) - np.outer(fractions, fractions)) @ basis


def _split_rows(start: int, stop: int, row_values: int) -> Iterator[slice]:
    block_rows = max(4, BLOCK_VALUES // row_values)
    return (
        slice(first_row, min(first_row + block_rows, stop))
        for first_row in range(start, stop, block_rows)
    )


def _create_interior_values(
    reduced: ReducedProgram, size: int, slacks: int
) -> tuple[Array, Array, Array, Array]:
    """Return a well-scaled initial kernel, its slacks, and the multipliers of both."""
    scale = 3.0 * len(reduced.weights)
    return scale * np.eye(size), np.full(slacks, scale), np.eye(size), np.ones(slacks)


class _SelectionMatrix:
    """Signed rows of the identity. At this size, scipy.sparse is dominated by call overhead."""

    __array_ufunc__ = None  # so that an array on the left defers to __rmatmul__

    def __init__(self, columns: Array, width: int, sign: int) -> None:
        self.columns, self.width, self.sign = columns, width, sign

    def __matmul__(self, x: Array) -> Array:
        return self.sign * x[self.columns]

    def __rmatmul__(self, y: Array) -> Array:
        return np.bincount(self.columns, self.sign * y, self.width)


class DistanceForm:
    """One unknown for each class: its squared distance."""

    def __init__(self, reduced: ReducedProgram, basis: Array) -> None:
        self.reduced, self.basis, self.starts = reduced, basis, reduced.starts
        self.offset = np.zeros((basis.shape[1],) * 2)
        self.objective = self.apply_adjoint(_build_variance_matrix(reduced, basis))
        self.slack_offset = reduced.bounds
        self.slack_matrix = _SelectionMatrix(reduced.bounded, len(self.objective), -1)
        self.batches = list(self._iterate_batches())

    def create_initial_iterate(self) -> Iterate:
        interior = _create_interior_values(self.reduced, len(self.offset), len(self.slack_offset))
        return Iterate(np.zeros(len(self.objective)), *interior)

    def extract_solution(self, point: Iterate) -> tuple[Array, float]:
        """Return the kernel and the dual bound on its variance."""
        return self.apply_operator(point.x), float(self.slack_offset @ point.dual_slacks)

    def apply_operator(self, x: Array) -> Array:
        squares = np.zeros((len(self.basis),) * 2)
        squares[*self.reduced.pairs] = np.repeat(x, self.reduced.sizes)
        return self.basis.T @ (squares + squares.T) @ self.basis / -2

    def apply_adjoint(self, matrix: Array) -> Array:
        full = self.basis @ matrix @ self.basis.T
        return -np.add.reduceat(full[*self.reduced.pairs], self.starts)

    def build_schur_matrix(self, scaling: Array, ratios: Array, dtype: DTypeLike) -> Array:
        full = (self.basis @ scaling @ self.basis.T).astype(dtype)
        schur = np.zeros((len(self.objective),) * 2, dtype)
        for row_slice, ends, swapped, entries in self.batches:
            products = (full[ends].mT @ full[swapped]).reshape(len(ends), -1).take(entries, axis=1)
            np.add.reduceat(
                products,
                self.starts[: row_slice.stop],
                axis=1,
                out=schur[row_slice, : row_slice.stop],
            )
        schur /= 2
        schur[self.reduced.bounded, self.reduced.bounded] += ratios
        return schur

    def _iterate_batches(self) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Yield classes of equal size, their pairs in both orders, and all preceding pairs."""
        pairs, node_count = self.reduced.pairs, len(self.basis)
        flat = pairs[0] * node_count + pairs[1]
        for size, first, count in zip(
            *np.unique(self.reduced.sizes, return_index=True, return_counts=True), strict=True
        ):
            for row_slice in _split_rows(first, first + count, node_count**2):
                stop = self.starts[row_slice.stop - 1] + size
                one, other = pairs[:, self.starts[row_slice.start] : stop].reshape(2, -1, size)
                yield row_slice, np.hstack([one, other]), np.hstack([other, one]), flat[:stop]


class MultiplierForm:
    """One multiplier per bound, then one per pair that must equal its class representative."""

    def __init__(self, reduced: ReducedProgram, basis: Array) -> None:
        self.reduced, self.basis = reduced, basis
        representatives = np.repeat(reduced.starts, reduced.sizes)
        other_members = np.flatnonzero(representatives != np.arange(len(representatives)))
        # A constraint adds one pair's squared distance and subtracts another's. A bound subtracts
        # the zero distance from node 0 to itself.
        self_pairs = np.zeros((2, len(reduced.bounded)), dtype=int)
        self.added = reduced.pairs[
            :, np.concatenate([reduced.starts[reduced.bounded], other_members])
        ]
        self.subtracted = np.hstack([self_pairs, reduced.pairs[:, representatives[other_members]]])
        self.offset = -_build_variance_matrix(reduced, basis)
        self.objective = -np.concatenate([reduced.bounds, np.zeros(len(other_members))])
        self.slack_offset = np.zeros(0 if reduced.exact else len(reduced.bounded))
        self.slack_matrix = _SelectionMatrix(
            np.arange(len(self.slack_offset)), len(self.objective), 1
        )

    def create_initial_iterate(self) -> Iterate:
        interior = _create_interior_values(self.reduced, len(self.offset), len(self.slack_offset))
        return Iterate(np.zeros(len(self.objective)), *interior[2:], *interior[:2])

    def extract_solution(self, point: Iterate) -> tuple[Array, float]:
        """Return the kernel and the dual bound on its variance."""
        return point.dual_matrix, float(-self.objective @ point.x)

    def apply_operator(self, x: Array) -> Array:
        edge_weights = np.zeros((len(self.basis),) * 2)
        np.add.at(edge_weights, tuple(self.added), x)
        np.subtract.at(edge_weights, tuple(self.subtracted), x)
        edge_weights[0, 0] = 0
        edge_weights += edge_weights.T
        return self.basis.T @ (np.diag(edge_weights.sum(axis=1)) - edge_weights) @ self.basis

    def apply_adjoint(self, matrix: Array) -> Array:
        squares = compute_squared_distances(self.basis @ matrix @ self.basis.T)
        return squares[*self.added] - squares[*self.subtracted]

    def build_schur_matrix(self, scaling: Array, ratios: Array, dtype: DTypeLike) -> Array:
        full = (self.basis @ scaling @ self.basis.T).astype(dtype)
        count = len(self.objective)
        terms = [(self.added, 1), (self.subtracted, -1)]
        columns = [(full.take(i, axis=1) - full.take(j, axis=1), sign) for (i, j), sign in terms]
        schur = np.zeros((count, count), dtype)
        for row_slice in _split_rows(0, count, count):
            block = schur[row_slice, : row_slice.stop]
            term_count = 1 if row_slice.stop <= len(self.reduced.bounded) else 2
            for (first, second), sign in terms[:term_count]:
                for column, other_sign in columns[:term_count]:
                    inner = column[first[row_slice], : row_slice.stop]
                    inner -= column[second[row_slice], : row_slice.stop]
                    inner *= inner
                    (np.add if sign == other_sign else np.subtract)(block, inner, out=block)
        schur[np.diag_indices(len(ratios))] += ratios
        return schur


class KernelForm:
    """One unknown for each entry of the kernel's upper triangle. For upper bounds alone."""

    def __init__(self, reduced: ReducedProgram, basis: Array) -> None:
        self.reduced, self.basis = reduced, basis
        self.upper = np.triu_indices(basis.shape[1])
        self.offset = np.zeros((basis.shape[1],) * 2)
        self.objective = self.apply_adjoint(_build_variance_matrix(reduced, basis))
        first, second = reduced.pairs[:, reduced.starts[reduced.bounded]]
        edges = basis[first] - basis[second]
        self.slack_offset = reduced.bounds
        self.slack_matrix = -2 * edges[:, self.upper[0]] * edges[:, self.upper[1]]

    def create_initial_iterate(self) -> Iterate:
        kernel, slacks, *multipliers = _create_interior_values(
            self.reduced, len(self.offset), len(self.slack_offset)
        )
        return Iterate(
            np.zeros(len(self.objective)), kernel * len(self.reduced.weights), slacks, *multipliers
        )

    def extract_solution(self, point: Iterate) -> tuple[Array, float]:
        """Return the kernel and the dual bound on its variance within the basis."""
        return self.apply_operator(point.x), float(self.slack_offset @ point.dual_slacks)

    def apply_operator(self, x: Array) -> Array:
        half = np.zeros_like(self.offset)
        half[self.upper] = x
        return half + half.T

    def apply_adjoint(self, matrix: Array) -> Array:
        return 2 * matrix[self.upper]

    def build_schur_matrix(self, scaling: Array, ratios: Array, dtype: DTypeLike) -> Array:
        i, j = self.upper
        rows, columns = scaling[i], scaling[j]
        weighted = self.slack_matrix * np.sqrt(ratios)[:, None]
        schur = 2 * (rows[:, i] * columns[:, j] + rows[:, j] * columns[:, i])
        return (schur + weighted.T @ weighted).astype(dtype)
