"""Nearest neighbours among feature vectors. For low-dimensional states, use SciPy's KDTree."""

import numpy as np

from subjmap.arrays import Array, split_blocks
from subjmap.progress import report_progress

MAX_EXACT_ROWS = 5000
POINTS_PER_CELL = 64
CELLS_PER_POINT = 6


def nearest(queries: Array, points: Array, count: int) -> tuple[Array, Array]:
    """Return the distances and rows, each (Q, count), of every query's nearest points, in order.

    The search is exact unless there are more than ``MAX_EXACT_ROWS`` of both queries and points.
    Then it is approximate, and takes near-linear time.
    """
    count = min(count, len(points))
    if min(len(queries), len(points)) <= MAX_EXACT_ROWS:
        return _search_all(queries, points, count)
    return _search_cells(queries, points, count)


def _search_cells(queries: Array, points: Array, count: int) -> tuple[Array, Array]:
    """List each point in its nearest few cells, and search only the cell of each query."""
    cells = len(points) // POINTS_PER_CELL
    centres = np.unique(points[np.random.default_rng(0).choice(len(points), cells)], axis=0)
    point_cells = nearest(points, centres, CELLS_PER_POINT)[1]
    query_cells = point_cells[:, 0] if queries is points else nearest(queries, centres, 1)[1][:, 0]
    distances = np.empty((len(queries), count))
    rows = np.empty((len(queries), count), dtype=np.int64)
    groups = zip(
        _group_rows(query_cells, len(centres)), _group_rows(point_cells, len(centres)), strict=True
    )
    for cell, (query_rows, point_rows) in enumerate(groups):
        if len(query_rows):
            point_rows = point_rows if len(point_rows) >= count else np.arange(len(points))
            distances[query_rows], found = _search_all(
                queries[query_rows], points[point_rows], count
            )
            rows[query_rows] = point_rows[found]
        report_progress("matching observations", cell + 1, len(centres))
    return distances, rows


def _group_rows(cells: Array, count: int) -> list[Array]:
    """For each of ``count`` cells, the rows of ``cells`` that name it."""
    flat = cells.ravel()
    rows = np.argsort(flat, kind="stable") // (cells.size // len(cells))
    return np.split(rows, np.cumsum(np.bincount(flat, minlength=count))[:-1])


def _search_all(queries: Array, points: Array, count: int) -> tuple[Array, Array]:
    # Centring keeps the expanded square accurate in single precision.
    centre = points.mean(axis=0)
    centred = (points - centre).astype(np.float32)
    half_norms = np.einsum("ij,ij->i", centred, centred) / 2
    distances = np.empty((len(queries), count))
    rows = np.empty((len(queries), count), dtype=np.int64)
    for block in split_blocks(len(queries), max(len(points), count * points.shape[1])):
        ranking = half_norms - (queries[block] - centre).astype(np.float32) @ centred.T
        if count == 1:
            best = ranking.argmin(axis=1)[:, None]
        else:
            best = np.argpartition(ranking, count - 1, axis=1)[:, :count]
        exact = np.linalg.norm(points[best] - queries[block, None], axis=2)
        order = np.argsort(exact, axis=1, kind="stable")
        distances[block] = np.take_along_axis(exact, order, axis=1)
        rows[block] = np.take_along_axis(best, order, axis=1)
    return distances, rows
