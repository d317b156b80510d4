"""Known poses, and their representation as states of a density model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from subjmap.arrays import Array, wrap_angle

SAMPLE_ROWS = 500
NEIGHBOUR_COUNT = 4
# Candidate radii of the heading's circle, as fractions of the positions' extent.
RADIUS_FRACTIONS = 2.0 ** np.arange(-6, 2)
SPACINGS_PER_SCALE = 10


@dataclass(frozen=True)
class PoseSpace:
    """Lays (x, y) or (x, y, heading) out as a state, with the heading as a point on a circle.

    Attributes:
        scale: A move of this length decorrelates observations. For a laser, its median range.
        heading_radius: The distance equivalent to a turn of one radian,
            or None if poses have no heading.
    """

    scale: float
    heading_radius: float | None = None

    @classmethod
    def fit(cls, poses: Array, features: Array) -> PoseSpace:
        """Choose the radius with which neighbours in pose predict each other's features best."""
        poses, rows = np.unique(poses, axis=0, return_index=True)
        if len(poses) < 2:
            raise ValueError(f"every scan was taken at {poses[0]}; a map needs several poses")
        features = features[rows]
        extent = float(np.ptp(poses[:, :2], axis=0).max()) or 1.0
        sample = slice(None, None, 1 + len(poses) // SAMPLE_ROWS)
        ranks = np.arange(2, min(NEIGHBOUR_COUNT + 1, len(poses)) + 1)

        def evaluate_radius(radius: float | None) -> tuple[float, PoseSpace]:
            states = cls(extent, radius).to_states(poses)
            distances, neighbours = KDTree(states).query(states[sample], ranks)
            error = np.abs(features[neighbours].mean(axis=1) - features[sample]).mean()
            return error, cls(min(extent / 4, SPACINGS_PER_SCALE * float(distances.mean())), radius)

        radii = (extent * RADIUS_FRACTIONS).tolist() if poses.shape[1] == 3 else [None]
        return min(map(evaluate_radius, radii), key=lambda result: result[0])[1]

    @property
    def lengths(self) -> Array:
        """How far a state moves for one unit of each coordinate of the pose."""
        return np.array([1.0, 1.0] + ([self.heading_radius] if self.heading_radius else []))

    def to_states(self, poses: Array) -> Array:
        """(..., 2) or (..., 4) states of (..., 2) or (..., 3) poses."""
        if self.heading_radius is None:
            return poses
        headings, radius = poses[..., 2:], self.heading_radius
        return np.concatenate(
            [poses[..., :2], radius * np.cos(headings), radius * np.sin(headings)], axis=-1
        )

    def compute_tangents(self, poses: Array) -> Array:
        """(P, p, dims) The unit direction in which each coordinate of P poses moves the state."""
        if self.heading_radius is None:
            return np.broadcast_to(np.eye(2), (len(poses), 2, 2))
        tangents = np.tile(np.eye(3, 4), (len(poses), 1, 1))
        tangents[:, 2, 2], tangents[:, 2, 3] = -np.sin(poses[:, 2]), np.cos(poses[:, 2])
        return tangents


def states_to_poses(states: Array) -> Array:
    """Undo ``PoseSpace.to_states``."""
    if states.shape[-1] == 2:
        return states
    return np.concatenate([states[..., :2], np.arctan2(states[..., 3:], states[..., 2:3])], axis=-1)


def wrap_poses(poses: Array) -> Array:
    """Poses, or differences of poses, with any heading brought into [-π, π)."""
    return np.concatenate([poses[..., :2], wrap_angle(poses[..., 2:])], axis=-1)


def compose_poses(poses: Array, move: Array) -> Array:
    """(P, p) poses after one (ahead, left, turn) move each in its own frame. No heading means 0."""
    shifts = complex(*move[:2]) * np.exp(1j * poses[:, 2:].sum(axis=1))
    moved = poses.copy()
    moved[:, 0] += shifts.real
    moved[:, 1] += shifts.imag
    moved[:, 2:] += move[2:].sum()
    return wrap_poses(moved)


def odometry_between(before: ArrayLike, after: ArrayLike) -> Array:
    """The (ahead, left, turn) that takes each (x, y, heading) of ``before`` to ``after``."""
    x, y, turn = np.moveaxis(np.subtract(after, before), -1, 0)
    shifts = (x + 1j * y) * np.exp(-1j * np.asarray(before)[..., 2])
    return np.stack([shifts.real, shifts.imag, wrap_angle(turn)], axis=-1)
