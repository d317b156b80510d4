"""Flattened observations, with no reduction."""

from typing import Self

import numpy as np

from subjmap.arrays import Array
from subjmap.serialization.schema import saved_as


@saved_as("raw", shape_=tuple)
class RawFeatures:
    """Flatten each observation, for sensors that are already short vectors."""

    def fit(self, observations: Array) -> Self:
        self.shape_ = observations.shape[1:]
        return self

    def transform(self, observations: Array) -> Array:
        return np.array(observations, dtype=np.float64).reshape(len(observations), -1)

    def inverse_transform(self, features: Array) -> Array:
        return features.reshape(len(features), *self.shape_)
