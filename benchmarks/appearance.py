"""Appearance maps on real laser logs and in the room of the 1999 paper, beside their peers."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

import subjmap
from benchmarks.appearance_rooms import SETTING, sample_scans
from benchmarks.tables import Table, measure_cpu_time
from subjmap.arrays import Array, sample_evenly
from subjmap.geometry.poses import odometry_between
from subjmap.neighbours import nearest
from subjmap_envs.shapes import ROOMS
from tests.support.laser_logs import is_close, load_building, load_raw_odometry, split_log
from tests.support.shared_data import DATA

BUILDINGS = {"freiburg-079": "Freiburg 079", "intel": "Intel", "fhw": "FHW", "csail": "CSAIL"}
HELD_OUT_START_FRACTIONS = (0.7, 0.35, 0.0)
ROOM_SEEDS = (101, 102, 103)
ROOM_TOLERANCE = 0.02
TUNING_ROW_COUNT = 500
GRID_SIDE = 201
METHODS = ("subjmap", "`rbf`, the paper's model", "Nearest neighbour", "Gaussian process")

type Trial = tuple[Array, list[Array], float]
"""The true poses, the estimates of the first few ``METHODS``, and subjmap's CPU seconds."""


def run(quick: bool) -> Iterator[Table]:
    starts, seeds = (
        (HELD_OUT_START_FRACTIONS[:1], [0]) if quick else (HELD_OUT_START_FRACTIONS, ROOM_SEEDS)
    )
    rows = []
    if DATA.is_dir():
        for name in ["intel"] if quick else ["freiburg-079", "intel", "fhw"]:
            trials = [_locate_in_building(name, start) for start in starts]
            rows.append(_build_row(f"{BUILDINGS[name]}, single scans", trials))
        for name in ["csail"] if quick else ["intel", "csail"]:
            rows.append(_build_row(f"{BUILDINGS[name]}, tracking", [_track_in_building(name)]))
    for room in ["paper"] if quick else ROOMS:
        trials = [_locate_in_room(room, seed) for seed in seeds]
        rows.append(_build_row(f'RangeRoom `"{room}"`', trials))
    yield Table(
        "Appearance maps",
        "Each entry is the fraction of scans located, then the median position error. In a "
        "building, *located* is within 0.5 m and 20° of the log's SLAM estimate, and errors are in "
        "metres. For single scans, the last, middle or first 30% of a log is held out, and only "
        "its scans within 0.5 m and 20° of a training pose are tested. For tracking, the even "
        "scans are fitted and the odd ones followed from an unknown start, with the raw odometry. "
        f"{SETTING} There, *located* is within {ROOM_TOLERANCE}, and subjmap is not given the beam "
        f"angles; seeds are {', '.join(map(str, seeds))}. The peers use 20 principal components. "
        "scikit-learn's Gaussian process predicts them from the position, with a tuned Matérn "
        f"kernel, and searches the free points of a {GRID_SIDE} × {GRID_SIDE} grid.",
        ["Environment", "Scans", *METHODS, "CPU ms per scan, subjmap"],
        rows,
    )


def track_scans(known: subjmap.AppearanceMap, moves: Array, scans: Array) -> list:
    localizer = known.localizer(seed=0)
    return [localizer.reset(scans[0]), *map(localizer.step, moves, scans[1:], strict=True)]


def _build_row(title: str, trials: list[Trial]) -> list[object]:
    poses, estimates, seconds = zip(*trials, strict=True)
    truth, fields = np.concatenate(poses), []
    for located in map(np.concatenate, zip(*estimates, strict=True)):
        errors = np.linalg.norm((located - truth)[:, :2], axis=1)
        is_located = is_close(located, truth) if truth.shape[1] == 3 else errors <= ROOM_TOLERANCE
        fields.append(f"{is_located.mean():.1%}, {np.median(errors):.2g}")
    fields += ["–"] * (len(METHODS) - len(fields))
    return [title, len(truth), *fields, 1000 * sum(seconds) / len(truth)]


def _locate_in_building(name: str, start_fraction: float) -> Trial:
    training, test = split_log(load_building(name), start_fraction)
    located, seconds = measure_cpu_time(partial(subjmap.AppearanceMap().fit(training).locate, test))
    paper = subjmap.AppearanceMap(density="rbf").fit(training)
    rows = nearest(paper.sensor.features(test), paper.sensor.features(training), 1)[1][:, 0]
    return test.poses, [located, paper.locate(test), training.poses[rows]], seconds


def _track_in_building(name: str) -> Trial:
    log, odometry = load_building(name), load_raw_odometry(name)[1::2]
    known, test = subjmap.AppearanceMap().fit(log[::2]), log[1::2]
    moves = odometry_between(odometry[:-1], odometry[1:])
    known.posterior(test.ranges[0])  # The first belief calibrates the map, once.
    beliefs, seconds = measure_cpu_time(partial(track_scans, known, moves, test.ranges))
    return test.poses, [np.array([belief.state for belief in beliefs])], seconds


def _locate_in_room(room: str, seed: int) -> Trial:
    training, test = sample_scans(room, seed)
    known = subjmap.AppearanceMap().fit(*training)
    located, seconds = measure_cpu_time(partial(known.locate, test.scans))
    features, queries = known.sensor.features(training.scans), known.sensor.features(test.scans)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, GRID_SIDE)] * 2), axis=-1).reshape(-1, 2)
    grid = grid[ROOMS[room].is_free(grid)]
    predictions = _fit_gaussian_process(training.positions, features).predict(grid)
    peers = [
        subjmap.AppearanceMap(density="rbf").fit(*training).locate(test.scans),
        training.positions[nearest(queries, features, 1)[1][:, 0]],
        grid[nearest(queries, predictions, 1)[1][:, 0]],
    ]
    return test.positions, [located, *peers], seconds


def _fit_gaussian_process(inputs: Array, targets: Array) -> GaussianProcessRegressor:
    kernel = ConstantKernel(0.1) * Matern(1.0, nu=1.5) + WhiteKernel(1e-4, (1e-9, 1))
    rows = sample_evenly(len(inputs), TUNING_ROW_COUNT)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kernel = GaussianProcessRegressor(kernel).fit(inputs[rows], targets[rows]).kernel_
    return GaussianProcessRegressor(kernel, optimizer=None).fit(inputs, targets)
