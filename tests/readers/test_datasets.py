"""Minari datasets, stable-baselines3 buffers, and HDF5 files."""

import json
import sys

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env

from subjmap import (
    Experience,
    FileFormatError,
    SubjectiveMap,
    collect,
    evaluate,
    read_experience,
    write_minari,
)
from tests.support.layouts import get_transitions, save_hdf5

IMAGES = np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)
VALUES = np.arange(6.0)[:, None]
BOX = spaces.Box(0, 9, (1,), np.float64)


def test_minari_reads_collected_rewards_and_endings(tmp_path):
    env = gym.make(
        "FrozenLake-v1", is_slippery=False, max_episode_steps=6, reward_schedule=(9, -5, -1)
    )
    experience = collect(env, 100, seed=0)
    write_minari(experience, tmp_path / "lake-v0")
    dataset = minari.MinariDataset(tmp_path / "lake-v0" / "data")
    for episode in dataset:
        is_hole = env.unwrapped.desc.ravel()[episode.observations[1:]] == b"H"
        assert_array_equal(episode.terminations, is_hole)
        assert_array_equal(episode.rewards, np.where(is_hole, -5, -1))
        assert_array_equal(
            np.flatnonzero(episode.terminations ^ episode.truncations), len(is_hole) - 1
        )
    assert 0 < experience.terminated.sum() < len(dataset)
    assert read_experience(dataset.filter_episodes(lambda e: e.terminations.any())).terminated.all()


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(9, start=-2),
        spaces.MultiDiscrete([2, 3]),
        spaces.Box(-1, 1, (2, 2)),
        spaces.Dict(
            [("turn", spaces.Discrete(3)), ("arm", spaces.Tuple([BOX, spaces.Discrete(2)]))]
        ),
    ],
    ids=str,
)
def test_minari_keeps_the_action_space_and_exact_images(tmp_path, monkeypatch, space):
    space.seed(0)
    actions = [space.sample() for _ in range(5)]
    expected = Experience(IMAGES, actions, action_space=space, infos={"pose": VALUES})
    write_minari(expected, tmp_path / "walk-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    actual = read_experience(minari.load_dataset("walk-v0"))
    assert actual.action_space == space
    assert_array_equal(actual.observations, IMAGES)
    assert_array_equal(actual.infos["pose"], VALUES)
    decoded = map(actual.transitions.action_set.decode, actual.transitions.vectors)
    for action, original in zip(decoded, actions, strict=True):
        assert_allclose(spaces.flatten(space, action), spaces.flatten(space, original))
    with pytest.raises(FileExistsError):
        write_minari(expected, tmp_path / "walk-v0")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_nested_observations_are_selected_by_path(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffer = EpisodeBuffer(
        observations={"goal": VALUES * 0, "sensors": (VALUES, VALUES + 1)},
        actions=[0] * 5,
        **dict.fromkeys(["rewards", "terminations", "truncations"], [0] * 5),
    )
    space = spaces.Dict(goal=BOX, sensors=spaces.Tuple([BOX, BOX]))
    dataset = minari.create_dataset_from_buffers(
        "walk-v0", [buffer], observation_space=space, action_space=spaces.Discrete(2)
    )
    with pytest.raises(FileFormatError, match="'goal', 'sensors/0', 'sensors/1'"):
        read_experience(dataset)
    assert_array_equal(read_experience(dataset, observation="sensors/1").observations, VALUES + 1)
    assert (
        read_experience(tmp_path / "walk-v0/data/main_data.hdf5", observation="goal").key == "goal"
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_episode_is_not_split_by_an_inner_flag(tmp_path, monkeypatch, data_format):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    flags = {"terminations": [False, True, False, False, True], "truncations": [False] * 5}
    buffer = EpisodeBuffer(observations=VALUES, actions=[0] * 5, rewards=[1.0] * 5, **flags)
    options = {"observation_space": BOX, "action_space": spaces.Discrete(2)}
    minari.create_dataset_from_buffers("walk-v0", [buffer], data_format=data_format, **options)
    experience = read_experience(tmp_path / "walk-v0")
    assert_array_equal(experience.observations, VALUES)
    assert experience.terminated.tolist() == [True]


def test_minari_metadata_cannot_import_a_module(tmp_path, monkeypatch):
    (tmp_path / "named_by_data.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    write_minari(Experience(VALUES, [0] * 5), tmp_path / "run-v0")
    path = tmp_path / "run-v0" / "data" / "metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    metadata["env_spec"] = EnvSpec("Custom-v0", "named_by_data:Env").to_json()
    path.write_text(json.dumps(metadata))
    with pytest.raises(FileFormatError, match="lacks the observation and action spaces"):
        read_experience(tmp_path / "run-v0")
    assert "named_by_data" not in sys.modules


@pytest.mark.parametrize("algorithm", [SAC, PPO])
def test_buffer_of_a_trained_model_obeys_the_dynamics(algorithm):
    envs = make_vec_env(lambda: gym.make("Pendulum-v1", max_episode_steps=15), 2, seed=0)
    if algorithm is SAC:
        buffer = (
            SAC("MlpPolicy", envs, buffer_size=80, learning_starts=999).learn(130).replay_buffer
        )
    else:
        model = PPO("MlpPolicy", envs, n_steps=40, batch_size=80, n_epochs=1, seed=0)
        buffer = model.learn(80).rollout_buffer
    experience = read_experience(buffer)
    before = experience.observations[experience.transitions.source]
    after = experience.observations[experience.transitions.target]
    velocities = before[:, 2] + 0.05 * (15 * before[:, 1] + 3 * experience.actions[:, 0])
    assert len(before) == (80 if algorithm is SAC else 74)
    assert_allclose(after[:, 2], velocities.clip(-8, 8), atol=1e-4)
    assert not experience.terminated.any()


@pytest.mark.parametrize(("size", "expected"), [(20, [0, 1, 2, 3, 4, 5]), (4, [2, 3, 4, 5])])
def test_buffer_with_shared_observation_memory(size, expected):
    options = {"optimize_memory_usage": True, "handle_timeout_termination": False}
    buffer = ReplayBuffer(size, BOX, spaces.Discrete(9), **options)
    for step in range(5):
        buffer.add(VALUES[step], VALUES[step + 1], np.array([step]), 0, False, [{}])
    experience = read_experience(buffer)
    assert experience.observations.ravel().tolist() == expected
    assert experience.actions.tolist() == expected[:-1]


def test_dict_buffer_returns_channels_last_images():
    space = spaces.Dict(camera=spaces.Box(0, 255, (3, 32, 32), np.uint8), speed=BOX)
    buffer = DictReplayBuffer(20, space, spaces.Discrete(2))
    rows = [{"camera": image.transpose(2, 0, 1), "speed": [0]} for image in IMAGES]
    for step in range(5):
        buffer.add(rows[step], rows[step + 1], np.array([1]), 0, step == 4, [{}])
    experience = read_experience(buffer, observation="camera")
    assert_array_equal(experience.observations, IMAGES)
    assert (experience.key, experience.terminated.tolist()) == ("camera", [True])


def test_d4rl_without_next_observations_needs_no_timing(tmp_path):
    arrays = {"observations": VALUES, "actions": [0, 1, 2, 3, 4, 5], "infos/qpos": VALUES}
    arrays |= {"terminals": np.zeros(6, bool), "timeouts": np.arange(6) == 2}
    experience = read_experience(save_hdf5(arrays, tmp_path))
    assert (experience.starts.tolist(), experience.actions.tolist()) == ([0, 3], [0, 1, 3, 4])
    assert_array_equal(experience.infos["qpos"], VALUES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (10**6, 10**6), "chunks": (10, 10)}, "the limit is"),
        ({"shape": (6,), "external": "other.bin"}, "stored in another file"),
    ],
)
def test_hdf5_dataset_is_checked_before_loading(tmp_path, options, message):
    with h5py.File(save_hdf5({"actions": [0] * 5}, tmp_path), "a") as file:
        file.create_dataset("observations", dtype="f4", **options)
    with pytest.raises(FileFormatError, match=message):
        read_experience(tmp_path / "run.hdf5")


def test_final_observations_without_a_true_pose_are_not_scored():
    recording = collect(
        gym.make("ImageBot-v0", actions="slide", arena=6, view=16, task="explore"), 300, seed=0
    )
    arrays = get_transitions(recording) | {
        "pose": recording.infos["pose"][recording.transitions.source]
    }
    experience = read_experience(arrays)
    assert np.isnan(experience.infos["pose"][-1]).all()
    fitted = SubjectiveMap(embedding="are-graph", validate=False).fit(experience)
    assert evaluate(fitted, experience, experience.infos["pose"][:, :2])["position"]["r2"] > 0.95
