"""Appearance maps in simulated rooms: the figures of the paper, and use as a sensor model."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

import subjmap
from benchmarks.tables import Table, measure_wall_time
from subjmap.arrays import Array
from subjmap.evaluation.metrics import align
from subjmap_envs.shapes import ROOMS
from subjmap_plugins.densities.rbf import GaussianBases
from subjmap_plugins.features.pca import PrincipalComponents
from tests.support import worlds

ANGLES = np.radians(np.arange(360))
TRAINING_COUNT, TEST_COUNT = 1000, 500
RANGE_NOISE = 0.01
SETTING = (
    f"RangeRoom's rooms span [-1, 1]². {TRAINING_COUNT:,} training and {TEST_COUNT} test scans "
    f"of 360 beams, with range noise {RANGE_NOISE}, are taken anywhere in the free space, "
    "right up to the walls."
)


class PosedScans(NamedTuple):
    scans: Array
    positions: Array


def sample_scans(room: str, seed: int) -> tuple[PosedScans, PosedScans]:
    """Training and test scans."""
    rng, plan = np.random.default_rng(seed), ROOMS[room]
    positions = rng.uniform(*plan.bounds, (3 * (TRAINING_COUNT + TEST_COUNT), 2))
    positions = positions[plan.is_free(positions)][: TRAINING_COUNT + TEST_COUNT]
    scans = rng.normal(plan.cast(positions, ANGLES), RANGE_NOISE)
    return (
        PosedScans(scans[:TRAINING_COUNT], positions[:TRAINING_COUNT]),
        PosedScans(scans[TRAINING_COUNT:], positions[TRAINING_COUNT:]),
    )


def measure_paper_model(quick: bool) -> Table:
    seeds = range(1 if quick else 5)
    columns = [
        np.mean([_compute_paper_figures(room, seed) for seed in seeds], axis=0) for room in ROOMS
    ]
    measures = [
        "deviation of held-out z-scores",
        "the same with equation 13 as written",
        "risk against component index, first 20 (Spearman)",
        "the same over all 360",
        "seconds to fit 360 components and their risks",
        "scans located a second, by the default map",
        "scans located a second, by rbf",
    ]
    return Table(
        "Appearance maps: the paper's model",
        f"{SETTING} The density is `rbf`, on 20 components unless stated. Means over "
        f"{len(seeds)} seed(s), on one thread.",
        ["measure", *ROOMS],
        list(zip(measures, *columns, strict=True)),
    )


def _compute_paper_figures(room: str, seed: int) -> list[float]:
    training, test = sample_scans(room, seed)
    calibrated, as_written, default = (
        subjmap.AppearanceMap(density=density).fit(*training)
        for density in ("rbf", GaussianBases(calibrated=False), None)
    )
    deviations = []
    for known in (calibrated, as_written):
        means, variances = known.density.moments(test.positions)
        deviations.append(np.std((known.sensor.features(test.scans) - means) / np.sqrt(variances)))
    whole = subjmap.AppearanceMap(features=PrincipalComponents(components=360), density="rbf")
    risks, seconds = measure_wall_time(lambda: whole.fit(*training).feature_risks())
    correlations = [spearmanr(np.arange(count), risks[:count]).statistic for count in (20, 360)]
    rates = [
        TEST_COUNT / measure_wall_time(partial(each.locate, test.scans))[1]
        for each in (default, calibrated)
    ]
    return [*deviations, *correlations, seconds, *rates]


def measure_sensor_models(quick: bool) -> Table:
    steps, followed = 3000, 100 if quick else 300
    rows = []
    for world in ["room"] if quick else ["room", "spices"]:
        experience = worlds.record(world, "sliding", seed=0, steps=steps + followed)
        truth = worlds.positions_in_steps(worlds.make_env(world, "sliding"), experience)
        for density in ("interpolated", "matern", "rbf"):
            fitted = subjmap.SubjectiveMap(density=density).fit(experience[:steps])
            states, seconds = measure_wall_time(partial(fitted.transform, experience[steps:]))
            aligned = align(fitted.states, truth[:steps], states)
            error = np.linalg.norm(aligned - truth[steps:], axis=1).mean()
            rows.append([world, density, float(error), 1000 * seconds / len(states)])
    return Table(
        "Appearance densities in a map learned without poses",
        f"A subjective map is fitted on {steps:,} noisy sliding steps, and its particle filter "
        f"follows the next {followed} from an unknown start. Errors are in steps, after the affine "
        "alignment that best fits the training states to the true positions.",
        ["world", "density", "mean error", "ms a step"],
        rows,
    )
