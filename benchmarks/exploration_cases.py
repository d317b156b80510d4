"""Environments with known reachable cells, for measuring coverage."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import ndimage

from benchmarks.third_party import adapters
from subjmap_envs.occupancy import OccupancyGrid
from subjmap_envs.ros_maps import read_ros_map
from tests.support.shared_data import DATA

WILLOW_MAP = DATA / "maps" / "willow-2010-02-18-0.10.yaml"
WILLOW_REGION_CELLS = np.s_[130:310, 130:300]  # 18 m by 17 m
WILLOW_START = (8.03, 7.03, 0.0)
WILLOW_STEP_METRES = 0.4
POINT_MAZE_OFFSET = np.array([0, 0.5])  # Puts the corners of the maze's cells on integers.
LAYOUT_SEED = 3
DOOM_CELL_UNITS = 64

type Cell = tuple[int, int]


class Case(NamedTuple):
    """``info["truth"]`` starts with the position; ``find_cells`` lists the reachable cells."""

    title: str
    create_env: Callable[[], gym.Env]
    find_cells: Callable[[], set[Cell]]
    cell_size: float
    step_length: float
    steps: int
    options: dict[str, Any]
    has_settable_state: bool = False

    def measure_coverage(self, truth: np.ndarray) -> np.ndarray:
        """The fraction of the reachable cells that has been visited, after each row."""
        cells = np.floor(truth[:, :2] / self.cell_size + 1e-6).astype(int)
        visited, first_rows = np.unique(cells, axis=0, return_index=True)
        reachable = self.find_cells()
        rows = first_rows[[tuple(cell) in reachable for cell in visited.tolist()]]
        return np.bincount(rows, minlength=len(truth)).cumsum() / len(reachable)


class MiniGridFourRooms(adapters.Adapter):
    """The partial 7 × 7 observation, with the native limit of 100 steps and a terminal goal."""

    angle_count = 1

    def __init__(self) -> None:
        super().__init__(gym.make("minigrid:MiniGrid-FourRooms-v0"))
        self.observation_space = self.env.observation_space["image"]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        return self.env.reset(seed=seed, options=options)[0]["image"], self.get_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, *outcome, _ = self.env.step(action)
        return observation["image"], *outcome, self.get_info()

    def read_state(self) -> tuple[Any, Any]:
        return [*self.unwrapped.agent_pos, self.unwrapped.agent_dir * np.pi / 2], None


class WillowRoom(gym.Wrapper):
    def __init__(self, **settings: Any) -> None:
        free = ~read_ros_map(WILLOW_MAP).occupied[WILLOW_REGION_CELLS]
        room = OccupancyGrid(~np.pad(free, 1), 0.1)
        defaults = {"step": WILLOW_STEP_METRES, "beams": 90, "start": WILLOW_START}
        super().__init__(
            gym.make("subjmap:RangeRoom-v0", room=room, task="explore", **defaults | settings)
        )

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        observation, info = self.env.reset(**arguments)
        return observation, {"truth": info["pose"][:2]}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        *outcome, info = self.env.step(action)
        return *outcome, {"truth": info["pose"][:2]}


@cache
def find_minigrid_cells() -> set[Cell]:
    env = MiniGridFourRooms().unwrapped
    env.reset(seed=LAYOUT_SEED)
    types = env.grid.encode()[..., 0]
    regions, _ = ndimage.label(types == 1)  # Empty cells: the goal cannot be crossed.
    return set(map(tuple, np.argwhere(regions == regions[tuple(env.agent_pos)]).tolist()))


@cache
def find_point_maze_cells() -> set[Cell]:
    maze = adapters.PointMaze("Large").unwrapped.maze
    centres = np.array(maze.unique_goal_locations) + POINT_MAZE_OFFSET
    return set(map(tuple, np.floor(centres).astype(int).tolist()))


@cache
def find_willow_positions() -> np.ndarray:
    """Every position that noise-free steps can reach, by breadth-first search."""
    env = WillowRoom(beams=1).unwrapped
    positions = {(0, 0): np.array(WILLOW_START[:2])}
    queue = [(0, 0)]
    for index in queue:
        for action in range(4):
            env.reset(options={"pose": (*positions[index], 0.0)})
            position = env.step(action)[-1]["pose"][:2]
            successor = tuple(np.round((position - WILLOW_START[:2]) / WILLOW_STEP_METRES))
            if successor not in positions:
                positions[successor] = position
                queue.append(successor)
    return np.array(list(positions.values()))


def find_willow_cells() -> set[Cell]:
    return set(
        map(tuple, np.floor(find_willow_positions() / WILLOW_STEP_METRES).astype(int).tolist())
    )


def find_four_rooms_cells() -> set[Cell]:
    """The 1 m cells of the four 6 m rooms."""
    axis = [*range(-7, -1), *range(1, 7)]
    return {(x, y) for x in axis for y in axis}


class LargeMaze(adapters.PointMaze):
    def __init__(self) -> None:
        super().__init__("Large")

    def get_info(self) -> dict:
        return {"truth": super().get_info()["truth"] + POINT_MAZE_OFFSET}


@cache
def find_my_way_home_cells() -> set[Cell]:
    """The cells whose centres lie inside the level's walls, by the even-odd rule."""
    with adapters.MyWayHome() as env:
        env.unwrapped.game.set_sectors_info_enabled(True)
        env.reset(seed=LAYOUT_SEED)
        lines = [line for sector in env.unwrapped.state.sectors for line in sector.lines]
        walls = (
            np.array([[e.x1, e.y1, e.x2, e.y2] for e in lines if e.is_blocking]) / DOOM_CELL_UNITS
        )
    corners = walls.reshape(-1, 2).astype(int)
    (left, bottom), (right, top) = corners.min(axis=0) - 1, corners.max(axis=0) + 1
    cells = np.mgrid[left:right, bottom:top].reshape(2, -1)
    x1, y1, x2, y2 = walls[walls[:, 1] != walls[:, 3]].T
    x, y = cells[..., None] + 0.5
    crossings = ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
    return set(map(tuple, cells.T[crossings.sum(axis=1) % 2 == 1].tolist()))


FIXED_LAYOUT = {"reset_seed": LAYOUT_SEED}
CASES = {
    "minigrid": Case(
        "MiniGrid FourRooms",
        MiniGridFourRooms,
        find_minigrid_cells,
        1,
        1,
        4000,
        FIXED_LAYOUT | {"actions": [0, 1, 2]},
    ),
    "point-maze": Case("PointMaze Large", LargeMaze, find_point_maze_cells, 1, 0.015, 10_000, {}),
    "willow": Case(
        "RangeRoom, 18 m × 17 m of the Willow Garage map",
        WillowRoom,
        find_willow_cells,
        WILLOW_STEP_METRES,
        WILLOW_STEP_METRES,
        5000,
        {},
    ),
    "four-rooms": Case(
        "MiniWorld FourRooms",
        adapters.FourRooms,
        find_four_rooms_cells,
        1,
        0.15,
        30_000,
        FIXED_LAYOUT,
        True,
    ),
    "my-way-home": Case(
        "ViZDoom MyWayHome",
        adapters.MyWayHome,
        find_my_way_home_cells,
        DOOM_CELL_UNITS,
        15,
        30_000,
        FIXED_LAYOUT,
    ),
}
