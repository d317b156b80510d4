"""Any scikit-learn transformer as a feature extractor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from subjmap.arrays import Array
from subjmap.serialization.schema import saved_as


@saved_as("sklearn-features", version_1_tag="SklearnFeatures", transformer=object, shape_=tuple)
@dataclass
class SklearnFeatures:
    """Gives a transformer the flat rows that it expects, and makes its output dense."""

    transformer: Any
    shape_: tuple[int, ...] = ()

    def fit(self, observations: Array) -> Self:
        self.shape_ = observations.shape[1:]
        self.transformer.fit(observations.reshape(len(observations), -1))
        return self

    def transform(self, observations: Array) -> Array:
        features = self.transformer.transform(observations.reshape(len(observations), -1))
        return features.toarray() if hasattr(features, "toarray") else np.asarray(features)

    @property
    def inverse_transform(self) -> Callable[[Array], Array]:
        # A property, so that hasattr() is true only where the transformer has an inverse.
        inverse = self.transformer.inverse_transform
        return lambda features: np.reshape(inverse(features), (len(features), *self.shape_))
