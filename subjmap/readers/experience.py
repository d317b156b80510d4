"""Read a recording in any of the supported formats."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from subjmap.data.episodes import resolve_episodes
from subjmap.data.experience import Experience, pop_saved_fields
from subjmap.data.step_logs import Role, StepLog
from subjmap.errors import FileFormatError
from subjmap.readers import array_files, buffers, minari_datasets
from subjmap.readers.errors import PROBE_BYTES, is_binary, translate_read_errors
from subjmap.readers.image_directories import (
    list_entries,
    list_images,
    list_tables,
    read_image_directory,
)
from subjmap.readers.images import IMAGE_SUFFIXES, resize_images
from subjmap.readers.lerobot_datasets import is_lerobot_dataset, read_lerobot_dataset
from subjmap.readers.named_arrays import read_named_arrays
from subjmap.readers.options import ARRAY_OPTIONS, TEXT_OPTIONS, ReadOptions, Selection
from subjmap.readers.ros.bags import is_bag
from subjmap.readers.ros.experience import read_bag
from subjmap.readers.tables import open_text_table, read_sensor_table
from subjmap.readers.videos import VIDEO_SUFFIXES, find_video_table, read_video
from subjmap.serialization.npz import read_arrays

SUPPORTED_FORMATS = "CSV, npz, HDF5, Parquet, video, images, Minari, LeRobot and ROS bags"
UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".npy", ".mat", ".zip")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")


class Format(NamedTuple):
    """A reader, with the options that apply to it.

    Attributes:
        layout: The layout of its arrays, if the format fixes it.
    """

    name: str
    read: Callable[[Any, ReadOptions], Experience | StepLog | Iterable[StepLog]]
    options: tuple[str, ...]
    layout: str | None = None


def read_experience(
    path: Any,
    *,
    observation: Selection | None = None,
    action: Selection | None = None,
    episode: Selection | None = None,
    timing: str | None = None,
    period: float | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    table: str | PathLike[str] | None = None,
    layout: str | None = None,
    image_size: int | None = None,
    frame_id: str | None = None,
) -> Experience:
    """Read a recording from a file, a directory or an object in memory.

    An option is needed only where the source is ambiguous, and the error then names it.

    Args:
        path: A text table; an npz, HDF5 or Parquet file; a video; a directory of images; a Minari
            or LeRobot dataset; a ROS bag; or a directory with one of these per episode. Or a
            DataFrame, a dict of arrays, a list of such episodes, a ``MinariDataset``, or a
            stable-baselines3 buffer.
        observation: A table's sensor columns, an array, an entry of Dict observations, a bag's
            topic, or a pattern for a directory's images. Columns are given by names, patterns
            like ``"s*"``, numbers from 1, or ranges like ``"2-25"``.
        action: The action's columns, array or topic.
        episode: The column or array that labels each row's episode.
        timing: Where every row has an action: "next" if it is the next one taken, "previous" if
            it led to that row. A value that the data contradict is refused.
        period: For a bag, the minimum number of seconds between two observations.
        encoding: A table's text encoding, if not UTF-8.
        decimal: A table's decimal mark, "." or ",".
        table: The table of actions for a video or a directory of images.
        layout: The leading axes of arrays: "flat" (steps), "batch-first" (episodes, steps) or
            "time-first" (steps, environments).
        image_size: Reduces images so that their longer side has at most this many pixels. By
            default only video is reduced: to 96, if its frames exceed 160.
        frame_id: The sensor to read, where several publish on one topic of a bag.
    """
    options = ReadOptions(
        observation, action, episode, timing, period, encoding, decimal,
        table, layout, image_size, frame_id,
    )  # fmt: skip
    label: Path | str
    if isinstance(path, str | PathLike):
        source = label = Path(path).expanduser()
        if not source.exists():
            raise FileNotFoundError(f"there is no file or directory {source}")
        source_format = _detect_file_format(source, options)
    else:
        source, label = path, f"the {type(path).__name__}"
        source_format = _detect_object_format(source)
    with translate_read_errors(label, source_format.name):
        options.allow_only(*source_format.options)
        result = source_format.read(source, options)
        if isinstance(result, Experience):
            return result
        logs = [result] if isinstance(result, StepLog) else list(result)
        # D4RL and the datasets that copy its layout store the next action.
        is_d4rl = bool(logs) and (Role.TERMINATED, "terminals") in logs[0].fields
        arguments = resolve_episodes(
            logs,
            timing=timing,
            default_timing="next" if is_d4rl or source_format is HDF5 else None,
            layout=layout or source_format.layout,
        )
        return Experience(**arguments)


def _read_npz(path: Path, options: ReadOptions) -> Experience | Iterable[StepLog]:
    arrays = read_arrays(path)
    saved_fields = pop_saved_fields(arrays)
    infos = {k.removeprefix("infos/"): v for k, v in arrays.items() if k.startswith("infos/")}
    names = options.observation or "observations", options.action or "actions", "starts"
    is_saved = len(arrays) == len(infos) + len(names) and all(n in list(arrays) for n in names)
    if is_saved and not options.episode:  # `Experience.save` leaves nothing to infer.
        observations, actions, starts = (arrays[str(name)] for name in names)
        if options.image_size:
            observations = resize_images(observations, options.image_size)
        if len(actions) != len(observations):
            return Experience(observations, actions, starts=starts, infos=infos, **saved_fields)
    return read_named_arrays(arrays, options)


def _read_text_table(path: Path, options: ReadOptions) -> StepLog:
    return read_sensor_table(open_text_table(path, options), options)


def _read_parquet(path: Path, options: ReadOptions) -> Iterable[StepLog]:
    return array_files.read_data_frame(array_files.load_parquet(path), options)


def _read_data_frame(frame: Any, options: ReadOptions) -> Iterable[StepLog]:
    return array_files.read_data_frame(array_files.convert_data_frame(frame), options)


def _read_episode_list(episodes: Any, options: ReadOptions) -> Iterator[StepLog]:
    if array_files.is_step_list(episodes):
        columns = {name: [step.get(name) for step in episodes] for name in episodes[0]}
        yield from array_files.read_mapping(columns, options)
        return
    for episode in episodes:
        yield from _convert_to_logs(_detect_object_format(episode).read(episode, options))


def _read_episode_directory(directory: Path, options: ReadOptions) -> Iterator[StepLog]:
    for path in _list_episodes(directory, options):
        source_format = _detect_file_format(path, options)
        with translate_read_errors(path, source_format.name):
            options.allow_only(*source_format.options)
            yield from _convert_to_logs(source_format.read(path, options))


def _convert_to_logs(result: Experience | StepLog | Iterable[StepLog]) -> Iterable[StepLog]:
    if isinstance(result, Experience):
        return map(_convert_episode, result.episodes())
    return [result] if isinstance(result, StepLog) else result


def _convert_episode(episode: Experience) -> StepLog:
    fields = {(Role.INFO, name): values for name, values in episode.infos.items()}
    log = StepLog(fields, "next", {"action_space": episode.action_space, "key": episode.key})
    is_terminal = (np.arange(len(episode)) == len(episode) - 1) & episode.terminated[0]
    log = log.with_field(Role.OBSERVATION, episode.observations)
    log = log.with_field(Role.ACTION, episode.actions).with_field(Role.TERMINAL_STATE, is_terminal)
    return log if episode.rewards is None else log.with_field(Role.REWARD, episode.rewards)


MEDIA_OPTIONS = (*TEXT_OPTIONS, "table", "image_size")
DATASET_OPTIONS = ("observation", "timing", "image_size")
BAG_OPTIONS = ("observation", "action", "period", "image_size", "frame_id")
NPZ = Format("a recording", _read_npz, ARRAY_OPTIONS)
HDF5 = Format("an HDF5 file", array_files.read_hdf5, ARRAY_OPTIONS)
PARQUET = Format("a Parquet table", _read_parquet, ARRAY_OPTIONS, "flat")
VIDEO = Format("a video", read_video, MEDIA_OPTIONS[1:], "flat")
FORMATS_BY_SUFFIX = {
    ".npz": NPZ,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), HDF5),
    **dict.fromkeys((".parquet", ".pq"), PARQUET),
    **dict.fromkeys(VIDEO_SUFFIXES, VIDEO),
}
FORMATS_BY_SIGNATURE = {b"\x89HDF": HDF5, b"PAR1": PARQUET}


def _detect_file_format(path: Path, options: ReadOptions) -> Format:
    if is_bag(path):
        return Format("a ROS bag", read_bag, BAG_OPTIONS, "flat")
    if minari_datasets.find_minari_data(path):
        return Format(
            "a Minari dataset", minari_datasets.read_minari_directory, DATASET_OPTIONS, "flat"
        )
    if is_lerobot_dataset(path):
        return Format(
            "a LeRobot dataset", read_lerobot_dataset, (*DATASET_OPTIONS, "action"), "flat"
        )
    if path.is_dir():
        if _list_episodes(path, options):
            return Format("a directory of episodes", _read_episode_directory, tuple(vars(options)))
        return Format("a directory of images", read_image_directory, MEDIA_OPTIONS, "flat")
    suffix = path.suffix.lower()
    if suffix in FORMATS_BY_SUFFIX:
        return FORMATS_BY_SUFFIX[suffix]
    if suffix in PICKLE_SUFFIXES:
        raise FileFormatError(
            f"cannot read {path}: it is a binary pickle file, and loading one can run code; if you "
            "trust it, load it yourself and pass the object to read_experience"
        )
    if suffix in IMAGE_SUFFIXES:
        raise FileFormatError(f"cannot read {path}: it is one image; give the directory of images")
    with path.open("rb") as file:
        head = file.read(PROBE_BYTES)
    if head[:4] in FORMATS_BY_SIGNATURE:
        return FORMATS_BY_SIGNATURE[head[:4]]
    if suffix in UNSUPPORTED_SUFFIXES or (
        is_binary(head) and suffix != ".gz" and not options.encoding
    ):
        raise FileFormatError(
            f"cannot read {path}: it is a binary file in an unknown or unsupported format "
            f"(it starts with {head[:8]!r}); the supported formats are {SUPPORTED_FORMATS}"
        )
    return Format("a table", _read_text_table, TEXT_OPTIONS, "flat")


def _detect_object_format(source: Any) -> Format:
    if minari_datasets.is_minari_dataset(source):
        return Format(
            "a Minari dataset", minari_datasets.read_minari_dataset, DATASET_OPTIONS, "flat"
        )
    if buffers.is_buffer(source):
        return Format("a buffer", buffers.read_buffer, ("observation", "timing"), "time-first")
    if array_files.is_data_frame(source):
        return Format("a table", _read_data_frame, ARRAY_OPTIONS, "flat")
    if isinstance(source, Mapping):
        return Format("named arrays", array_files.read_mapping, ARRAY_OPTIONS)
    if isinstance(source, Experience):
        return Format("a recording", lambda experience, _: experience, ())
    if isinstance(source, list | tuple):
        return Format("a list of episodes", _read_episode_list, ARRAY_OPTIONS)
    raise ValueError(
        f"cannot read a recording from a {type(source).__name__}; give a path, a DataFrame, a dict "
        "of arrays, a MinariDataset or a stable-baselines3 buffer"
    )


def _list_episodes(directory: Path, options: ReadOptions) -> list[Path]:
    """Return the recordings in a directory; [] if it is itself one recording of images."""
    tables = [directory / name for name in list_tables(directory)]
    has_table = bool(tables) or options.table is not None
    if len(list_images(directory, "**/*" if has_table else "*")) > 1:  # One may be a plot.
        return []
    paths = [directory / name for name in list_entries(directory)]
    videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
    if videos and (options.table is not None or all(map(find_video_table, videos))):
        return videos
    if files := [p for p in paths if p.suffix.lower() in FORMATS_BY_SUFFIX or is_bag(p)] or tables:
        return files
    return [path for path in paths if path.is_dir() and list_entries(path)]
