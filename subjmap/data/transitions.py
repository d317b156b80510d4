"""What stages may know of an experience besides its observations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subjmap.arrays import Array
from subjmap.data.actions import ActionSet
from subjmap.serialization.schema import ARRAY, VECTOR, Field, saved_as


@saved_as(
    "transitions",
    version_1_tag="Transitions",
    actions=ARRAY,
    starts=VECTOR,
    terminated=Field(np.ndarray | None, 1, default=None),
    action_space_json=Field(str | None, default=None),
    observation_key=Field(str | None, default=None),
)
@dataclass(frozen=True, eq=False)
class Transitions:
    """Actions and episode boundaries. Transition i leads from row ``source[i]`` to the next row.

    Attributes:
        actions: The n recorded actions, in time order.
        starts: The first row of each episode.
        terminated: For each episode, whether it ended in a terminal state; None if unknown.
        action_space_json: The serialized action space of the environment; None if unknown.
        observation_key: The entry of its Dict observations that was recorded, if any.
    """

    actions: Array
    starts: Array
    terminated: Array | None = None
    action_space_json: str | None = None
    observation_key: str | None = None

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def rows(self) -> int:
        """The number of observations, T."""
        return len(self.actions) + len(self.starts)

    @cached_property
    def source(self) -> Array:
        """(n,) The row that each transition leaves."""
        return np.delete(np.arange(self.rows - 1), self.starts[1:] - 1)

    @cached_property
    def target(self) -> Array:
        """(n,) The row that each transition reaches."""
        return self.source + 1

    @cached_property
    def episode(self) -> Array:
        """(T,) The episode of each row."""
        return np.searchsorted(self.starts, np.arange(self.rows), side="right") - 1

    @cached_property
    def elapsed_steps(self) -> Array:
        """(T,) The number of steps from the start of its episode to each row."""
        return np.arange(self.rows) - self.starts[self.episode]

    @cached_property
    def final_rows(self) -> Array:
        """The last row of each episode."""
        return np.append(self.starts[1:], self.rows) - 1

    @cached_property
    def action_set(self) -> ActionSet:
        return ActionSet.from_actions(self.actions, self.action_space_json)

    @cached_property
    def vectors(self) -> Array:
        """(n, k) Each action as a vector; see ``ActionSet``."""
        return self.action_set.encode_all(self.actions)

    @cached_property
    def codes(self) -> Array:
        """(n,) Each action's index in ``action_set.labels``. For labelled actions only."""
        return self.vectors.argmax(axis=1)
