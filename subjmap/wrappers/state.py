"""Replace an environment's observations with the agent's state on a map."""

from os import PathLike, fspath
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from gymnasium.wrappers import Autoreset

from subjmap.arrays import Array
from subjmap.collection.recording_loop import resolve_observation_key
from subjmap.subjective_map import SubjectiveMap
from subjmap.wrappers.shared_map import SharedMap
from subjmap.wrappers.translation import ActionLabels, ActionTranslator, iterate_numeric_entries

GOAL_KEYS = ("achieved_goal", "desired_goal")


class SubjectiveState(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Filters with each action and observation, and gives the state as float32 in [-1, 1].

    The state is positions, then (cos, sin) of each angle, then any velocities. In a Dict
    observation, the entry ``key`` becomes the state, goal images become configurations (states
    without velocities), other numeric entries pass through, and the rest are dropped.
    ``info["subjmap"]`` holds "lost" and "uncertainty", the expected error in steps. To vectorise,
    wrap each environment; they share the map.

    Args:
        fitted: A ``SubjectiveMap``, or the path of a saved one.
        key: The entry of a Dict observation to localize; by default the one that was recorded.
        uncertainty: Append u / (u + 1) to the state, where u is its expected error in steps.
        actions: The map's label for each of the environment's actions, if they differ: a dict, a
            list in the order of the actions, or a function.
        goal_radius: The distance, in steps, below which ``compute_reward`` counts a goal reached.
        goal_rewards: The values of ``compute_reward`` away from the goal, and at it.

    Example:
        >>> SubjectiveState(gymnasium.make("RangeRoom-v0"), fitted).observation_space
        Box(-1.0, 1.0, (2,), float32)
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        fitted: SubjectiveMap | SharedMap | str | PathLike[str],
        *,
        key: str | None = None,
        uncertainty: bool = False,
        actions: ActionLabels | None = None,
        goal_radius: float = 0.95,
        goal_rewards: tuple[float, float] = (0.0, 1.0),
    ) -> None:
        if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(env, "step_async"):
            raise ValueError(f"{env} is a vector environment; wrap each of its members instead")
        if not goal_radius > 0:
            raise ValueError(f"goal_radius must be above 0 steps, not {goal_radius!r}")
        self.map = SharedMap.from_source(fitted)
        RecordConstructorArgs.__init__(
            self,
            fitted=fspath(fitted) if isinstance(fitted, str | PathLike) else self.map,
            key=key,
            uncertainty=uncertainty,
            actions=actions,
            goal_radius=goal_radius,
            goal_rewards=goal_rewards,
        )
        gymnasium.Wrapper.__init__(self, env)
        self._appends_uncertainty = uncertainty
        self._goal_radius = goal_radius
        self._miss_reward, self._hit_reward = goal_rewards
        if key is None and isinstance(env.observation_space, spaces.Dict):
            key = self.map.fitted.pipeline.observation_key
        self._key = resolve_observation_key(env.observation_space, key)
        self._translate_action = ActionTranslator(
            env.action_space, self.map.fitted.pipeline.action_set, actions
        )
        self.action_space = self._translate_action.space
        self.observation_space = self._create_observation_space(env.observation_space)
        self._localizer = self.map.fitted.localizer()
        self._goal_cache: dict[str, tuple[Array, Array]] = {}
        self.belief: Any = None
        self._has_autoreset = _contains_autoreset(env)
        self.is_reset_pending = False  # whether the next step is an inner Autoreset's reset

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            # A separate stream, or the filter's noise would equal the environment's.
            filter_seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
            self._localizer = self.map.fitted.localizer(seed=filter_seed)
        self.belief = self._localizer.reset(self._select_observation(observation))
        self.is_reset_pending = False
        return self._convert_outputs(observation, info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        action, label = self._translate_action(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.is_reset_pending:
            self.belief = self._localizer.reset(self._select_observation(observation))
        else:
            self.belief = self._localizer.step(label, self._select_observation(observation))
        self.is_reset_pending = self._has_autoreset and (terminated or truncated)
        observation, info = self._convert_outputs(observation, info)
        return observation, reward, terminated, truncated, info

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """The sparse reward of one pair of goals, or a batch, for hindsight experience replay."""
        if not self.goal_keys:  # The goals pass through, so the environment still understands them.
            return self.env.get_wrapper_attr("compute_reward")(achieved_goal, desired_goal, info)
        offsets = self.map.convert_to_steps(achieved_goal) - self.map.convert_to_steps(desired_goal)
        is_reached = np.linalg.norm(offsets, axis=-1) < self._goal_radius
        return np.where(is_reached, self._hit_reward, self._miss_reward)[()]

    def _create_observation_space(self, source: Any) -> spaces.Space[Any]:
        """Classify the entries of ``source``, and return the resulting space."""
        shape = tuple(self.map.fitted.pipeline.observation_shape)
        if (source_shape := self._select_observation(source).shape) not in (shape, None):
            raise ValueError(
                f"the environment's observations have shape {source_shape}, and the "
                f"map's {shape}; use the settings and the key that the map was fitted with"
            )
        goal_dims = self.map.state_space.configuration_dims
        bounds = np.append(self.map.bounds, np.ones(int(self._appends_uncertainty), np.float32))
        state = spaces.Box(-bounds, bounds)
        others = {} if self._key is None else {k: v for k, v in source.items() if k != self._key}
        self.goal_keys = [key for key in GOAL_KEYS if key in others and others[key].shape == shape]
        self._forwarded_entries = [
            entry
            for key, space in others.items()
            if key not in self.goal_keys
            for entry in iterate_numeric_entries(space, (key,))
        ]
        if self._key is None:
            return state
        return spaces.Dict(
            {self._key: state}
            | {key: spaces.Box(-bounds[:goal_dims], bounds[:goal_dims]) for key in self.goal_keys}
            | {entry.name: entry.space for entry in self._forwarded_entries}
        )

    def _select_observation(self, observation: Any) -> Any:
        return observation if self._key is None else observation[self._key]

    def _convert_outputs(
        self, observation: Any, info: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        self.state = self.map.normalise_state(self.belief.state)
        error_steps = self.belief.uncertainty / self.map.state_space.step_length
        info = info | {"subjmap": {"lost": bool(self.belief.lost), "uncertainty": error_steps}}
        state = self.state.copy()
        if self._appends_uncertainty:
            state = np.append(state, np.float32(error_steps / (error_steps + 1)))
        if self._key is None:
            return state, info
        columns = self.map.state_space.configuration_columns
        goals = {key: self._locate_goal(key, observation)[columns].copy() for key in self.goal_keys}
        forwarded = {entry.name: entry.read(observation) for entry in self._forwarded_entries}
        return {self._key: state} | goals | forwarded, info

    def _locate_goal(self, key: str, observation: Any) -> Array:
        image = observation[key]
        if key == "achieved_goal" and np.array_equal(image, self._select_observation(observation)):
            return self.state  # The filtered state is more accurate than one image's.
        if key not in self._goal_cache or not np.array_equal(image, self._goal_cache[key][0]):
            state = self.map.fitted.locate(np.asarray(image)[None])[0]
            self._goal_cache[key] = np.array(image), self.map.normalise_state(state)
        return self._goal_cache[key][1]


def _contains_autoreset(env: gymnasium.Env[Any, Any]) -> bool:
    return isinstance(env, Autoreset) or (
        isinstance(env, gymnasium.Wrapper) and _contains_autoreset(env.env)
    )
