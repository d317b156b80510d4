import gymnasium as gym
import numpy as np
import pytest

import subjmap
from subjmap_plugins.action_models.dynamics import Dynamics
from subjmap_plugins.planners.feedback import FeedbackPlanner
from tests.support.dynamic_worlds import (
    CAR_STEP,
    NOISE_STEPS,
    PENDULUM_RADIUS,
    WALL_X,
    create_embedded,
    fit_world,
    record_world,
)

RIGHT_UP = np.array([1.0, 0.5, 1.0])


def get_model(name):
    return fit_world(name).pipeline.action_model


def test_fit_recovers_momentum_and_gain_despite_contacts():
    model = get_model("momentum")
    np.testing.assert_allclose(model.momentum_, 0.9 * np.eye(2), atol=0.015)
    np.testing.assert_allclose(model.weights_[:2], 0.6 * np.sqrt(0.1) * np.eye(2), atol=0.01)


@pytest.mark.parametrize("angle", [-2.5, -1.0, 0.0, 0.4, 3.0])
def test_fit_recovers_gravity(angle):
    state = PENDULUM_RADIUS * np.array([[np.cos(angle), np.sin(angle), 0]])
    velocity = get_model("pendulum").predict(state, np.array([1.0, 1.0]))[0, 2]
    expected = (15 * np.sin(angle) + 3) * 0.05**2 * PENDULUM_RADIUS
    assert velocity == pytest.approx(expected, abs=0.006)


def test_fit_corrects_a_delay_that_is_off_by_one():
    experience = record_world("delay")
    embedded = create_embedded(experience.observations, subjmap.StateSpace(2), delay_steps=2)
    assert Dynamics().fit(embedded, experience.transitions).delay_steps == 3


@pytest.mark.parametrize(("name", "slide"), [("sliding", 0.5), ("sticking", 0.0)])
def test_predict_stops_at_a_thin_wall_and_passes_the_door(name, slide):
    states = np.array([[WALL_X - 0.3, 5.0], [WALL_X - 0.3, 12.0], [3.0, 5.0]])
    moves = get_model(name).predict(states, RIGHT_UP) - states
    assert moves[0, 0] < 0.3
    assert moves[0, 1] == pytest.approx(slide, abs=0.15)
    np.testing.assert_allclose(moves[1:], [[1, 0.5]] * 2, atol=0.05)


def test_contact_removes_the_normal_velocity():
    state = get_model("momentum").predict(np.array([[0.3, 5, -1.0, 0.5]]), np.array([0, 0, 1.0]))
    np.testing.assert_allclose(state[0], [0, 5.45, 0, 0.45], atol=0.2)


def test_gain_rotates_with_the_heading():
    state = get_model("unicycle").predict(np.array([[4.0, 4, 0, 2]]), np.array([1, 0, 1.0]))
    np.testing.assert_allclose(state[0], [4, 5, 0, 2], atol=0.1)


def test_noise_estimates_separate_process_from_measurement():
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (3000, 2))
    path = np.cumsum(np.vstack([[0, 0], actions + rng.normal(0, 0.15, actions.shape)]), axis=0)
    observed = path + rng.normal(0, 0.1, path.shape)
    transitions = subjmap.Experience(observed, actions).transitions
    model = Dynamics().fit(create_embedded(observed, subjmap.StateSpace(2)), transitions)
    np.testing.assert_allclose(np.sqrt(model.process_variances_), 0.15, rtol=0.2)
    np.testing.assert_allclose(np.sqrt(model.measurement_variances_), 0.1, rtol=0.25)
    assert not len(model.contacts_.anchors)


def test_only_stale_frames_are_detected_as_stale():
    assert get_model("stale").has_stale_frames_
    assert not get_model("sticking").has_stale_frames_
    deviations = np.sqrt(get_model("stale").measurement_variances_)
    np.testing.assert_allclose(deviations, NOISE_STEPS, rtol=0.5)


@pytest.mark.parametrize("seed", range(12))
def test_every_stage_stays_finite_on_a_meaningless_embedding(seed):
    rng = np.random.default_rng(seed)
    radii, position_count = (2.0,) * (seed % 2), 1 + seed % 3
    space = subjmap.StateSpace(position_count, radii, (seed > 5) * (position_count + len(radii)))
    row_count, episode_rows = [(4, 2), (30, 30), (300, 3), (300, 100)][seed % 4]
    features = rng.normal(size=(row_count, space.configuration_dims)).round(seed % 3)
    starts = np.arange(0, row_count, episode_rows)
    actions = rng.integers(3, size=row_count - len(starts))
    transitions = subjmap.Experience(features, actions, starts=starts).transitions
    embedded = create_embedded(features, space, delay_steps=seed % 3)
    model = Dynamics().fit(embedded, transitions)
    FeedbackPlanner().fit(embedded, transitions, model)
    states = embedded.states
    for vector in transitions.vectors[:1].repeat(10, axis=0):
        states = model.sample(model.predict(states, vector), vector, rng)
    assert np.abs(states).max() < 1e3


def test_encoder_error_at_a_turning_point_is_no_wall():
    experience = subjmap.collect(gym.make("MountainCar-v0"), 3000, seed=0)
    positions = experience.observations[:, :1].astype(float) / CAR_STEP
    is_sparse = positions > np.quantile(positions, 0.985)
    positions += is_sparse * 0.1 * np.sin(3 * positions)
    embedded = create_embedded(positions, subjmap.StateSpace(1, (), 1))
    contacts = Dynamics().fit(embedded, experience.transitions).contacts_
    assert is_sparse[experience.transitions.source[contacts.transition_indices]].sum() > 5
    assert (contacts.anchors < -1.1 / CAR_STEP).all()  # The only wall is at -1.2.
