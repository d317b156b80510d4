"""One stepping interface for single environments and both libraries' vector environments."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from subjmap.data.action_spaces import Space


class Event(NamedTuple):
    """The result of a step or, with ``is_reset``, of a reset in one sub-environment."""

    env_index: int
    observation: Any
    info: Mapping[str, Any]
    reward: Any = 0.0
    terminated: bool = False
    truncated: bool = False
    is_reset: bool = False


class Driver(Protocol):
    """Reports what happened in each sub-environment, in order, automatic resets included."""

    env_count: int
    observation_space: Space
    action_space: Space
    resets_automatically: bool

    def reset(self, indices: Sequence[int], seeds: Sequence[int | None]) -> list[Event]:
        """Reset at least the sub-environments ``indices``. ``seeds`` has ``env_count`` entries."""

    def step(self, actions: Sequence[Any]) -> list[Event]: ...


def create_driver(env: Any) -> Driver:
    if isinstance(env, VectorEnv):
        return GymnasiumVectorDriver(env)
    if hasattr(env, "step_async"):  # Importing stable-baselines3 would import torch.
        return StableBaselinesDriver(env)
    if not all(hasattr(env, name) for name in ("reset", "step", "action_space")):
        raise ValueError(f"env must be an environment, as from gymnasium.make, not {env!r}")
    return SingleDriver(env)


class SingleDriver:
    env_count = 1
    resets_automatically = False

    def __init__(self, env: Any) -> None:
        self._env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, indices: Sequence[int], seeds: Sequence[int | None]) -> list[Event]:
        observation, info = self._env.reset(seed=seeds[0])
        return [Event(0, observation, info, is_reset=True)]

    def step(self, actions: Sequence[Any]) -> list[Event]:
        observation, reward, terminated, truncated, info = self._env.step(actions[0])
        return [Event(0, observation, info, reward, bool(terminated), bool(truncated))]


class GymnasiumVectorDriver:
    def __init__(self, env: Any) -> None:
        self._env = env
        self.env_count = env.num_envs
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        # The attribute takes precedence, because instances can share one metadata dict.
        declared_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared_mode))
        self.resets_automatically = self._mode != AutoresetMode.DISABLED
        self._has_ended = np.zeros(self.env_count, bool)

    def reset(self, indices: Sequence[int], seeds: Sequence[int | None]) -> list[Event]:
        mask = np.isin(np.arange(self.env_count), indices)
        has_separate_envs = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        # Vector wrappers and natively vectorized environments may reject or ignore a mask.
        supports_mask = has_separate_envs and self._env is self._env.unwrapped
        if self.resets_automatically and not supports_mask:
            mask[:] = True
        observations, infos = self._env.reset(
            seed=list(seeds) if has_separate_envs else seeds[0],
            options=None if mask.all() else {"reset_mask": mask.copy()},
        )
        self._has_ended[mask] = False
        return [
            Event(index, observation, _select_info(infos, index), is_reset=True)
            for index, observation in enumerate(iterate(self._env.observation_space, observations))
            if mask[index]
        ]

    def step(self, actions: Sequence[Any]) -> list[Event]:
        batch = _stack_actions(self.action_space, actions)
        observations, rewards, terminated, truncated, infos = self._env.step(batch)
        events = []
        for index, observation in enumerate(iterate(self._env.observation_space, observations)):
            info = _select_info(infos, index)
            outcome = rewards[index], bool(terminated[index]), bool(truncated[index])
            has_ended = any(outcome[1:])
            if self._mode == AutoresetMode.NEXT_STEP and self._has_ended[index]:
                events.append(Event(index, observation, info, is_reset=True))
            elif self._mode == AutoresetMode.SAME_STEP and has_ended:
                final = info.pop("final_obs"), info.pop("final_info", {})
                events.append(Event(index, *final, *outcome))
                events.append(Event(index, observation, info, is_reset=True))
            else:
                events.append(Event(index, observation, info, *outcome))
            self._has_ended[index] = has_ended
        return events


class StableBaselinesDriver:
    resets_automatically = True

    def __init__(self, env: Any) -> None:
        self._env = env
        self.env_count = env.num_envs
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._batch_space = batch_space(env.observation_space, env.num_envs)

    def reset(self, indices: Sequence[int], seeds: Sequence[int | None]) -> list[Event]:
        # VecEnv.seed adds the index to the seed, so it cannot give all environments one layout.
        self._env.unwrapped._seeds = list(seeds)
        observations = iterate(self._batch_space, self._env.reset())
        return [self._create_reset_event(*pair) for pair in enumerate(observations)]

    def step(self, actions: Sequence[Any]) -> list[Event]:
        is_nested = isinstance(self.action_space, spaces.Dict | spaces.Tuple | spaces.OneOf)
        batch = list(actions) if is_nested else np.array(actions)
        observations, rewards, dones, infos = self._env.step(batch)
        events = []
        for index, observation in enumerate(iterate(self._batch_space, observations)):
            info = dict(infos[index])
            truncated = bool(info.pop("TimeLimit.truncated", False))
            if dones[index]:
                final = info.pop("terminal_observation")
                events.append(Event(index, final, info, rewards[index], not truncated, truncated))
                events.append(self._create_reset_event(index, observation))
            else:
                events.append(Event(index, observation, info, rewards[index]))
        return events

    def _create_reset_event(self, index: int, observation: Any) -> Event:
        return Event(index, observation, self._env.unwrapped.reset_infos[index], is_reset=True)


def _stack_actions(space: Space, actions: Sequence[Any]) -> Any:
    return concatenate(space, actions, create_empty_array(space, len(actions)))


def _select_info(infos: Any, index: int) -> dict[str, Any]:
    """One sub-environment's part of a vector info, in which ``_name`` is the mask of ``name``."""
    if not isinstance(infos, Mapping):
        return dict(infos[index])
    selected = {}
    for name, values in infos.items():
        mask = infos.get(f"_{name}")
        is_mask = str(name).startswith("_") and name[1:] in infos
        if is_mask or (mask is not None and not mask[index]):
            continue
        if isinstance(values, Mapping):
            selected[name] = _select_info(values, index)
        elif isinstance(values, list | tuple) or np.ndim(values):
            selected[name] = values[index]
    return selected
