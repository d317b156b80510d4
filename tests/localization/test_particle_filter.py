import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjmap.localization.particle_filter import MAX_PARTICLE_COUNT, ParticleFilter

LINE = np.arange(0, 40, 0.25)[:, None]


def create_likelihood(*centres, heights=(8, 8)):
    """The likelihood of an observation that each centre explains."""

    def log_likelihood(states):
        scores = np.array(heights)[: len(centres)] - 2 * np.square(states - centres)
        return np.maximum(scores.max(axis=1), -3)

    return log_likelihood


def observe(particles, observation, times=1, **options):
    for _ in range(times):
        particles.weight(observation, lambda: (LINE, 1 / len(LINE)), **options)
        particles.resample()


def compute_mass(particles, centre):
    return particles.weights[np.abs(particles.particles[:, 0] - centre) < 2].sum()


@pytest.fixture
def particles():
    return ParticleFilter(0.5, np.random.default_rng(0))


def test_posterior_matches_kalman_filter():
    rng = np.random.default_rng(0)
    particles = ParticleFilter(0.5, rng, count=3000)
    grid = np.linspace(-10, 10, 2001)[:, None]
    mean, variance = 0.0, 1e9
    for reading in np.arange(12) + rng.normal(0, 0.5, 12):
        particles.weight(lambda x, z=reading: 12 - (x[:, 0] - z) ** 2 / 2, lambda: (grid, 1e-6))
        particles.resample()
        mean, variance = (mean + variance * reading) / (1 + variance), variance / (1 + variance)
        particles.predict(particles.particles + rng.normal(1, 0.3, particles.particles.shape))
        mean, variance = mean + 1, variance + 0.09
    estimate = particles.weights @ particles.particles[:, 0]
    spread = particles.weights @ (particles.particles[:, 0] - estimate) ** 2
    assert estimate == pytest.approx(mean, abs=0.08)
    assert spread == pytest.approx(variance, rel=0.15)


@given(st.lists(st.floats(-5, 0), min_size=2, max_size=30), st.integers(0, 99))
def test_resampling_preserves_every_hypothesis_and_its_weight(exponents, seed):
    particles = ParticleFilter(0.5, np.random.default_rng(seed))
    weights = 10.0 ** np.array(exponents)
    weights = np.maximum(weights / weights.sum(), 2e-6)
    particles.particles, particles.weights = 5.0 * np.arange(len(weights))[:, None], weights
    particles.resample()
    kept = [compute_mass(particles, 5 * index) for index in range(len(weights))]
    np.testing.assert_allclose(kept, weights, rtol=0.45)


def test_particle_count_is_bounded(particles):
    particles.particles, particles.weights = np.arange(50_000.0)[:, None], np.full(50_000, 2e-5)
    particles.resample()
    assert len(particles.weights) <= MAX_PARTICLE_COUNT + 1


def test_saturation_equalizes_aliased_hypotheses(particles):
    observe(
        particles,
        create_likelihood(10, 30, heights=(8, 6)),
        times=30,
        get_saturation_threshold=lambda: 3.0,
    )
    assert compute_mass(particles, 30) == pytest.approx(0.5, abs=0.2)
    observe(particles, create_likelihood(30), times=2, get_saturation_threshold=lambda: 3.0)
    assert compute_mass(particles, 30) > 0.99


def test_one_outlier_is_rejected_and_several_relocalize(particles):
    observe(particles, create_likelihood(10), times=8)
    observe(particles, create_likelihood(30))
    assert compute_mass(particles, 10) > 0.8
    assert particles.lost
    observe(particles, create_likelihood(30), times=2)
    assert compute_mass(particles, 30) > 0.99
    assert not particles.lost


def test_zero_likelihood_sets_lost(particles):
    observe(particles, lambda states: np.full(len(states), -np.inf), times=4)
    assert particles.lost
    assert particles.weights.sum() == pytest.approx(1)


def test_nan_likelihood_raises(particles):
    with pytest.raises(ValueError, match="log-likelihood of nan"):
        observe(particles, lambda states: np.full(len(states), np.nan))
