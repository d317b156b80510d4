"""Run the stages that read observations, checking what goes in and what comes out."""

from dataclasses import replace
from typing import Any

import numpy as np

from subjmap.arrays import Array, as_numeric_array, require_finite, split_blocks
from subjmap.components.embedded import Embedded
from subjmap.components.protocols import FeatureExtractor
from subjmap.errors import IncompatibleError, PluginError


def fit_features(extractor: FeatureExtractor, observations: Array, title: str) -> Array:
    """Fit an extractor, named ``title`` in messages, and return the observations' features."""
    if len(observations) < 2:
        raise ValueError(f"a map needs at least 2 observations, not {len(observations)}")
    parts = split_blocks(len(observations), observations[0].size)
    if not any((observations[part] != observations[0]).any() for part in parts):
        raise ValueError(
            f"all {len(observations):,} observations are identical; "
            "fit requires at least 2 distinct observations"
        )
    extractor.fit(observations)
    return validate_rows(extractor.transform(observations), len(observations), title)


def extract_features(
    extractor: FeatureExtractor, observations: Any, shape: tuple[int, ...]
) -> Array:
    """The features of new observations, each of which must have the fitted ``shape``."""
    observations = as_numeric_array(observations, "observations")
    if observations.shape[1:] != shape:
        raise ValueError(
            f"an observation has shape {observations.shape[1:]}, but the map was fitted on shape "
            f"{shape}; use the same sensor and image size"
        )
    require_finite(observations, "observations")
    return np.asarray(extractor.transform(observations), dtype=np.float64)


def validate_rows(values: Any, rows: int, title: str) -> Array:
    """Check that a stage returned one row of finite numbers per observation."""
    array = np.asarray(values, dtype=np.float64)
    if array.ndim != 2 or len(array) != rows or not array.size:
        raise PluginError(
            f"{title} must return a 2-D array with one row for each of {rows} observations, "
            f"not shape {array.shape}"
        )
    if not np.isfinite(array).all():
        raise PluginError(f"{title} must return finite numbers, not NaN or infinity")
    return array


def validate_embedding(embedded: object, rows: int, dims: int | None, title: str) -> Embedded:
    """Check an embedding's result, and return it with read-only states."""
    if not isinstance(embedded, Embedded):
        raise PluginError(f"{title} must return subjmap.Embedded, not {type(embedded).__name__}")
    states = validate_rows(embedded.states, rows, title).copy()
    if dims not in (None, states.shape[1]):
        raise IncompatibleError(f"{title} gave {states.shape[1]} dimensions, not dims={dims}")
    space = embedded.state_space
    if space is not None and space.dims != states.shape[1]:
        raise PluginError(f"{title} gave {states.shape[1]} columns, but {space} has {space.dims}")
    # Later stages keep structures built from the states, which an edit would silently outdate.
    states.flags.writeable = False
    return replace(embedded, states=states)
