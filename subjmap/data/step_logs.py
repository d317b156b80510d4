"""The form to which every reader reduces its format: named arrays, each with a role."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Self

import numpy as np

from subjmap.arrays import Array


class Role(Enum):
    OBSERVATION = auto()
    NEXT_OBSERVATION = auto()
    ACTION = auto()
    MISSING_ACTION = auto()
    REWARD = auto()
    ENV_ID = auto()  # Rows of different environments may be interleaved.
    EPISODE_ID = auto()
    EPISODE_LENGTH = auto()  # One value per episode, not per row.
    VALID = auto()  # False on padding rows.
    COUNTER = auto()
    CLOCK = auto()
    FIRST = auto()
    TERMINATED = auto()  # The row's action reached a terminal state.
    TRUNCATED = auto()
    DONE = auto()  # The episode ended, for either reason.
    TERMINAL_STATE = auto()  # The row's observation is a terminal state.
    LINE = auto()  # The row's line in a text file, for messages.
    INFO = auto()


END_ROLES = (Role.TERMINATED, Role.TRUNCATED, Role.DONE, Role.TERMINAL_STATE)
FLAG_ROLES = (*END_ROLES, Role.FIRST, Role.VALID)
LABEL_ROLES = (Role.ENV_ID, Role.EPISODE_ID)
SCALAR_ROLES = (*FLAG_ROLES, *LABEL_ROLES, Role.COUNTER, Role.CLOCK, Role.REWARD)


@dataclass(frozen=True, eq=False)
class StepLog:
    """A recording as its file stores it, before its axes, order and episodes are resolved.

    Attributes:
        fields: Arrays by role and by their name in the file.
        timing: "next" or "previous" if the format or the layout defines it.
        attributes: Further arguments of ``Experience``: ``action_space`` and ``key``.
        column_names: The names of a table's sensor and action columns, in the order read.
    """

    fields: dict[tuple[Role, str], Array]
    timing: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    column_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))

    def __getitem__(self, role: Role) -> Array:
        return next(iter(self.find(role).values()))

    def __contains__(self, role: Role) -> bool:
        return bool(self.find(role))

    def find(self, *roles: Role) -> dict[str, Array]:
        """Return the arrays that have one of ``roles``, by name and in the order of ``roles``."""
        return {
            name: values
            for role in roles
            for (field_role, name), values in self.fields.items()
            if field_role is role
        }

    def combine_flags(self, *roles: Role) -> Array:
        """Return the logical OR of the flags that have one of ``roles``. NaN is false."""
        combined = np.zeros(len(self), bool)
        for (role, _), flags in self.fields.items():
            if role in roles:
                combined |= flags > 0
        return combined

    def with_field(self, role: Role, values: Array) -> Self:
        """Return a log in which ``values`` replaces every array of ``role``."""
        return replace(self, fields=self.without(role).fields | {(role, role.name.lower()): values})

    def without(self, *roles: Role) -> Self:
        return self.filter(lambda role, _: role not in roles)

    def filter(self, predicate: Callable[[Role, Array], bool]) -> Self:
        fields = {key: values for key, values in self.fields.items() if predicate(key[0], values)}
        return replace(self, fields=fields)

    def map(self, function: Callable[[Role, Array], Array]) -> Self:
        fields = {key: function(key[0], values) for key, values in self.fields.items()}
        return replace(self, fields=fields)

    def take(self, rows: Array) -> Self:
        """Return the given rows. Taking all rows in order copies nothing."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return self.map(lambda _, values: values[rows])

    def describe_row(self, row: int) -> str:
        return f"line {self[Role.LINE][row]}" if Role.LINE in self else f"step {row}"

    @classmethod
    def concatenate(cls, logs: Sequence[Self]) -> Self:
        """Join logs, keeping the fields that all of them have with one shape."""
        if len(logs) == 1:
            return logs[0]
        for role in (Role.OBSERVATION, Role.ACTION):
            layouts = {(log[role].shape[1:], log[role].dtype.kind == "U") for log in logs}
            if len(layouts) > 1:
                raise ValueError(
                    f"the episodes' {role.name.lower()}s differ in shape or type: "
                    f"{sorted({f'{log[role].shape[1:]} {log[role].dtype}' for log in logs})}"
                )
        fields = {
            key: np.concatenate([log.fields[key] for log in logs])
            for key, values in logs[0].fields.items()
            if all(
                key in log.fields and log.fields[key].shape[1:] == values.shape[1:] for log in logs
            )
        }
        timings = {log.timing for log in logs}
        return cls(fields, timings.pop() if len(timings) == 1 else None, logs[0].attributes)


def insert_blank_rows(values: Array, indices: Array, axis: int = 0) -> Array:
    """Insert zeros, or empty strings, before ``indices``."""
    return np.insert(values, indices, np.zeros((), values.dtype), axis=axis)


def measure_distances(first: Array, second: Array) -> Array:
    """Return the Euclidean distance between corresponding rows."""
    pairs = zip(first, second, strict=True)
    return np.array([np.linalg.norm(np.subtract(a, b, dtype=float).ravel()) for a, b in pairs])
