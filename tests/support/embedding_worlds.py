"""One world for each default embedding, with true positions in steps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import subjmap
from tests.photo_worlds import PhotoWorld
from tests.support import fault_worlds, grid_worlds
from tests.support.fault_worlds import Recording

PATROL_STEP_RADIANS = 0.03


class World(NamedTuple):
    title: str
    record: Callable[[int, int], Recording]  # takes the steps and the seed
    steps: int


def record_patrol(seed, steps=900, start=0.0):
    """Noisy observations along a closed route, at a speed that depends on the phase."""
    rng = np.random.default_rng(seed)
    actions, angles = [], [start]
    for _ in range(steps):
        fast = np.sin(2 * angles[-1]) > rng.normal(0, 0.5)
        actions.append("fast" if fast else "slow")
        angles.append(angles[-1] + (0.04 if fast else 0.02) * rng.normal(1, 0.1))
    waves = np.outer(angles, np.repeat([1, 2, 3, 5], 4)) + np.arange(16) ** 2
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    observations = np.sin(waves) + rng.normal(0, 0.4, waves.shape)
    return subjmap.Experience(observations, actions, infos={"circle": circle})


def _record_laps(steps, seed) -> Recording:
    experience = record_patrol(seed, steps, start=seed)
    return experience, experience.infos["circle"] / PATROL_STEP_RADIANS


def _record_layout(steps, seed) -> Recording:
    env = grid_worlds.Layout("SimpleCrossingS11N5", 0)
    experience = subjmap.collect(env, steps, seed=seed, actions=grid_worlds.LEFT_RIGHT_FORWARD)
    return experience, experience.infos["pose"][:, :2].astype(float)


_create_exact_robot = partial(
    fault_worlds.create_photo_robot, action_noise=0, sensor_noise=0, arena=6, start="centre"
)

WORLDS = {
    "exact": World(
        "Photograph, no noise", partial(fault_worlds.record_robot, _create_exact_robot), 120
    ),
    "sliding": World("Photograph, sliding", fault_worlds.GENERATORS["photo-sliding"], 2000),
    "driving": World("Room, driving", fault_worlds.GENERATORS["room-driving"], 4000),
    "symbolic": World("MiniGrid SimpleCrossing", _record_layout, 4000),
    "loop": World("Noisy patrol route", _record_laps, 900),
    "momentum": World(
        "Photograph, momentum",
        partial(fault_worlds.record_truth, partial(PhotoWorld, "momentum")),
        5000,
    ),
    "discrete": World(
        "Slippery FrozenLake 8x8",
        partial(fault_worlds.record_toy_text, "FrozenLake8x8-v1", (8, 8)),
        10_000,
    ),
}
