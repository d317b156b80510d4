"""A pretrained encoder under changing brightness, and a sweep on one worker and on two."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import subjmap
from benchmarks.tables import Table, format_quantity, measure_wall_time
from examples.pretrained_encoder import ResNetFeatures
from tests.support.worlds import PHOTOGRAPHS, make_env, positions_in_steps, record


def scale_brightness(experience: subjmap.Experience, gains: np.ndarray) -> subjmap.Experience:
    images = np.clip(experience.observations * gains[:, None, None, None], 0, 255).astype(np.uint8)
    return subjmap.Experience(images, experience.actions, infos=experience.infos)


def compute_map_error(world: str, experience: subjmap.Experience, features: object) -> object:
    try:
        fitted = subjmap.SubjectiveMap(features=features).fit(experience)
    except subjmap.NoMapError:
        return "refused"
    positions = positions_in_steps(make_env(world, "sliding"), experience)
    return subjmap.score(fitted.states, positions).error


def measure_brightness_robustness(quick: bool) -> Table:
    rows = []
    for world in list(PHOTOGRAPHS)[: 1 if quick else None]:
        steady = record(world, "sliding", seed=0)
        drifting = scale_brightness(steady, 1 + 0.4 * np.sin(np.arange(len(steady)) / 50))
        errors = [
            compute_map_error(world, experience, features)
            for experience in (steady, drifting)
            for features in ("pca", ResNetFeatures())
        ]
        rows.append([world, *errors])
    return Table(
        "A pretrained encoder under changing brightness",
        "Map error in steps on the sliding run, one seed. Drifting light swings the brightness by "
        "±40% every 314 steps. The encoder is the first two stages of ResNet-18, from "
        "examples/pretrained_encoder.py.",
        ["photograph", "steady, pca", "steady, encoder", "drifting, pca", "drifting, encoder"],
        rows,
    )


def measure_sweep_speedup(quick: bool) -> Table:
    grid = {"env.task": "explore", "env.action_noise": 0.1, "env.actions": "drive", "steps": 6000}
    seeds = range(4 if quick else 16)
    sweep = partial(subjmap.sweep, "RangeRoom-v0", grid, seeds=seeds)
    one, two = (measure_wall_time(partial(sweep, workers=count))[1] for count in (1, 2))
    return Table(
        "A sweep on two workers",
        f"Wall time of {len(seeds)} trials of 6,000 driving steps in RangeRoom, each with its 20 "
        "journeys, starting the processes included.",
        ["one worker (s)", "two workers (s)", "ratio"],
        [[one, two, format_quantity(one / two, "×")]],
    )


def run(quick: bool) -> Iterator[Table]:
    yield measure_brightness_robustness(quick)
    yield measure_sweep_speedup(quick)
