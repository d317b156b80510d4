"""Appearance maps queried from outside the mapped area, and the paper's own figures."""

from collections.abc import Iterator

import numpy as np

import subjmap
from benchmarks import appearance_rooms
from benchmarks.appearance import track_scans
from benchmarks.tables import Table, format_quantity
from subjmap.arrays import Array, sample_evenly
from subjmap.geometry.poses import odometry_between
from tests.support.half_rooms import MAX_ERROR, fit_half_room, sample_queries, sample_tour
from tests.support.laser_logs import is_close, load_building, load_raw_odometry
from tests.support.shared_data import DATA

MIN_CONFIDENCE = 0.9
ROOM_SEEDS = range(101, 104)
LOG_SPLITS = ((0.34, 1.0), (0.0, 0.55))
"""The fractions of a log between which its scans are the training set."""
TRACKED_SCAN_COUNT = 250

type Outcomes = tuple[list[subjmap.PoseBelief], Array, Array]
"""Beliefs, whether each is correct, and whether its query is inside the map."""


def run(quick: bool) -> Iterator[Table]:
    yield measure_coverage(quick)
    yield appearance_rooms.measure_paper_model(quick)
    yield appearance_rooms.measure_sensor_models(quick)


def measure_coverage(quick: bool) -> Table:
    seeds, splits = (ROOM_SEEDS[:1], LOG_SPLITS[:1]) if quick else (ROOM_SEEDS, LOG_SPLITS)
    rows = []
    for density in ("matern", "rbf", "scan-field"):
        single, tracked = zip(*(_query_room(density, seed) for seed in seeds), strict=True)
        rows += [_summarize(f"half room, `{density}`", "posterior", single)]
        rows += [_summarize(f"half room, `{density}`", "localizer", tracked)]
    for name in ("intel", "csail", "fhw", "freiburg-079") if DATA.is_dir() else ():
        results = zip(*(_query_log(name, *split) for split in splits), strict=True)
        rows += map(_summarize, [name] * 2, ["posterior", "localizer"], results, strict=False)
    return Table(
        "Appearance maps: queries from outside the map",
        f"A belief is confident if `confidence` exceeds {MIN_CONFIDENCE} and `lost` is false. Room "
        f"maps are fitted on 500 scans from one half of a room, for {len(seeds)} seed(s); half of "
        f"the queries come from the other half, and a belief is wrong beyond {MAX_ERROR}. Log maps "
        f"are fitted on the scans between the fractions {splits} of the log. Other scans are "
        "inside the map if within 0.5 m and 20° of a training pose, and wrong beyond that from "
        "the truth. `posterior` gets up to 60 of each kind per split; the localizer gets up to "
        f"{TRACKED_SCAN_COUNT} consecutive ones, with the raw odometry.",
        [
            *("map", "method", "inside", "outside", "confident", "wrong among them"),
            *("inside and confident", "inside and `lost`"),
        ],
        rows,
    )


def _query_room(density: str, seed: int) -> Iterator[Outcomes]:
    known, room = fit_half_room(density, seed)
    for is_tour, (scans, positions, inside) in enumerate(
        [sample_queries(room, seed, 60), sample_tour(room, seed, 120)]
    ):
        if is_tour:
            moves = np.diff(positions, axis=0)
            noisy_moves = moves * np.random.default_rng(seed).normal(1, 0.1, moves.shape)
            beliefs = track_scans(known, noisy_moves, scans)
        else:
            beliefs = list(map(known.posterior, scans))
        errors = np.linalg.norm([belief.state for belief in beliefs] - positions, axis=1)
        yield beliefs, errors <= MAX_ERROR, inside


def _query_log(name: str, start: float, stop: float) -> Iterator[Outcomes]:
    log = load_building(name)
    training = np.arange(int(start * len(log)), int(stop * len(log)))
    known, others = subjmap.AppearanceMap().fit(log[training]), np.delete(range(len(log)), training)
    inside = is_close(log.poses[:, None], log.poses[training]).any(axis=1)

    def score_beliefs(beliefs: list[subjmap.PoseBelief], rows: Array) -> Outcomes:
        states = np.array([belief.state for belief in beliefs])
        return beliefs, is_close(states, log.poses[rows]), inside[rows]

    groups = others[inside[others]], others[~inside[others]]
    rows = np.concatenate([group[sample_evenly(len(group), 60)] for group in groups])
    yield score_beliefs(list(map(known.posterior, log.ranges[rows])), rows)
    if name in ("intel", "csail"):
        rows = others[-TRACKED_SCAN_COUNT:] if start else others[:TRACKED_SCAN_COUNT]
        odometry = load_raw_odometry(name)[rows]
        moves = odometry_between(odometry[:-1], odometry[1:])
        yield score_beliefs(track_scans(known, moves, log.ranges[rows]), rows)


def _summarize(name: str, method: str, outcomes: tuple[Outcomes, ...]) -> list[object]:
    beliefs, correct, inside = map(np.concatenate, zip(*outcomes, strict=True))
    lost = np.array([belief.lost for belief in beliefs])
    confident = ~lost & [belief.confidence > MIN_CONFIDENCE for belief in beliefs]
    return [
        *(name, method, int(inside.sum()), int((~inside).sum()), int(confident.sum())),
        format_quantity(100 * (confident & ~correct).sum() / max(confident.sum(), 1), "%"),
        int(confident[inside].sum()),
        int(lost[inside].sum()),
    ]
