import numpy as np
import pytest

import subjmap
from subjmap_plugins.densities.feature_field import FeatureField, InterpolationSettings
from subjmap_plugins.densities.interpolated import InterpolatedDensity
from tests.support.known_maps import get_known_map

WAVES = np.random.default_rng(0).normal(0, 0.8, (2, 30))


def compute_features(points):
    return np.sin(points @ WAVES + np.arange(30))


@pytest.fixture(scope="module")
def density():
    """Fitted to rows a step long and half a step apart."""
    rng = np.random.default_rng(0)
    points = np.array([(x, y / 2) for y in range(24) for x in range(12)] * 3, dtype=float)
    points += rng.uniform(-0.3, 0.3, points.shape)
    return InterpolatedDensity().fit(
        points, compute_features(points) + rng.normal(0, 0.02, (864, 30))
    )


def test_candidates_interpolate_between_recorded_states(density):
    for point in np.random.default_rng(1).uniform(1, 10, (20, 2)):
        states, _ = density.candidates(compute_features(point))
        scores = density.log_likelihood(compute_features(point), states)
        assert np.linalg.norm(states[scores.argmax()] - point) < 0.15
        assert scores.max() > density.log_ample(compute_features(point))


def test_state_off_map_has_minimum_score(density):
    projection = compute_features(np.array([3.0, 3]))
    is_distant, *others = density.log_likelihood(
        projection, np.vstack([[50, 50], density.centroids_])
    )
    assert is_distant <= min(others)
    assert is_distant < density.log_background(projection)


def test_raster_matches_tree_search():
    points, queries = np.random.default_rng(0).uniform(0, 8, (2, 3000, 2))
    field = FeatureField.fit(
        points, compute_features(points).astype(np.float32), InterpolationSettings(np.ones(2), 0.25)
    )
    for each in (field, field.add_raster()):
        assert np.abs(each.predict(queries)[0] - compute_features(queries)).mean() < 0.02
    assert field.add_raster().raster is not None


def test_steerable_basis_predicts_unrecorded_headings():
    known = get_known_map("driving")
    pipeline, headings = known.fitted.pipeline, known.experience.infos["pose"][:, 2]
    west = pipeline.states[:, 0] < 0
    kept = ~west | (np.cos(headings) < 0)
    density = InterpolatedDensity().fit(pipeline.states[kept], pipeline.features[kept])
    errors = []
    for row in np.flatnonzero(west & (np.cos(headings) > 0.7))[::10]:
        states, _ = density.candidates(pipeline.features[row])
        best = states[density.log_likelihood(pipeline.features[row], states).argmax()]
        errors.append(np.linalg.norm(best - pipeline.states[row]))
    assert np.median(errors) < 0.2


def test_two_angles_and_velocities_come_from_state_space():
    rng, space = np.random.default_rng(0), subjmap.StateSpace(0, (2.0, 2.0), velocity_count=2)
    angles = rng.uniform(-np.pi, np.pi, (1520, 2))
    pairs = 2 * np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(-1, 4)
    states = np.hstack([pairs, rng.normal(0, 5, (len(pairs), 2))])
    features = np.sin(pairs @ rng.normal(0, 0.5, (4, 30)) + np.arange(30))
    density = InterpolatedDensity()
    density.use_embedding(subjmap.Embedded(states[20:], state_space=space))
    density.fit(states[20:], features[20:])
    for state, feature in zip(states[:20], features[:20], strict=True):
        candidates, _ = density.candidates(feature)
        scores = density.log_likelihood(feature, candidates)
        assert space.compute_distances(candidates[scores.argmax()], state) < 0.4
        candidates[:, space.velocity_columns] = 9
        np.testing.assert_array_equal(density.log_likelihood(feature, candidates), scores)


def test_true_states_do_not_mismatch_where_the_state_explains_little():
    rng = np.random.default_rng(0)
    states = np.abs(np.cumsum(rng.choice([-1.0, 1], (4000, 2)) * 0.7, axis=0) % 20 - 10)
    states += rng.normal(0, 0.1, states.shape)
    features = np.column_stack([np.sin(states / 3), rng.normal(0, 0.6, (4000, 10))])
    weak = InterpolatedDensity().fit(states[:3700], features[:3700])
    fresh = list(zip(features[3700:], states[3700:], strict=True))
    scores = [weak.log_likelihood(feature, state[None])[0] for feature, state in fresh]
    log_odds = [weak.compute_match_log_odds(*row, is_tracked=True) for row in fresh]
    assert np.mean(np.less(scores, 0)) < 0.25
    assert np.mean(log_odds) > -0.2
