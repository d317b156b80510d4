import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from subjmap.neighbours import MAX_EXACT_ROWS, nearest


@given(st.integers(1, 60), st.integers(1, 9), st.sampled_from([0, 1e6]), st.integers(0, 2**16))
def test_a_small_search_is_exact_at_any_offset(size, count, offset, seed):
    rng = np.random.default_rng(seed)
    queries, points = offset + rng.normal(size=(5, 7)), offset + rng.normal(size=(size, 7))
    distances, rows = nearest(queries, points, count)
    expected = cdist(queries, points)
    np.testing.assert_array_equal(rows, np.argsort(expected, axis=1)[:, :count])
    np.testing.assert_allclose(distances, np.sort(expected, axis=1)[:, :count])


def test_a_large_search_finds_nearly_all_neighbours_on_a_manifold():
    rng = np.random.default_rng(0)
    points = np.sin(rng.uniform(0, 3, (2 * MAX_EXACT_ROWS, 3)) @ rng.normal(size=(3, 16)))
    rows = nearest(points, points, 8)[1][:500]
    expected = KDTree(points).query(points[:500], 8)[1]
    assert (rows[:, :, None] == expected[:, None]).any(axis=2).mean() > 0.98


def test_a_large_search_copes_with_a_few_points_repeated_often():
    points = np.repeat(np.eye(4), MAX_EXACT_ROWS // 3, axis=0)
    distances, rows = nearest(points, points, 3)
    assert not distances.any()
    np.testing.assert_array_equal(points[rows[:, 2]], points)
