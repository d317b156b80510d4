"""Mapping and navigating in grid worlds, with perceptual aliasing."""

from collections.abc import Iterator
from itertools import product
from statistics import median
from typing import NamedTuple

import numpy as np

import subjmap
from benchmarks.tables import Table, format_quantity, measure_wall_time
from tests.support import grid_worlds
from tests.support.grid_worlds import CORRUPTIONS, LAYOUTS, Layout

NOISES = {"none": (0.0, 0.0), "2% failed actions, 1% corrupted": (0.02, 0.01)}
POLICIES = {"explorer": True, "uniform": False}


class Trial(NamedTuple):
    error: float
    oracle_error: float
    seconds: float
    journeys: list[grid_worlds.NavigationResult]


def run(quick: bool) -> Iterator[Table]:
    seeds, journeys = (1, 10) if quick else (10, 10)
    trials = {
        case: [run_layout_trial(*case, seed, journeys) for seed in range(seeds)]
        for case in product(LAYOUTS, NOISES, ["explorer"] if quick else POLICIES)
    }
    yield summarize_layouts(trials)
    yield measure_symbol_rooms(2 if quick else 20)
    yield measure_refusals(quick)


def run_layout_trial(name: str, noise: str, policy: str, seed: int, journeys: int) -> Trial:
    failure_rate, corruption_rate = NOISES[noise]
    corruption = CORRUPTIONS[seed % len(CORRUPTIONS)]
    env = Layout(
        name,
        seed,
        failure_rate=failure_rate,
        corruption_rate=corruption_rate,
        corruptions=(corruption,),
    )
    experience = grid_worlds.record_layout(env, explorer=POLICIES[policy])
    poses = experience.infos["pose"]
    fitted, seconds = measure_wall_time(lambda: subjmap.SubjectiveMap().fit(experience))
    oracle_error = grid_worlds.compute_oracle_error(env, experience) if failure_rate else 0.0
    arrivals = [
        grid_worlds.run_navigation_trial(env, fitted, poses, seed * journeys + each)
        for each in range(journeys)
    ]
    return Trial(
        round(subjmap.score(fitted.states, poses[:, :2]).error, 3), oracle_error, seconds, arrivals
    )


def summarize_layouts(trials: dict[tuple[str, str, str], list[Trial]]) -> Table:
    rows = []
    for (name, noise, policy), runs in trials.items():
        errors = [each.error for each in runs]
        exactly, nearly = 100 * np.mean([each.journeys for each in runs], axis=(0, 1))
        rows.append(
            [
                name,
                noise,
                policy,
                median(errors),
                max(errors),
                max(each.oracle_error for each in runs),
                format_quantity(max(each.seconds for each in runs), " s"),
                format_quantity(exactly, "%"),
                f"{nearly:.0f}%",
            ]
        )
    return Table(
        "MiniGrid",
        "`SubjectiveMap()` on 20,000 steps of left, right and forward, from the 7 × 7 view, with "
        "MiniGrid's own time limits and terminations. The error is in cells, after affine "
        "alignment. Corruption changes with the seed: random values, a few cells changed, or "
        "another state's image. The peer is given the true layout and noise rates, and smooths "
        "exactly. "
        "Each map then guides 10 journeys between "
        "recorded poses, from an unknown start and with the same noise, which must stop on the "
        "exact cell and heading. Start and goal are drawn evenly from the distinct poses, so the "
        "seldom visited edge of a map counts as much as its middle.",
        [
            "Layout",
            "Noise",
            "Actions",
            "Median error",
            "Worst error",
            "Peer's worst error",
            "Slowest fit",
            "Goals reached",
            "Within a cell",
        ],
        rows,
    )


def measure_symbol_rooms(count: int) -> Table:
    exact, seconds = [], []
    for seed in range(count):
        experience = grid_worlds.symbol_room(seed)
        fitted, taken = measure_wall_time(lambda e=experience: subjmap.SubjectiveMap().fit(e))
        exact.append(grid_worlds.is_recovered_exactly(fitted, experience))
        seconds.append(taken)
    return Table(
        "A room of four symbols",
        "10,000 random steps in a walled 6 × 8 room whose cells each show one of four symbols. A "
        "room counts if it has 48 states, one for each cell, and `predict` gives the true "
        "successor for all 192 pairs of a state and an action, walls included.",
        ["Rooms", "Recovered exactly", "Slowest fit"],
        [
            [
                count,
                format_quantity(100 * np.mean(exact), "%"),
                format_quantity(max(seconds), " s"),
            ]
        ],
    )


def measure_refusals(quick: bool) -> Table:
    recordings = {"four symbols": grid_worlds.symbol_room(0)}
    for name in LAYOUTS[: 1 if quick else None]:
        recordings[name] = grid_worlds.record_layout(Layout(name, 0), explorer=True)
    rows = []
    for name, experience in recordings.items():
        actions = np.random.default_rng(0).permutation(experience.actions)
        shuffled = subjmap.Experience(experience.observations, actions, starts=experience.starts)
        refused, seconds = measure_wall_time(lambda e=shuffled: _is_refused(e))
        rows.append([name, "yes" if refused else "**no**", seconds])
    return Table(
        "Shuffled actions",
        "The same observations with the actions in random order must raise `NoMapError`.",
        ["World", "Refused", "Seconds"],
        rows,
    )


def _is_refused(experience: subjmap.Experience) -> bool:
    try:
        subjmap.SubjectiveMap().fit(experience)
    except subjmap.NoMapError:
        return True
    return False
