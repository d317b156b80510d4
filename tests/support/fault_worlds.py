"""Recordings with ground truth: ordinary worlds, and worlds that violate a mapping assumption.

``GENERATORS[name](steps, seed)`` returns the default explorer's experience and the true position
of each observation, in steps. ``load_recording`` does the same through a cache.
"""

import importlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

import subjmap
from tests.photo_worlds import ARENA_STEPS, PhotoWorld
from tests.support import aliased_worlds, worlds

type Recording = tuple[subjmap.Experience, np.ndarray]

RESET_INTERVAL_STEPS = 400
TELEPORT_PROBABILITY = 0.005
REPEAT_PROBABILITY = 0.3
IMAGE_PIXELS = 32


class Teleport(gym.Wrapper):
    """Resets the environment within ``step``, without ending the episode."""

    def __init__(self, env, interval_steps=None, probability=0.0):
        super().__init__(env)
        self.interval_steps, self.probability, self.step_count = interval_steps, probability, 0

    def step(self, action):
        self.step_count += 1
        is_due = self.interval_steps and self.step_count % self.interval_steps == 0
        if is_due or self.np_random.random() < self.probability:
            observation, info = self.env.reset()
            return observation, 0.0, False, False, info | {"teleported": True}
        *result, info = self.env.step(action)
        return *result, info | {"teleported": False}


class RepeatFrames(gym.Wrapper):
    """Sometimes returns the previous observation. ``info`` is always that of the agent."""

    def reset(self, *, seed=None, options=None):
        self.frame, info = self.env.reset(seed=seed, options=options)
        return self.frame, info

    def step(self, action):
        observation, *result = self.env.step(action)
        if self.np_random.random() >= REPEAT_PROBABILITY:
            self.frame = observation
        return self.frame, *result


class CompassActions(gym.ActionWrapper):
    """Replaces a planar velocity command by four labels."""

    action_space = gym.spaces.Discrete(4)

    def action(self, action):
        return np.array([(1, 0), (-1, 0), (0, 1), (0, -1)][action], dtype=np.float32)


class Arcade(gym.Env):
    """A fixed camera shows a paddle that the actions move, and sprites that move by themselves."""

    STEP_PIXELS, SPRITE_PIXELS, SPRITE_COUNT = 2, 5, 4
    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(0, 255, (48, 48), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle = 10
        self.sprites = self.np_random.uniform(0, 36, (self.SPRITE_COUNT, 2))
        self.velocities = self.np_random.uniform(-1.5, 1.5, self.sprites.shape)
        return self._render_frame(), {"truth": [self.paddle]}

    def step(self, action):
        self.paddle = int(np.clip(self.paddle + action - 1, 0, 20))
        targets = self.sprites + self.velocities
        self.sprites = np.clip(targets, 0, [36, 48 - self.SPRITE_PIXELS])
        self.velocities[self.sprites != targets] *= -1
        return self._render_frame(), 0.0, False, False, {"truth": [self.paddle]}

    def _render_frame(self):
        frame = np.zeros(self.observation_space.shape, np.uint8)
        for row, column in self.sprites.round().astype(int):
            frame[row : row + self.SPRITE_PIXELS, column : column + self.SPRITE_PIXELS] = 180
        frame[44:47, self.STEP_PIXELS * self.paddle :][:, :8] = 255
        return frame


class AgentPosition(gym.Wrapper):
    """Adds a MiniWorld agent's position, in steps, to ``info`` and halves the resolution."""

    def reset(self, *, seed=None, options=None):
        observation, _ = self.env.reset(seed=seed, options=options)
        return observation[::2, ::2], self._get_info()

    def step(self, action):
        observation, *result, _ = self.env.step(action)
        return observation[::2, ::2], *result, self._get_info()

    def _get_info(self):
        return {"truth": self.unwrapped.agent.pos[[0, 2]] / self.unwrapped.max_forward_step}


def record_robot(create_env, steps, seed, **options) -> Recording:
    env = create_env()
    experience = subjmap.collect(env, steps, seed=seed, **options)
    return experience, worlds.positions_in_steps(env, experience)


def record_truth(create_env, steps, seed, scale=1.0) -> Recording:
    with create_env() as env:
        experience = subjmap.collect(env, steps, seed=seed)
    return experience, scale * experience.infos["truth"].astype(float)


def record_toy_text(env_id, shape, steps, seed, **settings) -> Recording:
    experience = subjmap.collect(gym.make(env_id, **settings), steps, seed=seed)
    cells = np.unravel_index(experience.observations.ravel().astype(int), shape)
    return experience, np.column_stack(cells).astype(float)


def create_one_room():
    importlib.import_module("pyglet").options["headless"] = True
    return AgentPosition(gym.make("miniworld:MiniWorld-OneRoom-v0"))


def create_photo_robot(**settings):
    defaults = {"actions": "slide", "arena": 16, "view": IMAGE_PIXELS}
    return gym.make("ImageBot-v0", **worlds.NOISY | defaults | settings)


def create_room_robot(**settings):
    return gym.make("RangeRoom-v0", **worlds.NOISY | {"beams": 90} | settings)


def _robot(create_env, *args, episode_steps=None, **settings):
    return partial(
        record_robot, partial(create_env, *args, **settings), episode_steps=episode_steps
    )


ORDINARY_GENERATORS: dict[str, Callable[[int, int], Recording]] = {
    "photo-sliding": _robot(create_photo_robot),
    "photo-episodes": _robot(create_photo_robot, episode_steps=50),
    "photo-driving": _robot(create_photo_robot, actions="drive", arena=8),
    "photo-continuous": _robot(create_photo_robot, continuous=True, arena=12),
    "photo-continuous-driving": _robot(
        create_photo_robot, actions="drive", continuous=True, arena=8
    ),
    "room-sliding": _robot(create_room_robot),
    "room-episodes": _robot(create_room_robot, episode_steps=50),
    "room-driving": _robot(create_room_robot, actions="drive", step=0.2),
    "room-continuous": _robot(create_room_robot, continuous=True, step=0.2),
    "repeated-tile": _robot(aliased_worlds.make_twins, "repeated tile"),
    "twin-rooms": _robot(aliased_worlds.make_twins, "twin rooms", beams=90),
}
"""Rigid worlds. Sliding needs about 1,000 steps, and driving several thousand."""

FAULT_GENERATORS: dict[str, Callable[[int, int], Recording]] = {
    "room-moving-goal": _robot(gym.make, "RangeRoom-v0", actions="drive", task="moving-goal"),
    "cliff-walking": partial(record_toy_text, "CliffWalking-v1", (4, 12)),
    "one-room": partial(record_truth, create_one_room),
    "readme": _robot(
        gym.make, "ImageBot-v0", actions="slide", arena=16, action_noise=0.1, task="explore"
    ),
    "short-driving": _robot(
        gym.make, "ImageBot-v0", actions="drive", arena=16, view=IMAGE_PIXELS, task="explore"
    ),
    "photo-driving-20": _robot(create_photo_robot, actions="drive", turn=20),
    "unmarked-resets": _robot(lambda: Teleport(create_photo_robot(), RESET_INTERVAL_STEPS)),
    "unmarked-resets-to-start": _robot(
        lambda: Teleport(create_photo_robot(start="centre"), RESET_INTERVAL_STEPS)
    ),
    "teleports": _robot(lambda: Teleport(create_room_robot(), probability=TELEPORT_PROBABILITY)),
    "wrap-around": partial(
        record_truth, partial(PhotoWorld, "wrap"), scale=ARENA_STEPS / (2 * np.pi)
    ),
    "wrap-around-discrete": partial(
        record_truth, lambda: CompassActions(PhotoWorld("wrap")), scale=ARENA_STEPS / (2 * np.pi)
    ),
    "frozen-lake": partial(record_toy_text, "FrozenLake8x8-v1", (8, 8), success_rate=0.96),
    "repeated-frames": _robot(lambda: RepeatFrames(create_photo_robot())),
    "repeated-frames-continuous": partial(record_truth, lambda: RepeatFrames(PhotoWorld())),
    "arcade": partial(record_truth, Arcade),
}
"""The truth of wrap-around is (cos, sin) of each axis, on circles with an arc of 1 per step."""

GENERATORS = ORDINARY_GENERATORS | FAULT_GENERATORS


def load_recording(name: str, steps: int, seed: int) -> Recording:
    """``GENERATORS[name](steps, seed)``, cached in the directory ``SUBJMAP_CACHE`` if it is set."""
    if not (cache_directory := os.environ.get("SUBJMAP_CACHE")):
        return GENERATORS[name](steps, seed)
    path = Path(cache_directory) / "fault-worlds" / f"{name}-steps{steps}-seed{seed}.npz"
    if not path.exists():
        experience, positions = GENERATORS[name](steps, seed)
        experience.infos["true_positions"] = positions
        path.parent.mkdir(parents=True, exist_ok=True)
        experience.save(path)
    experience = subjmap.read_experience(path)
    return experience, experience.infos["true_positions"]
