"""Map a real wall-following robot from its sonar, and predict its readings."""

from collections.abc import Iterator

from benchmarks.tables import Table
from tests.support.real_robot import HORIZON, SPLITS, prediction_errors


def run(quick: bool) -> Iterator[Table]:
    rows = []
    for name, (split, stop) in SPLITS.items():
        fitted, errors = prediction_errors(split, stop)
        baselines = [errors["no change"], errors["replay"]]
        rows.append([name, fitted.stage_names["embedding"], errors["map"], *baselines])
    yield Table(
        "A real wall-follower",
        "The Wall-Following Robot Navigation Data (Freire, Veloso and Barreto, CC BY 4.0): 24 "
        "sonar ranges and four labels. Its authors count four laps, but the readings repeat six "
        "times, so both meanings of three laps are fitted, with default settings. On the lap that "
        f"follows, the readings {HORIZON} steps ahead are predicted from the filtered state and "
        "the actions. Errors are RMS, in metres. Replay gives the future of the nearest scan.",
        ["fitted on", "embedding", "map", "no change", "replay"],
        rows,
    )
