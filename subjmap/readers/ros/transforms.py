"""Compose tf transforms and pose messages in three dimensions."""

from collections import defaultdict
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from subjmap.arrays import Array
from subjmap.readers.resampling import interpolate_rows
from subjmap.readers.ros.bags import TRANSFORM_TYPES, Bag, get_frame_id, get_stamp_seconds
from subjmap.readers.ros.clocks import MessageTimes, Series


def convert_pose(message: Any) -> list[float]:
    """Return x, y, z and the quaternion x, y, z, w of a pose, odometry or transform message."""
    if hasattr(message, "transform"):
        position, rotation = message.transform.translation, message.transform.rotation
    else:
        pose = getattr(message.pose, "pose", message.pose)
        position, rotation = pose.position, pose.orientation
    quaternion = [rotation.x, rotation.y, rotation.z, rotation.w]
    # A publisher that sets no orientation leaves four zeros.
    return [position.x, position.y, position.z, *(quaternion if any(quaternion) else [0, 0, 0, 1])]


def interpolate_poses(poses: Series, times: MessageTimes) -> Array:
    """Return the (n, 4, 4) homogeneous transforms at ``times``."""
    values = poses.values.copy()
    # q and -q are one rotation; interpolate between the nearer pair.
    products = np.sum(values[1:, 3:] * values[:-1, 3:], axis=1)
    values[1:, 3:] *= np.cumprod(np.where(products < 0, -1, 1))[:, None]
    rows = interpolate_rows(poses.times.convert_to(times), values, times.capture_times)
    matrices = np.tile(np.eye(4), (len(rows), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = (
        Rotation.from_quat(rows[:, 3:]).as_matrix(),
        rows[:, :3],
    )
    return matrices


def project_poses(matrices: Array) -> Array:
    """Return rows of x, y and the heading of the x axis."""
    return np.column_stack([matrices[:, :2, 3], np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])])


class TransformTree:
    """The tf tree of a bag: each frame's parent, and its pose in that parent over time."""

    def __init__(self, bag: Bag) -> None:
        self._parents: dict[str, str] = {}
        self._links: dict[str, Series] = {}
        # A driver on /tf overrides a robot model on /tf_static.
        for topic in sorted(
            bag.list_topics(TRANSFORM_TYPES), key=lambda name: "static" not in name
        ):
            records = defaultdict(list)
            for message, receive_time in bag.iterate_messages(topic):
                for link in message.transforms:
                    record = convert_pose(link), get_stamp_seconds(link), receive_time
                    records[link.child_frame_id.lstrip("/"), get_frame_id(link)].append(record)
            for (child, parent), rows in records.items():
                kept = rows[-1:] if "static" in topic else rows
                values, stamps, receive_times = map(np.array, zip(*kept, strict=True))
                self._parents[child] = parent
                self._links[child] = Series(
                    values, MessageTimes.estimate(stamps, receive_times)
                ).sort()

    def list_ancestors(self, frame: str) -> list[str]:
        """Return ``frame``, its parent, and so on up to the root."""
        chain = [frame]
        while chain[-1] in self._parents and self._parents[chain[-1]] not in chain:
            chain.append(self._parents[chain[-1]])
        return chain

    def list_moving_links(self, frame: str) -> list[Series]:
        """Return the links between ``frame`` and the root that change over time."""
        links = (self._links[child] for child in self.list_ancestors(frame)[:-1])
        return [link for link in links if np.ptp(link.values, axis=0).any()]

    def look_up(self, parent: str, child: str, times: MessageTimes) -> Array | None:
        """Return the (n, 4, 4) poses of ``child`` in ``parent``; None if no chain connects them."""
        chains = self.list_ancestors(parent), self.list_ancestors(child)
        common = next((frame for frame in chains[1] if frame in chains[0]), None)
        if common is None:
            return None
        poses = []
        for chain in chains:
            pose = np.tile(np.eye(4), (len(times.stamps), 1, 1))
            for frame in chain[: chain.index(common)]:
                pose = interpolate_poses(self._links[frame], times) @ pose
            poses.append(pose)
        return np.asarray(np.linalg.solve(*poses))
