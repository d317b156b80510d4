import numpy as np

import subjmap
from subjmap_plugins.embeddings.pca import PcaEmbedding
from subjmap_plugins.embeddings.spectrum import select_leading_columns

TRANSITIONS = subjmap.Transitions(np.zeros(99, dtype=int), np.array([0]))


def test_a_tilted_plane_is_found_with_its_dimensions():
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(100, 2))
    features = plane @ rng.normal(size=(2, 10)) + rng.normal(0, 1e-3, (100, 10))
    embedded = PcaEmbedding().embed(features, TRANSITIONS, None)
    assert embedded.states.shape == (100, 2)
    assert subjmap.score(embedded.states, plane).r2 > 0.999
    assert (np.diff(embedded.spectrum) <= 0).all()


def test_missing_dimensions_are_zero():
    states = PcaEmbedding().embed(np.arange(100.0)[:, None], TRANSITIONS, 3).states
    assert states[:, 0].any() and not states[:, 1:].any()


def test_signs_do_not_depend_on_the_eigensolver():
    coordinates = np.random.default_rng(0).normal(size=(20, 3))
    np.testing.assert_array_equal(
        select_leading_columns(coordinates, 3), select_leading_columns(-coordinates, 3)
    )
