"""Turn poses and beam angles into rays, a block at a time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from subjmap_envs.settings import Array

BLOCK_VALUES = 32_768  # small enough for the processor's cache


def cast_in_blocks(
    trace: Callable[[Array, Array], Array],
    poses: ArrayLike,
    angles: ArrayLike,
    values_per_ray: int = 1,
) -> Array:
    """Gather ``trace(origins, directions)`` over all poses.

    Origins are (n, 1) complex numbers, and directions (n, beams) complex units. ``values_per_ray``
    is the size of the temporary arrays for one ray.
    """
    poses, angles = np.asarray(poses, dtype=float), np.asarray(angles, dtype=float)
    if poses.shape[1:] not in ((2,), (3,)) or angles.ndim != 1 or not angles.size:
        raise ValueError(
            f"poses must be shaped (n, 2) or (n, 3) and angles (beams,), "
            f"not {poses.shape} and {angles.shape}"
        )
    if not (np.isfinite(poses).all() and np.isfinite(angles).all()):
        raise ValueError("poses and angles must be finite; remove NaN and infinite values")
    origins = poses[:, :1] + 1j * poses[:, 1:2]
    headings = np.exp(1j * poses[:, 2:].sum(axis=1, keepdims=True))
    beams = np.exp(1j * angles)
    ranges = np.empty((len(poses), len(angles)))
    block_rows = max(1, BLOCK_VALUES // (values_per_ray * len(angles)))
    for first_row in range(0, len(poses), block_rows):
        rows = slice(first_row, first_row + block_rows)
        ranges[rows] = trace(origins[rows], headings[rows] * beams)
    return ranges
