"""Draw the robot in its world, and show the frames in a window."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from subjmap_envs.drive import Pose
from subjmap_envs.settings import Array

FRAME_PIXELS = 384
ROBOT_PIXELS = 5
ROBOT_COLOUR, SENSOR_COLOUR, GOAL_COLOUR = "#d62728", "#ff9f1c", "#2ca02c"


class Bounds(NamedTuple):
    """The lower left and upper right corners of a rectangle."""

    low: tuple[float, float]
    high: tuple[float, float]

    def compute_frame_size(self) -> tuple[int, int]:
        """The width and height in pixels; both even, as video encoders need."""
        sides = np.subtract(self.high, self.low)
        width, height = (2 * np.ceil(sides / sides.max() * FRAME_PIXELS / 2)).astype(int).tolist()
        return width, height


def draw_scene(
    background: Image.Image,
    bounds: Bounds,
    sensor_outline: Array,
    pose: Pose,
    goal: Pose | None,
    goal_radius: float,
) -> Array:
    """An RGB frame: the world from above, the outline of what is sensed, the goal, the robot."""
    frame = background.convert("RGB")
    (left, bottom), (right, top) = bounds
    scale = np.array([frame.width / (right - left), -frame.height / (top - bottom)])

    def to_pixels(points: Array | tuple[float, ...]) -> list[float]:
        return ((np.asarray(points) - (left, top)) * scale).ravel().tolist()

    pen = ImageDraw.Draw(frame)
    pen.line(
        to_pixels(np.vstack([sensor_outline, sensor_outline[:1]])), fill=SENSOR_COLOUR, width=2
    )
    if goal is not None:
        radius = max(goal_radius * scale[0], ROBOT_PIXELS)
        pen.circle(to_pixels(goal[:2]), radius, outline=GOAL_COLOUR, width=3)
    x, y = to_pixels(pose[:2])
    heading_pixels = 3 * ROBOT_PIXELS
    tip = (x + heading_pixels * math.cos(pose.heading), y - heading_pixels * math.sin(pose.heading))
    pen.circle((x, y), ROBOT_PIXELS, fill=ROBOT_COLOUR)
    pen.line([(x, y), tip], fill=ROBOT_COLOUR, width=3)
    return np.array(frame)


class Window:
    """A Matplotlib window that shows one frame at a time."""

    def __init__(self, title: str, frame: Array) -> None:
        from matplotlib import pyplot

        with pyplot.ion():  # opens the window without blocking
            self._figure = pyplot.figure(figsize=(5, 5))
        axes = self._figure.add_subplot(title=title)
        axes.set_axis_off()
        self._picture = axes.imshow(frame)

    def show(self, frame: Array, seconds: float) -> None:
        self._picture.set_data(frame)
        self._figure.canvas.draw_idle()
        self._figure.canvas.start_event_loop(seconds)

    def close(self) -> None:
        from matplotlib import pyplot

        pyplot.close(self._figure)
