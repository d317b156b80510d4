"""Start-up, reading and writing, and what users' recordings give."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import subjmap
from benchmarks.growth import COLUMNS, METHOD, Operations, create_colour_env, measure_growth
from benchmarks.tables import Table, format_quantity, measure_wall_time
from tests.support import worlds
from tests.support.recordings import WRITERS, list_row_actions
from tests.support.shared_data import DATA

START_UPS = {
    "import gymnasium, scipy.linalg": ["-c", "import gymnasium, scipy.linalg"],
    "import subjmap": ["-c", "import subjmap"],
    "subjmap --help": ["-m", "subjmap", "--help"],
}
FORMAT_NAMES = dict(
    zip(WRITERS, ["npz", "CSV", "image directory", "Minari", "ROS bag"], strict=True)
)
BAGS = ("drive_square_demo.bag", "teleop_demo")


def run(quick: bool) -> Iterator[Table]:
    yield measure_start_up(3 if quick else 15)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        yield measure_io_growth(directory, quick)
        yield compare_formats(directory, quick)
        yield measure_timing_inference(directory, quick)
    yield measure_bags()


def measure_start_up(repeats: int) -> Table:
    def measure_command(arguments: list[str]) -> float:
        command = [sys.executable, *arguments]
        return measure_wall_time(partial(subprocess.run, command, check=True, capture_output=True))[
            1
        ]

    best = np.min([list(map(measure_command, START_UPS.values())) for _ in range(repeats)], axis=0)
    ratios = ["", *(format_quantity(each / best[0], "×") for each in best[1:])]
    return Table(
        "Start-up",
        f"Wall time of a fresh process, the best of {repeats}.",
        ["command", "seconds", "against the first"],
        list(zip(START_UPS, best.tolist(), ratios, strict=True)),
    )


def measure_io_growth(directory: Path, quick: bool) -> Table:
    scans, images = (300, 30) if quick else (3000, 300)
    return Table(
        "Recording, reading, saving and reporting, at ten times the size",
        f"Scans have 360 beams; images are ImageBot's at 200 × 200, in false colour. {METHOD} The "
        "maps that are saved, loaded and reported use the `pca` embedding.",
        COLUMNS,
        [
            *measure_growth(partial(iterate_scan_operations, directory=directory), scans, "scans"),
            *measure_growth(
                partial(iterate_image_operations, directory=directory), images, "images"
            ),
        ],
    )


def iterate_scan_operations(steps: int, directory: Path) -> Operations:
    collect = partial(worlds.record, "room", "sliding", 0, steps)
    experience = collect()
    yield "collect", collect
    yield from iterate_read_operations(experience, directory, ["run.npz", "run.csv", "run-v0"])
    with write_temporary_recording(experience, directory, "run.csv") as path:
        columns = range(1, experience.observations.shape[1] + 1)
        yield (
            "peer: `numpy.loadtxt` of the CSV's numbers",
            partial(np.loadtxt, path, delimiter=",", skiprows=1, usecols=columns),
        )
    yield from iterate_read_operations(
        worlds.record("room", "continuous", 0, steps), directory, ["bag"]
    )
    yield from iterate_map_file_operations(experience, directory)


def iterate_image_operations(steps: int, directory: Path) -> Operations:
    collect = partial(subjmap.collect, create_colour_env(), steps, seed=0)
    experience = collect()
    yield "collect", collect
    yield from iterate_read_operations(experience, directory, ["run.npz", "frames", "run-v0"])
    yield from iterate_map_file_operations(experience, directory)


def iterate_read_operations(
    experience: subjmap.Experience, directory: Path, names: list[str]
) -> Operations:
    for name in names:
        with write_temporary_recording(experience, directory, name) as path:
            yield f"read {FORMAT_NAMES[name]}", partial(subjmap.read_experience, path)


def iterate_map_file_operations(experience: subjmap.Experience, directory: Path) -> Operations:
    stages = {"action_model": "rigid", "density": "interpolated", "planner": "astar"}
    fitted = subjmap.SubjectiveMap(embedding="pca", dims=2, **stages).fit(experience)
    yield "save a map", partial(fitted.save, directory / "map.npz")
    yield "load a map", partial(subjmap.load, directory / "map.npz")
    yield "report", partial(fitted.report, directory / "map.html", experience)


@contextmanager
def write_temporary_recording(
    experience: subjmap.Experience, directory: Path, name: str
) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        WRITERS[name](experience, path := Path(temporary_directory, name))
        yield path


def compare_formats(directory: Path, quick: bool) -> Table:
    steps = 500 if quick else 2000
    experience = worlds.record("cat", "sliding", 0, steps, view=32, arena=10)
    states = subjmap.SubjectiveMap().fit(experience).states
    others = {}
    for name in ("run.npz", "run.csv", "frames", "run-v0"):
        with write_temporary_recording(experience, directory, name) as path:
            others[f"read from {FORMAT_NAMES[name]}"] = subjmap.read_experience(path)
    for scale in (1e-6, 1e6):
        scaled = subjmap.Experience(experience.observations * scale, experience.actions)
        others[f"uint8 turned to floats × {scale:g}"] = scaled
    fits = {name: subjmap.SubjectiveMap().fit(other) for name, other in others.items()}
    return Table(
        "One recording in several formats and units",
        f"{steps:,} noisy sliding steps of ImageBot. Each copy is fitted at the defaults, and its "
        "states are scored against those of the arrays in memory.",
        ["copy", "R²"],
        [[name, subjmap.score(fit.states, states).r2] for name, fit in fits.items()],
    )


def measure_timing_inference(directory: Path, quick: bool) -> Table:
    rows = []
    for steps in (60, 600):
        outcomes = [
            classify_timing_result(
                worlds.record(world, kind, seed=1, steps=steps), timing, directory
            )
            for world in (["room"] if quick else ["cat", "room"])
            for kind in ("sliding", "episodes", "driving", "continuous")
            for timing in ("next", "previous")
        ]
        rows.append([steps, *map(outcomes.count, ["found", "asked", "wrong"])])
    return Table(
        "Telling which step an action belongs to",
        "Noisy runs are saved with an action on every row, in each of the two timings, and read "
        "with no setting. Where the timing is found, the opposite setting would be refused.",
        ["steps", "found", "asked for", "wrong"],
        rows,
    )


def classify_timing_result(experience: subjmap.Experience, timing: str, directory: Path) -> str:
    actions = list_row_actions(experience, timing, blank=experience.actions[0].tolist())
    path = directory / "rows.npz"
    np.savez(path, observations=experience.observations, actions=actions, starts=experience.starts)
    try:
        read = subjmap.read_experience(path)
    except subjmap.FileFormatError:
        return "asked"
    return "found" if np.array_equal(read.actions, experience.actions) else "wrong"


def describe_bag_map(experience: subjmap.Experience) -> str:
    try:
        fitted = subjmap.SubjectiveMap().fit(experience)
    except subjmap.NoMapError as error:
        return f"no map: {error}"
    score, quality = (
        subjmap.score(fitted.states, experience.infos["odometry"][:, :2]),
        fitted.quality,
    )
    quality_text = f"quality {quality.score:.2f}" if quality.verified else "unverified"
    return (
        f"a map by `{fitted.stage_names['embedding']}`, {quality_text} ({quality.reason}); "
        f"{score.error:.2f} m from the odometry, R² {score.r2:.2f}"
    )


def measure_bags() -> Table:
    rows = []
    for name in BAGS:
        experience = subjmap.read_experience(DATA / "bags" / name)
        empty = np.mean(experience.observations == experience.observations.max())
        rows.append([name, len(experience), f"{empty:.0%}", describe_bag_map(experience)])
    return Table(
        "Two ROS bags of Neato robots",
        "What `subjmap fit BAG` gives, from `/scan` and `/cmd_vel` alone. The bags have no "
        "reference poses; wheel odometry, which drifts, stands in.",
        ["bag", "scans", "beams with no return", "outcome"],
        rows,
    )
