"""Appearance maps of the half x < 0 of a room, and scans from both halves."""

import numpy as np

import subjmap
from subjmap_envs.shapes import ROOMS

ANGLES = np.radians(np.arange(0, 360, 3))
RANGE_NOISE = 0.01
MAX_ERROR = 0.1
TOUR_STEP = 0.06


def fit_half_room(density, seed):
    """Return the map and its room, which alternates with the seed."""
    room, rng = list(ROOMS.values())[seed % len(ROOMS)], np.random.default_rng([seed, 0])
    positions = sample_positions(room, rng, (-1, 0), 500)
    scans = rng.normal(room.cast(positions, ANGLES), RANGE_NOISE)
    if density == "scan-field":
        scans = subjmap.ScanLog(scans, ANGLES)
    return subjmap.AppearanceMap(density=density).fit(scans, positions), room


def sample_positions(room, rng, x_range, count):
    positions = rng.uniform((x_range[0], -1), (x_range[1], 1), (4 * count + 20, 2))
    return positions[room.is_free(positions)][:count]


def sample_queries(room, seed, count):
    """Return scans, positions and the mask of the mapped ones: ``count`` from each half."""
    rng = np.random.default_rng([seed, 1])
    positions = np.vstack([sample_positions(room, rng, each, count) for each in ((-1, 0), (0, 1))])
    return rng.normal(room.cast(positions, ANGLES), RANGE_NOISE), positions, positions[:, 0] < 0


def sample_tour(room, seed, count):
    """As ``sample_queries``, along a path that crosses the room from side to side."""
    rng = np.random.default_rng([seed, 2])
    positions, direction = [sample_positions(room, rng, (-1, -0.5), 1)[0]], 1
    while len(positions) < count:
        step = np.array([direction, 0]) + rng.normal(0, 0.8, 2)
        target = positions[-1] + TOUR_STEP * step / np.linalg.norm(step)
        if room.is_free([target])[0]:
            positions.append(target)
            direction = -np.sign(target[0]) if abs(target[0]) > 0.8 else direction
    positions = np.array(positions)
    return rng.normal(room.cast(positions, ANGLES), RANGE_NOISE), positions, positions[:, 0] < 0
