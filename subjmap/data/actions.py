"""Convert between the actions that users record and the vectors that stages compute with."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from subjmap.arrays import Array, as_numeric_array, require_finite
from subjmap.data.action_spaces import (
    Column,
    Space,
    deserialize_space,
    flatten_action,
    list_columns,
    unflatten_action,
)
from subjmap.serialization.schema import OPTIONAL_VECTOR, Field, saved_as

MAX_LABELS = 256
MAX_GRID_AXES = 3


def as_actions(actions: Any) -> Array:
    """Check recorded actions: labels become an (n,) array, float vectors an (n, k) array."""
    if isinstance(actions, str) or not np.iterable(actions):
        raise ValueError(f"actions must be a sequence with one entry per step, not {actions!r}")
    if isinstance(actions, np.ndarray) and actions.dtype.kind == "U" and actions.ndim == 1:
        return actions
    actions = actions if isinstance(actions, np.ndarray) else list(actions)
    if len(actions) and all(isinstance(action, str) for action in actions):
        return np.asarray(actions, dtype=str)
    if any(isinstance(action, str) for action in actions):
        raise ValueError("actions mix strings and numbers; use labels of one type")
    if any(isinstance(action, dict) for action in actions[:1]):
        raise ValueError("the actions are dicts; pass their Gymnasium space as action_space=")
    array = as_numeric_array(list(actions) if _has_object_dtype(actions) else actions, "actions")
    require_finite(array, "actions")
    if array.ndim > 2:
        raise ValueError(
            f"each action has shape {array.shape[1:]}; flatten it, or pass action_space="
        )
    if array.ndim == 1 and array.dtype.kind == "f":
        # Integers that passed through a float column are still labels.
        is_integral = np.array_equal(array, np.round(array)) and np.all(np.abs(array) < 2**53)
        return array.astype(np.int64) if is_integral else array[:, None]
    return array


def _has_object_dtype(values: Any) -> bool:
    return getattr(values, "dtype", None) == np.dtype(object)


def to_label(action: Any) -> Any:
    """Return the hashable form of a recorded action. A row of one value becomes that value."""
    values = action.tolist() if isinstance(action, np.ndarray | np.generic) else action
    if not isinstance(values, list | tuple):
        return values
    return values[0] if len(values) == 1 else tuple(values)


@saved_as(
    "action_set",
    version_1_tag="ActionSet",
    labels=tuple | None,
    low=OPTIONAL_VECTOR,
    high=OPTIONAL_VECTOR,
    space_json=Field(str | None, default=None),
)
@dataclass(frozen=True, eq=False)
class ActionSet:
    """The actions that a map knows: ``labels``, or float vectors between ``low`` and ``high``.

    Stages see every action as a vector in which its effect can be linear: a label is one-hot, and
    a continuous action is its own numbers followed by a constant 1. Within a continuous action, a
    categorical value with n > 2 categories becomes n - 1 indicators.

    Attributes:
        space_json: The serialized Gymnasium space, if known. ``encode`` then accepts its members,
            and ``decode`` returns them.
    """

    labels: tuple[Any, ...] | None = None
    low: Array | None = None
    high: Array | None = None
    space_json: str | None = None

    @classmethod
    def from_actions(cls, actions: Array, space_json: str | None = None) -> Self:
        """Describe recorded actions. Integer rows and one-hot float rows are labels too."""
        empty = cls(space_json=space_json)
        if actions.dtype.kind != "f" or _is_one_hot(actions, empty._columns):
            # In order of first use, so that renaming the labels cannot change a map.
            labels = tuple(dict.fromkeys(map(to_label, actions.tolist())))
            if len(labels) <= MAX_LABELS:
                return replace(empty, labels=labels)
            if actions.ndim == 1 or not empty._columns:
                raise ValueError(
                    f"the actions have {len(labels)} distinct labels, and the limit is "
                    f"{MAX_LABELS}; give continuous actions as float vectors"
                )
        if empty._columns:
            low, high = np.array([column[:2] for column in empty._columns]).T
            dtype = actions.dtype if actions.dtype.kind == "f" else np.dtype(float)
            actions = empty._expand_categories(np.clip(actions, low, high).astype(dtype))
        return replace(empty, low=actions.min(axis=0), high=actions.max(axis=0))

    @property
    def continuous(self) -> bool:
        return self.labels is None

    @property
    def width(self) -> int:
        """The length of an action vector."""
        return len(self.labels) if self.labels is not None else np.asarray(self.low).size + 1

    @property
    def row_width(self) -> int:
        """The number of values in a recorded continuous action."""
        return len(self._columns) or self.width - 1

    @cached_property
    def space(self) -> Space | None:
        return None if self.space_json is None else deserialize_space(self.space_json)

    def encode(self, action: Any) -> Array:
        """The vector of one action, given as ``env.step`` takes it or as a recorded row."""
        if self.space is not None and not isinstance(action, str | int | np.integer | np.ndarray):
            action = flatten_action(self.space, action)
        if self.labels is None:
            return self.encode_all(as_numeric_array(action, "continuous actions").reshape(1, -1))[0]
        return self.choices[self._get_code(np.ravel(action))]

    def encode_all(self, actions: Array) -> Array:
        """The (n, width) vectors of recorded rows, or of points between ``low`` and ``high``."""
        if self.labels is not None:
            return self.choices[[self._get_code(action) for action in actions.tolist()]]
        if actions.shape[1:] not in ((self.width - 1,), (self.row_width,)):
            raise ValueError(
                f"an action has shape {actions.shape[1:]}, "
                f"but this map's actions are vectors of length {self.row_width}"
            )
        require_finite(actions, "actions")
        if actions.shape[1] != self.width - 1:
            actions = self._expand_categories(actions)
        vectors = np.empty((len(actions), self.width))
        vectors[:, :-1], vectors[:, -1] = actions, 1
        return vectors

    def decode(self, vector: Array) -> Any:
        """The action, as ``env.step`` takes it, that is nearest to a vector."""
        if self.labels is not None:
            label = self.labels[int(np.argmax(vector))]
            row = np.array(label) if isinstance(label, tuple) else label
        else:
            row = self._decode_row(vector[:-1])
        return row if self.space is None else unflatten_action(self.space, row)

    @cached_property
    def choices(self) -> Array:
        """Vectors for a search to try: every label, or a coarse grid over the recorded range."""
        if self.labels is not None:
            choices = np.eye(self.width)
        else:
            size = self.width - 1
            if size <= MAX_GRID_AXES:
                fractions = np.indices((3,) * size).reshape(size, -1).T / 2
            else:  # A full grid has 3^size points: vary one axis at a time.
                fractions = 0.5 + np.vstack([np.eye(size), -np.eye(size)]) / 2
            grid = (1 - fractions) * np.asarray(self.low) + fractions * np.asarray(self.high)
            if any(column.is_integer for column in self._columns):
                grid = np.array([self._decode_row(point) for point in grid])
            choices = self.encode_all(np.unique(grid, axis=0))
        choices.flags.writeable = False
        return choices

    @cached_property
    def _columns(self) -> list[Column]:
        return [] if self.space is None else list_columns(self.space)

    def _expand_categories(self, rows: Array) -> Array:
        parts = []
        for column, values in zip(self._columns, rows.T[..., None], strict=True):
            count = _count_indicators(column)
            parts.append(values == column.low + 1 + np.arange(count) if count else values)
        return np.hstack(parts).astype(np.result_type(rows, np.float32))

    def _decode_row(self, point: Array) -> Array:
        point = np.clip(point, self.low, self.high).astype(np.asarray(self.low).dtype)
        if self.space is None or not any(column.is_integer for column in self._columns):
            return point
        values, index = [], 0
        for column in self._columns:
            if count := _count_indicators(column):
                indicators = point[index : index + count]
                values.append(column.low + np.argmax([1 - indicators.sum(), *indicators]))
            else:
                values.append(np.round(point[index]) if column.is_integer else point[index])
            index += count or 1
        # The round trip clears the values of a OneOf's inactive alternatives.
        return flatten_action(self.space, unflatten_action(self.space, values)).astype(float)

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {to_label(label): code for code, label in enumerate(self.labels or ())}

    def _get_code(self, action: Any) -> int:
        label = to_label(action)
        try:
            return self._codes[label]
        except KeyError, TypeError:
            raise ValueError(
                f"unknown action {label!r}; the map was fitted with {list(self._codes)}"
            ) from None


def _count_indicators(column: Column) -> int:
    """The number of indicator columns that replace ``column``; 0 if it is used as a number."""
    count = column.high - column.low if column.is_categorical else 0
    return int(count) if 1 < count < MAX_LABELS else 0


def _is_one_hot(actions: Array, columns: list[Column]) -> bool:
    """Whether float rows are indicators, between which interpolation has no meaning."""
    if any(column.low < 0 for column in columns):  # Unit steps along the axes of a signed Box.
        return False
    return actions.size > len(actions) and bool(np.all((actions == 0) | (actions == 1)))
