"""Open ROS 1 and ROS 2 bags, and select and read their topics."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from subjmap.errors import FileFormatError
from subjmap.progress import report_progress
from subjmap.readers.errors import require_extra, translate_read_errors
from subjmap.readers.images import sort_naturally
from subjmap.readers.ros.clocks import MessageTimes, Series

SCAN_TYPES = ("LaserScan",)
IMAGE_TYPES = ("Image", "CompressedImage")
COMMAND_TYPES = ("Twist", "TwistStamped", "AckermannDrive", "AckermannDriveStamped")
POSE_TYPES = ("Odometry", "PoseStamped", "PoseWithCovarianceStamped")
TRANSFORM_TYPES = ("TFMessage", "tfMessage")
CONVENTIONAL_NAMES = ("scan", "odom", "cmd_vel", "drive")
BAG_SUFFIXES = (".bag", ".db3", ".mcap")
ACKERMANN_DEFINITIONS = {
    "ackermann_msgs/msg/AckermannDrive": "float32 steering_angle\nfloat32 steering_angle_velocity\n"
    "float32 speed\nfloat32 acceleration\nfloat32 jerk",
    "ackermann_msgs/msg/AckermannDriveStamped": "std_msgs/Header header\nAckermannDrive drive",
}


def is_bag(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in BAG_SUFFIXES
    return (path / "metadata.yaml").is_file() or bool(_list_storage_files(path))


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open a .bag, .db3 or .mcap file, or a ROS 2 bag's directory."""
    require_extra("rosbags", "ros")
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    with translate_read_errors(path, "a ROS bag"):
        # Older ROS 2 bags hold no message definitions.
        typestore = get_typestore(Stores.LATEST)
        for name, definition in ACKERMANN_DEFINITIONS.items():
            typestore.register(get_types_from_msg(definition, name))
        # A recorder that is killed leaves no metadata.yaml.
        is_complete = path.is_file() or (path / "metadata.yaml").is_file()
        paths = [path] if is_complete else _list_storage_files(path)
        reader = AnyReader(paths, default_typestore=typestore)
        reader.open()
        with closing(reader):
            yield Bag(path, reader)


def get_frame_id(message: Any) -> str:
    return str(message.header.frame_id).lstrip("/")


def get_stamp_seconds(message: Any) -> float:
    """Return the header's stamp, or 0 if there is none."""
    if not hasattr(message, "header"):
        return 0.0
    return float(message.header.stamp.sec + message.header.stamp.nanosec / 1e9)


class Bag:
    """An open bag.

    Attributes:
        types: The message type of each topic that has messages, without its package.
    """

    def __init__(self, path: Path, reader: Any) -> None:
        self.path = path
        self._reader = reader
        self.types: dict[str, str] = {
            connection.topic: connection.msgtype.rpartition("/")[2]
            for connection in reader.connections
            if connection.msgcount
        }

    def list_topics(self, types: tuple[str, ...]) -> list[str]:
        return sorted(topic for topic, type_name in self.types.items() if type_name in types)

    def list_default_topics(self, types: tuple[str, ...], sensor_topic: str = "") -> list[str]:
        """Return the topics with conventional names that are nearest to the sensor's namespace."""

        def rank_topic(topic: str) -> tuple[bool, int, bool]:
            *namespace, name = topic.strip("/").split("/")
            pairs = zip(namespace, sensor_topic.strip("/").split("/")[:-1], strict=False)
            shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            is_conventional = name in CONVENTIONAL_NAMES
            is_enclosing = shared == len(namespace)
            return is_conventional and is_enclosing, shared, is_conventional

        ranks = {topic: rank_topic(topic) for topic in self.list_topics(types)}
        return [topic for topic, rank in ranks.items() if rank == max(ranks.values())]

    def select_topic(
        self, types: tuple[str, ...], topic: str | None, sensor_topic: str = ""
    ) -> str:
        candidates = self.list_topics(types)
        if topic is None:
            matches = self.list_default_topics(types, sensor_topic)
        else:
            matches = [name for name in candidates if name.lstrip("/") == topic.lstrip("/")]
        if len(matches) == 1:
            return matches[0]
        type_names = " or ".join(types)
        if not candidates:
            raise FileFormatError(
                f"{self.path} has no {type_names} messages; it holds {self.types}"
            )
        problem = (
            f"several {type_names} topics" if topic is None else f"no {type_names} topic {topic!r}"
        )
        raise FileFormatError(f"{self.path} has {problem}; name one of {candidates}")

    def iterate_messages(self, topic: str) -> Iterator[tuple[Any, float]]:
        """Yield each message with the time, in seconds, at which the recorder received it."""
        connections = [c for c in self._reader.connections if c.topic == topic]
        total = sum(connection.msgcount for connection in connections)
        for index, (connection, nanoseconds, data) in enumerate(self._reader.messages(connections)):
            report_progress(f"reading {topic}", index + 1, total)
            yield self._reader.deserialize(data, connection.msgtype), nanoseconds / 1e9

    def read_series(self, topic: str, convert: Callable[[Any], Any]) -> Series:
        """Return ``convert`` of every message, in order of capture."""
        rows = [
            (convert(message), get_stamp_seconds(message), receive_time)
            for message, receive_time in self.iterate_messages(topic)
        ]
        values, stamps, receive_times = map(np.array, zip(*rows, strict=True))
        return Series(values, MessageTimes.estimate(stamps, receive_times)).sort()

    def index_sensor(self, topic: str, frame_id: str | None) -> tuple[Series, str]:
        """Return the indices of one sensor's messages on a topic, and that sensor's frame."""
        rows = [(get_frame_id(m), get_stamp_seconds(m), t) for m, t in self.iterate_messages(topic)]
        frames, stamps, receive_times = map(np.array, zip(*rows, strict=True))
        names = np.unique(frames).tolist()
        if len(names) == len(frames) > 2:  # Some drivers put a sequence number in frame_id.
            frames, names = np.full(len(frames), names[0]), names[:1]
        frame_id = (
            names[0] if frame_id is None and len(names) == 1 else (frame_id or "").lstrip("/")
        )
        if frame_id not in names:
            raise ValueError(f"{topic} carries the frames {names}; choose one with frame_id=")
        indices = np.flatnonzero(frames == frame_id)
        times = MessageTimes.estimate(stamps[indices], receive_times[indices])
        return Series(indices, times).sort(), frame_id


def _list_storage_files(directory: Path) -> list[Path]:
    """Return the files of one ROS 2 recording, which are named NAME_0, NAME_1 and so on."""
    names = [path.name for path in directory.iterdir() if path.suffix in BAG_SUFFIXES[1:]]
    is_one_recording = len({name.rpartition("_")[0] or name for name in names}) == 1
    return [directory / name for name in sort_naturally(names)] if is_one_recording else []
