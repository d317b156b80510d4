"""Cross-validated ridge regression, and the generalized eigenproblem."""

import numpy as np
import scipy.linalg

from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.timeline import FOLD_COUNT

RIDGES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # relative to the Gram matrix's mean diagonal
ROUNDING_RIDGE = 1e-5  # relative to each diagonal entry; the Gram matrix has single precision


class RidgeRegression:
    """Regress (n, k) targets on one (n, m) design, whose Gram matrix is computed once.

    Args:
        design: Single-precision regressors, which are penalized.
        folds: The fold of each row.
        nuisance: Regressors that are not penalized, and whose weights are not returned.
    """

    def __init__(self, design: Array, folds: Array, nuisance: Array) -> None:
        variances, axes = np.linalg.eigh(nuisance.T @ nuisance)
        is_kept = variances > 1e-10 * variances.max(initial=0)
        self._nuisance = nuisance @ (axes[:, is_kept] / np.sqrt(variances[is_kept]))
        self._design, self._width = design, design.shape[1]
        self._folds = folds[: len(design)]
        size = self._width + self._nuisance.shape[1]
        self._grams = np.empty((FOLD_COUNT, size, size))
        for fold, gram in enumerate(self._grams):
            rows = np.flatnonzero(self._folds == fold)
            part, extra = design[rows], self._nuisance[rows].astype(np.float32)
            gram[: self._width, : self._width] = part.T @ part
            gram[self._width :] = np.hstack([extra.T @ part, extra.T @ extra])
            gram[:, self._width :] = gram[self._width :].T
        self._gram = self._grams.sum(axis=0)
        self._factors: dict[tuple[float, int | None], tuple[Array, bool]] = {}

    def remove_nuisance(self, targets: Array) -> Array:
        """Return the part of ``targets`` that the nuisance regressors do not explain."""
        return targets - self._nuisance @ (self._nuisance.T @ targets)

    def fit(self, targets: Array, ridge: float) -> tuple[Array, Array]:
        """Return the (m, k) weights and the (n, k) residuals."""
        targets = self.remove_nuisance(targets)
        weights = self._solve(self._multiply(targets), ridge, None)
        return weights[: self._width], targets - self._predict(weights)

    def cross_validate(self, targets: Array, ridge: float) -> Array:
        """Return the (n, k) residuals, each row's from a fit without its fold."""
        targets = self.remove_nuisance(targets)
        is_training = self._folds[:, None] != np.arange(FOLD_COUNT)
        masked = (is_training[:, :, None] * targets[:, None]).reshape(len(targets), -1)
        products = np.hsplit(self._multiply(masked), FOLD_COUNT)
        weights = np.hstack([self._solve(each, ridge, fold) for fold, each in enumerate(products)])
        predictions = self._predict(weights).reshape(len(targets), FOLD_COUNT, -1)
        return targets - predictions[np.arange(len(targets)), self._folds]

    def select_ridge(self, targets: Array, initial_ridge: float) -> float:
        """Return the member of ``RIDGES`` at a local minimum of the first fold's held-out error.

        The search goes up one member at most: a single excursion to unvisited states in that fold
        would otherwise select a ridge under which nothing is learned.
        """
        targets = self.remove_nuisance(targets)
        is_held_out = (self._folds == 0)[:, None]
        masked = np.hstack([targets * ~is_held_out, targets * is_held_out])
        training, held_out = np.hsplit(self._multiply(masked), 2)
        errors: dict[int, float] = {}
        index = RIDGES.index(initial_ridge)
        max_index = index + 1
        while True:
            for each in {max(index - 1, 0), index, min(index + 1, max_index)} - errors.keys():
                weights = self._solve(training, RIDGES[each], 0)
                errors[each] = np.sum(weights * (self._grams[0] @ weights - 2 * held_out))
            best = min(errors, key=errors.__getitem__)
            if errors[best] >= errors[index]:
                return RIDGES[index]
            index = best

    def _multiply(self, targets: Array) -> Array:
        products = targets.T.astype(np.float32) @ self._design
        return np.vstack([products.T, self._nuisance.T @ targets])

    def _predict(self, weights: Array) -> Array:
        penalized, free = weights[: self._width], weights[self._width :]
        return self._design @ penalized.astype(np.float32) + self._nuisance @ free

    def _solve(self, products: Array, ridge: float, held_out_fold: int | None) -> Array:
        key = (ridge, held_out_fold)
        if key not in self._factors:
            gram = self._gram - (0 if held_out_fold is None else self._grams[held_out_fold])
            diagonal = self._gram.diagonal()
            penalty = ROUNDING_RIDGE * diagonal
            penalty[: self._width] += ridge * diagonal[: self._width].mean() + 1e-30
            np.fill_diagonal(gram, gram.diagonal() + penalty)
            self._factors[key] = scipy.linalg.cho_factor(gram.T, lower=True, overwrite_a=True)
        return scipy.linalg.cho_solve(self._factors[key], products, check_finite=False)


def compute_explained_moments(gram: Array, products: Array) -> Array:
    """Return Yᵀ X (XᵀX)⁺ Xᵀ Y, given ``gram`` XᵀX and ``products`` XᵀY."""
    return products.T @ np.linalg.lstsq(gram, products, rcond=1e-10)[0]


def maximize_ratio(numerator: Array, denominator: Array) -> tuple[Array, Array]:
    """Return the generalized eigenvalues, largest first, and their eigenvectors as columns.

    Directions in which the positive semidefinite ``denominator`` vanishes are left out.
    """
    variances, axes = np.linalg.eigh(denominator)
    is_kept = variances > 1e-9 * variances.max(initial=0)
    whitening = axes[:, is_kept] / np.sqrt(variances[is_kept])
    ratios, vectors = np.linalg.eigh(whitening.conj().T @ numerator @ whitening)
    return ratios[::-1], whitening @ vectors[:, ::-1]
