"""RangeRoom: a robot with a range scanner in a room (Vlassis and Kröse, 1999)."""

import cmath
import math
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
from gymnasium import spaces
from PIL import Image

from subjmap_envs import settings
from subjmap_envs.drive import Drive, Pose
from subjmap_envs.occupancy import OccupancyGrid
from subjmap_envs.rendering import Bounds
from subjmap_envs.robot import Robot
from subjmap_envs.settings import Array
from subjmap_envs.shapes import ROOMS, Room

MAX_BEAMS = 100_000
COLLISION_RAYS = np.exp(1j * np.arange(8) * math.tau / 8)
MIN_CLEARANCE_STEPS = 1e-4  # a move that would end closer to a surface is blocked
FLOOR_SHADE, OBSTACLE_SHADE = 245, 70


class RangeRoom(Robot):
    """A point robot that measures the distance to the nearest surface all round it.

    ## Actions
    F, B, L and R shift by a step; l and r turn. A move that would touch a wall or an obstacle
    changes nothing.

    ## Observations
    ``beams`` float32 ranges, anticlockwise from straight ahead. ``info["pose"]`` is
    (x, y, heading).

    ## Rewards, start and ending
    As in ImageBot, whose other arguments this environment shares.

    Args:
        room: "paper", "office", a ``Room``, an ``OccupancyGrid``, or a ROS map's YAML file.
        beams: The number of ranges, spread evenly over a full circle.
        max_range: Longer ranges read as this; by default the room's diagonal.
        step: In the room's unit.
        sensor_noise: The deviation of a range, as a fraction of ``max_range``.
    """

    def __init__(
        self,
        *,
        room: str | PathLike[str] | Room | OccupancyGrid = "paper",
        beams: int = 360,
        max_range: float | None = None,
        actions: str | Sequence[str] = "slide",
        continuous: bool = False,
        step: float = 0.1,
        turn: float = 22.5,
        action_noise: float = 0.0,
        sensor_noise: float = 0.0,
        task: str = "goal",
        start: str | Sequence[float] | None = None,
        time_limit: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.room = _load_room(room)
        beams = settings.check_count("beams", beams, MAX_BEAMS)
        self.angles = np.arange(beams) * math.tau / beams
        self._beams = np.exp(1j * self.angles)
        self._scanned_pose: Pose | None = None
        self.max_range = settings.check_greater(
            "max_range", math.dist(*self.room.bounds) if max_range is None else max_range
        )
        super().__init__(
            Drive(
                actions, continuous=continuous, step=step, turn=turn, zoom=None, noise=action_noise
            ),
            spaces.Box(0, np.float32(self.max_range), (beams,), np.float32),
            self.room.bounds,
            sensor_noise=sensor_noise,
            task=task,
            start=start,
            time_limit=time_limit,
            render_mode=render_mode,
        )

    def compute_observation(self, pose: Pose) -> Array:
        if pose != self._scanned_pose:
            self._cast_rays(pose, reverse_angle=0.0)
        return np.minimum(self._ranges, self.max_range, dtype=np.float32)

    def is_free(self, points: Array) -> Array:
        return self.room.is_free(points)

    def can_move(self, start: Pose, end: Pose) -> bool:
        # Casting backwards from ``end`` gives the collision test and the next scan in one call.
        dx, dy = start.x - end.x, start.y - end.y
        clearances = self._cast_rays(end, reverse_angle=math.atan2(dy, dx))
        if (
            clearances[0] <= math.hypot(dx, dy)
            or min(clearances) < MIN_CLEARANCE_STEPS * self.step_length
        ):
            return False
        return clearances[0] < math.inf or bool(
            self.room.is_free([end[:2]])[0]
        )  # a grid may be open

    def _cast_rays(self, pose: Pose, reverse_angle: float) -> list[float]:
        """Cache the scan at ``pose``; return the collision ranges, from ``reverse_angle`` on."""
        # Rounding removes accumulated floating-point error, so revisits give identical ranges.
        exact = pose.x, pose.y, math.cos(pose.heading), math.sin(pose.heading)
        x, y, cos, sin = (round(entry, 10) for entry in exact)
        rays = np.concatenate(
            [self._beams * complex(cos, sin), COLLISION_RAYS * cmath.rect(1, reverse_angle)]
        )
        ranges = self.room.trace(np.array([[complex(x, y)]]), rays[None])[0]
        self._scanned_pose, self._ranges = pose, ranges[: len(self._beams)]
        return ranges[len(self._beams) :].tolist()

    def get_scene(self) -> tuple[Image.Image, Bounds, Array]:
        angles = self.pose.heading + self.angles
        rays = self.compute_observation(self.pose)[:, None] * np.column_stack(
            [np.cos(angles), np.sin(angles)]
        )
        return self._floor_plan, self.bounds, np.array(self.pose[:2]) + rays

    @cached_property
    def _floor_plan(self) -> Image.Image:
        (left, bottom), (right, top) = self.bounds
        width, height = self.bounds.compute_frame_size()
        x = np.linspace(left, right, width)
        rows = [np.column_stack([x, np.full(width, y)]) for y in np.linspace(top, bottom, height)]
        free = np.array([self.is_free(row) for row in rows])
        return Image.fromarray(np.where(free, FLOOR_SHADE, OBSTACLE_SHADE).astype(np.uint8))


def _load_room(room: str | PathLike[str] | Room | OccupancyGrid) -> Room | OccupancyGrid:
    if isinstance(room, Room | OccupancyGrid):
        return room
    if isinstance(room, str) and room in ROOMS:
        return ROOMS[room]
    if isinstance(room, str | PathLike) and Path(room).suffix.lower() in (".yaml", ".yml"):
        from subjmap_envs.ros_maps import read_ros_map  # SciPy and YAML are slow to import

        return read_ros_map(room)
    raise ValueError(
        f"room must be one of {list(ROOMS)}, a Room, an OccupancyGrid or a ROS map's YAML file, "
        f"not {room!r}"
    )
