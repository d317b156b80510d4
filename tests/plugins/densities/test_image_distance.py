import numpy as np
import pytest

from subjmap_plugins.densities.image_distance import ImageDistance

WAVES = np.random.default_rng(0).normal(0, 0.9, (2, 200))
PHASES = np.random.default_rng(1).uniform(0, 7, 200)
TRAJECTORY = np.column_stack([np.arange(30.0), np.zeros(30)])
FINE = np.column_stack([np.arange(0, 29, 0.05), np.zeros(580)])


def compute_features(position):
    return np.cos(np.asarray(position) @ WAVES + PHASES)


@pytest.fixture(scope="module")
def density():
    return ImageDistance().fit(TRAJECTORY, compute_features(TRAJECTORY))


@pytest.mark.parametrize("x", [4, 11.3, 20.5])
def test_likelihood_peaks_at_true_state_between_recorded_states(density, x):
    scores = density.log_likelihood(compute_features([x, 0]), FINE)
    assert FINE[scores.argmax(), 0] == pytest.approx(x, abs=0.2)
    assert scores.max() > density.log_background(compute_features([x, 0]))


def test_only_strong_match_penalizes_states_off_trajectory(density):
    states = np.array([[10.0, 0], [10, 1]])
    perfect, poor = (density.log_likelihood(compute_features(state), states) for state in states)
    assert perfect[0] - perfect[1] > 3
    assert abs(poor[0] - poor[1]) < 0.3


def test_foreign_feature_scores_below_background(density):
    elsewhere = compute_features([10, 40])
    assert density.log_likelihood(elsewhere, TRAJECTORY).max() < density.log_background(elsewhere)


def test_likelihood_is_invariant_to_units_and_duplicates(density):
    there_and_back = np.vstack([TRAJECTORY, TRAJECTORY[::-1]])
    other = ImageDistance().fit(100 * there_and_back, 1e-4 * compute_features(there_and_back))
    feature = compute_features([7.2, 0.3])
    np.testing.assert_allclose(
        other.log_likelihood(1e-4 * feature, 100 * FINE),
        density.log_likelihood(feature, FINE),
        atol=1e-3,
    )


def test_fit_accepts_two_states():
    scores = (
        ImageDistance()
        .fit(TRAJECTORY[:2], compute_features(TRAJECTORY[:2]))
        .log_likelihood(compute_features(TRAJECTORY[1]), TRAJECTORY[:2])
    )
    assert scores[1] > scores[0]
