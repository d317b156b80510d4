"""The default policy of ``collect``: a truncated Lévy walk with collision detection."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from subjmap.arrays import Array
from subjmap.data.action_spaces import COMPOSITE_TYPES, convert_action, flatten_action

RUN_SCALE_STEPS = 3.0
RUN_PARETO_SHAPE = 1.5
MAX_RUN_STEPS = 20
NOISE_FLOOR_FACTOR = 1.3  # a change within this factor of the minimum is sensor noise
MAX_STALL_CHANGE_FRACTION = 0.5  # ... if also below this fraction of the mean change
MAX_CHANGE_ODDS = 0.05  # changes per stall, above which an observation counts as aliased
MAX_OUTCOME_ENTRIES = 50_000
IGNORE_STALL_PROBABILITY = 0.25  # such runs distinguish aliasing from collisions
MIN_ALIASED_STALL_COUNT = 8  # ... at observations with more stalls than this


def validate_actions(space: spaces.Space[Any], actions: Sequence[Any]) -> list[Any]:
    """Return ``actions`` as members of ``space``."""
    if not len(actions):
        raise ValueError(f"actions must list at least one member of {space}")
    return [convert_action(space, action) for action in actions]


class Explorer:
    """Repeats a random action for a heavy-tailed number of steps, or until a stall.

    Short runs produce loop closures, and long runs reach distant states. A stall (an unchanged
    observation) usually indicates a collision and ends the run, unless the same action has changed
    the same observation before, which indicates perceptual aliasing. An action that cycles back to
    an identical observation is afterwards repeated for at most a quarter of the cycle.

    Args:
        space: Any action space.
        actions: Choose among these only.
    """

    def __init__(
        self,
        space: spaces.Space[Any],
        *,
        actions: Sequence[Any] | None = None,
        seed: int | np.random.Generator | None = None,
    ) -> None:
        self._actions = None if actions is None else validate_actions(space, actions)
        self._rng = np.random.default_rng(seed)
        self._space = deepcopy(space)
        self._space.seed(int(self._rng.integers(2**32)))
        self._action: Any = None
        self._min_change = np.inf
        self._total_change = 0.0
        self._change_count = 0
        self._outcome_counts: dict[int, list[int]] = {}
        self._cycles: set[tuple[str, int]] = set()
        self._max_run_steps: dict[str, int] = {}
        self.reset()

    def reset(self) -> None:
        """End the current run, as at the start of an episode."""
        self._previous_observation: Array | None = None
        self._remaining_steps = 0
        self._run_hashes: list[int] = []  # one per observation
        self._ignores_stalls = False

    def __call__(self, observation: Any) -> Any:
        current = np.array(observation, dtype=float)
        hashes = self._run_hashes = [*self._run_hashes, hash(current.tobytes())]
        is_stalled = self._detect_stall(current)
        if len(hashes) > 3 and hashes[0] == hashes[-1] and len(set(hashes)) == len(hashes) - 1:
            cycle = (repr(self._action), len(hashes) - 1)
            if cycle in self._cycles:  # a single cycle may be sensor noise
                self._max_run_steps[cycle[0]] = max(cycle[1] // 4, 1)
            self._cycles.add(cycle)
        if is_stalled or not self._remaining_steps:
            action = self._sample_action()
            if is_stalled and np.array_equal(self._flatten(action), self._flatten(self._action)):
                action = self._sample_action()
            self._action = action
            max_steps = self._max_run_steps.get(repr(action), MAX_RUN_STEPS)
            self._remaining_steps = min(
                1 + int(RUN_SCALE_STEPS * self._rng.pareto(RUN_PARETO_SHAPE)), max_steps
            )
            self._run_hashes = hashes[-1:]
            # Aliasing resembles a collision only where observations repeat exactly.
            self._ignores_stalls = (
                not self._min_change and self._rng.random() < IGNORE_STALL_PROBABILITY
            )
        self._remaining_steps -= 1
        return deepcopy(self._action)

    def _flatten(self, action: Any) -> Array:
        is_composite = isinstance(self._space, COMPOSITE_TYPES)
        return flatten_action(self._space, action) if is_composite else np.asarray(action)

    def _sample_action(self) -> Any:
        if self._actions is None:
            return self._space.sample()
        return self._actions[int(self._rng.integers(len(self._actions)))]

    def _detect_stall(self, current: Array) -> bool:
        previous, self._previous_observation = self._previous_observation, current
        if previous is None:
            return False
        change = float(np.linalg.norm(current - previous))
        self._min_change = min(self._min_change, change)
        self._total_change += change
        self._change_count += 1
        mean_change = self._total_change / self._change_count
        is_unchanged = change <= min(
            NOISE_FLOOR_FACTOR * self._min_change, MAX_STALL_CHANGE_FRACTION * mean_change
        )
        # Outcomes are counted only where observations repeat exactly.
        if self._min_change:
            return is_unchanged
        key = hash((previous.tobytes(), self._flatten(self._action).tobytes()))
        counts = self._outcome_counts.get(key, [0, 0])
        if len(self._outcome_counts) < MAX_OUTCOME_ENTRIES:
            self._outcome_counts[key] = counts
        counts[is_unchanged] += 1
        change_count, stall_count = counts
        if self._ignores_stalls and not change and stall_count > MIN_ALIASED_STALL_COUNT:
            return False
        return is_unchanged and change_count < MAX_CHANGE_ODDS * stall_count + 0.5
