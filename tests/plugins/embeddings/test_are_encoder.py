"""The embedding recovers known geometry and dynamics from the observations and actions alone."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest

import subjmap
from subjmap_plugins.embeddings.are_encoder import EncoderEmbedding, has_symbol_layout
from subjmap_plugins.features.controlled import ControlledFeatures
from tests.photo_worlds import PhotoWorld
from tests.support.dynamic_worlds import WALL_X, record_world
from tests.support.fault_worlds import GENERATORS

MOVES = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


def embed(experience, dims=None):
    extractor = ControlledFeatures()
    extractor.use_transitions(experience.transitions)
    features = extractor.fit(experience.observations).transform(experience.observations)
    return EncoderEmbedding().embed(features, experience.transitions, dims), features


def align(states, expected):
    design = np.column_stack([states, np.ones(len(states))])
    return design @ np.linalg.lstsq(design, expected)[0]


def compute_r2(states, expected):
    """The lowest R² of any column of ``expected``."""
    return (1 - (align(states, expected) - expected).var(axis=0) / expected.var(axis=0)).min()


def get_configurations(embedded):
    return embedded.states[:, embedded.state_space.configuration_columns]


def convert_to_pairs(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def observe_nonlinearly(configurations):
    rng = np.random.default_rng(1)
    return np.sin(configurations @ rng.normal(0, 0.25, (2, 40)) + rng.uniform(0, 2 * np.pi, 40))


@cache
def embed_room(name):
    recording = record_world(name, steps=3000)
    observations = observe_nonlinearly(recording.observations)
    experience = subjmap.Experience(observations, recording.actions, starts=recording.starts)
    return recording, *embed(experience)


def record_grid(wraps, delay_steps=0, side=7, step_count=2000):
    rng = np.random.default_rng(0)
    actions = np.repeat(rng.integers(4, size=step_count), rng.integers(1, 4, step_count))
    cells = [np.array([3, 3])]
    for step in range(step_count):
        target = cells[-1] + MOVES[actions[step - delay_steps]] * (step >= delay_steps)
        cells.append(np.where(wraps, target % side, np.clip(target, 0, side - 1)))
    numbers = rng.permutation(side * side)[np.array(cells) @ [side, 1]]
    return subjmap.Experience(numbers, actions[:step_count]), np.array(cells)


@pytest.mark.parametrize(
    ("name", "momentum", "delay_steps", "stale_fraction"),
    [("sliding", 0, 0, 0), ("delay", 0, 3, 0), ("stale", 0, 0, 0.3), ("momentum", 0.9, 0, 0)],
)
def test_finds_positions_and_dynamics(name, momentum, delay_steps, stale_fraction):
    recording, embedded, _ = embed_room(name)
    assert embedded.state_space == subjmap.StateSpace(2, velocity_count=2 if momentum else 0)
    assert compute_r2(get_configurations(embedded), recording.infos["position"]) > 0.99
    assert embedded.details["momentum"] == pytest.approx(momentum, abs=0.07)
    assert embedded.details["delay_steps"] == delay_steps
    assert embedded.details["stale_fraction"] == pytest.approx(stale_fraction, abs=0.03)


def test_a_stale_frame_has_the_state_of_the_agent_and_not_of_the_image():
    recording, embedded, _ = embed_room("stale")
    shown, positions = recording.observations, recording.infos["position"]
    is_stale = np.append(False, (shown[1:] == shown[:-1]).all(axis=1))
    np.testing.assert_array_equal(embedded.is_observed, ~is_stale)
    errors = (align(embedded.states, positions) - positions)[is_stale]
    assert errors.std() < 0.5 * (shown - positions)[is_stale].std()


@pytest.mark.parametrize("seed", [0, 2])
def test_a_thinly_covered_plane_has_no_angles(seed):
    experience, _ = GENERATORS["repeated-frames-continuous"](1000, seed)
    assert embed(experience)[0].state_space == subjmap.StateSpace(2)


def test_a_position_in_the_observation_is_recovered_exactly():
    recording = record_world("momentum", steps=3000)
    positions = recording.infos["position"]
    observations = positions @ [[1.0, 0.5], [-0.2, 3.0]]
    embedded, features = embed(
        subjmap.Experience(observations, recording.actions, starts=recording.starts)
    )
    assert compute_r2(embedded.encoder.encode(features), positions) > 1 - 1e-9


def test_a_position_rounded_to_coarse_pixels_is_found():
    experience = subjmap.collect(gym.make("MountainCarContinuous-v0"), 3000, seed=0)
    positions = experience.observations[:, :1]
    pixels = (positions * 30).round()
    embedded, _ = embed(subjmap.Experience(pixels, experience.actions, starts=experience.starts))
    assert embedded.state_space == subjmap.StateSpace(1, velocity_count=1)
    assert embedded.details["momentum"] > 0.98
    assert compute_r2(get_configurations(embedded), positions) > 0.999


def test_map_is_isotropic_with_unit_steps_and_rooms_do_not_overlap():
    recording, embedded, _ = embed_room("sliding")
    positions = recording.infos["position"]
    source = recording.transitions.source
    steps, true_steps = (np.diff(each, axis=0)[source] for each in (embedded.states, positions))
    scales = np.linalg.svd(np.linalg.lstsq(true_steps, steps)[0])[1]
    assert scales[1] > 0.85 * scales[0]
    assert np.median(np.linalg.norm(steps, axis=1)) == pytest.approx(1, abs=0.25)
    # The agent touches the wall 0.1 steps to either side, which is below the encoder's resolution.
    aligned, offsets = align(embedded.states, positions)[:, 0], positions[:, 0] - WALL_X
    left, right = (np.median(aligned[np.isclose(offsets, each)]) for each in (-0.1, 0.1))
    assert right - left == pytest.approx(0.2, abs=0.2)


def test_encoder_generalizes_and_flags_foreign_features():
    recording, embedded, _ = embed_room("sliding")
    extractor = ControlledFeatures().fit(observe_nonlinearly(recording.observations))
    positions = record_world("sliding", seed=1, steps=500).observations
    features = extractor.transform(observe_nonlinearly(positions))
    assert compute_r2(embedded.encoder.encode(features), positions) > 0.99
    assert np.mean(embedded.encoder.measure_novelty(features) < 1) > 0.95
    foreign = extractor.transform(np.random.default_rng(0).uniform(-1, 1, (50, 40)))
    assert embedded.encoder.measure_novelty(foreign).min() > 1


def test_unmarked_resets_are_breaks():
    recording = record_world("sliding", steps=3000)
    actions = np.zeros((len(recording) - 1, 2))
    actions[recording.transitions.source] = recording.actions
    positions = recording.infos["position"]
    embedded, _ = embed(subjmap.Experience(observe_nonlinearly(positions), actions))
    assert embedded.state_space == subjmap.StateSpace(2)
    jumps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    assert set(np.flatnonzero(jumps > 6)) <= set(embedded.breaks) <= set(np.flatnonzero(jumps > 2))
    assert compute_r2(embedded.states, positions) > 0.99


@pytest.mark.parametrize(
    ("env_id", "position_count", "angle_count"), [("Pendulum-v1", 0, 1), ("MountainCar-v0", 1, 0)]
)
def test_velocity_in_a_state_vector_is_not_a_coordinate(env_id, position_count, angle_count):
    experience = subjmap.collect(gym.make(env_id), 2000, seed=0)
    embedded, _ = embed(experience)
    space, observations = embedded.state_space, experience.observations
    assert (space.position_count, space.angle_count) == (position_count, angle_count)
    assert embedded.details["momentum"] > 0.97
    assert compute_r2(get_configurations(embedded), observations[:, :-1]) > 0.999
    assert compute_r2(embedded.states[:, space.velocity_columns], observations[:, -1:]) > 0.99


def test_wrap_around_gives_two_angles():
    experience = subjmap.collect(PhotoWorld("wrap"), 3000, seed=1)
    embedded, _ = embed(experience)
    assert (embedded.state_space.position_count, embedded.state_space.angle_count) == (0, 2)
    assert compute_r2(embedded.states, experience.infos["truth"]) > 0.99


@pytest.mark.parametrize("seed", [1, 2])
def test_angles_of_a_torus_are_its_axes_and_not_their_sum(seed):
    experience, expected = GENERATORS["wrap-around-discrete"](1000, seed)
    # In any other basis, one of the axes has an R² near 0.
    assert compute_r2(embed(experience)[0].states, expected) > 0.8


def test_laps_give_one_angle_that_the_actions_do_not_drive():
    rng = np.random.default_rng(0)
    angles = np.cumsum(rng.normal(0.05, 0.01, 1000))
    observations = observe_nonlinearly(6 * convert_to_pairs(angles))
    observations += rng.normal(0, 0.05, observations.shape)
    embedded, _ = embed(subjmap.Experience(observations, np.sin(3 * angles[:-1, None])))
    assert (embedded.state_space.position_count, embedded.state_space.angle_count) == (0, 1)
    assert compute_r2(embedded.states, convert_to_pairs(angles)) > 0.99


@pytest.mark.parametrize(
    ("env_id", "shape", "dims", "min_r2"),
    [
        ("FrozenLake8x8-v1", (8, 8), 2, 0.98),
        ("CliffWalking-v1", (4, 12), 2, 0.999),
        ("Taxi-v4", (5, 5, 5, 4), 3, 0.999),
    ],
)
def test_each_discrete_observation_has_its_own_state(env_id, shape, dims, min_r2):
    experience = subjmap.collect(gym.make(env_id), 15_000, seed=5)
    embedded, features = embed(experience)
    assert has_symbol_layout(features, experience.transitions)
    assert embedded.state_space == subjmap.StateSpace(dims, is_discrete=True)
    cells = np.column_stack(np.unravel_index(experience.observations, shape)[:2])
    assert compute_r2(embedded.states, cells) > min_r2
    assert len(np.unique(embedded.states.round(3), axis=0)) == len(set(experience.observations))
    np.testing.assert_array_equal(embedded.encoder.encode(features), embedded.states)


@pytest.mark.parametrize(
    ("wraps", "delay_steps"), [((False, False), 2), ((True, False), 0), ((True, True), 0)]
)
def test_grids_may_wrap_around_or_be_delayed(wraps, delay_steps):
    experience, cells = record_grid(wraps, delay_steps)
    embedded, _ = embed(experience)
    space = embedded.state_space
    assert (space.position_count, space.angle_count) == (2 - sum(wraps), sum(wraps))
    assert space.is_discrete
    assert embedded.details["delay_steps"] == delay_steps
    for values, is_angle in zip(cells.T, wraps, strict=True):
        expected = convert_to_pairs(2 * np.pi * values / 7) if is_angle else values[:, None]
        assert compute_r2(embedded.states, expected) > 0.98


@pytest.mark.parametrize("seed", range(20, 32))
def test_a_fall_from_the_cliff_is_not_taken_for_motion(seed):
    experience = subjmap.collect(gym.make("CliffWalking-v1"), 300, seed=seed)
    try:
        embedded, _ = embed(experience)
    except subjmap.NoMapError:
        return
    cells = np.column_stack(np.divmod(experience.observations, 12))
    assert (align(embedded.states, cells) - cells).var(axis=0).sum() < 0.5**2


def test_embed_is_deterministic():
    experience = record_world("sliding", steps=400)
    np.testing.assert_array_equal(embed(experience)[0].states, embed(experience)[0].states)


def test_other_dims_are_incompatible():
    with pytest.raises(subjmap.IncompatibleError, match="dims is 3, but are-encoder found"):
        embed(record_grid((False, False))[0], dims=3)


@pytest.mark.parametrize(
    ("row_count", "message"), [(20, "19 transitions"), (500, "no function of the observation")]
)
def test_noise_is_refused_with_the_cause(row_count, message):
    rng = np.random.default_rng(0)
    observations, actions = rng.normal(size=(row_count, 20)), rng.normal(size=(row_count - 1, 2))
    with pytest.raises(subjmap.NoMapError, match=message):
        embed(subjmap.Experience(observations, actions))


@pytest.mark.parametrize("seed", range(60))
def test_degenerate_recordings_give_finite_states_or_no_map(seed):
    rng = np.random.default_rng(seed)
    episode_rows = rng.choice([2, 3, 10, 60, 240])
    starts = np.arange(0, rng.choice([120, 240]), episode_rows)
    row_count = starts[-1] + episode_rows
    labels = rng.integers(rng.choice([1, 2, 5]), size=row_count)
    steps = rng.normal(size=(5, 2))[labels] * (rng.random((row_count, 1)) < rng.choice([0.05, 1]))
    observations = np.cumsum(steps, axis=0) @ rng.normal(size=(2, rng.choice([1, 3, 40])))
    observations = [observations, observations.round(), np.sin(observations)][seed % 3]
    actions = np.delete(labels, starts)
    if seed % 2:
        actions = actions[:, None] * [0.5, 0.0]
    transitions = subjmap.Experience(observations, actions, starts=starts).transitions
    try:
        embedded = EncoderEmbedding().embed(observations, transitions, None)
    except subjmap.NoMapError:
        return
    assert embedded.states.shape == (row_count, embedded.state_space.dims)
    assert np.isfinite(embedded.states).all()
    assert np.isfinite(embedded.encoder.encode(observations)).all()
