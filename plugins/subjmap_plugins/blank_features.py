"""The feature vector of an observation that does not show the agent."""

from subjmap.arrays import Array

MIN_FEATURE_COUNT = 16  # A shorter vector of zeros may be the origin of a state vector.


def find_blank_rows(features: Array) -> Array:
    """Return whether each of the (..., q) ``features`` is all zeros, and so a missing value."""
    return ~features.any(axis=-1) & (features.shape[-1] >= MIN_FEATURE_COUNT)
