"""Read and write Minari datasets."""

import tempfile
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from subjmap.arrays import Array
from subjmap.data.action_spaces import is_flattenable, unflatten_action
from subjmap.data.experience import DEFAULT_KEY, Experience
from subjmap.data.step_logs import Role, StepLog
from subjmap.readers.array_conversion import flatten_tree
from subjmap.readers.array_files import list_hdf5_datasets
from subjmap.readers.errors import require_extra, require_size_within_limit
from subjmap.readers.images import resize_images
from subjmap.readers.options import ReadOptions

# Minari has one per action; in infos, each is on the row of the observation that follows it.
OUTCOME_FIELDS = {"reward": "rewards", "terminated": "terminations", "truncated": "truncations"}
HDF5_FILE_NAME = "main_data.hdf5"


def find_minari_data(path: Path) -> Path | None:
    """Return the ``data`` directory, given the dataset, that directory or its HDF5 file."""
    directory = path.parent if path.name == HDF5_FILE_NAME else path
    directory = (
        directory
        if directory.name == "data" and not (directory / "data").is_dir()
        else directory / "data"
    )
    return directory if (directory / "metadata.json").is_file() else None


def is_minari_dataset(source: Any) -> bool:
    return hasattr(source, "storage") and hasattr(source, "episode_indices")


def read_minari_directory(path: Path, options: ReadOptions) -> Iterator[StepLog]:
    require_extra("minari", "minari")
    from minari.dataset.minari_storage import MinariStorage

    directory = find_minari_data(path) or path
    metadata = MinariStorage.read_raw_metadata(directory)
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ValueError(
            "its metadata.json lacks the observation and action spaces, and finding them would run "
            "the code that it names; if you trust it, pass minari.load_dataset(...) instead"
        )
    if (directory / HDF5_FILE_NAME).exists():
        import h5py

        with h5py.File(directory / HDF5_FILE_NAME) as file:
            require_size_within_limit(sum(d.nbytes for d in list_hdf5_datasets(file).values()))
    storage = MinariStorage.read(directory)
    return _read_episodes(storage, range(storage.total_episodes), options)


def read_minari_dataset(dataset: Any, options: ReadOptions) -> Iterator[StepLog]:
    """Read the episodes of a ``MinariDataset``, which may be a filtered one."""
    return _read_episodes(dataset.storage, dataset.episode_indices, options)


def write_minari(experience: Experience, path: str | PathLike[str]) -> None:
    """Write a new, uncompressed dataset in the directory ``path``, named like ``walk-v0``."""
    require_extra("minari", "minari")
    import minari
    from minari.dataset.minari_storage import MinariStorage

    path = validate_minari_path(path)
    episodes = experience.episodes()
    if min(map(len, episodes)) < 2:
        raise ValueError("Minari cannot hold an episode without actions; omit such episodes")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".subjmap-") as temporary_directory:
        staged_path = Path(temporary_directory, path.name)
        staged_path.mkdir()
        space = _infer_action_space(experience)
        storage = MinariStorage.new(
            staged_path / "data", _infer_box(experience.observations), space, jpeg_encoding=False
        )
        storage.update_metadata({"dataset_id": path.name, "minari_version": minari.__version__})
        storage.update_episodes(_build_buffer(episode, space) for episode in episodes)
        staged_path.rename(path)


def validate_minari_path(path: str | PathLike[str]) -> Path:
    """Return the absolute path of a new dataset. Minari misplaces files under a relative one."""
    require_extra("minari", "minari")
    from minari.dataset.minari_dataset import parse_dataset_id

    absolute_path = Path(path).expanduser().absolute()
    try:
        parse_dataset_id(absolute_path.name)
    except ValueError, TypeError:
        raise ValueError(
            f"Minari datasets are named like walk-v0, not {absolute_path.name!r}"
        ) from None
    if absolute_path.exists():
        raise FileExistsError(f"{path} exists; remove it, or choose another version number")
    return absolute_path


def _read_episodes(storage: Any, indices: Any, options: ReadOptions) -> Iterator[StepLog]:
    space = storage.action_space
    for episode in storage.get_episodes(indices):
        observations, key = _select_observations(episode["observations"], options.observation)
        if options.image_size is not None:
            observations = resize_images(observations, options.image_size)
        infos = {name: np.insert(episode[field], 0, 0) for name, field in OUTCOME_FIELDS.items()}
        for name, values in flatten_tree(episode["infos"] or {}).items():
            values = np.asarray(values)
            if values.shape[:1] == (len(observations),) and values.dtype.kind in "biuf":
                infos[name] = values
        actions = _join_action_leaves(space, episode["actions"])
        is_last = np.arange(len(actions)) == len(actions) - 1  # Earlier flags reset nothing.
        fields = {
            (Role.OBSERVATION, "observations"): observations,
            (Role.ACTION, "actions"): actions,
            (Role.REWARD, "rewards"): np.asarray(episode["rewards"]),
            (Role.TERMINATED, "terminations"): is_last * episode["terminations"],
            (Role.TRUNCATED, "truncations"): is_last * episode["truncations"],
            **{(Role.INFO, name): values for name, values in infos.items()},
        }
        attributes = {"action_space": space if is_flattenable(space) else None, "key": key}
        yield StepLog(fields, "next", attributes)


def _select_observations(observations: Any, selection: Any) -> tuple[Array, str | None]:
    """Return the (T + 1, ...) observations, and their key if they are an entry of a Dict."""
    entries = {name: np.asarray(values) for name, values in flatten_tree(observations).items()}
    if selection is None and not isinstance(observations, Mapping):
        if not isinstance(observations, tuple):
            return entries[""], None
        if len({values.shape for values in entries.values()}) == 1:  # as `collect` stacks a Tuple
            return np.stack(list(entries.values()), axis=1), None
    default = next(iter(entries)) if len(entries) == 1 else DEFAULT_KEY
    name = default if selection is None else str(selection)
    if name not in entries:
        raise ValueError(
            f"observation= must name an entry of its Dict or Tuple, one of {list(entries)}"
            if "" not in entries
            else "observation= requires Dict or Tuple observations; omit it"
        )
    is_key = isinstance(observations, Mapping) and name in observations
    return entries[name], name if is_key else None


def _join_action_leaves(space: Any, actions: Any) -> Array:
    """Minari stores one array for each leaf of a nested space. Join them in the space's order."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return np.asarray(actions)
    keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    leaves = (_join_action_leaves(space[key], actions[key]) for key in keys)
    return np.column_stack([values.reshape(len(values), -1) for values in leaves])


def _split_action_leaves(space: Any, members: list[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _split_action_leaves(space[key], [m[key] for m in members]) for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(
            map(_split_action_leaves, space, map(list, zip(*members, strict=True)), strict=True)
        )
    return np.array(members, space.dtype)


def _build_buffer(episode: Experience, space: spaces.Space[Any]) -> Any:
    from minari.data_collector import EpisodeBuffer

    actions = episode.actions.tolist() if isinstance(space, spaces.Text) else episode.actions
    if isinstance(space, spaces.Dict | spaces.Tuple):
        actions = _split_action_leaves(space, [unflatten_action(space, row) for row in actions])
    elif not isinstance(space, spaces.Text):
        actions = actions.reshape(-1, *space.shape or ()).astype(space.dtype)
    # Files saved by version 0.1 have the outcomes of a Minari dataset in infos only.
    stored = {
        name: episode.infos[name][1:]
        for name in OUTCOME_FIELDS
        if name in episode.infos and episode.infos[name].ndim == 1
    }
    is_last = np.arange(len(episode.actions)) == len(episode.actions) - 1
    terminations = is_last & (episode.terminated[0] | (stored.get("terminated", 0) > 0))
    truncations = is_last & (~terminations | (stored.get("truncated", 0) > 0))
    rewards = stored.get("reward", 0.0 * is_last) if episode.rewards is None else episode.rewards
    return EpisodeBuffer(
        observations=episode.observations,
        actions=actions,
        rewards=rewards,
        terminations=terminations,
        truncations=truncations,
        infos=episode.infos,
    )


def _infer_box(values: Array) -> spaces.Space[Any]:
    if values.dtype.kind == "b":
        return spaces.MultiBinary(values.shape[1:])
    low, high = (0, 255) if values.dtype == np.uint8 else (values.min(), values.max())
    return spaces.Box(low, high, values.shape[1:], values.dtype.type)


def _infer_action_space(experience: Experience) -> spaces.Space[Any]:
    from minari.serialization import serialize_space

    actions = experience.actions
    if experience.action_space is not None:
        try:
            serialize_space(experience.action_space)
        except NotImplementedError:
            pass  # Minari has no OneOf, so the flat rows are stored.
        else:
            return experience.action_space
    if actions.dtype.kind == "U":
        labels = set(actions.tolist())
        characters = "".join(sorted(set("".join(labels))))
        return spaces.Text(max(map(len, labels)), min_length=0, charset=characters)
    if actions.dtype.kind in "iu" and actions.ndim == 1:
        start = min(0, int(actions.min()))
        return spaces.Discrete(int(actions.max()) - start + 1, start=start)
    return _infer_box(actions)
