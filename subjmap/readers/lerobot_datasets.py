"""Read LeRobot datasets of versions 2 and 3: Parquet tables, with videos or embedded images."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.data.row_order import sort_rows
from subjmap.data.step_logs import Role, StepLog
from subjmap.readers.array_files import load_parquet
from subjmap.readers.image_directories import list_entries
from subjmap.readers.images import stack_images
from subjmap.readers.named_arrays import read_named_arrays
from subjmap.readers.options import ReadOptions
from subjmap.readers.videos import iterate_frames, read_frame_times

DEFAULT_CHUNK_SIZE = 1000


def is_lerobot_dataset(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file()


def read_lerobot_dataset(root: Path, options: ReadOptions) -> StepLog:
    info = json.loads((root / "meta" / "info.json").read_bytes())
    features = {name: feature["dtype"] for name, feature in info["features"].items()}
    cameras = [name for name, dtype in features.items() if dtype in ("video", "image")]
    key = _select_observation(features, cameras, options.get_single_name("observation"))
    arrays = _load_tables(root, "data", excluded=frozenset(cameras) - {key})
    is_video = features.get(key) == "video"
    if is_video:  # Row indices stand in for the frames until the rows are sorted.
        arrays[key] = np.arange(len(arrays["episode_index"]))[:, None]
    array_options = replace(
        options, observation=key, image_size=None if is_video else options.image_size
    )
    (log,) = read_named_arrays(arrays, array_options)
    log = sort_rows(replace(log, timing=options.timing or "next"))
    if not is_video:
        return log
    rows = log[Role.OBSERVATION][:, 0]
    episodes, times = (arrays[name].ravel()[rows] for name in ("episode_index", "timestamp"))
    locations = _locate_videos(root, info, key, np.unique(episodes).tolist())
    paths, offsets = zip(*(locations[episode] for episode in episodes.tolist()), strict=True)
    times = times + np.array(offsets)
    runs = groupby(range(len(rows)), key=paths.__getitem__)
    frames = chain.from_iterable(
        _iterate_frames_at(path, times[list(run)], info["fps"], options.image_size)
        for path, run in runs
    )
    return log.with_field(Role.OBSERVATION, stack_images(frames, len(rows)))


def _select_observation(features: dict[str, str], cameras: list[str], name: str | None) -> str:
    observations = [key for key in features if key.startswith("observation")]
    if name is None:
        candidates = (
            cameras or [k for k in observations if k == "observation.state"] or observations
        )
    else:
        candidates = [name] if name in features else [k for k in features if k.endswith(f".{name}")]
    if len(candidates) != 1:
        raise ValueError(f"name one of {sorted({*cameras, *observations})} with observation=")
    return candidates[0]


def _load_tables(
    root: Path, directory: str, excluded: frozenset[str] = frozenset()
) -> dict[str, Array]:
    tables = [
        load_parquet(root / n, excluded) for n in list_entries(root, f"{directory}/**/*.parquet")
    ]
    if not tables:
        raise ValueError(f"it has no Parquet file under {directory}/")
    layouts = [{(name, values.shape[1:]) for name, values in table.items()} for table in tables]
    shared = {name for name, _ in set.intersection(*layouts)}
    return {n: np.concatenate([table[n] for table in tables]) for n in tables[0] if n in shared}


def _locate_videos(
    root: Path, info: dict[str, Any], key: str, episodes: list[int]
) -> dict[int, tuple[Path, float]]:
    """Return each episode's video file, and the time in it at which the episode starts."""

    def resolve_path(**indices: int) -> Path:
        relative = Path(info["video_path"].format(video_key=key, **indices))
        if relative.is_absolute() or ".." in relative.parts:
            raise ValueError(f"its video_path {str(relative)!r} is outside the dataset")
        return root / relative

    if "episode_index" in info["video_path"]:  # Version 2 has one file for each episode.
        chunk_size = info.get("chunks_size", DEFAULT_CHUNK_SIZE)
        return {
            index: (resolve_path(episode_chunk=index // chunk_size, episode_index=index), 0.0)
            for index in episodes
        }
    table = _load_tables(root, "meta/episodes")
    names = (f"videos/{key}/{name}" for name in ("chunk_index", "file_index", "from_timestamp"))
    columns = (table[name].tolist() for name in ("episode_index", *names))
    return {
        index: (resolve_path(chunk_index=int(chunk), file_index=int(file)), start_time)
        for index, chunk, file, start_time in zip(*columns, strict=True)
    }


def _iterate_frames_at(
    path: Path, times: Array, fps: float, image_size: int | None
) -> Iterator[Array]:
    frame_times = read_frame_times(path)
    indices = np.searchsorted((frame_times[1:] + frame_times[:-1]) / 2, times)
    errors = np.abs(frame_times[indices] - times)
    if errors.max() > 0.5 / fps:
        raise ValueError(f"{path.name} has no frame at {times[errors.argmax()]:.3f} s")
    # Episodes that share a file need not be stored in order.
    for run in np.split(indices, np.flatnonzero(np.diff(indices) < 0) + 1):
        yield from iterate_frames(path, run, image_size)
