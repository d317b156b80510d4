"""One default fit of each rigid or grid world that is known to map, to show any that is lost."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np

import subjmap
from benchmarks.tables import Table, measure_cpu_time
from benchmarks.third_party.cache import load_library_result
from tests.support import aliased_worlds, grid_worlds, motion_worlds, worlds
from tests.support.exact_runs import ScriptedRun

type Recording = tuple[subjmap.Experience, np.ndarray]
"""An experience, and its true coordinates in steps."""

SEED = 0
TURNS_DEGREES = (22.5, 90, 15, 60, 37)
HARDEST_WORLDS = ("tea-gardens", "room")
COVERED_AGENTS = {
    *(f"driving, {turn}°" for turn in TURNS_DEGREES),
    *("plane", "sliding and turning", "all eight", "continuous driving"),
}
"""These move as the robot of another case does."""


def run(quick: bool) -> Iterator[Table]:
    rows = []
    for name, record in list(iterate_cases())[:: 9 if quick else 1]:
        rows.append([name, *load_library_result(f"regression-{name}", partial(fit_case, record))])
    yield Table(
        "Default fits of worlds that are known to map",
        f"Seed {SEED}. The error is RMS, in steps, after affine alignment.",
        ["Case", "Result", "Error", "CPU seconds"],
        rows,
    )


def fit_case(record: Callable[[], Recording]) -> list[object]:
    experience, truth = record()
    (result, error), seconds = measure_cpu_time(partial(_score_default_fit, experience, truth))
    return [result, error, seconds]


def _score_default_fit(experience: subjmap.Experience, truth: np.ndarray) -> tuple[str, object]:
    try:
        fitted = subjmap.SubjectiveMap().fit(experience)
    except subjmap.NoMapError as refusal:
        return f"**refused**: {str(refusal).splitlines()[0]}", "–"
    result = f"`{fitted.stage_names['embedding']}`: {fitted.state_space.describe()}"
    return result, round(subjmap.score(fitted.states, truth).error, 3)


def iterate_cases() -> Iterator[tuple[str, Callable[[], Recording]]]:
    for script, world in product(("line", "turn", "A"), worlds.PHOTOGRAPHS):
        yield f"script {script}, {world}", partial(_record_script, script, world)
    for world, turn in zip(worlds.WORLDS, TURNS_DEGREES, strict=True):
        yield f"sliding, {world}", partial(_record_world, world, "sliding")
        yield f"driving by {turn}°, {world}", partial(_record_world, world, "driving", turn=turn)
    for kind, world in product(("episodes", "continuous", "all-actions"), HARDEST_WORLDS):
        yield f"{kind}, {world}", partial(_record_world, world, kind)
    for kind, world in zip(("sliding", "driving"), HARDEST_WORLDS, strict=True):
        yield f"uniform {kind}, {world}", partial(_record_uniform_actions, world, kind)
    for name in ("ImageBot-v0", "RangeRoom-v0"):
        yield f"{name} at its defaults", partial(_record_explorer, partial(gym.make, name), 10_000)
    for world, (actions, steps) in product(
        aliased_worlds.TWINS, [("slide", 6000), ("drive", 12_000)]
    ):
        make_env = partial(aliased_worlds.make_twins, world, actions=actions)
        yield f"{world}, {actions}", partial(_record_explorer, make_env, steps)
    for name in motion_worlds.AGENTS:
        if name not in COVERED_AGENTS:
            yield f"agent: {name}", partial(_record_agent, name)
    for layout, is_noisy in product(grid_worlds.LAYOUTS, (False, True)):
        name = f"MiniGrid {layout}, {'noisy' if is_noisy else 'exact'}"
        yield name, partial(_record_layout, layout, is_noisy)
    yield "room of four symbols", lambda: _add_cells(grid_worlds.symbol_room(SEED))


def _record_script(script: str, world: str) -> Recording:
    scripted = ScriptedRun(script, {"image": worlds.photograph(world)})
    return scripted.experience, scripted.truth


def _record_world(world: str, kind: str, **settings: object) -> Recording:
    env = worlds.make_env(world, kind, **settings)
    experience = worlds.record(world, kind, SEED, **settings)
    return experience, worlds.positions_in_steps(env, experience)


def _record_uniform_actions(world: str, kind: str) -> Recording:
    env = worlds.make_env(world, kind)
    env.action_space.seed(SEED)
    steps = worlds.KINDS[kind].steps
    experience = subjmap.collect(env, steps, seed=SEED, policy=lambda _: env.action_space.sample())
    return experience, worlds.positions_in_steps(env, experience)


def _record_explorer(make_env: Callable[[], gym.Env], steps: int) -> Recording:
    env = make_env()
    experience = subjmap.collect(env, steps, seed=SEED)
    return experience, worlds.positions_in_steps(env, experience)


def _record_agent(name: str) -> Recording:
    agent = motion_worlds.AGENTS[name]
    simulated = motion_worlds.simulate(agent, SEED)
    positions, headings = simulated.poses[:, :3], simulated.poses[:, 3]
    if positions.any():
        return simulated.experience, positions
    circle = np.column_stack([np.cos(headings), np.sin(headings)])
    return simulated.experience, circle / np.abs(agent.moves[:, 3]).max()


def _record_layout(layout: str, is_noisy: bool) -> Recording:
    noise = {"failure_rate": 0.02, "corruption_rate": 0.01} if is_noisy else {}
    env = grid_worlds.Layout(layout, SEED, **noise)
    return _add_cells(grid_worlds.record_layout(env, explorer=True))


def _add_cells(experience: subjmap.Experience) -> Recording:
    return experience, experience.infos["pose"][:, :2]
