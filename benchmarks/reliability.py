"""Count right, refused and wrong default fits, in ordinary and in adversarial environments."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import subjmap
from benchmarks.tables import Table
from tests.support.fault_worlds import GENERATORS

FIRST_SEED = 600  # Development used seeds below 520.
SLIDING_STEPS = (100, 300, 500, 700, 1000, 1000, 1500, 1500, 2000, 2000, 3000, 3000)
DRIVING_STEPS = (100, 500, 1000, 2000, 2000, 3000, 3000, 3000, 4000, 4000, 5000, 5000)
LONG_STEPS = 10_000
LONG_CASES = ("photo-sliding", "room-driving", "unmarked-resets", "frozen-lake", "wrap-around")
DRIVING_CASES = ("room-moving-goal", "one-room")
EXPECTED_ANGLE_COUNTS = {"wrap-around": 2}


def list_trials() -> list[tuple[str, int, int]]:
    """Return (environment, steps, seed) of every fit, with a seed of its own for each length."""
    trials = [
        (name, (DRIVING_STEPS if is_driving(name) else SLIDING_STEPS)[index], FIRST_SEED + index)
        for index in range(len(SLIDING_STEPS))
        for name in GENERATORS
    ]
    return trials + [(name, LONG_STEPS, FIRST_SEED - 1) for name in LONG_CASES]


def is_driving(name: str) -> bool:
    return "driving" in name or name in DRIVING_CASES


def run_trial(name: str, steps: int, seed: int) -> dict:
    experience, positions = GENERATORS[name](steps, seed)
    result = {"name": name, "steps": steps, "seed": seed}
    start = time.process_time()
    try:
        fitted = subjmap.SubjectiveMap().fit(experience)
    except subjmap.NoMapError as refusal:
        reasons = [f"{each.embedding}: {each.test or each.reason}" for each in refusal.candidates]
        return result | {"reasons": reasons, "seconds": time.process_time() - start}
    space = fitted.state_space
    score = subjmap.score(fitted.states[:, space.configuration_columns], positions)
    has_topology = space.angle_count >= EXPECTED_ANGLE_COUNTS.get(name, 0)
    return result | {
        "seconds": time.process_time() - start,
        "embedding": fitted.stage_names["embedding"],
        "state": space.describe(),
        "error": score.error,
        "r2": score.r2,
        "estimate": fitted.quality.error,
        "is_wrong": (score.error > 1 and score.r2 < 0.99) or not has_topology,
    }


def load_trial(name: str, steps: int, seed: int) -> dict:
    """``run_trial``, kept in the directory SUBJMAP_RESULTS if set, so that a run can resume."""
    if not (directory := os.environ.get("SUBJMAP_RESULTS")):
        return run_trial(name, steps, seed)
    path = Path(directory) / f"{name}-steps{steps}-seed{seed}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run_trial(name, steps, seed)))
    return json.loads(path.read_text())


def summarize_results(title: str, results: list[dict]) -> list[object]:
    mapped = [each for each in results if "error" in each]
    calibrated = [e for e in mapped if e["error"] < 0.3 or e["error"] <= 2 * (e["estimate"] or 0)]
    return [
        title,
        len(results),
        len(mapped),
        sum(each["is_wrong"] for each in mapped),
        max((each["error"] for each in mapped), default="–"),
        len(calibrated),
    ]


def run(quick: bool) -> Iterator[Table]:
    results = [load_trial(*trial) for trial in list_trials()[:: 13 if quick else 1]]
    rows = [
        summarize_results(name, [each for each in results if each["name"] == name])
        for name in GENERATORS
    ]
    yield Table(
        "Default fits",
        "`collect` with the default explorer, then `SubjectiveMap().fit`, on the environments of "
        "`tests/support/fault_worlds.py`, from 100 to 10,000 steps, on seeds from 599. A fit that "
        "is not mapped is refused. A map is wrong if its aligned error exceeds 1 step while R² is "
        "below 0.99, or if it cuts a world that wraps round. The estimate holds if the true error "
        "is under 0.3 steps or at most twice `quality.error`.",
        ["Environment", "Fits", "Mapped", "Wrong", "Largest error (steps)", "Estimate holds"],
        [*rows, summarize_results("**All**", results)],
    )
