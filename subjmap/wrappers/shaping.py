"""Potential-based reward shaping (Ng, Harada and Russell, 1999) from distance on the map."""

from typing import Any, NoReturn, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import ArrayLike

from subjmap.wrappers.geodesic import DistanceField
from subjmap.wrappers.state import SubjectiveState


class GoalShaping(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Adds ``gamma`` Φ(next) − Φ(now) to the reward, where Φ is −``weight`` × steps to the goal.

    The distance is the shortest path through the recorded free space, so it goes round walls. The
    optimal policy is unchanged, provided that ``gamma`` is the learner's discount.

    Args:
        env: A ``SubjectiveState``.
        goal_state: A fixed goal, in the map's coordinates; by default the "desired_goal" image.
    """

    def __init__(
        self,
        env: SubjectiveState,
        *,
        gamma: float,
        weight: float = 0.1,
        goal_state: ArrayLike | None = None,
    ) -> None:
        if not isinstance(env, SubjectiveState):
            raise ValueError(f"GoalShaping must directly wrap a SubjectiveState, not {env}")
        if not (0 < gamma <= 1 and 0 <= weight < np.inf):
            raise ValueError(
                f"gamma must be in (0, 1] and weight non-negative, not {gamma!r} and {weight!r}"
            )
        self._goal = None
        if goal_state is not None:
            state = env.map.fitted.pipeline.as_state(goal_state, "goal_state")
            goal_state, self._goal = state.tolist(), env.map.normalise_state(state)
        elif "desired_goal" not in env.goal_keys:
            raise ValueError("the observations have no desired_goal image; pass goal_state")
        RecordConstructorArgs.__init__(self, gamma=gamma, weight=weight, goal_state=goal_state)
        gymnasium.Wrapper.__init__(self, env)
        self._state_env = env
        self._gamma, self._weight = gamma, weight
        self._potential = 0.0
        self._field: DistanceField | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._potential = self._compute_potential(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        is_reset = self._state_env.is_reset_pending
        observation, reward, terminated, truncated, info = self.env.step(action)
        previous_potential = self._potential
        # A terminal state has no value, so a potential there would change the optimal policy.
        self._potential = 0.0 if terminated else self._compute_potential(observation)
        shaping = 0.0 if is_reset else self._gamma * self._potential - previous_potential
        return observation, float(reward) + shaping, terminated, truncated, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> NoReturn:
        raise ValueError(
            "a shaped reward depends on the previous state, which hindsight replay does not give; "
            "use GoalShaping or HerReplayBuffer, not both"
        )

    def _compute_potential(self, observation: Any) -> float:
        goal = observation["desired_goal"] if self._goal is None else self._goal
        shared_map = self._state_env.map
        graph, goal_point = shared_map.geodesic_graph, shared_map.convert_to_steps(goal)
        if self._field is None or not np.array_equal(self._field.goal, goal_point):
            self._field = graph.compute_field(goal_point)
        point = shared_map.convert_to_steps(self._state_env.state)
        return -self._weight * graph.compute_distance(point, self._field)
