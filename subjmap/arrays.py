"""Array helpers that every stage shares."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]

BLOCK_VALUE_COUNT = 4_000_000


def split_blocks(rows: int, row_values: int) -> Iterator[slice]:
    """Split rows so that the work on each slice holds a few million numbers."""
    height = max(1, BLOCK_VALUE_COUNT // max(1, row_values))
    return (slice(top, min(top + height, rows)) for top in range(0, rows, height))


def wrap_angle(radians: ArrayLike) -> Array:
    """Bring angles into [-π, π)."""
    return (np.asarray(radians) + np.pi) % (2 * np.pi) - np.pi


def as_numeric_array(values: Any, name: str) -> Array:
    """Return values as an array of real numbers, without copying one that already is."""
    try:
        array = np.asarray(values)
    except ValueError:
        shapes = [np.shape(np.asarray(value, dtype=object)) for value in values]
        index = next((step for step, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise ValueError(
            f"{name} are ragged: step {index} has shape {shapes[index]} and step 0 has "
            f"{shapes[0]}; give them all one shape"
        ) from None
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be real numbers, not {array.dtype}; "
            "from Dict observations, pick one array entry"
        )
    return array


def validate_count(name: str, value: Any) -> int:
    """Return the setting ``name``, which must be a positive integer."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def validate_optional_count(name: str, value: Any) -> int | None:
    return None if value is None else validate_count(name, value)


def require_finite(values: Array, name: str) -> None:
    """Raise an error naming the first row that holds NaN or infinity."""
    if values.dtype.kind != "f":
        return
    if values.size <= BLOCK_VALUE_COUNT and np.count_nonzero(np.isfinite(values)) == values.size:
        return
    for block in split_blocks(len(values), values[0].size):
        finite = np.isfinite(values[block])
        if not finite.all():
            first = np.unravel_index(np.argmin(finite), finite.shape)
            raise ValueError(
                f"{name} at step {block.start + first[0]} hold {values[block][first]}; "
                "replace NaN and infinite values, or split the episode there"
            )


def sample_evenly(total: int, count: int) -> Array:
    """At most ``count`` of the row numbers below ``total``, evenly spaced from first to last."""
    return np.linspace(0, total - 1, min(total, count)).astype(np.intp)
