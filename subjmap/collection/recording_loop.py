"""The loop that runs one agent in each sub-environment, and records the result."""

import warnings
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from subjmap.arrays import Array, validate_count, validate_optional_count
from subjmap.collection.drivers import Event, create_driver
from subjmap.collection.recorder import Recorder
from subjmap.data.experience import DEFAULT_KEY, Experience
from subjmap.progress import report_progress


class Agent(Protocol):
    """Chooses the actions of one sub-environment."""

    def observe(self, event: Event, observation: Array) -> None:
        """Receive each event, with the entry of its observation that is recorded."""

    def act(self) -> Any: ...


class RecordingLoop:
    """Drives one environment for one recording. The arguments are those of ``collect``."""

    def __init__(
        self,
        env: Any,
        key: str | None,
        seed: int | None,
        reset_seed: int | None,
        episode_steps: int | None,
    ) -> None:
        self.driver = create_driver(env)
        self.recorder = Recorder(
            self.driver, resolve_observation_key(self.driver.observation_space, key)
        )
        self._seed, self._reset_seed = seed, reset_seed
        self._episode_steps = validate_optional_count("episode_steps", episode_steps)

    def spawn_generators(self, count: int) -> list[np.random.Generator]:
        """Return random streams for agents, independent of the environment's use of the seed."""
        return np.random.default_rng(self._seed).spawn(count)

    def run(self, agents: Sequence[Agent], steps: int | None, task: str) -> Experience:
        """Record ``steps`` actions in all, and report the progress under the name ``task``."""
        steps = validate_count("steps", steps)
        driver, recorder, seed, reset_seed = (
            self.driver,
            self.recorder,
            self._seed,
            self._reset_seed,
        )
        episode_steps = self._episode_steps or steps
        indices = range(driver.env_count)
        lengths, has_ended = [0 for _ in indices], [False for _ in indices]
        actions: list[Any] = [None for _ in indices]
        copies = list(actions)
        step_count = 0

        def handle_events(events: list[Event]) -> None:
            nonlocal step_count
            for event in events:
                if step_count == steps:
                    return
                index = event.env_index
                observation = recorder.append(event, None if event.is_reset else copies[index])
                step_count += not event.is_reset
                lengths[index] = 0 if event.is_reset else lengths[index] + 1
                has_ended[index] = event.terminated or event.truncated
                agents[index].observe(event, observation)

        try:
            seeds = [None if seed is None else seed + index for index in indices]
            reset_seeds = [reset_seed for _ in indices]
            handle_events(driver.reset(indices, seeds if reset_seed is None else reset_seeds))
            while step_count < steps:
                for index in indices:
                    if not has_ended[index]:  # Otherwise the next step only resets it.
                        actions[index] = agents[index].act()
                        copies[index] = recorder.copy_action(actions[index])
                events = driver.step(actions)
                handle_events(events)
                report_progress(task, step_count, steps)
                due = {index for index in indices if lengths[index] >= episode_steps}
                if reset_seed is not None or not driver.resets_automatically:
                    due |= {
                        event.env_index for event in events if event.terminated or event.truncated
                    }
                if due and step_count < steps:
                    handle_events(driver.reset(sorted(due), reset_seeds))
        except KeyboardInterrupt:
            if not step_count:
                raise
            message = f"interrupted: keeping {step_count:,} of {steps:,} steps"
            warnings.warn(message, CollectionInterrupted, stacklevel=3)
        return recorder.build_experience()


class CollectionInterrupted(UserWarning):
    """A KeyboardInterrupt ended a recording early."""


def resolve_observation_key(space: spaces.Space[Any], key: str | None) -> str | None:
    """The entry of a Dict space that holds the sensor reading, or None if the space is no Dict."""
    if not isinstance(space, spaces.Dict):
        if key is not None:
            raise ValueError(f"key={key!r} needs Dict observations, and these are {space}; omit it")
        return None
    key = DEFAULT_KEY if key is None else key
    if key not in space.spaces:
        raise ValueError(f"the observations have no entry {key!r}; set key to one of {list(space)}")
    return key
