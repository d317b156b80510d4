import numpy as np
import pytest
from scipy.io import loadmat
from scipy.spatial.distance import pdist

import subjmap
from subjmap_plugins.embeddings.sde import SemidefiniteEmbedding
from subjmap_plugins.embeddings.semidefinite.distance_rules import NearestViews
from tests.support.map_errors import is_ring


def fit_embedding(points, dims=None, **settings):
    transitions = subjmap.Transitions(np.zeros(len(points) - 1, dtype=int), np.array([0]))
    return SemidefiniteEmbedding(**settings).embed(points, transitions, dims)


def test_a_spiral_unrolls_into_one_dimension():
    angle = np.sqrt(np.linspace(9, 120, 90))
    embedded = fit_embedding(angle[:, None] * np.column_stack([np.cos(angle), np.sin(angle)]))
    assert embedded.states.shape[1] == 1
    assert subjmap.score(embedded.states, angle**2).r2 > 0.99


def test_a_large_bent_sheet_is_flattened_approximately():
    sheet = np.random.default_rng(0).uniform(0, [5, 2], (260, 2))
    embedded = fit_embedding(
        np.column_stack([np.cos(sheet[:, 0]), np.sin(sheet[:, 0]), sheet[:, 1]]), 2
    )
    assert embedded.details["approximate"]
    assert embedded.details["neighbour_residual"] < 1e-6
    assert subjmap.score(embedded.states, sheet).r2 > 0.95


def test_exact_distances_keep_a_rigid_shape():
    points = np.random.default_rng(0).normal(size=(12, 8))
    embedded = fit_embedding(points, 8, neighbours=NearestViews(count=11, exact=True))
    distances = pdist(points)
    np.testing.assert_allclose(pdist(embedded.states), distances / np.median(distances), atol=1e-3)


def test_separate_clusters_are_joined_and_repeats_coincide():
    points = np.random.default_rng(0).normal(size=(30, 3))
    points[15:] += 40
    states = fit_embedding(np.vstack([points, points[:5]]), 1).states[:, 0]
    assert states[:15].max() < states[15:30].min()
    np.testing.assert_array_equal(states[30:], states[:5])


def test_images_of_a_turning_object_make_a_ring(shared_data):
    assert is_ring(loadmat(shared_data / "imagesets" / "COIL20.mat")["X"][:72])


def test_too_many_points_are_refused():
    with pytest.raises(ValueError, match="limit is 2,000"):
        fit_embedding(np.random.default_rng(0).normal(size=(2500, 3)))
