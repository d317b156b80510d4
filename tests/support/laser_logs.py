"""Real laser logs, split into training and query scans."""

from functools import cache

import numpy as np

import subjmap
from subjmap.arrays import Array
from subjmap.geometry.poses import wrap_poses
from tests.support.shared_data import DATA

MAX_DISTANCE_METRES, MAX_TURN_RADIANS = 0.5, np.radians(20)

HELD_OUT_FRACTION = 0.3


@cache
def load_building(name: str) -> subjmap.ScanLog:
    return subjmap.read_scans(DATA / "carmen" / f"{name}-corrected.log.gz")


def load_raw_odometry(name: str) -> Array:
    """The wheels' own poses. Those inside the logs repeat the corrected pose."""
    return np.loadtxt(DATA / "carmen" / f"{name}-odometry.csv", delimiter=",", skiprows=1)[:, 2:]


def is_close(poses: Array, others: Array) -> Array:
    x, y, turn = np.moveaxis(wrap_poses(poses - others), -1, 0)
    return (np.hypot(x, y) <= MAX_DISTANCE_METRES) & (np.abs(turn) <= MAX_TURN_RADIANS)


def split_log(log: subjmap.ScanLog, start: float) -> tuple[subjmap.ScanLog, subjmap.ScanLog]:
    """The training scans, and those of a held-out segment that are close to a training pose."""
    fractions = np.arange(len(log)) / len(log)
    held_out = (fractions >= start) & (fractions < start + HELD_OUT_FRACTION)
    training, rest = log[~held_out], log[held_out]
    return training, rest[is_close(rest.poses[:, None], training.poses).any(axis=1)]
