import pickle
from dataclasses import replace

import numpy as np
import pytest

import subjmap
from subjmap_plugins.densities.encoded import EncodedDensity
from tests.support.dynamic_worlds import (
    NOISE_STEPS,
    WORLDS,
    create_embedded,
    fit_world,
    record_world,
)


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


def test_transform_filters_velocity_better_than_differencing():
    experience = record_world("momentum", seed=1, steps=600)
    states = fit_world("momentum").transform(experience)
    assert compute_rms(states[:, :2] - experience.infos["position"]) < NOISE_STEPS
    errors = np.abs(states[:, 2:] - experience.infos["velocity"])
    assert np.median(errors) < 0.5 * 0.67 * np.sqrt(2) * NOISE_STEPS


@pytest.mark.parametrize("name", ["delay", "stale"])
def test_transform_follows_the_agent_through_delay_and_stale_frames(name):
    experience = record_world(name, seed=1, steps=600)
    truth = experience.infos["position"]
    error = compute_rms(fit_world(name).transform(experience) - truth)
    assert error < compute_rms(experience.observations - truth) / (1 if name == "delay" else 2)


def test_belief_region_covers_the_true_state():
    experience, localizer = record_world("sliding", 1, 199), fit_world("sliding").localizer()
    observations = experience.observations
    beliefs = [localizer.reset(observations[0])]
    beliefs += map(localizer.step, experience.actions, observations[1:], strict=True)
    pairs = zip(beliefs, experience.infos["position"], strict=True)
    assert np.mean([belief.contains(position) for belief, position in pairs]) > 0.9
    assert max(belief.uncertainty for belief in beliefs) < 0.5
    assert not any(belief.lost for belief in beliefs)


def test_localizer_ignores_one_outlier_and_follows_a_teleport():
    localizer, stay = fit_world("sliding").localizer(), np.zeros(2)
    localizer.reset([3.0, 3.0])
    for observation in [[3, 3.0]] * 5 + [[11, 11.0], [3, 3.0]]:
        belief = localizer.step(stay, observation)
    np.testing.assert_allclose(belief.state, [3, 3], atol=0.1)
    for _ in range(3):
        belief = localizer.step(stay, [11, 5.0])
    np.testing.assert_allclose(belief.state, [11, 5], atol=0.1)


@pytest.mark.parametrize("name", ["sliding", "cliff-walking"])
def test_localizer_is_lost_outside_the_map_and_recovers(name):
    localizer, action = fit_world(name).localizer(), record_world(name).actions[0]
    assert localizer.reset([40.0, 40.0]).lost
    assert not localizer.reset([2.0, 2.0]).lost
    outside = [localizer.step(action, [40.0, 40.0]) for _ in range(3)][-1]
    assert outside.lost and outside.confidence < 0.1
    assert not [localizer.step(action, [2.0, 2.0]) for _ in range(8)][-1].lost


def test_locate_gives_a_configuration_at_rest():
    np.testing.assert_allclose(fit_world("momentum").locate([[2.5, 9.0]]), [[2.5, 9, 0, 0]])


@pytest.mark.parametrize("name", ["momentum", "pendulum", "frozen-lake"])
def test_saved_and_pickled_maps_act_identically(name, tmp_path):
    fitted = fit_world(name)
    fitted.save(tmp_path / "map.npz")
    observation, _ = WORLDS[name]().reset(seed=3)
    navigators = [
        each.navigator(goal_step=1, seed=0) for each in (fitted, subjmap.load(tmp_path / "map.npz"))
    ]
    first, second = (navigator.act(observation) for navigator in navigators)
    np.testing.assert_array_equal(first, second)
    navigators[1] = pickle.loads(pickle.dumps(navigators[1]))
    first, second = (navigator.act(observation) for navigator in navigators)
    np.testing.assert_array_equal(first, second)


def test_observation_between_sparse_landmarks_is_not_foreign():
    landmarks = np.r_[np.arange(0, 10, 0.01), 11, 12.5][:, None]
    embedded = create_embedded(landmarks, subjmap.StateSpace(1))
    encoder = replace(embedded.encoder, landmarks=landmarks, weights=0 * landmarks)
    density = EncodedDensity()
    density.use_embedding(replace(embedded, encoder=replace(encoder, novelty_distance=0.01)))
    density.fit(embedded.states, landmarks)
    between, beyond = density.measure(np.array([11.6])), density.measure(np.array([15.0]))
    assert between.foreign_log_odds < 0 < beyond.foreign_log_odds
    assert abs(between.configuration - 11.6) <= between.errors < 1
