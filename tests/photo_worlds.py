"""A camera over a photograph, in variants where an action is not one rigid motion."""

from collections import deque
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from PIL import Image
from scipy import ndimage

from subjmap_envs.camera import DEFAULT_PHOTOGRAPH, load_photograph

VIEW_PIXELS = 32
STEP_PIXELS = 4
ARENA_STEPS = 16
ACTION_NOISE_STEPS = 0.05
SENSOR_NOISE_LEVELS = 2.5
OCCLUDER_PIXELS = 8
MARKER_RADIUS_PIXELS = 3


@dataclass(frozen=True)
class Variant:
    momentum: float = 0.0
    wraps: bool = False
    delay_steps: int = 0
    stack_size: int = 1
    repeat_probability: float = 0.0
    has_occluder: bool = False
    fade_steps: int | None = None  # brightness falls linearly to one half over this many steps
    has_marker: bool = False
    episode_steps: int | None = None


VARIANTS = {
    "sliding": Variant(),
    "momentum": Variant(momentum=0.8),
    "wrap": Variant(wraps=True),
    "delay": Variant(delay_steps=3),
    "stacked": Variant(stack_size=4),
    "stale": Variant(repeat_probability=0.3),
    "occluder": Variant(has_occluder=True),
    "fading": Variant(fade_steps=5000),
    "marker": Variant(has_marker=True, episode_steps=200),
}


class PhotoWorld(gym.Env):
    """Actions in [-1, 1]² translate the camera, which slides along the walls unless it wraps.

    ``info["truth"]`` is the position in steps, or (cos, sin) of each axis if the arena wraps.
    The truth is the camera's current position, even if the frame is a repeat of an earlier one.
    """

    def __init__(self, variant="sliding", image=DEFAULT_PHOTOGRAPH):
        self.variant = VARIANTS[variant] if isinstance(variant, str) else variant
        side = ARENA_STEPS * STEP_PIXELS + (0 if self.variant.wraps else VIEW_PIXELS + 1)
        photograph = load_photograph(image)
        square = photograph.crop((0, 0, min(photograph.size), min(photograph.size)))
        pixels = np.asarray(square.resize((side, side), Image.Resampling.LANCZOS), dtype=float)
        mode = "wrap" if self.variant.wraps else "nearest"
        self._background = self._texture = ndimage.gaussian_filter(pixels, 0.6, mode=mode)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        stack_shape = (self.variant.stack_size,) if self.variant.stack_size > 1 else ()
        self.observation_space = spaces.Box(
            0, 255, (*stack_shape, VIEW_PIXELS, VIEW_PIXELS), np.uint8
        )
        self._total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._episode_step = 0
        self._occluder = self.np_random.uniform(0, VIEW_PIXELS - OCCLUDER_PIXELS, 2)
        self._occluder_velocity = self.np_random.normal(0, 1, 2)
        if self.variant.has_marker:
            centre = self.np_random.uniform(0, len(self._background), 2)
            offsets = np.indices(self._background.shape) - centre[:, None, None]
            is_marker = np.hypot(*offsets) <= MARKER_RADIUS_PIXELS
            self._texture = np.where(is_marker, 255.0, self._background)
        return self.set_state(self.sample_configuration(self.np_random)), self.get_info()

    def step(self, action):
        variant = self.variant
        self._pending_actions.append(np.clip(action, -1, 1))
        command = self._pending_actions.popleft() + self.np_random.normal(0, ACTION_NOISE_STEPS, 2)
        self.velocity = variant.momentum * self.velocity + (1 - variant.momentum) * command
        target = self.position + self.velocity
        if variant.wraps:
            self.position = target % ARENA_STEPS
        else:
            self.position = np.clip(target, 0, ARENA_STEPS)
            self.velocity = np.where(self.position == target, self.velocity, 0.0)
        self._total_steps += 1
        self._episode_step += 1
        self._move_occluder()
        if self.np_random.random() >= variant.repeat_probability:
            self._frames.append(self._render_frame())
        truncated = self._episode_step == variant.episode_steps
        return self._get_observation(), 0.0, False, truncated, self.get_info()

    def sample_configuration(self, rng):
        return rng.uniform(0, ARENA_STEPS, 2)

    def set_state(self, configuration, velocity=None):
        """Move the camera to ``configuration``, in steps, and return the observation there."""
        self.position = np.array(configuration, dtype=float)
        self.velocity = np.zeros(2) if velocity is None else np.array(velocity, dtype=float)
        self._pending_actions = deque([np.zeros(2)] * self.variant.delay_steps)
        stack_size = self.variant.stack_size
        self._frames = deque([self._render_frame()] * stack_size, maxlen=stack_size)
        return self._get_observation()

    def get_info(self):
        position = self.position
        info = {"truth": position.copy(), "configuration": position.copy()}
        if self.variant.wraps:
            angles = 2 * np.pi * position / ARENA_STEPS
            info["truth"] = np.column_stack([np.cos(angles), np.sin(angles)]).ravel()
        if self.variant.momentum:
            info["velocity"] = self.velocity.copy()
        return info

    def _get_observation(self):
        return np.array(self._frames).reshape(self.observation_space.shape)

    def _move_occluder(self):
        self._occluder_velocity = 0.95 * self._occluder_velocity + self.np_random.normal(0, 0.3, 2)
        target = self._occluder + self._occluder_velocity
        self._occluder = np.clip(target, 0, VIEW_PIXELS - OCCLUDER_PIXELS)
        self._occluder_velocity[self._occluder != target] *= -1

    def _render_frame(self):
        frame = ndimage.affine_transform(
            self._texture,
            np.eye(2),
            offset=self.position * STEP_PIXELS,
            output_shape=(VIEW_PIXELS, VIEW_PIXELS),
            order=1,
            mode="grid-wrap",
        )
        if self.variant.has_occluder:
            row, column = self._occluder.round().astype(int)
            frame[row : row + OCCLUDER_PIXELS, column : column + OCCLUDER_PIXELS] = 0
        if self.variant.fade_steps:
            frame *= 1 - 0.5 * min(self._total_steps / self.variant.fade_steps, 1)
        frame += self.np_random.normal(0, SENSOR_NOISE_LEVELS, frame.shape)
        return np.clip(frame.round(), 0, 255).astype(np.uint8)
