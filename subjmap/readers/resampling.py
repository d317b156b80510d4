"""Resample time series at other times."""

import numpy as np

from subjmap.arrays import Array


def interpolate_rows(times: Array, values: Array, query_times: Array) -> Array:
    """Interpolate (n, k) values linearly, holding the first and the last outside ``times``."""
    return np.column_stack([np.interp(query_times, times, column) for column in values.T])


def integrate_held_values(times: Array, values: Array, edges: Array) -> Array:
    """Integrate (n, k) values over each interval between ``edges``, with a zero-order hold.

    The value is zero before the first time, and the last one holds indefinitely.
    """
    knots = np.append(times, max(times[-1], edges[-1]))
    increments = values * np.diff(knots)[:, None]
    integrals = np.vstack([np.zeros(values.shape[1]), np.cumsum(increments, axis=0)])
    return np.diff(interpolate_rows(knots, integrals, edges), axis=0)
