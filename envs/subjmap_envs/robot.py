"""The episodes, goals and rewards that both environments share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image

from subjmap_envs import settings
from subjmap_envs.drive import TURN, Drive, Pose
from subjmap_envs.rendering import Bounds, Window, draw_scene
from subjmap_envs.settings import Array

TIME_LIMITS = {"goal": 500, "moving-goal": 50, "explore": None}
GOAL_RADIUS_STEPS = 0.95  # covers every position, but excludes adjacent grid points
FIXED_GOAL_FRACTION = 0.85  # of the bounds, on both axes
SAMPLE_BATCH_SIZE = 64
MAX_SAMPLE_ATTEMPTS = 1000


class Robot(gymnasium.Env[Any, Any], ABC):
    """A robot in a plane. Subclasses say what it senses and where it may go."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 15}  # noqa: RUF012
    pose_size = 3

    def __init__(
        self,
        drive: Drive,
        sensor_space: spaces.Box,
        bounds: Bounds,
        *,
        sensor_noise: float,
        task: str,
        start: str | Sequence[float] | None,
        time_limit: int | None,
        render_mode: str | None,
    ) -> None:
        self.drive = drive
        self.action_space = drive.space
        self.named_actions = drive.named_actions
        self.step_length = drive.step
        self.bounds = bounds
        self.task = settings.check_choice("task", task, TIME_LIMITS)
        self.time_limit = (
            TIME_LIMITS[task]
            if time_limit is None
            else settings.check_count("time_limit", time_limit)
        )
        self.render_mode = settings.check_choice(
            "render_mode", render_mode, [None, *self.metadata["render_modes"]]
        )
        self._full_scale = float(sensor_space.high.max())
        self._noise = settings.check_non_negative("sensor_noise", sensor_noise) * self._full_scale
        self.observation_space = (
            spaces.Dict(
                dict.fromkeys(("observation", "achieved_goal", "desired_goal"), sensor_space)
            )
            if task == "moving-goal"
            else sensor_space
        )
        self._centre = self._find_free_pose(0.5)
        self._start = self._resolve_start(start)
        self._fixed_goal = self._find_free_pose(FIXED_GOAL_FRACTION) if task == "goal" else None
        self.pose = self._centre
        self.goal: Pose | None = None
        self._elapsed = 0
        self._window: Window | None = None

    @abstractmethod
    def compute_observation(self, pose: Pose) -> Array:
        """The noise-free observation at a pose."""

    @abstractmethod
    def is_free(self, points: Array) -> Array:
        """Which of (n, 2) points the robot may stand on."""

    @abstractmethod
    def can_move(self, start: Pose, end: Pose) -> bool:
        """Whether nothing stops a move."""

    @abstractmethod
    def get_scene(self) -> tuple[Image.Image, Bounds, Array]:
        """A picture of the world, its bounds, and the outline of what the robot senses."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. ``options`` may give a ``pose``, and a ``goal`` if the task has one."""
        super().reset(seed=seed)
        known = ["pose"] if self.task == "explore" else ["pose", "goal"]
        requested = {
            settings.check_choice("a reset option", name, known): self._parse_pose(name, value)
            for name, value in (options or {}).items()
        }
        self.goal = requested.get("goal", self._fixed_goal)
        self.pose = requested.get("pose") or self._start or self._sample_pose(self.goal)
        if self.task == "moving-goal":
            self.goal = self.goal or Pose(*self._sample_pose(self.pose)[:2])
            self._goal_observation = self._observe(self.goal)
        self._elapsed = 0
        return self._build_observation_and_info(blocked=False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        target = self.drive.move(self.pose, action, self.np_random)
        blocked = not self.can_move(self.pose, target)
        if not blocked:
            self.pose = target
        self._elapsed += 1
        arrived = self._is_at_goal(self.pose, self.goal)
        timed_out = self.time_limit is not None and self._elapsed >= self.time_limit
        observation, info = self._build_observation_and_info(blocked)
        return observation, float(arrived), arrived, timed_out and not arrived, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        frame = draw_scene(
            *self.get_scene(), self.pose, self.goal, GOAL_RADIUS_STEPS * self.step_length
        )
        if self.render_mode == "rgb_array":
            return frame
        self._window = self._window or Window(type(self).__name__, frame)
        self._window.show(frame, seconds=1 / self.metadata["render_fps"])
        return None

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def _build_observation_and_info(self, blocked: bool) -> tuple[Any, dict[str, Any]]:
        if self.render_mode == "human":
            self.render()
        info = {"pose": np.array(self.pose[: self.pose_size]), "blocked": blocked}
        if self.goal is not None:
            info["goal"] = np.array(self.goal[: self.pose_size])
            info["is_success"] = self._is_at_goal(self.pose, self.goal)
        observation = self._observe(self.pose)
        if self.task != "moving-goal":
            return observation, info
        goals = {"achieved_goal": observation.copy(), "desired_goal": self._goal_observation.copy()}
        return {"observation": observation, **goals}, info

    def _observe(self, pose: Pose) -> Array:
        reading = self.compute_observation(pose)
        if not self._noise:
            return reading
        noisy = self.np_random.standard_normal(reading.shape, np.float32)
        noisy *= self._noise
        noisy += reading
        if reading.dtype.kind == "u":
            noisy += 0.5  # so that the cast rounds
        return noisy.clip(0, self._full_scale, out=noisy).astype(reading.dtype)

    def _is_at_goal(self, pose: Pose, goal: Pose | None) -> bool:
        return (
            goal is not None
            and math.dist(pose[:2], goal[:2]) < GOAL_RADIUS_STEPS * self.step_length
        )

    def _resolve_start(self, start: str | Sequence[float] | None) -> Pose | None:
        """The pose that every episode starts from, or None for a random one."""
        if start is None:
            start = "random" if self.task == "moving-goal" else "centre"
        if not isinstance(start, str):
            return self._parse_pose("start", start)
        named = {"centre": self._centre, "random": None}
        return named[settings.check_choice("start, unless a pose,", start, named)]

    def _parse_pose(self, name: str, value: Any) -> Pose:
        pose = Pose(*settings.check_vector(name, value, range(2, self.pose_size + 1)).tolist())
        if not (self.is_free(np.array([pose[:2]]))[0] and self.can_move(pose, pose)):
            raise ValueError(
                f"{name} {value!r} is in an obstacle or out of bounds; "
                f"choose a free position between {self.bounds.low} and {self.bounds.high}"
            )
        return pose

    def _find_free_pose(self, fraction: float) -> Pose:
        """Return the free pose nearest to the point at ``fraction`` of the bounds on both axes."""
        low, high = np.array(self.bounds)
        target = low + fraction * (high - low)
        samples = np.random.default_rng(0).uniform(low, high, (MAX_SAMPLE_ATTEMPTS, 2))
        points = self._snap_to_grid(np.vstack([target, samples]))
        points = points[self.is_free(points)]
        if not len(points):
            raise ValueError(f"no grid point is free at step={self.step_length}; reduce step")
        return Pose(*points[np.argmin(np.linalg.norm(points - target, axis=1))].tolist())

    def _sample_pose(self, away_from: Pose | None) -> Pose:
        heading = self.np_random.uniform(-math.pi, math.pi) if TURN in self.drive.axes else 0.0
        if self.drive.exact:
            heading = int(heading / self.drive.turn) * self.drive.turn
        for _ in range(MAX_SAMPLE_ATTEMPTS):
            points = self.np_random.uniform(*self.bounds, (SAMPLE_BATCH_SIZE, 2))
            # Exact moves stay on a grid. Starts must too, or episodes would have no common state.
            points = self._snap_to_grid(points) if self.drive.exact else points
            for x, y in points[self.is_free(points)].tolist():
                if not self._is_at_goal(Pose(x, y), away_from):
                    return Pose(x, y, heading)
        raise ValueError(f"no two free positions are step={self.step_length} apart; reduce step")

    def _snap_to_grid(self, points: Array) -> Array:
        return np.round(points / self.step_length) * self.step_length
