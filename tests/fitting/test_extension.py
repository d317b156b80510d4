"""``partial_fit`` keeps the coordinates, and what depends on them."""

import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import subjmap
from subjmap.cli import main
from subjmap.evaluation.metrics import align
from subjmap.fitting.alignment import align_embedding
from tests.support.dynamic_worlds import record_world
from tests.support.embedding_worlds import WORLDS

SETTINGS = {"task": "explore", "action_noise": 0.1, "sensor_noise": 0.01, "view": 32, "arena": 12}


def make_env(**overrides):
    return gym.make("ImageBot-v0", actions="slide", **SETTINGS | overrides)


def compute_error(fitted, *parts):
    positions = np.vstack([part.infos["pose"][:, :2] for part in parts])
    return subjmap.score(fitted.states, positions / make_env().unwrapped.step_length).error


@pytest.fixture(scope="module")
def first():
    return subjmap.collect(make_env(), 1200, seed=0)


@pytest.fixture(scope="module")
def original(first):
    return subjmap.SubjectiveMap().fit(first)


@pytest.mark.parametrize("step_count", [100, 1200])
def test_extension_keeps_old_states_and_policy_inputs(original, first, step_count):
    added, fitted = subjmap.collect(make_env(), step_count, seed=1), copy.copy(original)
    fitted.calibrate_frame(rows := [0, 300, 600, 900, 1200], first.infos["pose"][rows, :2])
    running, calibration = fitted.localizer(seed=0), fitted.calibration
    assert fitted.partial_fit(added) is fitted
    assert len(fitted.states) == len(first) + len(added)
    assert np.sqrt(np.square(fitted.states[: len(first)] - original.states).sum(1).mean()) < 0.2
    assert compute_error(fitted, first, added) < 0.2
    assert fitted.quality.verified
    assert fitted.calibration is calibration
    assert len(running.pipeline.states) == len(first)
    old, new = (subjmap.SubjectiveState(make_env(), m).reset(seed=5)[0] for m in (original, fitted))
    np.testing.assert_allclose(new, old, atol=0.06)


def record_pendulum(steps, seed):
    experience = record_world("pendulum", seed, steps)
    return experience, experience.observations  # The configuration, with 0.05 steps of noise.


@pytest.mark.parametrize(
    ("record", "embedding", "steps"),
    [
        (WORLDS["exact"].record, "are", 120),
        (WORLDS["symbolic"].record, "are-symbolic", 2000),
        (WORLDS["loop"].record, "are-loop", 900),
        (WORLDS["discrete"].record, "are-encoder", 6000),
        (record_pendulum, "are-encoder", 800),
    ],
)
def test_every_embedding_keeps_its_coordinates(record, embedding, steps):
    experience, positions = record(steps, 0)
    fitted = subjmap.SubjectiveMap(embedding=embedding, validate=False).fit(experience)
    error, r2, _ = subjmap.score(fitted.states, positions)
    assert r2 > 0.97
    for fraction in (0.1, 0.5):
        added, added_positions = record(int(fraction * steps), 1)
        extended = copy.copy(fitted).partial_fit(added)
        assert extended.stage_names["embedding"] == embedding
        # The first map's alignment must hold for all rows.
        offsets = align(fitted.states, positions, extended.states)
        offsets -= np.vstack([positions, added_positions])
        assert np.sqrt(np.square(offsets).sum(axis=1).mean()) < 1.2 * error + 0.1


def test_grown_map_keeps_the_scale_and_widens_the_observation_space(tmp_path):
    rng = np.random.default_rng(0)
    env = make_env(arena=30)
    # Each block of 16 actions sums to zero, so the first recording stays near its start.
    script = rng.permuted(np.tile([0, 1, 2, 3], (25, 4)), axis=1).ravel().tolist()
    start = subjmap.collect(env, script=script, seed=0)
    fitted = subjmap.SubjectiveMap(embedding="are-graph", validate=False).fit(start)
    scaling = fitted.pipeline.scaling
    fitted.partial_fit(subjmap.collect(env, 1000, seed=1)).save(tmp_path / "map.npz")
    wrapper = subjmap.SubjectiveState(env, tmp_path / "map.npz")
    np.testing.assert_array_equal(wrapper.map.fitted.pipeline.scaling, scaling)
    inputs = wrapper.map.normalise_state(fitted.states)
    assert wrapper.observation_space.high.max() > 1.2
    assert subjmap.score(inputs, fitted.states).error < 1e-4


def test_experience_of_another_world_is_refused_and_changes_nothing(original):
    image = np.random.default_rng(0).random((40, 40))
    fitted = copy.copy(original)
    with pytest.raises(subjmap.NoMapError, match="another environment"):
        fitted.partial_fit(subjmap.collect(make_env(image=image), 300, seed=1))
    assert fitted.pipeline is original.pipeline


def test_command_extends_a_saved_map_in_place(original, tmp_path):
    original.save(path := tmp_path / "map.npz")
    subjmap.collect(make_env(), 80, seed=2).save(tmp_path / "more.npz")
    assert main(["fit", str(tmp_path / "more.npz"), "--extend", str(path), "-o", str(path)]) == 0
    np.testing.assert_allclose(subjmap.load(path).states[:1201], original.states, atol=0.5)
    assert len(subjmap.load(path).states) == 1282


@given(st.floats(-3, 3), st.floats(-3, 3), st.sampled_from([-1, 1]), st.floats(0.5, 2))
def test_alignment_undoes_any_symmetry_of_a_driving_map(rotation, heading_offset, sign, scale):
    def create_embedded(rotation, heading_offset, sign, scale):
        shift = scale * np.exp(-1j * heading_offset)
        shifts, turns = np.array([[shift.real, shift.imag], [0, 0]]), np.array([0, sign * 0.5])
        motions = subjmap.Motions(shifts, turns, heading_radius=2 * scale)
        heading = np.array([rotation + heading_offset])
        states = [motions.compose_states(np.full((1, 2), rotation), heading, np.zeros(1))]
        for action in np.eye(2)[[0, 0, 1, 0, 1, 1, 0, 0, 1, 0]]:
            states.append(motions.apply_moves(states[-1], motions.compute_moves(action)))
        embedded = subjmap.Embedded(np.vstack(states), motions=motions)
        return replace(embedded, state_space=subjmap.StateSpace(2, (2 * scale,)))

    expected = create_embedded(0, 0, 1, 1)
    aligned = align_embedding(create_embedded(rotation, heading_offset, sign, scale), expected)
    np.testing.assert_allclose(aligned.states, expected.states, atol=1e-6)
    np.testing.assert_allclose(aligned.motions.shifts, expected.motions.shifts, atol=1e-6)
    np.testing.assert_allclose(aligned.motions.turns, expected.motions.turns, atol=1e-6)
