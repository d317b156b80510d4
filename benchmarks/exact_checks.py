"""The semidefinite embeddings at the largest sizes that they are meant for."""

import time
from collections.abc import Iterator
from statistics import median

import gymnasium as gym
import numpy as np
from scipy.io import loadmat
from sklearn.datasets import make_swiss_roll

import subjmap
from benchmarks.tables import Table, format_quantity, measure_wall_time
from tests.support.map_errors import is_ring
from tests.support.shared_data import DATA
from tests.support.worlds import record

COIL_IMAGES_PER_OBJECT = 72


def run(quick: bool) -> Iterator[Table]:
    yield measure_large_programs(quick)


def measure_large_programs(quick: bool) -> Table:
    rows = []
    exact = {"action_noise": 0, "sensor_noise": 0, "arena": 10}
    for name, experience in [
        ("`are`: 200 noisy sliding steps", record("cat", "sliding", 0, 200)),
        ("`are`: 200 noisy driving steps", record("cat", "driving", 0, 200)),
        ("`are`: 3,000 noise-free steps, 11 × 11 grid", record("cat", "sliding", 0, **exact)),
    ]:
        if not (quick and "driving" in name):
            fitted, seconds = measure_wall_time(lambda e=experience: _fit_map(e, "are"))
            r2 = subjmap.score(fitted.states, experience.infos["pose"][:, :2]).r2
            rows.append([name, format_quantity(seconds, " s"), f"R² {r2:.3f}"])

    if not quick:
        rows.append(measure_swiss_roll())

    objects = loadmat(DATA / "imagesets" / "COIL20.mat")["X"].reshape(
        -1, COIL_IMAGES_PER_OBJECT, 32, 32
    )
    rings = [
        measure_wall_time(lambda v=images: is_ring(v)) for images in objects[: 1 if quick else None]
    ]
    in_order = f"{sum(ring for ring, _ in rings)} of {len(rings)} are rings in order"
    rows.append(["`sde`: each COIL-20 object", f"{median(s for _, s in rings):.2f} s", in_order])

    long = subjmap.collect(gym.make("RangeRoom-v0", task="explore", action_noise=0.1), 3000, seed=0)
    start = time.perf_counter()
    try:
        _fit_map(long, "are")
    except ValueError as error:
        rows.append(["`are`: 3,000 noisy steps", f"{time.perf_counter() - start:.2f} s", error])
    return Table(
        "Large programs",
        "Whole fits. Noisy runs have action noise 0.1, sensor noise 0.01 and walls. Driving is not "
        "a rigid motion of position, so there `are` separates states but does not recover them. "
        "COIL-20 (Nene, Nayar and Murase, 1996) shows each object from 72 sides; the images are "
        "shuffled, and a ring is in order if the angle about its centre rises with every image.",
        ["Program", "Time", "Result"],
        rows,
    )


def measure_swiss_roll() -> list[object]:
    points, angle = make_swiss_roll(1000, random_state=0)
    arc_length = (angle * np.hypot(1, angle) + np.arcsinh(angle)) / 2
    fitted, seconds = measure_wall_time(
        lambda: _fit_map(_create_unordered_experience(points), "sde", dims=2)
    )
    r2 = subjmap.score(fitted.states, np.column_stack([arc_length, points[:, 1]])).r2
    name = f"`sde`: Swiss roll of {len(points):,} points"
    return [name, format_quantity(seconds, " s"), f"R² {r2:.3f}"]


def _create_unordered_experience(observations: np.ndarray) -> subjmap.Experience:
    return subjmap.Experience(observations, np.zeros(len(observations) - 1, dtype=int))


def _fit_map(
    experience: subjmap.Experience, embedding: str, dims: int | None = None
) -> subjmap.SubjectiveMap:
    return subjmap.SubjectiveMap(embedding=embedding, dims=dims).fit(experience)
