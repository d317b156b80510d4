"""Accumulate the events of one or more environments into an ``Experience``."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from subjmap.arrays import Array, as_numeric_array
from subjmap.collection.drivers import Driver, Event
from subjmap.data.action_spaces import COMPOSITE_TYPES, flatten_action, is_flattenable
from subjmap.data.experience import Experience


class Row(NamedTuple):
    """An observation, and the action that led to it: None at the start of an episode."""

    observation: Array
    info: dict[str, Array]
    action: Any
    reward: Any
    terminated: bool


class Recorder:
    """Each event is stored by one list append, so an interruption leaves a consistent recording."""

    def __init__(self, driver: Driver, key: str | None) -> None:
        space = driver.action_space
        self._action_space = space if is_flattenable(space) else None
        if self._action_space is None and isinstance(
            space, (*COMPOSITE_TYPES, spaces.Sequence, spaces.Graph)
        ):
            raise ValueError(
                f"actions in {space} have no fixed length; convert them with "
                "gymnasium.wrappers.TransformAction"
            )
        self._key = key
        self._rows: list[list[Row]] = [[] for _ in range(driver.env_count)]

    def copy_action(self, action: Any) -> Any:
        """The recorded form of an action, taken before the environment can modify it."""
        if self._action_space is None:
            return np.array(action)[()]
        return flatten_action(self._action_space, action)

    def append(self, event: Event, action: Any) -> Array:
        """Store an event and the copied action that caused it; return the stored observation."""
        entry = event.observation if self._key is None else event.observation[self._key]
        observation = as_numeric_array(entry, "observations").copy()
        info = {}
        for name, value in event.info.items():
            with suppress(ValueError):
                info[name] = as_numeric_array(value, name).copy()
        row = Row(observation, info, action, deepcopy(event.reward), event.terminated)
        self._rows[event.env_index].append(row)
        return observation

    def build_experience(self) -> Experience:
        """The episodes that have at least one action, by environment."""
        rows = [row for each in self._rows for row in each]
        rows = [
            row
            for row, successor in zip(rows, [*rows[1:], None], strict=False)
            if row.action is not None or (successor is not None and successor.action is not None)
        ]
        starts = [index for index, row in enumerate(rows) if row.action is None]
        steps = [row for row in rows if row.action is not None]
        return Experience(
            [row.observation for row in rows],
            np.array([row.action for row in steps]),
            starts=starts,
            infos=_stack_infos([row.info for row in rows]),
            terminated=[rows[stop - 1].terminated for stop in [*starts[1:], len(rows)]],
            rewards=_stack_rewards([row.reward for row in steps]),
            action_space=self._action_space,
            key=self._key,
        )


def _stack_infos(infos: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """The entries that have a constant shape, with NaN in rows that lack them."""
    columns = {}
    for name in dict.fromkeys(name for info in infos for name in info):
        indices = [index for index, info in enumerate(infos) if name in info]
        if len({infos[index][name].shape for index in indices}) > 1:
            continue
        columns[name] = values = np.array([infos[index][name] for index in indices])
        if len(indices) < len(infos):
            columns[name] = np.full((len(infos), *values.shape[1:]), np.nan)
            columns[name][indices] = values
    return columns


def _stack_rewards(rewards: Sequence[Any]) -> Array | None:
    """None unless every reward is one number."""
    try:
        return np.array([np.asarray(reward).item() for reward in rewards], float)
    except ValueError, TypeError:
        return None
