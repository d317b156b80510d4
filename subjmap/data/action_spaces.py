"""Convert between members of a Gymnasium action space and the numeric rows that are recorded.

A row holds the values of the space's leaves, in order. Unlike ``gymnasium.spaces.flatten``, it
keeps a discrete value as one number, so that a row of a finite space can serve as a label.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from subjmap.arrays import Array, as_numeric_array

type Space = spaces.Space[Any]

LEAF_TYPES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
COMPOSITE_TYPES = (spaces.Dict, spaces.Tuple, spaces.OneOf)


class Column(NamedTuple):
    """The bounds and type of one value in a row. Categorical values have no order."""

    low: float
    high: float
    is_integer: bool
    is_categorical: bool


def is_flattenable(space: Space) -> bool:
    """Whether the members of ``space`` consist of a fixed count of numbers."""
    if isinstance(space, COMPOSITE_TYPES):
        return len(space) > 0 and all(map(is_flattenable, _list_subspaces(space)))
    return isinstance(space, LEAF_TYPES)


def count_members(space: Space) -> float:
    """The number of actions in ``space``; infinite if any value is continuous."""
    if isinstance(space, COMPOSITE_TYPES):
        combine: Any = sum if isinstance(space, spaces.OneOf) else prod
        return combine(map(count_members, _list_subspaces(space)))
    if not isinstance(space, LEAF_TYPES) or _is_continuous(space):
        return inf
    return prod(column.high - column.low + 1 for column in list_columns(space))


def list_columns(space: Space) -> list[Column]:
    columns = []
    for leaf in _iterate_leaves(space):
        if isinstance(leaf, spaces.Box):
            low, high = leaf.low, leaf.high
        elif isinstance(leaf, spaces.MultiBinary):
            low, high = np.zeros(leaf.shape), np.ones(leaf.shape)
        else:
            sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
            low, high = leaf.start, leaf.start + (sizes - 1)
        flags = not _is_continuous(leaf), not isinstance(leaf, spaces.Box)
        bounds = zip(np.ravel(low), np.ravel(high), strict=True)
        columns += [Column(float(lower), float(upper), *flags) for lower, upper in bounds]
    return columns


def count_columns(space: Space) -> int:
    return sum(prod(leaf.shape) for leaf in _iterate_leaves(space))


def flatten_action(space: Space, action: Any) -> Array:
    """Return a new 1-D row for ``action``, which is a member of ``space`` or already a row."""
    try:
        row = _concatenate_values(space, action)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"the action {action!r} does not have the structure of {space}") from error
    return _cast_rows(space, row)


def flatten_actions(space: Space, actions: Any) -> Array:
    """Return (n, columns) rows, or (n,) labels for a ``Discrete`` space."""
    width = count_columns(space)
    if not (isinstance(actions, np.ndarray) and actions.dtype.kind in "biuf"):
        actions = np.array([flatten_action(space, action) for action in actions])
    if actions.size != len(actions) * width:
        raise ValueError(f"each action has shape {actions.shape[1:]}; {space} has {width} value(s)")
    return _cast_rows(
        space, actions.reshape(-1 if isinstance(space, spaces.Discrete) else (-1, width))
    )


def unflatten_action(space: Space, row: Any) -> Any:
    """Return the action for a row, in the structure, shapes and dtypes of ``space``.

    Continuous values are clipped to their bounds.
    """
    row = np.ravel(row)
    if isinstance(space, COMPOSITE_TYPES):
        subspaces = _list_subspaces(space)
        offset = isinstance(space, spaces.OneOf)
        parts = np.split(row[offset:], np.cumsum([count_columns(each) for each in subspaces]))
        values = list(map(unflatten_action, subspaces, parts[:-1], strict=True))
        if isinstance(space, spaces.OneOf):
            return int(row[0]), values[int(row[0])]
        return (
            dict(zip(space, values, strict=True)) if isinstance(space, Mapping) else tuple(values)
        )
    if isinstance(space, spaces.Discrete):
        return int(row[0])
    value = row.reshape(space.shape or ())
    if isinstance(space, spaces.Box) and _is_continuous(space):
        value = np.clip(value, space.low, space.high)
    return np.array(value, space.dtype)


def convert_action(space: Space, action: Any, *, clip: bool = False) -> Any:
    """Return a copy of ``action`` that is a member of ``space``, or raise ValueError.

    With ``clip``, continuous values outside their bounds are clipped instead.
    """
    if not is_flattenable(space):
        if action in space:
            return deepcopy(action)
    else:
        row = flatten_action(space, action)
        with suppress(IndexError):  # An invalid OneOf index.
            member = unflatten_action(space, row)
            may_differ = clip and row.dtype.kind == "f"
            is_unchanged = np.allclose(flatten_action(space, member), row, rtol=1e-3, atol=1e-6)
            if member in space and (may_differ or is_unchanged):
                return member
    raise ValueError(f"the action {action!r} is not in {space}")


def serialize_space(space: Space) -> str:
    """Return JSON text for a flattenable space."""
    return json.dumps(_describe_space(space))


def deserialize_space(text: str) -> Space:
    try:
        return _build_space(json.loads(text))
    except (ValueError, TypeError, AssertionError, OverflowError, RecursionError) as error:
        raise ValueError(f"invalid action space description {text[:200]!r}") from error


def _describe_space(space: Any) -> list[Any]:
    match space:
        case spaces.Dict():
            return ["Dict", [[key, _describe_space(each)] for key, each in space.items()]]
        case spaces.Tuple() | spaces.OneOf():
            name = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return [name, [_describe_space(each) for each in space.spaces]]
        case spaces.Box():
            return ["Box", space.low.tolist(), space.high.tolist(), str(space.dtype)]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start), str(space.dtype)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist(), str(space.dtype)]
    return ["MultiBinary", np.asarray(space.n).tolist()]


def _build_space(description: Any) -> Space:
    match description:
        case ["Dict", items]:
            return spaces.Dict([(key, _build_space(each)) for key, each in items])
        case ["Tuple", items]:
            return spaces.Tuple(map(_build_space, items))
        case ["OneOf", items]:
            return spaces.OneOf(map(_build_space, items))
        case ["Box", low, high, dtype]:
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case ["Discrete", size, start, dtype]:
            return spaces.Discrete(size, start=start, dtype=dtype)
        case ["MultiDiscrete", sizes, start, dtype]:
            return spaces.MultiDiscrete(sizes, start=start, dtype=dtype)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
    raise ValueError("unknown type of space")


def _concatenate_values(space: Any, action: Any) -> Array:
    if isinstance(space, COMPOSITE_TYPES) and not _is_row(space, action):
        subspaces = _list_subspaces(space)
        if isinstance(space, spaces.OneOf):  # The index, then zeros for the inactive alternatives.
            index, value = action
            parts = [np.zeros(count_columns(each), int) for each in subspaces]
            parts[index] = _concatenate_values(subspaces[index], value)
            return np.concatenate([[index], *parts])
        values = [action[key] for key in space] if isinstance(space, spaces.Dict) else action
        return np.concatenate(list(map(_concatenate_values, subspaces, values, strict=True)))
    return as_numeric_array(action, "actions").reshape(count_columns(space)).copy()


def _is_row(space: Space, action: Any) -> bool:
    if isinstance(action, np.ndarray):
        return action.dtype.kind in "biuf"
    if isinstance(action, list | tuple):
        return len(action) == count_columns(space) and all(map(np.isscalar, action))
    return np.isscalar(action)


def _cast_rows(space: Space, rows: Array) -> Array:
    """Return floats if ``space`` has a continuous value, and integers otherwise."""
    dtypes = [leaf.dtype for leaf in _iterate_leaves(space) if _is_continuous(leaf)]
    if bool(dtypes) == (rows.dtype.kind == "f"):
        return rows
    if dtypes:
        return rows.astype(np.result_type(*dtypes))
    if not (is_integral := np.isfinite(rows) & (rows == np.round(rows))).all():
        raise ValueError(f"the action value {rows[~is_integral][0]} is not in {space}")
    return rows.astype(np.int64)


def _is_continuous(leaf: Any) -> bool:
    return bool(leaf.dtype.kind == "f")


def _list_subspaces(space: Any) -> list[Space]:
    return list(space.values() if isinstance(space, spaces.Dict) else space.spaces)


def _iterate_leaves(space: Space) -> Iterator[Any]:
    if isinstance(space, spaces.OneOf):
        yield spaces.Discrete(len(space))
    if isinstance(space, COMPOSITE_TYPES):
        for subspace in _list_subspaces(space):
            yield from _iterate_leaves(subspace)
    else:
        yield space
