"""Pair a bag's scans or images with the velocity commands between them."""

from pathlib import Path
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.data.row_order import find_pauses
from subjmap.data.step_logs import Role, StepLog
from subjmap.readers.images import resize_image, stack_images
from subjmap.readers.options import ReadOptions
from subjmap.readers.resampling import integrate_held_values
from subjmap.readers.ros.bags import (
    COMMAND_TYPES,
    IMAGE_TYPES,
    POSE_TYPES,
    SCAN_TYPES,
    Bag,
    open_bag,
)
from subjmap.readers.ros.cameras import decode_image
from subjmap.readers.ros.clocks import MessageTimes, Series

COMMAND_TIMEOUT_SECONDS = 0.5  # the default of ROS's diff_drive_controller
MIN_STREAM_LENGTH = 5  # Consecutive commands within the timeout are a stream, not key presses.
REST_SPEED_FRACTION = 0.1  # of the commanded speed
PERIOD_TOLERANCE_SECONDS = 1e-6  # Stamps lose precision as floats.


def read_bag(path: Path, options: ReadOptions) -> StepLog:
    # These import SciPy, which is slow.
    from subjmap.readers.ros.lasers import find_covered_times, read_laser
    from subjmap.readers.ros.transforms import convert_pose, interpolate_poses, project_poses

    with open_bag(path) as bag:
        topic = bag.select_topic(SCAN_TYPES + IMAGE_TYPES, options.get_single_name("observation"))
        command_topic = bag.select_topic(COMMAND_TYPES, options.get_single_name("action"), topic)
        commands = bag.read_series(command_topic, _convert_command)
        if bag.types[topic] in SCAN_TYPES:
            scans = read_laser(bag, topic, options.frame_id)
            if not scans.is_complete.any():
                raise ValueError(f"no scan on {topic} has as many readings as its angles require")
            sensor = _subsample(
                scans.series.take(np.flatnonzero(scans.is_complete)), options.period
            )
            is_valid = (sensor.values > 0) & (sensor.values <= scans.max_range)
            observations = np.where(is_valid, sensor.values, scans.max_range)
        else:
            sensor = _subsample(bag.index_sensor(topic, options.frame_id)[0], options.period)
            observations = _decode_images(bag, topic, sensor.values, options.image_size)
        odometry_topics = bag.list_default_topics(("Odometry",), topic) or [
            name for name in bag.list_topics(POSE_TYPES) if name.endswith("odom")
        ]
        odometry = (
            bag.read_series(odometry_topics[0], convert_pose) if len(odometry_topics) == 1 else None
        )

    times = sensor.times.capture_times
    fields = {(Role.OBSERVATION, topic): observations, (Role.INFO, "time"): times}
    fields[Role.FIRST, "pauses"] = np.r_[True, find_pauses(np.diff(times))]
    speeds = None
    if odometry is not None:
        poses = project_poses(interpolate_poses(odometry, sensor.times))
        poses[:, 2] = np.unwrap(poses[:, 2])
        is_covered = find_covered_times(odometry, sensor.times)
        if is_covered.any():
            fields[Role.INFO, "odometry"] = np.where(is_covered[:, None], poses, np.nan)
        steps = np.linalg.norm(np.diff(poses, axis=0), axis=1)
        speeds = np.where(is_covered[1:] & is_covered[:-1], steps, np.nan) / np.diff(times)
    fields[Role.ACTION, command_topic] = _integrate_commands(commands, sensor.times, speeds)
    return StepLog(fields, "next")


def _convert_command(message: Any) -> list[float]:
    """Return the forward, leftward, upward and yaw velocities."""
    command = getattr(message, "drive", getattr(message, "twist", message))
    if hasattr(command, "steering_angle"):  # The bicycle model, with a wheelbase of 1 m.
        return [command.speed, 0.0, 0.0, command.speed * np.tan(command.steering_angle)]
    return [command.linear.x, command.linear.y, command.linear.z, command.angular.z]


def _subsample(series: Series, period: float | None) -> Series:
    """Keep messages at least ``period`` apart. Duplicates are always dropped."""
    times, rows = series.times.capture_times * series.times.rate, [0]
    min_interval = max((period or 0) - PERIOD_TOLERANCE_SECONDS, PERIOD_TOLERANCE_SECONDS)
    for row in range(1, len(times)):
        if times[row] - times[rows[-1]] >= min_interval:
            rows.append(row)
    return series.take(np.array(rows))


def _decode_images(bag: Bag, topic: str, indices: Array, image_size: int | None) -> Array:
    selected = set(indices.tolist())
    images = (
        resize_image(decode_image(message), image_size)
        for index, (message, _) in enumerate(bag.iterate_messages(topic))
        if index in selected
    )
    stack = stack_images(images, len(indices))
    return stack if np.all(np.diff(indices) > 0) else stack[indices.argsort().argsort()]


def _integrate_commands(commands: Series, times: MessageTimes, speeds: Array | None) -> Array:
    """Return the metres and radians commanded between observations.

    Args:
        speeds: The odometry's speed between observations, NaN where it is unknown.
    """
    edges, command_times = times.capture_times, commands.times.convert_to(times)
    following_times = np.r_[command_times[1:], np.inf]
    expiry_times = following_times.copy()
    is_silent = following_times - command_times > COMMAND_TIMEOUT_SECONDS
    for row in np.flatnonzero(is_silent & commands.values.any(axis=1)):
        timeout = command_times[row] + COMMAND_TIMEOUT_SECONDS
        first = np.searchsorted(edges, command_times[row])
        last = np.searchsorted(edges, following_times[row], side="right") - 1
        observed = np.full(1, np.nan) if speeds is None or first >= last else speeds[first:last]
        if np.isfinite(observed).any():  # The odometry shows whether the base has a timeout.
            threshold = REST_SPEED_FRACTION * np.linalg.norm(commands.values[row]) * times.rate
            moving = np.flatnonzero(observed > threshold)
            stop = moving[-1] + 1 if len(moving) else 0
            if np.isfinite(observed[stop:]).any():
                expiry_times[row] = edges[first + stop]
        elif row >= MIN_STREAM_LENGTH and not is_silent[row - MIN_STREAM_LENGTH : row].any():
            expiry_times[row] = timeout
    expired = np.flatnonzero(expiry_times < following_times)
    knots = np.insert(command_times, expired + 1, expiry_times[expired])
    velocities = np.insert(commands.values, expired + 1, 0, axis=0)
    actions = integrate_held_values(knots, velocities, edges) * times.rate
    if not actions.any():
        raise ValueError("no motion was commanded between its first observation and its last")
    # Most robots can move neither sideways nor vertically.
    return actions[:, actions.any(axis=0) | [True, False, False, True]]
