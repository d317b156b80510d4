"""Write an experience in the formats that users bring, for benchmarks and tests to read back."""

from pathlib import Path

import numpy as np
from PIL import Image

from subjmap import Experience
from subjmap.readers.minari_datasets import write_minari

BAG_PERIOD_SECONDS = 0.25
BAG_START_SECONDS = 1000.0


def list_row_actions(experience: Experience, timing: str = "next", blank: object = "") -> list:
    """One action for each observation, with ``blank`` on the row that has none."""
    rows: list = []
    for episode in experience.episodes():
        actions = episode.actions.tolist()
        rows += [*actions, blank] if timing == "next" else [blank, *actions]
    return rows


def write_table(
    experience: Experience, path: Path, timing: str = "next", blank: object = ""
) -> None:
    observations = experience.observations.reshape(len(experience), -1)
    actions = list_row_actions(experience, timing, blank)
    with path.open("w", encoding="utf-8") as file:
        print(
            "episode",
            *(f"s{index}" for index in range(observations.shape[1])),
            "action",
            sep=",",
            file=file,
        )
        for episode, observation, action in zip(
            experience.transitions.episode, observations, actions, strict=True
        ):
            print(episode, ",".join(map(repr, observation.tolist())), action, sep=",", file=file)


def write_images(experience: Experience, directory: Path) -> None:
    directory.mkdir()
    for step, observation in enumerate(experience.observations):
        Image.fromarray(observation.squeeze()).save(
            directory / f"frame{step}.png", compress_level=1
        )
    rows = zip(experience.transitions.episode, list_row_actions(experience), strict=True)
    lines = ["episode,action", *(f"{episode},{action}" for episode, action in rows)]
    (directory / "actions.csv").write_text("\n".join(lines), encoding="utf-8")


def write_bag(experience: Experience, path: Path) -> None:
    """A ROS 2 bag of scans, or of BGR images, and commands from (forward, turn) actions."""
    from rosbags.rosbag2 import Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.LATEST)
    names = {name.rpartition("/")[2]: message_type for name, message_type in store.types.items()}
    header = names["Header"](names["Time"](0, 0), "laser")

    def make_sensor_message(observation: np.ndarray) -> object:
        if observation.ndim == 3:
            height, width, _ = observation.shape
            pixels = observation[..., ::-1].ravel()
            return names["Image"](header, height, width, "bgr8", 0, 3 * width, pixels)
        spacing, ranges = 2 * np.pi / len(observation), observation.astype(np.float32)
        field = (0.0, 2 * np.pi - spacing, spacing)
        return names["LaserScan"](header, *field, 0.0, 0.0, 0.0, 10.0, ranges, ranges[:0])

    def make_command(action: np.ndarray) -> object:
        forward, turn = action / BAG_PERIOD_SECONDS
        return names["Twist"](names["Vector3"](forward, 0, 0), names["Vector3"](0, 0, turn))

    streams = {"/sensor": map(make_sensor_message, experience.observations)}
    streams["/cmd_vel"] = map(make_command, experience.actions)
    with Writer(path, version=8) as writer:
        for topic, messages in streams.items():
            for step, message in enumerate(messages):
                message_type = message.__msgtype__
                if step == 0:
                    connection = writer.add_connection(topic, message_type, typestore=store)
                time = round(1e9 * (BAG_START_SECONDS + step * BAG_PERIOD_SECONDS))
                writer.write(connection, time, store.serialize_cdr(message, message_type))


WRITERS = {
    "run.npz": Experience.save,
    "run.csv": write_table,
    "frames": write_images,
    "run-v0": write_minari,
    "bag": write_bag,
}
"""By a file name from which each format is detected."""


def write_video(
    frames, path: Path, rate: int = 10, codec: str = "libx264rgb", **options: str
) -> None:
    """Encode RGB frames, by default without loss."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, options=options or {"qp": "0"})
        for index, frame in enumerate(frames):
            if index == 0:
                stream.cctx.height, stream.cctx.width = frame.shape[:2]
                stream.cctx.pix_fmt = "rgb24" if codec == "libx264rgb" else "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
