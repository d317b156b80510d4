"""Write trajectories for evaluation tools such as evo."""

from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from subjmap.arrays import as_numeric_array
from subjmap.data.scans import validate_poses, validate_times
from subjmap.serialization.atomic import atomic_write


def write_tum(path: str | PathLike[str], poses: ArrayLike, times: ArrayLike | None = None) -> None:
    """Write (N, 2) or (N, 3) planar poses in TUM format. Times default to the row indices.

    Rows of NaN, which ``locate`` gives for blank scans, are left out.
    """
    poses = as_numeric_array(poses, "poses")
    times = np.arange(len(poses)) if times is None else validate_times(times, len(poses))
    has_pose = ~np.isnan(poses).all(axis=tuple(range(1, poses.ndim)))
    poses = validate_poses(poses[has_pose])
    rows = np.zeros((len(poses), 8))
    rows[:, 0] = times[has_pose]
    rows[:, 1:3] = poses[:, :2]
    half_angles = poses[:, 2] / 2 if poses.shape[1] == 3 else 0.0
    rows[:, 6], rows[:, 7] = np.sin(half_angles), np.cos(half_angles)
    with atomic_write(path) as file:
        np.savetxt(file, rows, fmt="%.9f", header="timestamp tx ty tz qx qy qz qw")
