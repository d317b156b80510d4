"""The sizes past which the semidefinite solvers refuse."""

MAX_ROWS = 20_000
"""Observations. Every one is compared with every other."""

MAX_NODES = 450
"""Distinct states in an exact solution. The cost grows with their fourth power."""

MAX_APPROXIMATE_NODES = 2_000
"""Distinct states in an approximate ``sde``."""

MAX_APPROXIMATE_BOUNDS = 60_000
"""Pairs of neighbours in an approximate ``sde``."""

MAX_UNKNOWNS = 10_500
"""Unknowns after reduction, which any run of 200 steps stays under. They need up to 0.9 GB."""

MAX_CVXPY_ROWS = 150
"""Observations that cvxpy is given."""


def check_size_limit(limit: int, count: int, quantity: str, alternative: str = "") -> None:
    if count > limit:
        raise ValueError(
            f"the semidefinite program has {count:,} {quantity}, and its solver's limit is "
            f"{limit:,}; use {alternative}embedding='are-graph', which maps long runs"
        )
