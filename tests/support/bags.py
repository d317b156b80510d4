"""Build ROS 2 bags from simulated messages."""

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from subjmap.readers.ros.bags import ACKERMANN_DEFINITIONS

START_SECONDS = 1.7e9
BEAM_ANGLES = np.linspace(-1.5, 1.5, 7)

STORE = get_typestore(Stores.LATEST)
for name, definition in ACKERMANN_DEFINITIONS.items():
    STORE.register(get_types_from_msg(definition, name))


def build(type_name, *fields):
    package, _, name = type_name.rpartition("/")
    return STORE.types[f"{package or 'geometry'}_msgs/msg/{name}"](*fields)


def build_header(time, frame=""):
    seconds, fraction = divmod(time, 1)
    stamp_type = STORE.types["builtin_interfaces/msg/Time"]
    stamp = stamp_type(int(START_SECONDS + seconds), round(fraction * 1e9))
    return build("std/Header", stamp, frame)


def build_scan(time, ranges, frame="laser", limits=(0.1, 50.0)):
    ranges = np.broadcast_to(ranges, BEAM_ANGLES.shape).astype(np.float32)
    header = build_header(time, frame)
    return build("sensor/LaserScan", header, -1.5, 1.5, 0.5, 0, 0, *limits, ranges, ranges[:0])


def build_twist(forward, turn=0.0):
    return build("Twist", build("Vector3", forward, 0, 0), build("Vector3", 0, 0, turn))


def build_quaternion(roll_pitch_yaw):
    return build("Quaternion", *Rotation.from_euler("xyz", roll_pitch_yaw).as_quat())


def build_pose(x, yaw=0.0):
    return build("Pose", build("Point", x, 0, 0), build_quaternion([0, 0, yaw]))


def build_odometry(time, x, yaw=0.0, base_frame="base_link"):
    pose = build("PoseWithCovariance", build_pose(x, yaw), np.zeros(36))
    twist = build("TwistWithCovariance", build_twist(0), np.zeros(36))
    return build("nav/Odometry", build_header(time, "odom"), base_frame, pose, twist)


def build_transform(time, parent, child, translation=(0, 0, 0), roll_pitch_yaw=(0, 0, 0)):
    transform = build("Transform", build("Vector3", *translation), build_quaternion(roll_pitch_yaw))
    link = build("TransformStamped", build_header(time, parent), child, transform)
    return build("tf2/TFMessage", [link])


def publish(topic, build_message, stop=4.0, start=0.0, period=0.1, receive=lambda time: time):
    """Return (receive time, topic, message) records from ``start`` to ``stop`` inclusive."""
    times = start + period * np.arange(round((stop - start) / period) + 1)
    return [(receive(time), topic, build_message(time)) for time in times]


def write_records(path, *streams, storage=StoragePlugin.SQLITE3):
    with Writer(path, version=9, storage_plugin=storage) as writer:
        for records in streams:
            if not records:
                continue
            _, topic, first = records[0]
            existing = [c for c in writer.connections if c.topic == topic]
            connection = (
                existing[0]
                if existing
                else writer.add_connection(topic, first.__msgtype__, typestore=STORE)
            )
            for time, _, message in records:
                nanoseconds = int(START_SECONDS) * 10**9 + round(time * 1e9)
                writer.write(
                    connection, nanoseconds, STORE.serialize_cdr(message, first.__msgtype__)
                )
    return path
