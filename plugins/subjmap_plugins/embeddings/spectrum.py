"""Choose how many principal coordinates a map keeps."""

import numpy as np

from subjmap.arrays import Array

RETAINED_VARIANCE_FRACTION = 0.98
MAX_DIMS = 12


def choose_dimension_count(spectrum: Array) -> int:
    """Return the number of eigenvalues that hold ``RETAINED_VARIANCE_FRACTION`` of the sum."""
    dimension_count = (
        np.searchsorted(np.cumsum(spectrum), RETAINED_VARIANCE_FRACTION * spectrum.sum()) + 1
    )
    return min(int(dimension_count), MAX_DIMS)


def select_leading_columns(coordinates: Array, dims: int) -> Array:
    """Return the first ``dims`` columns with canonical signs, padded with zero columns."""
    columns = coordinates[:, :dims]
    # Eigenvector signs are arbitrary, so make the first large entry of each column negative.
    first_large_rows = np.argmax(np.abs(columns) >= 0.1 * np.abs(columns).max(axis=0), axis=0)
    columns = np.where(
        columns[first_large_rows, np.arange(columns.shape[1])] > 0, -columns, columns
    )
    return np.pad(columns, [(0, 0), (0, dims - columns.shape[1])])
