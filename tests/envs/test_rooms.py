import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import subjmap
from subjmap_envs.occupancy import OccupancyGrid
from subjmap_envs.ros_maps import read_ros_map
from subjmap_envs.shapes import ROOMS, Oval, Room, box

COMPASS = np.arange(4) * np.pi / 2
CIRCLE = np.radians(np.arange(360))


def test_ranges_to_walls_polygons_and_ovals_are_exact():
    room = Room([Oval((0.5, 0), (0.1, 0.3), angle=90), box(-0.2, 0.4, 0.2, 0.6)])
    assert room.cast([(0, 0)], COMPASS)[0] == pytest.approx([0.2, 0.4, 1, 1])
    assert room.cast([(0, 0, np.pi / 2)], COMPASS)[0] == pytest.approx([0.4, 1, 1, 0.2])
    assert room.cast([(0, 0)], [-0.75 * np.pi])[0] == pytest.approx([math.sqrt(2)])


@pytest.mark.parametrize("room", ROOMS.values(), ids=ROOMS)
def test_every_beam_ends_where_free_space_does(room):
    points = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    points = points[room.is_free(points)]
    beams = np.column_stack([np.cos(CIRCLE), np.sin(CIRCLE)])
    for point, ranges in zip(points, room.cast(points, CIRCLE), strict=True):
        assert room.is_free(point + (ranges[:, None] - 1e-5) * beams).all()
        assert not room.is_free(point + ranges[:, None] * beams).any()


@given(st.integers(0, 10_000), st.floats(-3, 3))
def test_a_grid_casts_as_its_cells_would_as_polygons(seed, yaw):
    rng = np.random.default_rng(seed)
    occupied = np.pad(rng.random((7, 10)) < 0.15, 1, constant_values=True)
    turn = np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])

    def placed(cells):
        return 0.5 * np.array(cells) @ turn + (3, -2)

    room = Room(
        [placed(box(x, y, x + 1, y + 1)) for y, x in np.argwhere(occupied)],
        walls=placed(box(0, 0, 12, 9)),
    )
    grid = OccupancyGrid(occupied, 0.5, (3, -2, yaw))
    points = placed(rng.uniform(-1, 12, (20, 2)))
    assert np.array_equal(grid.is_free(points), room.is_free(points))
    points = points[grid.is_free(points)]
    angles = rng.uniform(-4, 4, 12)
    assert grid.cast(points, angles) == pytest.approx(room.cast(points, angles), abs=1e-3)


def test_no_ray_slips_through_a_diagonal_wall():
    grid = OccupancyGrid(np.eye(9)[::-1], 1)
    assert grid.cast([(2.5, 3.5)], [np.pi / 4])[0] == pytest.approx([1.5 * math.sqrt(2)], abs=1e-4)


def test_a_grid_gives_zero_inside_a_wall_and_infinity_past_its_edge():
    grid = OccupancyGrid([[0, 0, 1]], 1)
    ranges = grid.cast([(0.5, 0.5), (2.5, 0.5), (-4, 0.5)], [0, np.pi])
    assert ranges.tolist() == [[1.5, np.inf], [0, 0], [np.inf, np.inf]]


@pytest.mark.parametrize("room", ROOMS)
def test_the_robot_never_enters_an_obstacle(room):
    env = gym.make("RangeRoom-v0", room=room, beams=4, step=0.3, action_noise=0.3, task="explore")
    positions = subjmap.collect(env, 500, seed=0).infos["pose"][:, :2]
    for share in np.linspace(0, 1, 20):
        assert ROOMS[room].is_free(share * positions[1:] + (1 - share) * positions[:-1]).all()


def write_map(directory, pixels, **changes):
    keys = {"image": "map.pgm", "resolution": 0.5, "origin": [-1, 2, 0], "free_thresh": 0.196}
    Image.fromarray(np.array(pixels, np.uint8)).save(directory / "map.pgm")
    lines = [f"{key}: {value}" for key, value in (keys | changes).items() if value is not None]
    (directory / "map.yaml").write_text("\n".join(lines))
    return directory / "map.yaml"


@pytest.mark.parametrize(
    ("free", "unknown", "wall", "changes", "ahead"),
    [
        (254, 205, 0, {}, 0.75),
        (254, 205, 0, {"free_thresh": 0.25}, 1.25),
        (0, 128, 255, {"negate": 1}, 0.75),
        (0, 255, 100, {"mode": "raw"}, 0.75),
    ],
)
def test_a_ros_map_has_its_place_and_its_way_up(tmp_path, free, unknown, wall, changes, ahead):
    pixels = [[wall, wall, wall], [free, wall, wall], [free, free, unknown]]
    env = gym.make("RangeRoom-v0", room=write_map(tmp_path, pixels, **changes), beams=4)
    ranges, _ = env.reset(options={"pose": (-0.75, 2.25)})
    assert ranges == pytest.approx([ahead, 0.75, 0.25, 0.25], abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"origin": None}, "origin"),
        ({"resolution": -1}, "resolution"),
        ({"negate": 1}, "no free cell"),
        ({"mode": "[a"}, "not YAML"),
        ({"image": "absent.pgm"}, "absent"),
    ],
)
def test_a_bad_ros_map_is_refused(tmp_path, changes, message):
    with pytest.raises((ValueError, OSError), match=message):
        read_ros_map(write_map(tmp_path, [[254]], **changes))


@pytest.mark.parametrize(
    ("name", "width", "least_free"),
    [
        ("100by100_10", 100, 0.85),
        ("depot", 30.2, 0.85),
        ("ekumen_hq_room_309", 15.65, 0.2),
        ("willow-2010-02-18-0.10", 56.6, 0.2),
    ],
)
def test_real_maps_load_and_hold_the_robot(shared_data, name, width, least_free):
    env = gym.make("RangeRoom-v0", room=shared_data / "maps" / f"{name}.yaml", step=0.5, beams=36)
    grid = env.unwrapped.room
    assert grid.bounds.high[0] - grid.bounds.low[0] == pytest.approx(width + 2 * grid.resolution)
    assert 1 - grid.occupied.mean() > least_free
    experience = subjmap.collect(env, 60, seed=0)
    assert grid.is_free(experience.infos["pose"][:, :2]).all()
    assert 0 < experience.observations.min() < experience.observations.max() < 1.5 * width


def test_bad_rooms_are_refused():
    with pytest.raises(ValueError, match="no area"):
        Room([[(0, 0), (1, 1)]])
    with pytest.raises(ValueError, match="radius"):
        Room([Oval((0, 0), (1, 0))])
    with pytest.raises(ValueError, match="no grid point is free"):
        gym.make("RangeRoom-v0", room=Room([box(-2, -2, 2, 2)]))
    with pytest.raises(ValueError, match="office"):
        gym.make("RangeRoom-v0", room="kitchen")
