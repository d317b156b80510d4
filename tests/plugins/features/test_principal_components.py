import numpy as np
import pytest
from scipy.spatial.distance import pdist

from subjmap_plugins.features.pca import PrincipalComponents


def sample_low_rank(rows, width, rank=5):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, rank)) * np.arange(rank, 0, -1) @ rng.normal(size=(rank, width))


@pytest.mark.parametrize("shape", [(30, 500), (400, 20), (400, 900)])
def test_distances_and_observations_are_preserved(shape):
    observations = sample_low_rank(*shape)
    pca = PrincipalComponents().fit(observations)
    features = pca.transform(observations)
    assert features.shape == (shape[0], 5)
    ratios = pdist(features) / pdist(observations)
    assert ratios == pytest.approx(ratios[0], rel=1e-3)
    assert pca.inverse_transform(features) == pytest.approx(observations, abs=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e6, 0), (1, 1e9)])
def test_features_do_not_depend_on_unit_or_offset(scale, offset):
    observations = sample_low_rank(200, 40)
    other = observations * scale + offset
    expected = PrincipalComponents().fit(observations).transform(observations)
    assert PrincipalComponents().fit(other).transform(other) == pytest.approx(expected, abs=1e-3)


def test_full_whitening_equalises_the_components():
    observations = sample_low_rank(200, 40)
    deviations = PrincipalComponents(whitening=1).fit(observations).transform(observations).std(0)
    assert deviations == pytest.approx(deviations[0], rel=1e-3)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["channels last", "first"])
def test_large_images_are_pooled(axes):
    coarse = np.random.default_rng(0).integers(0, 256, (12, 60, 80, 3), dtype=np.uint8)
    observations = coarse.repeat(4, axis=1).repeat(4, axis=2).transpose(axes)
    pca = PrincipalComponents().fit(observations)
    features = pca.transform(observations)
    assert len(pca.axes_) == coarse[0].size
    ratios = pdist(features) / pdist(coarse.reshape(12, -1))
    assert ratios == pytest.approx(ratios[0], rel=1e-3)
    np.testing.assert_allclose(pca.inverse_transform(features), observations, atol=0.01)
