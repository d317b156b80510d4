import numpy as np
import pytest
from scipy.spatial.distance import cdist

import subjmap
from subjmap_plugins.features.controlled import ControlledFeatures
from tests.photo_worlds import PhotoWorld


def fit_extractor(observations, starts=(0,)):
    extractor = ControlledFeatures(components=48)
    actions = np.zeros(len(observations) - len(starts), dtype=int)
    extractor.use_transitions(subjmap.Transitions(actions, np.array(starts)))
    return extractor.fit(observations)


def render_blobs(centres, colour):
    offsets = np.indices((24, 24)).transpose(1, 2, 0) - centres[:, None, None]
    return np.exp(-np.square(offsets).sum(axis=-1, keepdims=True) / 4) * colour


def measure_change(extractor, first, second):
    """The median distance between the features of two image sets, relative to their spread."""
    first, second = extractor.transform(first), extractor.transform(second)
    return np.median(np.linalg.norm(first - second, axis=1)) / np.median(cdist(first, first))


@pytest.fixture(scope="module")
def photographs():
    return subjmap.collect(PhotoWorld("sliding"), 3000, seed=0).observations


def test_short_vectors_are_standardized_without_constant_columns():
    observations = np.random.default_rng(0).normal(size=(200, 4)) * [1e-3, 0, 1, 1e4] + 1e3
    extractor = fit_extractor(observations)
    features = extractor.transform(observations)
    assert features.std(axis=0) == pytest.approx([3**-0.5] * 3)
    assert extractor.inverse_transform(features) == pytest.approx(observations)


@pytest.mark.parametrize(
    "stack",
    [
        lambda frames: np.stack(frames, axis=1),
        lambda frames: np.stack(frames, axis=-1),
        lambda frames: np.stack(frames[::-1], axis=1),
        lambda frames: np.concatenate(frames, axis=2),
    ],
    ids=["first axis", "last axis", "newest first", "side by side"],
)
def test_only_the_newest_frame_of_a_stack_is_used(photographs, stack):
    frames = [photographs[lag : 150 + lag] for lag in range(3)]
    stacks, newest = stack(frames), frames[-1]
    extractor = fit_extractor(stacks)
    features = extractor.transform(stacks)
    np.testing.assert_allclose(features, fit_extractor(newest).transform(newest), atol=1e-4)
    assert extractor.inverse_transform(features[:2]).shape == stacks[:2].shape


def test_clean_images_are_not_preprocessed(photographs):
    extractor = fit_extractor(photographs)
    assert extractor.brightness_ is None
    assert extractor.occluder_filter_ is None
    restored = extractor.inverse_transform(extractor.transform(photographs[:500]))
    assert (restored - photographs[:500]).std() < 0.4 * photographs.std()


def test_fading_light_is_divided_out(photographs):
    extractor = fit_extractor(photographs * np.linspace(1, 0.5, len(photographs))[:, None, None])
    assert measure_change(extractor, photographs[::20], 0.5 * photographs[::20]) < 1e-4


def test_an_occluder_is_removed(photographs):
    occluded = photographs.copy()
    corners = np.random.default_rng(0).integers(0, 24, (len(occluded), 2))
    for frame, (row, column) in zip(occluded, corners, strict=True):
        frame[row : row + 8, column : column + 8] = 0
    clean, occluded_sample = photographs[5::20], occluded[5::20]
    assert measure_change(fit_extractor(photographs), clean, occluded_sample) > 0.4
    extractor = fit_extractor(occluded)
    assert measure_change(extractor, clean, occluded_sample) < 0.15
    foreign = np.random.default_rng(0).normal(0, photographs.std(), (20, 32, 32, 1))
    np.testing.assert_array_equal(extractor.occluder_filter_.apply(foreign), foreign)


def test_a_marker_that_a_moving_camera_seldom_sees_is_an_occluder():
    experience = subjmap.collect(PhotoWorld("marker"), 5000, seed=3)
    assert fit_extractor(experience.observations, experience.starts).occluder_filter_ is not None


def test_a_marker_that_moves_between_episodes_is_suppressed():
    rng = np.random.default_rng(0)
    agents = 50 + render_blobs(rng.uniform(2, 22, (1200, 2)), [0, 200, 50])
    markers = render_blobs(rng.uniform(2, 22, (41, 2)), [200, 0, 0])
    observations = agents + np.repeat(markers[:40], 30, axis=0)
    extractor = fit_extractor(observations, np.arange(0, 1200, 30))
    assert measure_change(extractor, agents[:100], agents[:100] + markers[40]) < 0.05
    assert (
        measure_change(fit_extractor(observations), agents[:100], agents[:100] + markers[40]) > 0.3
    )


@pytest.mark.parametrize("has_marker", [False, True])
def test_features_are_zero_exactly_when_the_agent_is_hidden(has_marker):
    rng = np.random.default_rng(0)
    centres = rng.uniform(2, 22, (600, 2))
    observations = np.full((600, 24, 24, 3), 50.0)
    if has_marker:
        is_marker = render_blobs(rng.uniform(2, 22, (20, 2)), 1)[..., 0].repeat(30, axis=0) > 0.4
        observations[is_marker] = [250, 0, 0]
    is_agent = render_blobs(centres, 1)[..., 0] > 0.4
    is_agent[:, :, 8:16] = False
    observations[is_agent] = [0, 200, 50]
    observations += rng.normal(0, 2, observations.shape)
    extractor = fit_extractor(observations, np.arange(0, 600, 30))
    features = extractor.transform(observations)
    np.testing.assert_array_equal(features.any(axis=1), is_agent.any(axis=(1, 2)))
    assert extractor.inverse_transform(features[:2]).shape == observations[:2].shape


def test_a_resting_agent_is_not_hidden():
    centres = np.random.default_rng(0).uniform(2, 22, (300, 2))
    centres[:180] = 12
    observations = render_blobs(centres, [0, 200, 50])
    assert fit_extractor(observations).transform(observations).any(axis=1).all()


def test_identical_observations_are_refused():
    with pytest.raises(ValueError, match="all 30 observations are identical"):
        fit_extractor(np.ones((30, 10, 10)))


def test_single_frame_of_a_fixed_camera_has_the_features_of_a_batch():
    centres = np.random.default_rng(0).uniform(2, 22, (400, 2))
    observations = (50 + render_blobs(centres, [0, 200, 50])).astype(np.uint8)
    extractor = fit_extractor(observations)
    assert extractor.background_ is not None
    singles = [extractor.transform(observation[None])[0] for observation in observations[:20]]
    np.testing.assert_allclose(singles, extractor.transform(observations[:20]), atol=1e-5)
