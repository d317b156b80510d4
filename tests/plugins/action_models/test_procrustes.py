import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import subjmap
from subjmap_plugins.action_models.procrustes import Procrustes

FIRST, SECOND = np.eye(2)


def fit(states, actions, blocked=None, **settings):
    transitions = subjmap.Transitions(np.array(actions), np.array([0]))
    embedded = subjmap.Embedded(np.array(states, dtype=float), blocked=blocked)
    return Procrustes(**settings).fit(embedded, transitions)


@given(st.floats(0.2, 2), st.floats(-5, 5))
def test_a_rotation_about_any_centre_is_recovered(angle, centre):
    def circle(angles, radius=3):
        return centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])

    model = fit(circle(angle * np.arange(20)), [0] * 19)
    np.testing.assert_allclose(
        model.predict(circle([1], 2), np.ones(1)), circle([1 + angle], 2), atol=0.02 * angle
    )


def test_a_straight_run_is_a_shift_off_its_line_too():
    model = fit([(0, 0), (1, 0), (2, 0), (2, 1)], [0, 0, 1])
    np.testing.assert_allclose(model.predict(np.full((2, 2), 7.0), np.eye(2)), [(8, 7), (7, 8)])


def test_samples_have_the_residuals_covariance():
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.normal([1, 0], [0.05, 0.2], (2001, 2)), axis=0)
    samples = fit(states, [0] * 2000, noise_floor=0).sample(np.zeros((4000, 2)), np.ones(1), rng)
    np.testing.assert_allclose(samples.std(axis=0), [0.05, 0.2], rtol=0.1)


def test_wall_is_specific_to_action_and_state():
    model = fit([[0], [1], [2], [2], [1]], [0, 0, 0, 1], blocked=np.array([0, 0, 1.0, 0]))
    states = np.array([[1.0], [2.0]])
    np.testing.assert_allclose(model.predict(states, FIRST), [[2], [2]])
    np.testing.assert_allclose(model.predict(states, SECOND), [[0], [1]])


def test_second_fit_replaces_the_walls_and_the_noise():
    model = fit([[0], [1], [2], [2]], [0, 0, 0], blocked=np.array([0, 0, 1.0]))
    action, rng = np.ones(1), np.random.default_rng(0)
    model.sample(np.zeros((1, 1)), action, rng)
    embedded = subjmap.Embedded(np.array([[-20.0], [-10], [0], [0]]), blocked=np.array([0, 0, 1.0]))
    model.fit(embedded, subjmap.Transitions(np.zeros(3, int), np.array([0])))
    np.testing.assert_allclose(model.predict(np.array([[0.0], [20.0]]), action), [[0], [30]])
    samples = model.sample(np.full((2000, 1), 20.0), action, rng)
    assert samples[samples > 25].std() == pytest.approx(10 * model.noise_floor, rel=0.1)


def test_driving_is_refused_with_the_alternative():
    motions = subjmap.Motions(shifts=np.diag([1.0, 0]), turns=np.array([0, 0.4]))
    transitions = subjmap.Transitions(np.array([0, 1]), np.array([0]))
    with pytest.raises(subjmap.IncompatibleError, match="rigid"):
        Procrustes().fit(subjmap.Embedded(np.eye(3, 4), motions=motions), transitions)


def test_a_negative_noise_floor_is_refused():
    with pytest.raises(ValueError, match="noise_floor"):
        Procrustes(noise_floor=-1)
