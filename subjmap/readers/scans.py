"""Read laser scans from a CARMEN log or a ROS bag."""

from os import PathLike
from pathlib import Path

from subjmap.data.scans import ScanLog
from subjmap.readers.carmen import read_carmen
from subjmap.readers.ros.bags import is_bag
from subjmap.readers.ros.lasers import read_bag_scans


def read_scans(
    path: str | PathLike[str],
    *,
    topic: str | None = None,
    pose_topic: str | None = None,
    frame_id: str | None = None,
) -> ScanLog:
    """Read a CARMEN log, plain or gzipped, or a ROS 1 or ROS 2 bag. Poses are the laser's.

    A bag's scans are omitted where no pose was published: before the first, after the last, and
    during a dropout.

    Args:
        topic: A bag's LaserScan topic, or a CARMEN message such as "FLASER", if there are several.
        pose_topic: The bag's topic of poses, or "/tf" for the pose in the root of the tf tree. By
            default it is the odometry, which drifts.
        frame_id: The laser to read, where several publish on one topic.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"there is no file or directory {path}")
    if is_bag(path):
        return read_bag_scans(path, topic, pose_topic, frame_id)
    for name, value in {"pose_topic": pose_topic, "frame_id": frame_id}.items():
        if value is not None:
            raise ValueError(f"{path} is not a ROS bag, so it has no {value!r}; omit {name}=")
    return read_carmen(path, topic)
