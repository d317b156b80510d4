"""Read named arrays: the contents of an npz or HDF5 file, a dict, or a data frame."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from subjmap.arrays import Array, as_numeric_array
from subjmap.data.step_logs import LABEL_ROLES, Role, StepLog
from subjmap.readers.array_conversion import load_array
from subjmap.readers.columns import is_metadata_name
from subjmap.readers.errors import require_size_within_limit
from subjmap.readers.field_names import assign_roles, find_next_names
from subjmap.readers.images import read_image, resize_images, sort_naturally, stack_images
from subjmap.readers.options import ReadOptions, Selection, split_selection
from subjmap.readers.tables import TypedTable, read_sensor_table

OBSERVATION_NAMES = (
    *("observations", "observation", "obs"),
    *("images", "image", "pixels", "frames", "states", "state"),
)
ACTION_NAMES = ("actions", "action", "acts", "act")
EPISODE_GROUP = re.compile(rf"(.+/)({'|'.join(ACTION_NAMES)})(/.*)?")
MAX_INFO_ROW_SIZE = 1024  # Larger rows in a file are other cameras, and are not loaded.

type NamedArrays = Mapping[str, Any]
"""Arrays, or lazy datasets with ``shape`` and ``dtype``. Nested names are joined by slashes."""


def read_named_arrays(arrays: NamedArrays, options: ReadOptions) -> Iterator[StepLog]:
    """Yield one log, or one for each group if the episodes are stored as separate groups."""
    prefixes = {match[1] for name in arrays if (match := EPISODE_GROUP.fullmatch(name))}
    if (
        not prefixes
        or _find_default(arrays, ACTION_NAMES)
        or any(entry in arrays for entry in split_selection(options.action))
    ):
        yield _read_group(arrays, options)
    elif len(prefixes) == 1:  # Such as data/action beside meta/episode_ends.
        root = re.compile(rf"^({re.escape(prefixes.pop())}|meta/)")
        yield _read_group({root.sub("", name): values for name, values in arrays.items()}, options)
    else:
        groups: dict[str, dict[str, Any]] = {prefix: {} for prefix in sort_naturally(prefixes)}
        for name, values in arrays.items():
            for separator in re.finditer("/", name):
                groups.get(name[: separator.end()], {})[name[separator.end() :]] = values
        for group in groups.values():
            yield mark_single_episode(_read_group(group, options))


def uses_vector_columns(arrays: NamedArrays, options: ReadOptions) -> bool:
    """Whether the observations or the actions of a data frame are columns of arrays."""
    vectors = {name: v for name, v in arrays.items() if len(v.shape) > 1 or v.dtype == object}
    for selection, names in (
        (options.observation, OBSERVATION_NAMES),
        (options.action, ACTION_NAMES),
    ):
        if any(_match_names(vectors, entry) for entry in split_selection(selection)):
            return True
        if selection is None and _find_default(vectors, names):
            return True
    # An unnamed vector may be the observation, unless it has a conventional meaning.
    return options.observation is None and not all(map(is_metadata_name, vectors))


def mark_single_episode(log: StepLog) -> StepLog:
    """Label a log that was stored as one episode, so that repeated end flags do not split it."""
    if log.find(*LABEL_ROLES) or any(flags.ndim > 1 for flags in log.find(Role.DONE).values()):
        return log
    is_flat = log[Role.ACTION].ndim <= 2
    return log.with_field(Role.EPISODE_ID, np.zeros(len(log[Role.ACTION]), int)) if is_flat else log


def is_tabular(arrays: NamedArrays) -> bool:
    """Whether the arrays are scalar columns of equal length."""
    shapes = {values.shape for values in arrays.values()}
    return (
        len(shapes) == 1 and len(*shapes) == 1 and all(v.dtype != object for v in arrays.values())
    )


def select_names(arrays: NamedArrays, selection: Selection, option: str) -> list[str]:
    """Return the arrays given by names, patterns, group names or names within a group."""
    selected = []
    for entry in split_selection(selection):
        names = _match_names(arrays, entry)
        if not names:
            raise ValueError(
                f"it has no array {entry!r}; name one of {sorted(arrays)[:20]} with {option}="
            )
        selected += sort_naturally(names)
    return selected


def join_components(arrays: list[Array]) -> Array:
    """Return one array, or several side by side as a vector for each row."""
    if len(arrays) == 1:
        return arrays[0]
    return np.column_stack([values.reshape(len(values), -1) for values in arrays])


def _match_names(arrays: NamedArrays, entry: str) -> list[str]:
    patterns = entry, f"{entry}[/.]*", *(f"{group}[/.]{entry}" for group in OBSERVATION_NAMES[:3])
    matches = ([name for name in arrays if fnmatchcase(name, pattern)] for pattern in patterns)
    return [entry] if entry in arrays else next(filter(None, matches), [])


def _find_default(arrays: NamedArrays, names: tuple[str, ...]) -> list[str]:
    """Return the array that has the first of ``names``, or the members of such a group."""
    for name in names:
        if matches := [key for key in arrays if key.lower() == name]:
            return matches[:1]
        if members := [key for key in arrays if re.match(rf"{name}([/.]|_\d+$)", key)]:
            return sort_naturally(members)
    return []


def _select_observation_names(arrays: NamedArrays, selection: Selection | None) -> list[str]:
    if selection is not None:
        return select_names(arrays, selection, "observation")
    names = _find_default(arrays, OBSERVATION_NAMES)
    if not names:
        return select_names(arrays, OBSERVATION_NAMES[0], "observation")
    is_vector = len({arrays[name].shape for name in names}) == 1 and all(
        name[-1].isdigit() and len(arrays[name].shape) <= 2 for name in names
    )
    if len(names) == 1 or is_vector:
        return names
    if default := [name for name in names if name.endswith("/observation")]:
        return default
    raise ValueError(
        f"its observations have several entries; name one of {names} with observation="
    )


def _read_group(arrays: NamedArrays, options: ReadOptions) -> StepLog:
    has_observation_array = _find_default(arrays, OBSERVATION_NAMES) and options.observation is None
    if is_tabular(arrays) and not has_observation_array and options.observation not in list(arrays):
        return read_sensor_table(TypedTable({k: load_array(v) for k, v in arrays.items()}), options)
    observation_names = _select_observation_names(arrays, options.observation)
    action_names = _find_default(arrays, ACTION_NAMES) if options.action is None else []
    action_names = action_names or select_names(arrays, options.action or "actions", "action")
    next_names = find_next_names(observation_names, arrays)
    label_names = (
        [] if options.episode is None else select_names(arrays, options.episode, "episode")
    )
    selected = {*observation_names, *action_names, *next_names, *label_names}
    other_names = [
        name
        for name, values in arrays.items()
        if name not in selected
        and (isinstance(values, np.ndarray) or np.prod(values.shape[2:]) <= MAX_INFO_ROW_SIZE)
        and (values.dtype.kind in "biufUSMm" or hasattr(values, "asstr"))
    ]
    require_size_within_limit(
        sum(
            arrays[name].nbytes
            for name in (*selected, *other_names)
            if not isinstance(arrays[name], np.ndarray)
        )
    )
    observations = _load_observations(arrays, observation_names, options.image_size)
    others = {name: load_array(arrays[name]) for name in other_names}
    if label_names:
        others.pop("starts", None)
    log = StepLog(assign_roles(others, len(observations) if observations.ndim else 0))
    if label_names:
        labels = {(Role.EPISODE_ID, name): load_array(arrays[name]) for name in label_names}
        log = StepLog(log.without(Role.EPISODE_ID, Role.EPISODE_LENGTH).fields | labels)
    if next_names:
        next_observations = _load_observations(arrays, next_names, options.image_size)
        log = log.with_field(Role.NEXT_OBSERVATION, next_observations)
    components = [load_array(arrays[name]) for name in action_names]
    actions = join_components(components)
    if all(values.dtype.metadata for values in components) and actions.dtype.kind == "f":
        is_missing = np.isnan(actions).reshape(len(actions), -1).all(axis=1)
        log = log.with_field(Role.MISSING_ACTION, is_missing)
        actions = np.nan_to_num(actions).astype(np.int64)
    group, _, key = observation_names[0].partition("/")
    if len(observation_names) == 1 and group in OBSERVATION_NAMES and key.isidentifier():
        log = replace(log, attributes={"key": key})
    return log.with_field(Role.OBSERVATION, observations).with_field(Role.ACTION, actions)


def _load_observations(arrays: NamedArrays, names: list[str], image_size: int | None) -> Array:
    components = [load_array(arrays[name]) for name in names]
    if components[0].dtype == object:
        images = (read_image(io.BytesIO(data), image_size) for data in components[0])
        return stack_images(images, len(components[0]))
    observations = as_numeric_array(join_components(components), "observations")
    return observations if image_size is None else resize_images(observations, image_size)
