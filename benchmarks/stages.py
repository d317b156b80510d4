"""What each stage costs, at a usual size and ten times that, and on first use."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np

import subjmap
from benchmarks.growth import COLUMNS, METHOD, Operations, create_colour_env, measure_growth
from benchmarks.tables import Table
from subjmap.components.registry import get_installed_registry
from subjmap_envs.shapes import ROOMS
from tests.support import grid_worlds, worlds

QUERY_COUNT = 200
FIRST_USE = """
import json, time, gymnasium as gym, subjmap
seconds = {}
def timed(name, work):
    start = time.perf_counter()
    result = work()
    seconds.setdefault(name, []).append(time.perf_counter() - start)
    return result
for _ in range(2):
    env = timed("`gym.make`", lambda: gym.make("ImageBot-v0", actions="slide", action_noise=0.1))
    run = timed("`collect` 2,000 steps", lambda: subjmap.collect(env, 2000, seed=0))
    fitted = timed("`fit`", lambda: subjmap.SubjectiveMap().fit(run))
    timed("`localizer().reset`", lambda: fitted.localizer().reset(run.observations[9]))
    timed("`plan`", lambda: fitted.plan(fitted.states[0], fitted.states[999]))
print(json.dumps(seconds))
"""


def run(quick: bool) -> Iterator[Table]:
    scale = 4 if quick else 1
    yield Table(
        "Each stage, at ten times the size",
        f"{METHOD} Steps are noisy sliding in RangeRoom's office; images are ImageBot's at "
        "200 × 200, in false colour. The semidefinite embeddings and the risk have stated limits "
        "instead.",
        COLUMNS,
        [
            *measure_growth(iterate_step_operations, 3000 // scale, "steps"),
            *measure_growth(iterate_image_operations, 400 // scale, "images"),
            *measure_growth(iterate_lattice_operations, 4000 // scale, "steps"),
            *measure_growth(iterate_route_operations, 2000 // scale, "steps"),
            *measure_growth(iterate_appearance_operations, 1000 // scale, "scans"),
        ],
    )
    printed = subprocess.run([sys.executable, "-c", FIRST_USE], capture_output=True, check=True)
    yield Table(
        "The first call and the second",
        "Wall seconds in a fresh process, on noisy sliding ImageBot. The first call pays for "
        "imports; nothing is compiled.",
        ["call", "first", "second"],
        [[name, *seconds] for name, seconds in json.loads(printed.stdout).items()],
    )


def iterate_step_operations(steps: int) -> Operations:
    env = worlds.make_env("room", "sliding", room="office", arena=16)
    experience = subjmap.collect(env, steps, seed=7)
    fitted = subjmap.SubjectiveMap().fit(experience)
    pipeline, make = (
        fitted.pipeline,
        lambda kind, name: get_installed_registry().factory(kind, name)(),
    )
    features, transitions, embedded = pipeline.features, pipeline.transitions, pipeline.embedded
    yield "the whole default fit", lambda: subjmap.SubjectiveMap().fit(experience)
    for name in ("pca", "are-graph"):
        yield f"embed: `{name}`", partial(make("embedding", name).embed, features, transitions, 2)
    for name in ("rigid", "procrustes"):
        yield f"fit: `{name}`", partial(make("action_model", name).fit, embedded, transitions)
    for name in ("interpolated", "image-distance", "matern", "rbf"):
        yield f"fit: `{name}`", partial(make("density", name).fit, fitted.states, features)
    for name in ("astar", "iddfs"):
        planner, model = make("planner", name), pipeline.action_model
        yield f"fit: `{name}`", partial(planner.fit, embedded, transitions, model)
    start, goal = fitted.states[np.argsort(fitted.states[:, 0])[[steps // 4, -steps // 4]]]
    yield "plan: `astar`", partial(fitted.plan, start, goal)
    yield "`transform` of the recording", partial(fitted.transform, experience)
    yield from iterate_wrapper_operations(env, fitted)


def iterate_wrapper_operations(env: gym.Env, fitted: subjmap.SubjectiveMap) -> Operations:
    wrapped = subjmap.SubjectiveState(env, fitted)
    yield (
        f"{QUERY_COUNT} steps of `SubjectiveState`",
        partial(subjmap.collect, wrapped, QUERY_COUNT, seed=0),
    )


def iterate_image_operations(steps: int) -> Operations:
    env = create_colour_env()
    experience = subjmap.collect(env, steps, seed=7)
    fit = partial(subjmap.SubjectiveMap(embedding="are-graph").fit, experience)
    yield "the whole fit", fit
    yield from iterate_wrapper_operations(env, fit())


def iterate_lattice_operations(steps: int) -> Operations:
    experience = grid_worlds.symbol_room(7, steps=steps)
    yield "the whole fit: `are-symbolic`", partial(subjmap.SubjectiveMap().fit, experience)


def iterate_route_operations(steps: int) -> Operations:
    rng = np.random.default_rng(7)
    angles = np.cumsum(rng.normal(0.06, 0.01, steps))
    route = 0.25 * np.column_stack([np.cos(angles), np.sin(angles)])
    scans = ROOMS["paper"].cast(route, np.radians(np.arange(0, 360, 15)))
    experience = subjmap.Experience(rng.normal(scans, 0.01), rng.integers(2, size=steps - 1))
    fit = partial(subjmap.SubjectiveMap(embedding="are-loop").fit, experience)
    yield "the whole fit: `are-loop`", fit


def iterate_appearance_operations(count: int) -> Operations:
    room, angles, rng = ROOMS["office"], np.radians(np.arange(360)), np.random.default_rng(7)
    positions = rng.uniform(-1, 1, (2 * count, 2))
    positions = positions[room.is_free(positions)][:count]
    scans = rng.normal(room.cast(positions, angles), 0.01)
    log = subjmap.ScanLog(scans, angles, positions)
    for name, training in (("matern", scans), ("rbf", scans), ("scan-field", log)):
        fit = partial(subjmap.AppearanceMap(density=name).fit, training, positions)
        yield f"appearance map: `{name}`", fit
        yield (
            f"locate {QUERY_COUNT} scans: `{name}`",
            partial(fit().locate, scans[:QUERY_COUNT] + 0.003),
        )
