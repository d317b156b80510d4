"""Convert an environment's actions to a map's, and its other observations for a learner."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from subjmap.data.action_spaces import (
    Space,
    convert_action,
    count_columns,
    count_members,
    flatten_action,
    is_flattenable,
)
from subjmap.data.actions import ActionSet, to_label

type ActionLabels = Mapping[Any, Any] | Sequence[Any] | Callable[[Any], Any]

MIN_CNN_IMAGE_PIXELS = 36


class ActionTranslator:
    """Gives, for an action in ``space``, the environment's action and a copy for the map.

    ``space`` is the environment's own if the map knows all of it and it counts from 0. Otherwise
    it numbers, from 0 and in order, the actions that the map knows.
    """

    def __init__(self, space: Space, known: ActionSet, labels: ActionLabels | None) -> None:
        self.space = self._env_space = space
        self._function = labels if callable(labels) else None
        self._table: dict[Any, Any] | None = None
        self._choices: list[Any] | None = None
        choices: list[Any] = []
        if callable(labels):
            choices = _list_members(space) if isinstance(space, spaces.Discrete) else []
        elif known.labels is not None:
            self._table = _build_label_table(space, known.labels, labels)
            choices = [convert_action(space, key) for key in sorted(self._table)]
        elif (
            labels is not None
            or not is_flattenable(space)
            or count_columns(space) != known.row_width
        ):
            raise ValueError(
                f"the map's actions are vectors of length {known.row_width}, and the "
                f"environment's are {space}; pass a function that converts them as actions="
            )
        for action in choices:
            known.encode(self._get_map_action(action))
        if choices and (len(choices) < count_members(space) or np.any(getattr(space, "start", 0))):
            self.space, self._choices = spaces.Discrete(len(choices)), choices
        self._is_plain_box = labels is None and self._table is None
        self._converted_indices: dict[int, tuple[Any, Any]] = {}
        if isinstance(space, spaces.Discrete) and self._table is not None:
            self._converted_indices = {i: self._convert_action(i) for i in range(len(choices))}

    def __call__(self, action: Any) -> tuple[Any, Any]:
        # The general conversion costs a quarter of a wrapper step, so the usual inputs bypass it.
        space = self.space
        if isinstance(action, int | np.integer) and action in self._converted_indices:
            return self._converted_indices[int(action)]
        if self._is_plain_box and isinstance(space, spaces.Box) and _is_finite_array(action, space):
            action = np.minimum(np.maximum(action, space.low), space.high)
            return action, action.flatten()
        return self._convert_action(action)

    def _convert_action(self, action: Any) -> tuple[Any, Any]:
        action = convert_action(self.space, action, clip=True)
        if self._choices is not None:
            action = deepcopy(self._choices[action])
        return action, self._get_map_action(action)

    def _get_map_action(self, action: Any) -> Any:
        if self._function is not None:
            return self._function(deepcopy(action))
        if self._table is None:
            return flatten_action(self._env_space, action)
        return self._table[_compute_key(self._env_space, action)]


def _is_finite_array(action: Any, space: spaces.Box) -> bool:
    """Whether ``action`` has the shape and floating-point dtype of ``space``, and no NaN or inf."""
    return (
        isinstance(action, np.ndarray)
        and (action.shape, action.dtype, action.dtype.kind) == (space.shape, space.dtype, "f")
        and bool(np.isfinite(action).all())
    )


def _build_label_table(space: Space, known: Sequence[Any], labels: Any) -> dict[Any, Any]:
    """The map's label for each usable action of the environment."""
    members = _list_members(space) if isinstance(space, spaces.Discrete) else []
    one_hot_labels = (
        [tuple(row) for row in np.eye(len(members)).tolist()]
        if np.size(known[0]) == len(members) > 1
        else []
    )
    if labels is None and set(known) <= set(one_hot_labels):
        pairs = [(members[one_hot_labels.index(label)], label) for label in known]
    elif labels is None:
        pairs = [(label, label) for label in known]
    elif isinstance(labels, Mapping):
        pairs = [(_restore_json_key(space, action), label) for action, label in labels.items()]
    elif len(labels) == len(members):
        pairs = list(zip(members, labels, strict=True))
    else:
        raise ValueError(f"actions={labels!r} must list one label for each action in {space}")
    # Integer labels are not values of a continuous action, even where they are within its bounds.
    is_ambiguous = (
        labels is None
        and isinstance(space, spaces.Box)
        and space.dtype.kind == "f"
        and np.asarray(known).dtype.kind != "f"
    )
    with suppress(ValueError):
        if pairs and not is_ambiguous:
            return {
                _compute_key(space, convert_action(space, action)): label for action, label in pairs
            }
    raise ValueError(
        f"{[action for action, _ in pairs]} are not all actions of the environment's {space}; pass "
        f"actions={{environment's action: map's label}}, with labels from {list(known)}"
    )


def _restore_json_key(space: Space, key: Any) -> Any:
    """JSON, as in ``EnvSpec.to_json``, converts the integer keys of a dict to strings."""
    if isinstance(key, str) and is_flattenable(space):
        with suppress(ValueError):
            return json.loads(key)
    return key


def _list_members(space: spaces.Discrete) -> list[int]:
    return list(range(space.start, space.start + space.n))


def _compute_key(space: Space, action: Any) -> Any:
    return to_label(flatten_action(space, action) if is_flattenable(space) else action)


class Entry(NamedTuple):
    """A numeric leaf of a nested observation, in a form that stable-baselines3 accepts."""

    path: tuple[Any, ...]
    source: spaces.Space[Any]
    space: spaces.Space[Any]

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path)).replace(".", "_")  # torch forbids dots in names

    def read(self, observation: Any) -> Any:
        for part in self.path:
            observation = observation[part]
        if self.space is self.source:
            return np.array(observation, self.space.dtype)[()]
        return np.array(spaces.flatten(self.source, observation), np.float32)


def iterate_numeric_entries(space: spaces.Space[Any], path: tuple[Any, ...]) -> Iterator[Entry]:
    """The leaves of a space. Text, graphs and sequences are left out."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for name, part in parts:
            yield from iterate_numeric_entries(part, (*path, name))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield Entry(path, space, space if _is_supported_by_sb3(space) else _flatten_space(space))


def _is_supported_by_sb3(space: Any) -> bool:
    if len(space.shape) == 3 and space.dtype == np.uint8 and isinstance(space, spaces.Box):
        full_range = (space.low == 0).all() and (space.high == 255).all()
        return bool(full_range and sorted(space.shape)[1] >= MIN_CNN_IMAGE_PIXELS)
    flat = isinstance(space, spaces.Discrete) or len(space.shape) == 1
    return flat and not np.any(getattr(space, "start", 0))


def _flatten_space(space: Any) -> spaces.Box:
    flat: Any = spaces.flatten_space(space)
    return spaces.Box(flat.low.astype(np.float32), flat.high.astype(np.float32))
