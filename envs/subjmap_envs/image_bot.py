"""ImageBot: a camera that moves over a photograph (Bowling, Ghodsi and Wilkinson, 2005)."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from PIL import Image

from subjmap_envs import settings
from subjmap_envs.camera import DEFAULT_PHOTOGRAPH, Camera, ImageSource, load_photograph
from subjmap_envs.drive import Drive, Pose
from subjmap_envs.rendering import Bounds
from subjmap_envs.robot import Robot
from subjmap_envs.settings import Array

STEPS_PER_VIEW = 8
MAX_VIEW = 2048
BOUNDARY_TOLERANCE = 1e-6  # lets accumulated moves end exactly on a wall


class ImageBot(Robot):
    """A square camera over a photograph, in a walled arena.

    ## Actions
    F, B, L and R shift by a step; l and r turn; i and o zoom in and out. A move past a wall, or
    past ``zoom_range``, changes nothing.

    ## Observations
    A (view, view, 1) grey uint8 picture. The photograph is scaled so that the arena and every view
    from it just fit inside. ``info["pose"]`` is (x, y, heading, log zoom), in unzoomed pixels from
    the centre.

    ## Rewards, start and ending
    Reaching the goal pays 1 and ends the episode. The task "goal" has a fixed goal, "moving-goal"
    shows a new one each episode in a Dict observation, and "explore" has no goal or time limit.

    Args:
        image: A file or an array; by default a CC0 photograph of a cat.
        view: The side of an observation, in pixels.
        arena: The distance between opposite walls, in steps.
        actions: "all", "slide" (F B L R), "drive" (F B l r), or a list of names.
        continuous: Take vectors in [-1, 1] over the axes in use: ahead, left, turn, zoom.
        step: In the view's pixels; by default an eighth of the view.
        turn: In degrees.
        zoom: The factor of one zoom.
        zoom_range: The least and greatest magnification.
        action_noise: The deviation of a move, as a fraction of its size.
        sensor_noise: The deviation of a pixel, as a fraction of 255.
        task: "goal", "moving-goal" or "explore".
        start: "centre", "random" or a pose; by default random only for a moving goal.
        time_limit: Steps in an episode; by default 500 for "goal" and 50 for "moving-goal".
    """

    pose_size = 4

    def __init__(
        self,
        *,
        image: ImageSource = DEFAULT_PHOTOGRAPH,
        view: int = 64,
        arena: float = 8,
        actions: str | Sequence[str] = "all",
        continuous: bool = False,
        step: float | None = None,
        turn: float = 22.5,
        zoom: float = 2 ** (1 / 8),
        zoom_range: Sequence[float] = (0.88, 2.28),
        action_noise: float = 0.0,
        sensor_noise: float = 0.0,
        task: str = "goal",
        start: str | Sequence[float] | None = None,
        time_limit: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        view = settings.check_count("view", view, MAX_VIEW)
        step = view / STEPS_PER_VIEW if step is None else step
        drive = Drive(
            actions, continuous=continuous, step=step, turn=turn, zoom=zoom, noise=action_noise
        )
        min_zoom, max_zoom = settings.check_vector("zoom_range", zoom_range, [2]).tolist()
        if not 0 < min_zoom <= 1 <= max_zoom:
            raise ValueError(f"zoom_range must be positive and include 1, not {zoom_range!r}")
        self._log_zoom_range = (
            math.log(min_zoom) - BOUNDARY_TOLERANCE,
            math.log(max_zoom) + BOUNDARY_TOLERANCE,
        )
        wall = settings.check_greater("arena", arena) * drive.step / 2
        self._wall = wall + BOUNDARY_TOLERANCE
        self.camera = Camera(load_photograph(image), wall + view / math.sqrt(2) / min_zoom, view)
        super().__init__(
            drive,
            spaces.Box(0, 255, (view, view, 1), np.uint8),
            Bounds((-wall, -wall), (wall, wall)),
            sensor_noise=sensor_noise,
            task=task,
            start=start,
            time_limit=time_limit,
            render_mode=render_mode,
        )

    def compute_observation(self, pose: Pose) -> Array:
        return self.camera.render_view(pose)

    def is_free(self, points: Array) -> Array:
        return np.abs(points).max(axis=1) <= self._wall

    def can_move(self, start: Pose, end: Pose) -> bool:
        min_zoom, max_zoom = self._log_zoom_range
        return max(abs(end.x), abs(end.y)) <= self._wall and min_zoom <= end.log_zoom <= max_zoom

    def get_scene(self) -> tuple[Image.Image, Bounds, Array]:
        half_extent = self.camera.half_extent
        bounds = Bounds((-half_extent, -half_extent), (half_extent, half_extent))
        picture = self.camera.photograph.resize(bounds.compute_frame_size(), reducing_gap=2)
        return picture, bounds, self.camera.compute_view_corners(self.pose)
