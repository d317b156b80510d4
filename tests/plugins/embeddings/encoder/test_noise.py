import numpy as np
import pytest

import subjmap
from subjmap_plugins.embeddings.encoder.noise import ResidualNoise
from subjmap_plugins.embeddings.encoder.timeline import Timeline

ROW_COUNT = 200


@pytest.fixture(params=[0.0, 0.8])
def model(request):
    """The noise, the dense filter from rows to residuals, and the dense residual covariance."""
    rng, momentum = np.random.default_rng(0), request.param
    transitions = subjmap.Transitions(rng.normal(size=(ROW_COUNT - 2, 1)), np.array([0, 70]))
    process, encoder = rng.uniform(0.5, 2, ROW_COUNT - 1), rng.uniform(1, 20, ROW_COUNT)
    noise = ResidualNoise(Timeline.from_transitions(transitions), momentum, process, encoder)
    taps = noise.subtract_momentum(np.diff(np.eye(ROW_COUNT), axis=0))
    covariance = np.diag(process) + taps * encoder @ taps.T
    kept = noise.has_equation
    return noise, taps[kept], covariance[np.ix_(kept, kept)]


def test_split_residuals_equals_the_dense_posterior_mean(model):
    noise, taps, covariance = model
    residuals = np.random.default_rng(1).normal(size=ROW_COUNT - 1)
    multipliers = np.linalg.solve(covariance, residuals[noise.has_equation])
    expected = noise.encoder_variance * (taps.T @ multipliers)
    np.testing.assert_allclose(noise.split_residuals(residuals)[1], expected, atol=1e-6)


def test_whiten_gives_each_segment_unit_covariance(model):
    noise, _, covariance = model
    kept = noise.has_equation
    whitening = noise.whiten(np.eye(ROW_COUNT - 1))[np.ix_(kept, kept)]
    segments = np.flatnonzero(kept) // noise.timeline.segment_steps
    whitened = (whitening @ covariance @ whitening.T) * (segments[:, None] == segments)
    np.testing.assert_allclose(whitened, np.eye(len(whitened)), atol=1e-6)
