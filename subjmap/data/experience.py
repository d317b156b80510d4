"""A recording of observations and the actions between them."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from subjmap.arrays import Array, as_numeric_array, require_finite
from subjmap.data.action_spaces import (
    Space,
    deserialize_space,
    flatten_actions,
    is_flattenable,
    serialize_space,
)
from subjmap.data.actions import as_actions
from subjmap.data.episodes import resolve_episodes
from subjmap.data.step_logs import Role, StepLog
from subjmap.data.transitions import Transitions
from subjmap.serialization.npz import write_arrays

FIELD_PREFIX = "experience/"  # Separates saved fields from a user's per-step arrays.
OPTIONAL_FIELDS = ("terminated", "rewards", "action_space", "key")
DEFAULT_KEY = "observation"


class Experience:
    """One or more episodes. An episode of n actions holds n + 1 observations.

    Args:
        observations: (T, ...) numbers of any dtype and unit. A memory map is not copied.
        actions: Labels (integers or strings) or float vectors: T - 1 for one episode, and one
            fewer for each further episode.
        starts: The first row of each episode.
        infos: Arrays with one row per observation, such as true poses. They serve scoring, and
            never reach a map.
        terminated: One flag per episode: whether its last observation is a terminal state, and
            not the result of a time limit or an interruption. All false by default.
        rewards: One per action. They are kept for export, and never reach a map.
        action_space: The Gymnasium space of the actions, which may then be any of its members.
            They are stored as flat rows, and a map returns actions in this space.
        key: The entry of the environment's Dict observations that was recorded. A map then
            accepts the whole Dict.
    """

    def __init__(
        self,
        observations: Any,
        actions: Any,
        *,
        starts: ArrayLike = (0,),
        infos: Mapping[str, ArrayLike] | None = None,
        terminated: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        action_space: Space | None = None,
        key: str | None = None,
    ) -> None:
        self.observations = as_numeric_array(observations, "observations")
        if self.observations.ndim == 0 or self.observations.size == 0:
            raise ValueError(f"observations of shape {self.observations.shape} hold no steps")
        require_finite(self.observations, "observations")
        self.starts = _validate_starts(starts, len(self))
        if action_space is not None:
            if not is_flattenable(action_space):
                raise ValueError(
                    f"action_space must hold a fixed count of numbers, not {action_space}"
                )
            actions = flatten_actions(action_space, actions)
        self.actions = as_actions(actions)
        self.action_space, self.key = action_space, key
        expected = len(self) - len(self.starts)
        if len(self.actions) != expected:
            raise ValueError(
                f"{len(self)} observations in {len(self.starts)} episode(s) need {expected} "
                f"actions, not {len(self.actions)}: each action lies between two observations"
            )
        self.terminated = np.zeros(len(self.starts), bool)
        if terminated is not None:
            self.terminated = _as_column(terminated, "terminated", len(self.starts), "episode") != 0
        self.rewards = (
            None if rewards is None else _as_column(rewards, "rewards", expected, "action")
        )
        self.infos = {
            name: as_numeric_array(values, f"infos[{name!r}]")
            for name, values in (infos or {}).items()
        }
        for name, values in self.infos.items():
            if values.shape[:1] != (len(self),):
                raise ValueError(
                    f"infos[{name!r}] has shape {values.shape}; "
                    f"it needs one row for each of the {len(self)} observations"
                )

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any,
        *,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        next_observations: Any = None,
        infos: Mapping[str, ArrayLike] | None = None,
        action_space: Space | None = None,
        layout: str | None = None,
    ) -> Self:
        """Build episodes from arrays of equal length, as a Gymnasium loop records them.

        Row t holds an observation, the action taken there, and what ``env.step`` returned for it.
        Without ``next_observations``, each episode's last action has no recorded result, so it is
        dropped and the episode is not marked as terminated.

        Args:
            layout: For arrays with two leading axes, "batch-first" (episodes, steps, ...) or
                "time-first" (steps, environments, ...). By default it is inferred.
        """
        if action_space is not None and not isinstance(actions, np.ndarray):
            actions = flatten_actions(action_space, actions)
        is_numeric = isinstance(actions, np.ndarray) and actions.dtype.kind in "biuf"
        fields = {(Role.ACTION, "actions"): actions if is_numeric else _stack_actions(actions)}
        arrays = {
            (Role.OBSERVATION, "observations"): observations,
            (Role.NEXT_OBSERVATION, "next_observations"): next_observations,
            (Role.TERMINATED, "terminated"): terminated,
            (Role.TRUNCATED, "truncated"): truncated,
            (Role.REWARD, "rewards"): rewards,
            **{(Role.INFO, name): values for name, values in (infos or {}).items()},
        }
        for (role, name), values in arrays.items():
            if values is not None:
                fields[role, name] = as_numeric_array(values, name)
        row_counts = {name: values.shape[:1] for (_, name), values in fields.items()}
        for name, count in row_counts.items():
            if count not in (row_counts["observations"], row_counts["actions"]):
                raise ValueError(
                    f"{name} must have one row per step; the row counts are {row_counts}"
                )
        log = StepLog(fields, "next", {"action_space": action_space})
        return cls(**resolve_episodes([log], layout=layout))

    @classmethod
    def concatenate(cls, parts: Iterable[Experience]) -> Self:
        """Join recordings as separate episodes, keeping the infos and rewards that all have."""
        parts = list(parts)
        if not parts:
            raise ValueError("there is no experience to concatenate")
        shapes = {part.observations.shape[1:] for part in parts}
        if len(shapes) > 1:
            raise ValueError(f"observations of shapes {sorted(shapes)} cannot be concatenated")
        actions = [part.actions for part in parts if len(part.actions)]
        kinds = {
            (each.dtype.kind in "U", each.dtype.kind in "f", each.shape[1:]) for each in actions
        }
        if len(kinds) > 1:
            raise ValueError(
                "the parts' actions are of different kinds (integer labels, string labels or "
                "vectors of some length); record them all the same way"
            )
        offsets = np.cumsum([0] + [len(part) for part in parts[:-1]])
        rewards = [part.rewards for part in parts if part.rewards is not None]
        return cls(
            np.concatenate([part.observations for part in parts]),
            np.concatenate(actions) if actions else [],
            starts=np.concatenate([p.starts + at for p, at in zip(parts, offsets, strict=True)]),
            infos={
                name: np.concatenate([part.infos[name] for part in parts])
                for name in parts[0].infos
                if all(name in part.infos for part in parts)
            },
            terminated=np.concatenate([part.terminated for part in parts]),
            rewards=np.concatenate(rewards) if len(rewards) == len(parts) else None,
            action_space=_find_common_value([part.action_space for part in parts]),
            key=_find_common_value([part.key for part in parts]),
        )

    @property
    def transitions(self) -> Transitions:
        return Transitions(
            self.actions, self.starts, self.terminated, self._serialize_action_space(), self.key
        )

    def episodes(self) -> list[Self]:
        return [self[start:stop] for start, stop in pairwise([*self.starts, len(self)])]

    def save(self, path: str | PathLike[str]) -> None:
        """Write an npz file, atomically, for ``read_experience``."""
        arrays = {f"infos/{name}": values for name, values in self.infos.items()}
        arrays |= {"observations": self.observations, "actions": self.actions}
        values = self.terminated, self.rewards, self._serialize_action_space(), self.key
        arrays |= {
            FIELD_PREFIX + name: np.asarray(value)
            for name, value in zip(OPTIONAL_FIELDS, values, strict=True)
            if value is not None
        }
        write_arrays(path, arrays | {"starts": self.starts})

    def _serialize_action_space(self) -> str | None:
        return None if self.action_space is None else serialize_space(self.action_space)

    def __len__(self) -> int:
        return len(self.observations)

    def __getitem__(self, rows: slice) -> Self:
        """The given observations, with the actions between them."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise ValueError(f"take consecutive steps, as in experience[:100], not {rows!r}")
        start, stop, _ = rows.indices(len(self))
        first, after = np.searchsorted(self.starts, [start, stop - 1], side="right")
        action_rows = slice(start - first + 1, stop - after)
        terminated = self.terminated[first - 1 : after].copy()
        if stop < len(self) and stop not in self.starts:  # The last episode is cut short.
            terminated[-1:] = False
        return type(self)(
            self.observations[start:stop],
            self.actions[action_rows],
            starts=[0, *(self.starts[first:after] - start)],
            infos={name: values[start:stop] for name, values in self.infos.items()},
            terminated=terminated,
            rewards=None if self.rewards is None else self.rewards[action_rows],
            action_space=self.action_space,
            key=self.key,
        )

    def __repr__(self) -> str:
        return (
            f"Experience({len(self)} observations of shape {self.observations.shape[1:]}, "
            f"{len(self.actions)} actions, {len(self.starts)} episode(s))"
        )


def pop_saved_fields(arrays: dict[str, Array]) -> dict[str, Any]:
    """Remove the optional fields that ``Experience.save`` wrote, as constructor arguments."""
    names = [name for name in OPTIONAL_FIELDS if FIELD_PREFIX + name in arrays]
    fields: dict[str, Any] = {name: arrays.pop(FIELD_PREFIX + name) for name in names}
    if "action_space" in fields:
        fields["action_space"] = deserialize_space(str(fields["action_space"]))
    if "key" in fields:
        fields["key"] = str(fields["key"])
    return fields


def select_entries(observations: Any, key: str | None) -> Any:
    """Select entry ``key`` from a Dict of batches or a sequence of Dicts. Arrays are unchanged."""
    key = DEFAULT_KEY if key is None else key

    def select_entry(observation: Any) -> Any:
        if not isinstance(observation, Mapping):
            return observation
        if key not in observation:
            raise ValueError(
                f"the observation has the entries {list(observation)}, and the map expects "
                f"{key!r}; pass the entry that the map was fitted to"
            )
        return observation[key]

    is_object_array = isinstance(observations, np.ndarray) and observations.dtype.hasobject
    if is_object_array or isinstance(observations, list | tuple):
        return [select_entry(observation) for observation in observations]
    return select_entry(observations)


def _find_common_value(values: list[Any]) -> Any:
    """The value on which all entries other than None agree, or None."""
    known = [value for value in values if value is not None]
    return known[0] if known and all(value == known[0] for value in known) else None


def _stack_actions(actions: Any) -> Array:
    """Convert a list of actions, or of lists of actions for several environments, to an array."""
    if np.iterable(actions) and not isinstance(actions, str) and np.ndim(next(iter(actions), 0)):
        return as_numeric_array(list(actions), "actions")
    return as_actions(actions)


def _as_column(values: ArrayLike, name: str, count: int, unit: str) -> Array:
    array = as_numeric_array(values, name)
    if array.shape != (count,):
        raise ValueError(f"{name} has shape {array.shape}; expected ({count},), one per {unit}")
    return array


def _validate_starts(starts: ArrayLike, rows: int) -> Array:
    array = np.asarray(starts)
    if array.ndim == 1 and array.size and array.dtype.kind in "iu":
        array = array.astype(np.int64)
        if array[0] == 0 and array[-1] < rows and np.all(np.diff(array) > 0):
            return array
    raise ValueError(f"starts must be increasing row indices from 0 and below {rows}, not {array}")
