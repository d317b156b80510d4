"""Choose rows that cover a data set, including its rarely visited parts."""

import numpy as np

from subjmap.arrays import Array
from subjmap.components.encoder import compute_squared_distances


def add_farthest_rows(points: Array, rows: Array, count: int) -> Array:
    """Return ``rows`` and ``count`` more, each the farthest of ``points`` from all before it."""
    norms = np.vecdot(points, points)
    squared = compute_squared_distances(points, points[rows], norms[rows]).min(axis=1)
    added = []
    for _ in range(min(count, len(points) - len(rows))):
        added.append(row := int(squared.argmax()))
        np.minimum(squared, norms + norms[row] - 2 * (points @ points[row]), out=squared)
    return np.union1d(rows, added).astype(np.intp)
