"""The worlds and the kinds of experience that the benchmarks share."""

from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import subjmap
from subjmap_envs.camera import DEFAULT_PHOTOGRAPH, load_photograph
from tests.support.shared_data import DATA

PHOTOGRAPHS = {
    "cat": DEFAULT_PHOTOGRAPH,
    "spices": DATA / "photos" / "the-spices-of-life.jpg",
    "casa-mila": DATA / "photos" / "casa-mila.jpg",
    "tea-gardens": DATA / "photos" / "tea-gardens.jpg",  # has a flat sky
}
WORLDS = (*PHOTOGRAPHS, "room")
ROOM_WIDTH = 2.0
NOISY = {"action_noise": 0.1, "sensor_noise": 0.01, "task": "explore", "start": "random"}

SCRIPTS = {
    "line": "F40 B20",
    "turn": "r16 l8",
    "A": "F10 L5 R5 B5 L5 F5 B10",
    "A with zoom": "F10 i8 o8 B5 i8 F10 B20",
    "forward and turn": "F10 r8 F10 r8 F5 r16 F5",
}
SCRIPTED = {"arena": 48, "task": "explore", "start": (-160, 0)}
"""ImageBot settings in which every script stays clear of the walls."""


class Kind(NamedTuple):
    steps: int
    settings: dict[str, Any]
    episode_steps: int | None = None


KINDS = {
    "sliding": Kind(3000, {"actions": "slide", "arena": 24}),
    "episodes": Kind(5000, {"actions": "slide", "arena": 24}, episode_steps=50),
    "driving": Kind(10_000, {"actions": "drive", "arena": 12}),
    "continuous": Kind(10_000, {"actions": "drive", "arena": 12, "continuous": True}),
    "all-actions": Kind(20_000, {"actions": "all", "arena": 8}),
}


@cache
def photograph(world: str) -> np.ndarray:
    return np.asarray(load_photograph(PHOTOGRAPHS[world]))


def make_env(world: str, kind: str, **overrides: Any) -> gym.Env:
    """A noisy, walled environment. In the room, the arena's width sets the step."""
    settings = NOISY | KINDS[kind].settings | overrides
    if world == "room":
        step = ROOM_WIDTH / settings.pop("arena")
        return gym.make("RangeRoom-v0", **{"step": step} | settings)
    return gym.make("ImageBot-v0", **{"image": photograph(world)} | settings)


def record(
    world: str, kind: str, seed: int, steps: int | None = None, **overrides: Any
) -> subjmap.Experience:
    """Record the default explorer."""
    return subjmap.collect(
        make_env(world, kind, **overrides),
        steps or KINDS[kind].steps,
        seed=seed,
        episode_steps=KINDS[kind].episode_steps,
    )


def positions_in_steps(env: gym.Env, experience: subjmap.Experience) -> np.ndarray:
    return experience.infos["pose"][:, :2] / env.get_wrapper_attr("step_length")
