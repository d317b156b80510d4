"""A bilinear model of how actions change the leading features, fitted without any map."""

import numpy as np

from subjmap.arrays import Array, split_blocks

MAX_COMPONENTS = 24
MAX_REGRESSORS = 256
MIN_ROWS_PER_REGRESSOR = 4
RIDGE_FRACTION = 1e-3
MAX_LEVERAGE = 0.95


def select_components(features: Array, action_width: int, transition_count: int) -> Array:
    """Return as many leading ``features`` as ``transition_count`` samples can support."""
    regressor_count = min(MAX_REGRESSORS, transition_count // MIN_ROWS_PER_REGRESSOR)
    return features[:, : np.clip(regressor_count // action_width - 1, 1, MAX_COMPONENTS)]


class FeatureDynamics:
    """Ridge regression of ``after - before`` on the tensor product of ``vectors`` and ``before``.

    Translating or rotating an image or a scan is nearly linear in its principal components.

    Attributes:
        errors: (n,) The norm of each sample's leave-one-out prediction error.
    """

    def __init__(self, before: Array, after: Array, vectors: Array) -> None:
        self._constant = float(before.std())
        design, changes = self._build_design(before, vectors), after - before
        gram = (design.T @ design).astype(float)
        gram[np.diag_indices_from(gram)] += RIDGE_FRACTION * gram.diagonal().mean() + 1e-12
        inverse = np.linalg.inv(gram).astype(np.float32)
        self._coefficients = inverse @ (design.T @ changes)
        leverages = np.concatenate(
            [
                np.einsum("ij,ij->i", design[block] @ inverse, design[block])
                for block in split_blocks(*design.shape)
            ]
        )
        errors = np.linalg.norm(changes - design @ self._coefficients, axis=1)
        self.errors = errors / (1 - np.minimum(leverages, MAX_LEVERAGE))

    def predict(self, before: Array, vectors: Array) -> Array:
        return before + self._build_design(before, vectors) @ self._coefficients

    def _build_design(self, before: Array, vectors: Array) -> Array:
        inputs = np.column_stack([before, np.full(len(before), self._constant)]).astype(np.float32)
        products = vectors.astype(np.float32)[:, :, None] * inputs[:, None]
        return products.reshape(len(before), vectors.shape[1] * inputs.shape[1])


def standardise_vectors(vectors: Array, is_continuous: bool) -> Array:
    """Remove the offset and unit of continuous action vectors, whose last column is 1."""
    if not is_continuous:
        return vectors
    components = vectors[:, :-1] - vectors[:, :-1].mean(axis=0)
    return np.column_stack([components / (components.std(axis=0) + 1e-12), vectors[:, -1]])
