import numpy as np
import pytest

from subjmap_plugins.features.pca import PrincipalComponents

PATTERNS = np.random.default_rng(0).normal(size=(6, 400))


def sample_observations(count, seed):
    rng = np.random.default_rng(seed)
    return 20 + rng.normal(size=(count, 6)) @ PATTERNS + rng.normal(0, 0.1, (count, 400))


@pytest.mark.parametrize("value", [0, 20, 255])
@pytest.mark.parametrize("missing", [np.s_[::3], np.s_[100:300]], ids=["scattered", "block"])
def test_missing_readings_are_imputed(value, missing):
    extractor, clean = (
        PrincipalComponents(components=6).fit(sample_observations(500, 0)),
        sample_observations(20, 1),
    )
    masked = clean.copy()
    masked[:, missing] = value
    np.testing.assert_allclose(extractor.transform(masked), extractor.transform(clean), atol=0.01)


def test_a_value_that_is_common_in_training_is_not_missing():
    saturated = np.minimum(sample_observations(500, 0), 20.5)
    extractor = PrincipalComponents(components=6).fit(saturated)
    plain = (saturated - extractor.mean_) @ extractor.axes_ / (extractor.peak_ * extractor.scales_)
    np.testing.assert_allclose(extractor.transform(saturated), plain, atol=1e-4)
