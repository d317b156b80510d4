"""Record experience from any Gymnasium environment."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from subjmap.arrays import Array
from subjmap.collection.drivers import Event
from subjmap.collection.explorer import Explorer
from subjmap.collection.recording_loop import Agent, RecordingLoop
from subjmap.data.experience import Experience

MAX_SCRIPT_STEPS = 10_000_000


def collect(
    env: Any,
    steps: int | None = None,
    *,
    seed: int | None = None,
    script: str | Iterable[Any] | None = None,
    policy: Callable[[Any], Any] | None = None,
    key: str | None = None,
    actions: Sequence[Any] | None = None,
    reset_seed: int | None = None,
    episode_steps: int | None = None,
) -> Experience:
    """Drive an environment, and record its observations, actions, rewards and numeric infos.

    On KeyboardInterrupt, it warns and returns the steps recorded so far.

    Args:
        env: An environment, or a vector environment of Gymnasium or stable-baselines3.
        steps: How many actions to record, over all sub-environments. A script sets its own length.
        seed: Seeds the environment and the default explorer.
        script: One episode's actions: a list, or text such as "F10 L5" in the names of the
            environment's ``named_actions``.
        policy: Gives the action for one observation. By default an ``Explorer`` acts.
        key: The entry to record from Dict observations; by default "observation".
        actions: Limits the default explorer to these actions.
        reset_seed: The seed of every reset, for environments whose layout depends on the seed.
        episode_steps: Resets the environment after this many steps.
    """
    loop = RecordingLoop(env, key, seed, reset_seed, episode_steps)
    driver = loop.driver
    if sum(each is not None for each in (script, policy, actions)) > 1:
        raise ValueError("script, policy and actions each decide how to act; give only one of them")
    agents: Sequence[Agent]
    if script is not None:
        if driver.env_count > 1:
            raise ValueError(f"a script is one episode, and env is a vector of {driver.env_count}")
        script = _parse_script(env, script)
        if steps not in (None, len(script)):
            raise ValueError(f"the script has {len(script)} steps, not {steps}; omit steps")
        steps, agents = len(script), [_ScriptAgent(script)]
    elif policy is not None:
        agents = [_PolicyAgent(policy) for _ in range(driver.env_count)]
    else:
        agents = [
            _ExplorerAgent(Explorer(driver.action_space, actions=actions, seed=rng))
            for rng in loop.spawn_generators(driver.env_count)
        ]
    return loop.run(agents, steps, "collecting")


class _ExplorerAgent:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer

    def observe(self, event: Event, observation: Array) -> None:
        if event.is_reset:
            self._explorer.reset()
        self._observation = observation

    def act(self) -> Any:
        return self._explorer(self._observation)


class _PolicyAgent:
    def __init__(self, policy: Callable[[Any], Any]) -> None:
        self._policy = policy

    def observe(self, event: Event, observation: Array) -> None:
        self._observation = event.observation

    def act(self) -> Any:
        return self._policy(self._observation)


class _ScriptAgent:
    def __init__(self, actions: list[Any]) -> None:
        self._actions = actions
        self._index = 0

    def observe(self, event: Event, observation: Array) -> None:
        if event.is_reset and self._index:
            raise ValueError(
                f"the episode ended after {self._index} of the script's {len(self._actions)} "
                "steps; use an environment with no goal or time limit"
            )

    def act(self) -> Any:
        self._index += 1
        return self._actions[self._index - 1]


def _parse_script(env: Any, script: str | Iterable[Any]) -> list[Any]:
    if not isinstance(script, str):
        return list(script)
    if not (hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr("named_actions")):
        raise ValueError(f"{env} has no named_actions; give the script as a list of its actions")
    named = env.get_wrapper_attr("named_actions")
    actions: list[Any] = []
    for token in script.split():
        match = re.fullmatch(r"(\D+)(\d*)", token)
        if not match or match[1] not in named:
            raise ValueError(
                f"cannot read {token!r} in the script; write one of {list(named)} and a count, "
                "with spaces between the tokens"
            )
        repeats = int(match[2] or 1)
        if len(actions) + repeats > MAX_SCRIPT_STEPS:
            raise ValueError(
                f"{token!r} takes the script past {MAX_SCRIPT_STEPS:,} steps; shorten it"
            )
        actions += [named[match[1]]] * repeats
    return actions
