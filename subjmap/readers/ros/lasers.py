"""Read LaserScan topics, and the laser's poses."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap.data.scans import SATURATION_FRACTION, ScanLog, has_return
from subjmap.readers.ros.bags import POSE_TYPES, SCAN_TYPES, TRANSFORM_TYPES, Bag, open_bag
from subjmap.readers.ros.clocks import MessageTimes, Series
from subjmap.readers.ros.transforms import (
    TransformTree,
    convert_pose,
    interpolate_poses,
    project_poses,
)

MAX_PLAUSIBLE_RANGE_METRES = 1e4  # Drivers write the largest float for "unlimited".
MAX_TILT_RADIANS = np.radians(30)
MIN_POSE_GAP_SECONDS = 1.0
POSE_GAP_PERIODS = 10
BASE_FRAMES = ("base_link", "base_footprint")


class Scans(NamedTuple):
    """The scans of one laser, in order of capture.

    Attributes:
        series: (n, beams) ranges. A beam without a return is 0, NaN or beyond ``max_range``.
        is_complete: (n,) False where a scan was truncated; its absent readings are NaN.
    """

    series: Series
    is_complete: Array
    angles: Array
    max_range: float
    frame_id: str


def read_laser(bag: Bag, topic: str, frame_id: str | None) -> Scans:
    """Read every scan, resampled to the most frequent beam angles."""
    index, frame_id = bag.index_sensor(topic, frame_id)
    messages = [message for message, _ in bag.iterate_messages(topic)]
    messages = [messages[row] for row in index.values]
    geometries = Counter((m.angle_min, m.angle_increment, len(m.ranges)) for m in messages)
    first_angle, increment, beam_count = geometries.most_common(1)[0][0]
    angles = first_angle + increment * np.arange(beam_count)
    ranges = np.array([_resample_ranges(message, angles) for message in messages])
    limits = Counter((float(m.range_min), float(m.range_max)) for m in messages)
    min_range, max_range = limits.most_common(1)[0][0]
    min_range = min_range if 0 < min_range < MAX_PLAUSIBLE_RANGE_METRES else 0.0
    readings = ranges[(ranges > 0) & (ranges < MAX_PLAUSIBLE_RANGE_METRES)]
    if not min_range < max_range < MAX_PLAUSIBLE_RANGE_METRES:
        max_range = float(readings.max(initial=min_range) or 1) / SATURATION_FRACTION**2
    # REP 117: -inf is an obstacle nearer than range_min. Far smaller values are error codes.
    is_too_close = np.isneginf(ranges) | ((ranges < min_range) & (2 * ranges >= min_range))
    nearest_range = min_range or readings.min(initial=max_range)
    ranges = np.where(is_too_close, nearest_range, np.where(ranges < min_range, 0, ranges))
    is_complete = np.array([_is_complete(message) for message in messages])
    series = Series(ranges.astype(np.float32), index.times)
    return Scans(series, is_complete, angles, max_range, frame_id)


def read_bag_scans(
    path: Path, topic: str | None, pose_topic: str | None, frame_id: str | None
) -> ScanLog:
    with open_bag(path) as bag:
        topic = bag.select_topic(SCAN_TYPES, topic)
        scans = read_laser(bag, topic, frame_id)
        ranges, angles, times = scans.series.values, scans.angles, scans.series.times
        located = _locate_laser(bag, topic, scans, pose_topic)
        if located is None:
            return ScanLog(ranges, angles, None, times.stamps, scans.max_range)
        matrices, has_pose = located
        if not has_pose.any():
            raise ValueError(f"no scan on {topic} was captured while poses were published")
        poses = project_poses(matrices[has_pose])
        ranges, angles = _project_beams(
            ranges[has_pose], angles, matrices[has_pose], scans.max_range
        )
        return ScanLog(ranges, angles, poses, times.stamps[has_pose], scans.max_range)


def find_covered_times(poses: Series, times: MessageTimes) -> Array:
    """Flag the times at which a pose can be interpolated: not before, after or inside a gap."""
    pose_times, query_times = poses.times.convert_to(times), times.capture_times
    period = np.median(np.diff(pose_times)) if len(pose_times) > 1 else 0.0
    after = np.searchsorted(pose_times, query_times)
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(pose_times) - 1)
    distances = np.minimum(*(np.abs(pose_times[rows] - query_times) for rows in (before, after)))
    max_interval = max(MIN_POSE_GAP_SECONDS, POSE_GAP_PERIODS * period)
    # A localizer such as AMCL publishes nothing while the robot is at rest.
    steps = np.linalg.norm(np.diff(poses.values, axis=0), axis=1)
    typical_step = 2 * np.quantile(steps, 0.75, method="lower") if len(steps) else 0.0
    is_near = np.linalg.norm(poses.values[after] - poses.values[before], axis=1) <= typical_step
    is_bracketed = (before < after) & (
        (pose_times[after] - pose_times[before] <= max_interval) | is_near
    )
    scan_period = np.median(np.diff(query_times)) if len(query_times) > 1 else period
    return np.asarray(is_bracketed | (distances <= min(period, scan_period) / 2 + 1e-6))


def _locate_laser(
    bag: Bag, topic: str, scans: Scans, pose_topic: str | None
) -> tuple[Array, Array] | None:
    """Return the laser's (n, 4, 4) poses and the mask of the known ones; None without poses."""
    tree, times = TransformTree(bag), scans.series.times
    ancestors = tree.list_ancestors(scans.frame_id)
    if pose_topic is not None or bag.list_topics(POSE_TYPES):
        types = POSE_TYPES + TRANSFORM_TYPES * (pose_topic is not None)
        pose_topic = bag.select_topic(types, pose_topic, topic)
    if pose_topic is None or bag.types[pose_topic] in TRANSFORM_TYPES:
        links = tree.list_moving_links(scans.frame_id)
        if not links and pose_topic is not None:
            raise ValueError(f"no transform on {pose_topic} moves the frame {scans.frame_id!r}")
        has_pose = np.all([find_covered_times(link, times) for link in links], axis=0)
        matrices = tree.look_up(ancestors[-1], scans.frame_id, times)
        return (matrices, has_pose) if links and matrices is not None else None
    poses = bag.read_series(pose_topic, convert_pose)
    matrices = interpolate_poses(poses, times)
    if len(ancestors) > 1:  # Without tf, the laser is taken to be at the robot's origin.
        base_frame = _find_base_frame(bag, pose_topic, topic, ancestors)
        mounting = tree.look_up(base_frame, scans.frame_id, times)
        if mounting is None:
            raise ValueError(
                f"tf does not connect the laser's frame {scans.frame_id!r} to the base frame "
                f"{base_frame!r} of {pose_topic}; its chain is {ancestors}"
            )
        matrices = matrices @ mounting
    return matrices, find_covered_times(poses, times)


def _find_base_frame(bag: Bag, pose_topic: str, scan_topic: str, ancestors: list[str]) -> str:
    """Return the frame whose pose the topic gives. Only Odometry messages name it."""
    for topic in (pose_topic, *bag.list_default_topics(("Odometry",), scan_topic)):
        message, _ = next(bag.iterate_messages(topic))
        if frame := getattr(message, "child_frame_id", "").lstrip("/"):
            return str(frame)
    return next((frame for frame in ancestors if frame.endswith(BASE_FRAMES)), BASE_FRAMES[0])


def _project_beams(
    ranges: Array, angles: Array, matrices: Array, max_range: float
) -> tuple[Array, Array]:
    """Project the beams of a tilted or inverted laser onto the horizontal plane."""
    verticals = matrices[:, 2, 2]
    rotation = matrices[np.argsort(verticals)[len(verticals) // 2], :3, :3]
    tilt = np.arccos(min(1, abs(rotation[2, 2])))
    if tilt > MAX_TILT_RADIANS:
        raise ValueError(
            f"the laser's plane is tilted by {np.degrees(tilt):.0f}° from the horizontal; "
            f"the limit is {np.degrees(MAX_TILT_RADIANS):.0f}°"
        )
    if tilt < 1e-6 and rotation[2, 2] > 0:
        return ranges, angles
    x, y = rotation[:2, :2] @ [np.cos(angles), np.sin(angles)]
    beams = (x + 1j * y) * np.exp(-1j * np.arctan2(rotation[1, 0], rotation[0, 0]))
    nominal_angles = np.sign(rotation[2, 2]) * angles
    projected_angles = nominal_angles + np.angle(beams * np.exp(-1j * nominal_angles))
    ranges = np.where(has_return(ranges, max_range), ranges * np.abs(beams), ranges)
    order = np.argsort(projected_angles)
    return ranges[:, order], projected_angles[order]


def _is_complete(scan: Any) -> bool:
    """Whether the readings span the stated field of view; drivers differ by a beam or two."""
    span = abs(scan.angle_increment) * (len(scan.ranges) + 2)
    return bool(span >= 0.98 * abs(scan.angle_max - scan.angle_min))


def _resample_ranges(scan: Any, angles: Array) -> Array:
    """Return the nearest beam's reading at each angle: spinning lidars vary their beam count."""
    if not scan.angle_increment or not len(scan.ranges):
        return np.full(len(angles), np.nan, np.float32)
    beams = np.rint((angles - scan.angle_min) / scan.angle_increment).astype(int)
    is_inside = (beams >= 0) & (beams < len(scan.ranges))
    return np.where(is_inside, scan.ranges.take(beams, mode="clip"), np.nan)
