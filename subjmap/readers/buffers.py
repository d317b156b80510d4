"""Read the replay and rollout buffers of stable-baselines3, without importing it."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from subjmap.arrays import Array
from subjmap.data.experience import DEFAULT_KEY
from subjmap.data.layouts import CHANNEL_COUNTS
from subjmap.data.step_logs import Role, StepLog
from subjmap.readers.options import ReadOptions


def is_buffer(source: Any) -> bool:
    return all(hasattr(source, name) for name in ("n_envs", "pos", "full", "observations"))


def _select_key(buffer: Any, options: ReadOptions) -> str | None:
    """Return the entry of Dict observations to read, or None if they are not a Dict."""
    key = options.get_single_name("observation")
    if not isinstance(buffer.observations, dict):
        if key is not None:
            raise ValueError("observation= requires Dict observations; omit it")
        return None
    keys = list(buffer.observations)
    key = key or (keys[0] if len(keys) == 1 else DEFAULT_KEY)
    if key not in keys:
        raise ValueError(f"its observations are a Dict; name one of {keys} with observation=")
    return key


def read_buffer(buffer: Any, options: ReadOptions) -> StepLog:
    """Return a log of (steps, environments, ...) arrays, oldest first."""
    key = _select_key(buffer, options)
    size, is_rollout = buffer.buffer_size, hasattr(buffer, "episode_starts")
    rows = (np.arange(size) + buffer.pos) % size if buffer.full else np.arange(buffer.pos)
    shares_memory = getattr(buffer, "optimize_memory_usage", False)
    if shares_memory and buffer.full:  # The newest next observation overwrote the oldest row.
        rows = rows[1:]
    if not len(rows):
        raise ValueError("it is empty")
    space = buffer.observation_space if key is None else buffer.observation_space[key]

    def unflatten(values: Array) -> Array:
        """Training merges a rollout buffer's two leading axes, environment by environment."""
        if not getattr(buffer, "generator_ready", False):
            return values
        return values.reshape(buffer.n_envs, size, *values.shape[1:]).swapaxes(0, 1)

    def get_observations(stored: Any, rows: Array) -> Array:
        values = unflatten(stored if key is None else stored[key])[rows]
        return _restore_channel_order(values.reshape(*values.shape[:2], *space.shape))

    actions = _restore_actions(unflatten(buffer.actions)[rows], buffer.action_space, is_rollout)
    log = StepLog(
        {(Role.ACTION, "actions"): actions, (Role.REWARD, "rewards"): buffer.rewards[rows]}
    )
    if is_rollout:
        log = log.with_field(Role.FIRST, buffer.episode_starts[rows])
    else:
        log = log.with_field(Role.DONE, buffer.dones[rows])
        if buffer.handle_timeout_termination:
            log = log.with_field(Role.TRUNCATED, buffer.timeouts[rows])
        stored, next_rows = (
            (buffer.observations, (rows + 1) % size)
            if shares_memory
            else (buffer.next_observations, rows)
        )
        log = log.with_field(Role.NEXT_OBSERVATION, get_observations(stored, next_rows))
    log = log.with_field(Role.OBSERVATION, get_observations(buffer.observations, rows))
    return replace(log, timing="next", attributes={"action_space": buffer.action_space, "key": key})


def _restore_channel_order(observations: Array) -> Array:
    """Undo ``VecTransposeImage``, which training applies to every channels-last image."""
    is_image = observations.ndim == 5 and observations.dtype == np.uint8
    if (
        is_image
        and observations.shape[4] not in CHANNEL_COUNTS
        and observations.shape[2] < min(observations.shape[3:])
    ):
        return np.moveaxis(observations, 2, -1)
    return observations


def _restore_actions(actions: Array, space: spaces.Space[Any], is_rollout: bool) -> Array:
    """Return the actions as the environment received them."""
    if isinstance(space, spaces.Discrete):
        return actions[..., 0].astype(space.dtype)
    if not isinstance(space, spaces.Box) or space.dtype.kind != "f":
        return actions.astype(space.dtype)
    low, high = space.low.ravel(), space.high.ravel()
    if is_rollout:  # On-policy algorithms store the sample before it is clipped.
        return np.clip(actions, low, high)
    # Off-policy algorithms store actions scaled to [-1, 1]; a user's own loop may not.
    is_unit_range = np.all(low >= -1) and np.all(high <= 1)
    is_raw = np.abs(actions).max() > 1 or (
        is_unit_range and np.all((low <= actions) & (actions <= high))
    )
    if is_raw or not space.is_bounded():
        return actions
    return np.asarray((low + high) / 2 + actions * (high - low) / 2)
