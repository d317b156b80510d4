"""Agents with any known motions, each carrying a camera over a photograph in a square arena."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

import subjmap
from subjmap.arrays import Array, wrap_angle
from subjmap.geometry.motions import Motions
from subjmap_envs.camera import Camera
from subjmap_envs.drive import Pose
from tests.support import worlds

ZOOM = np.log(2) / 8
MAX_LOG_ZOOM = 4.5 * ZOOM
VIEW, STEP_PIXELS = 24, 3
SENSOR_NOISE = 0.01 * 255


@dataclass(frozen=True)
class Agent:
    """True motions, as rows of (x, y, z, degrees turned, log zoom), and where they are recorded.

    A continuous agent has one row per component of its action, which runs from -1 to 1 and is
    recorded as ``offset + gain * action``. Its last row is what a zero action does.
    """

    rows: list[tuple[float, ...]]
    arena: float = 12
    steps: int = 10_000
    episodes: int = 1
    continuous: bool = False
    offset: float = 0.0
    gain: float = 1.0
    zoom_scales_shifts: bool = True

    @property
    def moves(self) -> Array:
        moves = np.array([(*row, 0, 0, 0, 0)[:5] for row in self.rows], dtype=float)
        moves[:, 3] = np.radians(moves[:, 3])
        return moves


def create_turn(degrees: float, ahead: float = 0) -> tuple[float, ...]:
    return (ahead, 0, 0, degrees)


def create_driving_rows(degrees: float) -> list[tuple[float, ...]]:
    return [*LINE, create_turn(degrees), create_turn(-degrees)]


LINE: list[tuple[float, ...]] = [(1,), (-1,)]
PLANE = [*LINE, (0, 1), (0, -1)]
ZOOMS = [(0, 0, 0, 0, ZOOM), (0, 0, 0, 0, -ZOOM)]
EIGHT = [*PLANE, create_turn(22.5), create_turn(-22.5), *ZOOMS]
DIAGONALS = [(1, 1), (1, -1), (-1, 1), (-1, -1)]

AGENTS = {
    "line": Agent(LINE, 40, 3000),
    "plane": Agent(PLANE, 24, 3000),
    "plane, 100 episodes": Agent(PLANE, 24, 5000, episodes=100),
    "space": Agent([*PLANE, (0, 0, 1), (0, 0, -1)], 8, 5000),
    "three directions": Agent([(1, 0), (-0.5, 0.866), (-0.5, -0.866)], 24, 3000),
    "diagonals": Agent([*PLANE, *DIAGONALS], 24, 3000),
    "unequal steps, one idle": Agent([(1.4,), (-0.6,), (0, 1), (0, -0.8), (0,)], 24, 3000),
    "turning only": Agent([create_turn(25), create_turn(-25)], steps=3000),
    "turning only, one way": Agent([create_turn(35)], steps=1000),
    **{
        f"driving, {angle}°": Agent(create_driving_rows(angle))
        for angle in (15, 22.5, 37, 60, 90, 130)
    },
    "driving, 100 episodes": Agent(create_driving_rows(30), 8, episodes=100),
    "no reverse": Agent([(1,), create_turn(30), create_turn(-30)]),
    "one way, 40°": Agent([(1,), create_turn(40)]),
    "one way, 90°": Agent([*LINE, create_turn(90)]),
    "unequal turns, one idle": Agent([(1,), (-0.5,), create_turn(33), create_turn(-20), (0,)]),
    "car": Agent([create_turn(angle, ahead) for ahead in (1, -1) for angle in (25, 0, -25)]),
    "forward arcs and a spin": Agent(
        [create_turn(30, 1), (1,), create_turn(-30, 1), create_turn(90)]
    ),
    "sliding and turning": Agent([*PLANE, create_turn(30), create_turn(-30)], 8),
    "sliding and zooming": Agent([*PLANE, *ZOOMS], 8),
    "all eight": Agent(EIGHT, 8, 20_000),
    "all eight, fixed steps": Agent(EIGHT, 8, 20_000, zoom_scales_shifts=False),
    "continuous sliding": Agent([(1,), (0, 1), (0,)], 12, 3000, continuous=True),
    "continuous driving": Agent([(1,), create_turn(30), (0,)], continuous=True),
    "continuous, range 20 to 120": Agent(
        [(0.7,), create_turn(45), (0.3,)], continuous=True, offset=70, gain=50
    ),
    "continuous, two wheels": Agent(
        [create_turn(20, 0.7), create_turn(-20, 0.7), (0,)], continuous=True
    ),
}


@dataclass(frozen=True)
class Run:
    """An experience, with its (n, 5) noise-free moves and its (T, 5) true poses."""

    experience: subjmap.Experience
    moves: Array
    poses: Array


def simulate(
    agent: Agent, seed: int, *, world: str = "cat", repeat: float = 0.5, noise: float = 0.1
) -> Run:
    """Walk at random, keeping the last action with probability ``repeat``."""
    rng = np.random.default_rng(seed)
    count = agent.steps
    fresh = np.maximum.accumulate(np.arange(count) * (rng.random(count) >= repeat))
    if agent.continuous:
        actions = rng.uniform(-1, 1, (count, len(agent.rows) - 1))[fresh]
        moves = actions @ agent.moves[:-1] + agent.moves[-1]
        actions = agent.offset + agent.gain * actions
    else:
        actions = rng.integers(len(agent.rows), size=count)[fresh]
        moves = agent.moves[actions]

    action_errors = rng.normal(0, noise, moves.shape) * agent.moves.any(axis=0)
    action_errors[:, :3] *= np.linalg.norm(moves[:, :3], axis=1, keepdims=True)
    action_errors[:, 3:] *= moves[:, 3:]
    walks = [
        _integrate_moves(agent, part, rng)
        for part in np.split(moves + action_errors, agent.episodes)
    ]
    starts = np.arange(agent.episodes) * len(walks[0])
    poses = np.concatenate(walks)
    observations = _render_observations(agent, poses, world)
    observations += SENSOR_NOISE * rng.standard_normal(observations.shape, np.float32)
    return Run(subjmap.Experience(observations, actions, starts=starts), moves, poses)


def _integrate_moves(agent: Agent, moves: Array, rng: np.random.Generator) -> Array:
    half = agent.arena / 2
    start = rng.uniform(-1, 1, 5) * [half, half, half, np.pi, 0] * agent.moves.any(axis=0)
    poses = [start.tolist()]
    for ahead, left, up, turned, zoomed in moves.tolist():
        x, y, z, heading, scale = poses[-1]
        growth = scale + zoomed / 2 if agent.zoom_scales_shifts else 0
        step = complex(ahead, left) * np.exp(complex(growth, heading + turned / 2))
        pose = [x + step.real, y + step.imag, z + up, heading + turned, scale + zoomed]
        inside = max(map(abs, pose[:3])) <= half and abs(pose[4]) <= MAX_LOG_ZOOM
        poses.append(pose if inside else poses[-1])
    return np.array(poses)


def _render_observations(agent: Agent, poses: Array, world: str) -> Array:
    """What a camera sees below it. An agent that can rise has a second one, facing a wall."""
    max_scale = np.exp(MAX_LOG_ZOOM) if agent.moves[:, 4].any() else 1
    reach = agent.arena * STEP_PIXELS / 2 + float(max_scale * VIEW / np.sqrt(2))
    camera = Camera(Image.fromarray(worlds.photograph(world)), reach, VIEW)
    x, y, z = STEP_PIXELS * poses[:, :3].T
    camera_poses = [zip(x, y, poses[:, 3], -poses[:, 4], strict=True)]
    if z.any():
        camera_poses.append(zip(z, x, strict=True))
    observations = [[camera.render_view(Pose(*pose)) for pose in each] for each in camera_poses]
    return np.concatenate(observations, axis=-1, dtype=np.float32)


@dataclass(frozen=True)
class Recovery:
    """Whether the right kind of motion was found, and then its relative errors."""

    right_kind: bool
    shift_error: float = np.nan
    turn_error: float = np.nan


def measure_recovery(agent: Agent, run: Run, motions: Motions) -> Recovery:
    """Compare motions with the truth, allowing for the frames that loops cannot tell apart."""
    used = agent.moves.any(axis=0)
    dims = 2 if used[3] and used[0] else used[:3].sum()
    scales = used[4] and agent.zoom_scales_shifts
    found = (motions.position_dims, motions.turns is not None, motions.zooms is not None)
    if found != (dims, *used[3:]) or (used[4] and motions.zoom_scales_shifts != scales):
        return Recovery(False)
    true, learned = run.moves, motions.compute_moves(run.experience.transitions.vectors)
    if not used[3]:
        shifts = learned[:, :dims]
        aligned = shifts @ np.linalg.lstsq(shifts, true[:, :3])[0]
        return Recovery(True, _compute_relative_error(aligned - true[:, :3], true[:, :3]), 0.0)
    mirror = np.sign(learned[:, -2] @ true[:, 3])
    turn_error = _compute_relative_error(
        wrap_angle(mirror * learned[:, -2] - true[:, 3]), true[:, 3]
    )
    if not dims:
        return Recovery(True, 0.0, turn_error)
    # Any rotation and scale of the agent's frame, and any origin in it, is as good.
    shifts = learned[:, 0] + 1j * mirror * learned[:, 1]
    design = np.column_stack([shifts, np.sinh((scales * true[:, 4] + 1j * true[:, 3]) / 2)])
    target = true[:, 0] + 1j * true[:, 1]
    aligned = design @ np.linalg.lstsq(design, target)[0]
    return Recovery(True, _compute_relative_error(aligned - target, target), turn_error)


def _compute_relative_error(errors: Array, values: Array) -> float:
    return float(np.linalg.norm(errors) / np.linalg.norm(values))
