"""Store one recording in every format and layout that ``read_experience`` accepts.

Each writer takes an experience of small RGB images, whose episodes have equal lengths, and a
directory. It returns the source to read. Rewards and terminations are stored where they can be.
"""

import io
import json

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

import subjmap
from tests.support.recordings import write_video

WRITERS = {}
FPS = 10


def register(writer):
    WRITERS[writer.__name__.removeprefix("write_")] = writer
    return writer


def get_transitions(experience):
    """Return one row per action, with Gymnasium's names."""
    transitions = experience.transitions
    episodes = transitions.episode[transitions.source]
    is_last = np.diff(episodes, append=-1) != 0
    return {
        "observations": experience.observations[transitions.source],
        "actions": experience.actions,
        "rewards": experience.rewards,
        "next_observations": experience.observations[transitions.target],
        "terminated": is_last & experience.terminated[episodes],
        "truncated": is_last & ~experience.terminated[episodes],
    }


def get_batches(experience):
    """Return (episodes, steps, ...) arrays."""
    arrays = get_transitions(experience)
    return {name: np.stack(np.split(a, len(experience.starts))) for name, a in arrays.items()}


def get_episodes(experience):
    """Return a dict for each episode, with one more observation than actions."""
    return [
        {"observations": episode.observations}
        | {name: values for name, values in get_transitions(episode).items() if "obs" not in name}
        for episode in experience.episodes()
    ]


def get_rows(experience, timing="next"):
    """Return a table with one row per observation, without the observations."""
    episodes = experience.transitions.episode
    steps = np.arange(len(experience)) - experience.starts[episodes]
    arrays = get_transitions(experience)
    actions = experience.actions.reshape(len(experience.actions), -1)
    columns = {f"action_{index}": column for index, column in enumerate(actions.T)}
    columns |= {name: arrays[name] for name in ("rewards", "terminated", "truncated")}
    rows = experience.transitions.source if timing == "next" else experience.transitions.target
    frame = pd.DataFrame(columns, index=rows).astype(object).reindex(range(len(experience)))
    return frame.assign(episode=episodes, step=steps, time=(steps + 100 * episodes) / FPS)


def get_table(experience, timing="next"):
    return get_rows(experience, timing).join(get_sensor_columns(experience.observations, "s"))


def get_sensor_columns(observations, prefix):
    return pd.DataFrame(observations.reshape(len(observations), -1)).add_prefix(prefix)


def save_csv(frame, directory, name="run.csv"):
    frame.to_csv(directory / name, index=False)
    return directory / name


def save_npz(arrays, directory, name="run.npz"):
    np.savez(directory / name, **arrays)
    return directory / name


def save_hdf5(arrays, directory):
    with h5py.File(directory / "run.hdf5", "w") as file:
        file.update(arrays)
    return directory / "run.hdf5"


def save_images(observations, directory):
    directory.mkdir(exist_ok=True)
    for index, observation in enumerate(observations):
        Image.fromarray(observation).save(directory / f"frame.{index}.png")


@register
def write_saved_npz(experience, directory):
    experience.save(directory / "run.npz")
    return directory / "run.npz"


@register
def write_transition_npz(experience, directory):
    return save_npz(get_transitions(experience), directory)


@register
def write_npz_with_flags_per_action(experience, directory):
    arrays = get_transitions(experience) | {"observations": experience.observations}
    del arrays["next_observations"]
    return save_npz(arrays, directory)


@register
def write_batch_first_npz(experience, directory):
    return save_npz(get_batches(experience), directory)


@register
def write_time_first_npz(experience, directory):
    return save_npz({k: v.swapaxes(0, 1) for k, v in get_batches(experience).items()}, directory)


@register
def write_batches_with_final_observations(experience, directory):
    episodes = get_episodes(experience)
    return save_npz({name: [e[name] for e in episodes] for name in episodes[0]}, directory)


@register
def write_interleaved_environments(experience, directory):
    return {k: np.concatenate(v.swapaxes(0, 1)) for k, v in get_batches(experience).items()}


@register
def write_npz_per_episode(experience, directory):
    for index, episode in enumerate(experience.episodes()):
        episode.save(directory / f"episode_{5 * index}.npz")
    return directory


@register
def write_d4rl(experience, directory):
    names = {"terminated": "terminals", "truncated": "timeouts"}
    arrays = {names.get(name, name): values for name, values in get_transitions(experience).items()}
    return save_hdf5(arrays | {"metadata/algorithm": "random"}, directory)


@register
def write_hdf5_group_per_episode(experience, directory):
    arrays = {
        f"data/demo_{5 * index}/{name.replace('observations', 'obs/camera')}": values
        for index, episode in enumerate(experience.episodes())
        for name, values in get_transitions(episode).items()
    }
    return save_hdf5(arrays, directory)


@register
def write_dict_of_lists(experience, directory):
    return {name: list(values) for name, values in get_transitions(experience).items()}


@register
def write_list_of_episodes(experience, directory):
    return get_episodes(experience)


@register
def write_csv(experience, directory):
    return save_csv(get_table(experience), directory)


@register
def write_csv_with_previous_actions(experience, directory):
    return save_csv(get_table(experience, "previous"), directory)


@register
def write_csv_newest_first(experience, directory):
    return save_csv(get_table(experience)[::-1], directory)


@register
def write_csv_shuffled(experience, directory):
    return save_csv(get_table(experience).sample(frac=1, random_state=0), directory)


@register
def write_csv_with_flags_only(experience, directory):
    return save_csv(get_table(experience).drop(columns=["episode", "step", "time"]), directory)


@register
def write_csv_of_transitions(experience, directory):
    arrays = get_transitions(experience)
    prefixes = {"observations": "obs_", "next_observations": "next_obs_", "actions": "action_"}
    frames = [get_sensor_columns(arrays.pop(name), prefix) for name, prefix in prefixes.items()]
    return save_csv(pd.concat([*frames, pd.DataFrame(arrays)], axis=1), directory)


@register
def write_pandas_frame(experience, directory):
    return get_table(experience).convert_dtypes().set_index(["episode", "step"])


@register
def write_pandas_frame_of_arrays(experience, directory):
    return pd.DataFrame({name: list(v) for name, v in get_transitions(experience).items()})


@register
def write_polars_frame(experience, directory):
    return pl.DataFrame(get_transitions(experience))


@register
def write_parquet(experience, directory):
    get_table(experience).convert_dtypes().to_parquet(directory / "run.parquet")
    return directory / "run.parquet"


@register
def write_parquet_of_lists(experience, directory):
    table = pa.table({name: v.tolist() for name, v in get_transitions(experience).items()})
    parquet.write_table(table, directory / "run.parquet")
    return directory / "run.parquet"


@register
def write_image_directory(experience, directory):
    save_images(experience.observations, directory / "frames")
    save_csv(get_rows(experience)[::-1], directory)
    return directory


@register
def write_image_directory_per_episode(experience, directory):
    for index, episode in enumerate(experience.episodes()):
        save_images(episode.observations, directory / f"episode_{5 * index}")
        save_csv(get_rows(episode)[:-1], directory / f"episode_{5 * index}")
    return directory


@register
def write_video_with_table(experience, directory):
    write_video(experience.observations, directory / "run.mp4")
    save_csv(get_rows(experience), directory)
    return directory / "run.mp4"


@register
def write_minari(experience, directory):
    subjmap.write_minari(experience, directory / "run-v0")
    return directory / "run-v0"


@register
def write_minari_object(experience, directory):
    import minari

    return minari.MinariDataset(write_minari(experience, directory) / "data")


@register
def write_replay_buffer(experience, directory):
    from stable_baselines3.common.buffers import ReplayBuffer

    batches, actions = get_batches(experience), experience.actions
    env_count, step_count = batches["rewards"].shape
    is_discrete = actions.dtype.kind == "i"
    action_space = gym.spaces.Discrete(4) if is_discrete else gym.spaces.Box(-1, 1, (2,))
    image_space = gym.spaces.Box(0, 255, experience.observations.shape[1:], np.uint8)
    buffer = ReplayBuffer(env_count * step_count, image_space, action_space, "cpu", env_count)
    for step in [0, 0, *range(step_count)]:  # The first two are overwritten as the ring wraps.
        row = {name: values[:, step] for name, values in batches.items()}
        infos = [{"TimeLimit.truncated": flag} for flag in row["truncated"]]
        names = "observations", "next_observations", "actions", "rewards"
        buffer.add(*map(row.get, names), row["terminated"] | row["truncated"], infos)
    return buffer


def save_lerobot(experience, directory, dtype, video_path=None):
    """Write the tables. A frame always has an action, so the last one is a placeholder."""
    episodes, ends = experience.transitions.episode, np.r_[experience.starts[1:], len(experience)]
    steps = np.arange(len(experience)) - experience.starts[episodes]
    blank_indices = ends - np.arange(1, len(ends) + 1)
    columns = {
        "action": np.insert(experience.actions, blank_indices, 0, axis=0).tolist(),
        "next.reward": np.insert(experience.rewards, blank_indices, 0),
        "next.done": np.arange(len(experience)) >= ends[episodes] - 2,  # as in the PushT dataset
        "observation.state": np.zeros((len(experience), 2)).tolist(),
        "episode_index": episodes,
        "frame_index": steps,
        "timestamp": (steps / FPS).astype(np.float32),
    }
    if dtype == "image":
        files = [io.BytesIO() for _ in experience.observations]
        for file, observation in zip(files, experience.observations, strict=True):
            Image.fromarray(observation).save(file, "png")
        columns["observation.image"] = [{"bytes": file.getvalue(), "path": ""} for file in files]
    (directory / "data/chunk-000").mkdir(parents=True)
    for index, (start, stop) in enumerate(zip(experience.starts, ends, strict=True)):
        path = directory / f"data/chunk-000/file-{index:03d}.parquet"
        parquet.write_table(pa.table(columns)[start:stop], path)
    features = {"observation.image": {"dtype": dtype}, "observation.state": {"dtype": "float32"}}
    info = {"fps": FPS, "chunks_size": 2, "video_path": video_path, "features": features}
    (directory / "meta/episodes").mkdir(parents=True)
    (directory / "meta/info.json").write_text(json.dumps(info))
    return directory


@register
def write_lerobot_images(experience, directory):
    return save_lerobot(experience, directory, "image")


@register
def write_lerobot_2(experience, directory):
    template = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    for index, episode in enumerate(experience.episodes()):
        name = template.format(
            episode_chunk=index // 2, video_key="observation.image", episode_index=index
        )
        write_video(episode.observations, directory / name)
    return save_lerobot(experience, directory, "video", template)


@register
def write_lerobot_3(experience, directory):
    template = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    save_lerobot(experience, directory, "video", template)
    prefix, count = "videos/observation.image/", len(experience.starts)
    write_video(experience.observations, directory / prefix / "chunk-000/file-000.mp4")
    table = {"episode_index": range(count), f"{prefix}from_timestamp": experience.starts / FPS}
    table |= {f"{prefix}{name}_index": [0] * count for name in ("chunk", "file")}
    parquet.write_table(pa.table(table), directory / "meta/episodes/file-000.parquet")
    return directory
