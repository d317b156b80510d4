"""Find where each observation of a recording was made.

A subjective map tracks each episode from an unknown start. An appearance map locates each scan
alone or, with --track, follows the scans with the log's poses as odometry.

  subjmap localize map.npz other-run.npz -o track.csv
  subjmap localize building.npz robot.bag --track --tum track.tum
"""

import argparse
from pathlib import Path
from typing import Any

import subjmap
from subjmap.cli import shared
from subjmap.serialization.atomic import atomic_write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_map_argument(parser)
    add = parser.add_argument
    add("recording", type=Path, help=shared.RECORDING_HELP)
    add("-o", "--output", type=Path, metavar="CSV", help="write the table here, not to the screen")
    add("--track", action="store_true", help="with an appearance map, use the odometry")
    add("--tum", type=Path, metavar="FILE", help="write a TUM trajectory, if the map has a frame")
    shared.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> shared.Result:
    shared.check_outputs([args.output, args.tum], [args.map, args.recording])
    fitted = subjmap.load(args.map)
    estimate = _estimate_poses if shared.is_appearance_map(fitted) else _estimate_states
    columns = estimate(fitted, args)
    lines = [",".join(["step", *columns])]
    for step, row in enumerate(zip(*columns.values(), strict=True)):
        lines.append(",".join([str(step), *(f"{value:.9g}" for value in row)]))
    table = "\n".join(lines)
    if args.output is None:
        return shared.Result(columns, table)
    with atomic_write(args.output) as file:
        file.write(f"{table}\n".encode())
    lost = f", lost at {sum(columns['lost']):,}" if "lost" in columns else ""
    return shared.Result(columns, f"Localized {len(lines) - 1:,} steps{lost}\nWrote {args.output}")


def _estimate_states(fitted: Any, args: argparse.Namespace) -> dict[str, Any]:
    import numpy as np

    from subjmap.evaluation.trajectories import write_tum
    from subjmap.geometry.projection import Projection
    from subjmap.localization.localizer import iterate_beliefs

    if args.tum and (fitted.calibration is None or fitted.state_space.position_count != 2):
        raise ValueError("--tum needs poses: a planar map after calibrate_frame; or use -o")
    experience = shared.read_recording(args.recording, args)
    rows = [
        (*each.state.tolist(), each.nearest, each.confidence, each.lost)
        for each in iterate_beliefs(fitted.pipeline, experience, fitted.seed)
    ]
    names = [f"state_{dim + 1}" for dim in range(fitted.states.shape[1])]
    columns: dict[str, Any] = dict(
        zip([*names, "nearest", "confidence", "lost"], zip(*rows, strict=True), strict=True)
    )
    if fitted.calibration is None:
        return columns
    states = np.column_stack([columns[name] for name in names])
    positions = fitted.to_world(states)
    if args.tum:
        headings = Projection(fitted.state_space, fitted.calibration).compute_headings(states)
        poses = positions if headings is None else np.column_stack([positions, headings])
        write_tum(args.tum, np.where(np.array(columns["lost"])[:, None], np.nan, poses))
    return columns | {f"world_{dim + 1}": values.tolist() for dim, values in enumerate(positions.T)}


def _estimate_poses(appearance_map: Any, args: argparse.Namespace) -> dict[str, Any]:
    import numpy as np

    from subjmap.evaluation.trajectories import write_tum
    from subjmap.geometry.poses import odometry_between
    from subjmap.progress import report_progress

    observations, odometry = shared.read_posed_observations(args.recording, args)
    if args.track:
        if odometry is None or odometry.shape[1] != 3:
            raise ValueError(f"{args.recording} holds no odometry; leave --track out")
        increments = odometry_between(np.vstack([odometry[:1], odometry[:-1]]), odometry)
        localizer = appearance_map.localizer(appearance_map.seed)
        poses = np.empty((len(increments), appearance_map.poses.shape[1]))
        for row, increment in enumerate(increments):
            scan = (
                observations[row : row + 1]
                if isinstance(observations, subjmap.ScanLog)
                else observations[row]
            )
            poses[row] = localizer.step(increment, scan).state
            report_progress("tracking", row + 1, len(increments))
    else:
        poses = appearance_map.locate(observations)
    if args.tum:
        write_tum(args.tum, poses, getattr(observations, "times", None))
    return dict(zip(["x", "y", "heading"], poses.T.tolist(), strict=False))
