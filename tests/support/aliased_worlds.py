"""Worlds with perceptual aliasing."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

import subjmap
from subjmap_envs.shapes import Oval, Room, box
from tests.support import worlds

STEP_PIXELS = 8
ARENA = 24
PHOTOGRAPH_SIDE = round(ARENA * STEP_PIXELS + 64 * math.sqrt(2) / 0.88)
"""ImageBot shows a photograph of this size pixel for pixel."""
TILE_STEPS = 14
TILE_CENTRES = ((-7, -7), (7, 7))
ROOM_STEP = 0.1
SIDE_ROOM_CENTRES = ((-6.5, 4.5), (6.5, 4.5))

TWINS = {"repeated tile": TILE_CENTRES, "twin rooms": SIDE_ROOM_CENTRES}
"""For each continuous world, the centres of its two aliased regions, in steps."""


def tiled_photograph(world: str = "cat") -> np.ndarray:
    """A photograph with one tile pasted twice. Images within 3 steps of it are equal."""
    picture = Image.fromarray(worlds.photograph(world)).resize((PHOTOGRAPH_SIDE,) * 2)
    side = TILE_STEPS * STEP_PIXELS
    middle = (PHOTOGRAPH_SIDE - side) // 2
    tile = picture.crop((middle, middle, middle + side, middle + side)).rotate(90)
    for x, y in TILE_CENTRES:
        picture.paste(tile, (middle + x * STEP_PIXELS, middle - y * STEP_PIXELS))
    return np.asarray(picture)


def twin_rooms() -> Room:
    """A hall with two side rooms. A screen behind each door hides the hall from most of a room."""
    walls = [(-1.25, -0.75), (1.25, -0.75), (1.25, -0.05)]
    obstacles: list[Any] = [Oval((-0.2, -0.45), (0.16, 0.09), 20), box(0.72, -0.58, 0.88, -0.42)]
    for x, _ in ROOM_STEP * np.array(SIDE_ROOM_CENTRES[::-1]):
        side = [(0.22, -0.05), (0.22, 0.02), (0.42, 0.02), (0.42, 0.85), (-0.42, 0.85)]
        side += [(-0.42, 0.02), (-0.22, 0.02), (-0.22, -0.05)]
        walls += [(x + across, up) for across, up in side]
        obstacles += [box(x - 0.22, 0.23, x + 0.22, 0.27), Oval((x + 0.2, 0.65), (0.06, 0.04))]
    return Room(obstacles, walls=[*walls, (-1.25, -0.05)])


def make_twins(world: str, **overrides: Any) -> gym.Env:
    """One of ``TWINS``: sliding, with action and sensor noise."""
    settings = worlds.NOISY | {"actions": "slide"}
    if world == "twin rooms":
        settings |= {"room": twin_rooms(), "step": ROOM_STEP}
        return gym.make("RangeRoom-v0", **settings | overrides)
    settings |= {"image": tiled_photograph(), "arena": ARENA}
    return gym.make("ImageBot-v0", **settings | overrides)


def record_twins(world: str, seed: int, steps: int = 6000, **overrides: Any) -> subjmap.Experience:
    return subjmap.collect(make_twins(world, **overrides), steps, seed=seed)
