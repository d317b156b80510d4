"""The basis functions evaluated on a recording, and the regressions on them."""

from functools import cached_property

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.basis import KernelBasis
from subjmap_plugins.embeddings.encoder.noise import ResidualNoise
from subjmap_plugins.embeddings.encoder.regression import RidgeRegression
from subjmap_plugins.embeddings.encoder.timeline import Timeline


class Design:
    """Basis functions, evaluated at every row. It centres ``values`` in place.

    Attributes:
        values: (T, m) The centred basis functions, in single precision.
        mean: (m,) What was subtracted from them.
        increments: (T - 1, m) Their change in each step; zero between episodes.
        folds: (T,) The cross-validation fold of each row.
    """

    def __init__(self, values: Array, timeline: Timeline) -> None:
        self.values = values
        self.mean = self.values.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.values -= self.mean
        self.increments = np.diff(self.values, axis=0)
        self.increments[~timeline.is_valid] = 0
        self.folds = timeline.row_folds

    def evaluate(self, weights: Array) -> Array:
        """Return the functions with the (m,) or (m, k) ``weights`` at each row."""
        return (self.values @ weights.astype(np.float32)).astype(np.float64)

    def regress_increments(self, noise: ResidualNoise, nuisance: Array) -> RidgeRegression:
        """Prepare generalized least squares; its targets must pass through ``noise.whiten``."""
        whitened = noise.whiten(self.increments, subtract_momentum=True)
        return RidgeRegression(whitened, self.folds, noise.whiten(nuisance))

    @cached_property
    def value_regression(self) -> RidgeRegression:
        return self.regress_values(self.values)

    def regress_values(self, columns: Array) -> RidgeRegression:
        """Prepare a regression on some ``columns`` of ``values``, with an intercept."""
        return RidgeRegression(columns, self.folds, np.ones((len(columns), 1)))

    def project_angle(self, angle: Array) -> Array:
        """Return the phase of the basis functions' best fit to exp(i ``angle``)."""
        pairs = np.column_stack([np.cos(angle), np.sin(angle)])
        regression = self.value_regression
        cosine, sine = (pairs - regression.fit(pairs, regression.select_ridge(pairs, 1e-4))[1]).T
        return np.arctan2(sine, cosine)


class KernelDesign(Design):
    """The design of a kernel basis, from which an encoder can be built."""

    def __init__(self, basis: KernelBasis, features: Array, timeline: Timeline) -> None:
        super().__init__(basis.evaluate(features), timeline)
        self.basis = basis

    @property
    def linear_values(self) -> Array:
        """The last columns of ``values``, which are linear in the features."""
        return self.values[:, len(self.basis.landmarks) :]
