"""Checks on the settings that users pass to the environments."""

from collections.abc import Collection
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def check_greater(name: str, value: Any, low: float = 0) -> float:
    if not (isinstance(value, Real) and low < float(value) < inf):
        raise ValueError(f"{name} must be a finite number above {low}, not {value!r}")
    return float(value)


def check_non_negative(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < inf):
        raise ValueError(f"{name} must be a finite number from 0 up, not {value!r}")
    return float(value)


def check_count(name: str, value: Any, maximum: float = inf) -> int:
    if not (isinstance(value, Integral) and 1 <= int(value) <= maximum):
        span = "from 1 up" if maximum == inf else f"from 1 to {maximum}"
        raise ValueError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")
    return value


def check_vector(name: str, value: Any, sizes: Collection[int]) -> Array:
    """Return a copy of a short vector of finite numbers."""
    try:
        vector = np.array(value, dtype=float)
        if vector.ndim == 1 and len(vector) in sizes and np.isfinite(vector).all():
            return vector
    except TypeError, ValueError:
        pass
    raise ValueError(f"{name} must be {' or '.join(map(str, sizes))} finite numbers, not {value!r}")
