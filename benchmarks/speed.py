"""Time and memory through Python, the wrapper and the command line, and at ten times the size."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import subjmap
from benchmarks.growth import COLUMNS, Cost, Operations, build_growth_row, measure_growth
from benchmarks.tables import Table
from subjmap.arrays import Array
from subjmap.cli import EXIT_NO_RESULT
from tests.support import worlds
from tests.support.recordings import write_video

SEED = 0
STEP_COUNT = 3000
QUERY_COUNT = 1000
FRAME_COUNT = 1000
FRAME_RATE_HERTZ = 30
FRAME_SHAPE = 480, 640
SCENE_SIZE_PIXELS = 1024
STEP_PIXELS = 8
HOLD_FRAME_COUNT = 10
REFUSED = " (**refused**)"
# A process's peak resident size starts from its parent's, so a small process launches the command.
LAUNCHER = """
import resource, subprocess, sys
exit_code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print([exit_code, usage.ru_utime + usage.ru_stime, usage.ru_maxrss])
"""


def run(quick: bool) -> Iterator[Table]:
    steps = STEP_COUNT // (5 if quick else 1)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        rows = [
            *measure_growth(partial(iterate_operations, directory=directory), steps, "steps"),
            build_large_frame_row(),
            build_video_row(directory, (1,) if quick else (1, 10)),
        ]
    yield Table(
        "Speed and memory",
        "Steps are noisy sliding in ImageBot, with 64 × 64 images. Frames are 640 × 480 in colour, "
        "from a camera that pans over a photograph; the video is H.264. Time is CPU time on one "
        "thread. Memory is the peak that Python and NumPy allocate beyond the observations, and "
        "for the command its peak resident size. The last two columns are the growth at ten times "
        "the input.",
        COLUMNS,
        rows,
    )


def iterate_operations(steps: int, directory: Path) -> Operations:
    env = worlds.make_env("cat", "sliding", arena=12)
    collect = partial(subjmap.collect, env, steps, seed=SEED)
    experience = collect()
    yield "`collect`", collect
    fitted = subjmap.SubjectiveMap()
    yield "`fit`", partial(fitted.fit, experience)
    actions = np.random.default_rng(SEED).permutation(experience.actions)
    shuffled = subjmap.Experience(experience.observations, actions)
    yield "`fit`, refusing shuffled actions", partial(refuse_fit, shuffled)
    yield "`transform`", partial(fitted.transform, experience)
    start, goal = fitted.states[np.argsort(fitted.states[:, 0])[[steps // 10, -steps // 10]]]
    yield "`plan` across the arena", partial(fitted.plan, start, goal)
    wrapped = subjmap.SubjectiveState(env, fitted)
    yield (
        f"{QUERY_COUNT:,} steps of `SubjectiveState`, with the environment",
        partial(subjmap.collect, wrapped, QUERY_COUNT, seed=SEED),
    )
    yield "`save`", partial(fitted.save, directory / "map.npz")
    yield "`load`", partial(subjmap.load, directory / "map.npz")
    yield "`report`", partial(fitted.report, directory / "map.html", experience)


def is_mapped(experience: subjmap.Experience) -> bool:
    try:
        subjmap.SubjectiveMap().fit(experience)
    except subjmap.NoMapError:
        return False
    return True


def refuse_fit(experience: subjmap.Experience) -> None:
    if is_mapped(experience):
        raise AssertionError("shuffled actions were mapped")


def build_large_frame_row() -> list:
    frames, actions = create_panning_frames(FRAME_COUNT)
    images = np.fromiter(frames, (np.uint8, (*FRAME_SHAPE, 3)), FRAME_COUNT)
    experience, outcomes = subjmap.Experience(images, actions[:-1]), []
    cost = Cost.measure(lambda: outcomes.append(is_mapped(experience)))
    label = "`fit`, 640 × 480 in memory" + REFUSED * (not all(outcomes))
    return build_growth_row(label, f"{FRAME_COUNT:,} frames", cost)


def build_video_row(directory: Path, factors: tuple[int, ...]) -> list:
    results = [measure_video_fit(directory, factor * FRAME_COUNT) for factor in factors]
    costs, outcomes = zip(*results, strict=True)
    label = "`subjmap fit VIDEO -o MAP --report PAGE`" + REFUSED * (not all(outcomes))
    return build_growth_row(label, f"{FRAME_COUNT:,} frames", *costs)


def create_panning_frames(frame_count: int) -> tuple[Iterator[Array], Array]:
    """Return the frames of a camera that pans at random, and the action after each."""
    rng = np.random.default_rng(SEED)
    scene = np.asarray(Image.fromarray(data.astronaut()).resize((SCENE_SIZE_PIXELS,) * 2))
    limits = SCENE_SIZE_PIXELS - np.array(FRAME_SHAPE)
    positions, actions = [limits / 2], []
    for index in range(frame_count):
        if index % HOLD_FRAME_COUNT == 0:
            action = rng.uniform(-1, 1, 2)
        target = positions[-1] + STEP_PIXELS * action
        action = np.where((target < 0) | (target > limits), -action, action)
        actions.append(action)
        positions.append(np.clip(positions[-1] + STEP_PIXELS * action, 0, limits))
    height, width = FRAME_SHAPE
    corners = np.round(positions[:-1]).astype(int)
    frames = (scene[top : top + height, left : left + width] for top, left in corners)
    return frames, np.array(actions)


def measure_video_fit(directory: Path, frame_count: int) -> tuple[Cost, bool]:
    """Return the command's cost, and whether it found a map."""
    video = directory / f"pan-{frame_count}.mp4"
    frames, actions = create_panning_frames(frame_count)
    write_video(frames, video, FRAME_RATE_HERTZ, "libx264", preset="ultrafast", crf="28")
    np.savetxt(video.with_suffix(".csv"), actions, "%.4f", ",", header="action_0,action_1")
    command = [sys.executable, "-m", "subjmap", "fit", video, "--timing", "next"]
    command += ["-o", video.with_suffix(".npz"), "--report", video.with_suffix(".html")]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    launcher = [sys.executable, "-c", LAUNCHER, *command]
    output = subprocess.check_output(launcher, env=environment)
    exit_code, cpu_seconds, peak_size = json.loads(output)
    if exit_code not in (0, EXIT_NO_RESULT):
        raise subprocess.CalledProcessError(exit_code, command)
    return Cost(cpu_seconds, peak_size * (1 if sys.platform == "darwin" else 1024)), exit_code == 0
