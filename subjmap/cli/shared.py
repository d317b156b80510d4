"""Arguments and checks that several commands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import subjmap
from subjmap.errors import FileFormatError
from subjmap.serialization.atomic import check_writable

READ_OPTIONS = (
    *("observation", "action", "episode", "timing", "period", "encoding", "decimal"),
    *("table", "layout", "image_size", "frame_id"),
)
OUTPUT_OPTIONS = ("output", "report", "tum")
RECORDING_HELP = (
    "a table; an npz, HDF5 or Parquet file; a video; a directory of images; "
    "a Minari or LeRobot dataset; or a ROS bag"
)


class Result(NamedTuple):
    """A command's output, as JSON values and as text."""

    facts: dict[str, Any]
    text: str


class PartialResult(Result):
    """The output of a command that kept its work after Ctrl-C."""


def add_map_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("map", type=Path, help="a map saved by `subjmap fit`")


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading a recording", "needed only where the file is ambiguous; an error names the option"
    ).add_argument
    add(
        "--rows",
        type=_parse_rows,
        default=slice(None),
        metavar="FROM:TO",
        help="as in Python, :4000",
    )
    add(
        "--observation",
        metavar="NAMES",
        help="sensor columns (a,b or 's*' or 2-25), array, Dict entry, topic or image pattern",
    )
    add("--action", metavar="NAMES", help="the action's columns, array or topic")
    add("--episode", metavar="NAME", help="the column or array that names each row's episode")
    add(
        "--timing",
        choices=["next", "previous"],
        help="whether a row's action is the next one taken, or the one that led there",
    )
    add("--period", type=float, metavar="SECONDS", help="the minimum time between a bag's steps")
    add("--encoding", help="a table's text encoding, if not UTF-8")
    add("--decimal", choices=[".", ","], metavar="MARK", help="a table's decimal mark, . or ,")
    add("--table", type=Path, metavar="FILE", help="the actions for a video or for images")
    add(
        "--layout",
        choices=["flat", "batch-first", "time-first"],
        help="the leading axes of arrays: steps; episodes and steps; or steps and environments",
    )
    add("--image-size", type=int, metavar="PIXELS", help="reduce images to this longer side")
    add("--frame-id", metavar="FRAME", help="the sensor to read, if several share a bag's topic")
    add("--pose-topic", metavar="TOPIC", help="a bag's poses, for an appearance map")


def read_recording(path: Path, args: argparse.Namespace) -> Any:
    """Return the selected rows of a recording, as an ``Experience``."""
    from subjmap.readers.videos import VIDEO_SUFFIXES, find_video_table

    # A table of actions is an input too, though the command's own check does not know it.
    is_video = path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()
    if table := args.table or (is_video and find_video_table(path)):
        check_outputs([vars(args).get(name) for name in OUTPUT_OPTIONS], [table])
    try:
        experience = subjmap.read_experience(path, **{key: vars(args)[key] for key in READ_OPTIONS})
    except FileFormatError as error:
        hint = ". If it is a CARMEN log, it makes an appearance map: fit it with --appearance"
        raise FileFormatError(f"{error}{hint * _has_carmen_suffix(path)}") from error
    return _select_rows(experience, path, args.rows)


def read_posed_observations(path: Path, args: argparse.Namespace) -> tuple[Any, Any]:
    """Return an appearance map's input: a ``ScanLog`` or observations, and their poses or None."""
    from subjmap.evaluation.recordings import select_known_rows
    from subjmap.readers.ros.bags import is_bag

    if is_bag(path) or _has_carmen_suffix(path):
        log = subjmap.read_scans(
            path, topic=args.observation, pose_topic=args.pose_topic, frame_id=args.frame_id
        )
        log = _select_rows(log, path, args.rows)
        return log, log.poses
    experience = read_recording(path, args)
    poses = experience.infos.get("pose")
    if poses is None or args.command == "localize":  # Its output has a line for every row.
        return experience.observations, None if poses is None else poses[:, :3]
    return select_known_rows(experience.observations, poses[:, :3])


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Before any work is done, refuse outputs that cannot be written or would replace an input."""
    paths = [path for path in outputs if path is not None]
    sources = [path for path in inputs if path is not None and path.exists()]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError(f"two outputs would both be {paths[0]}; give them different names")
    for output in paths:
        for source in sources if output.exists() else ():
            if output.samefile(source) or source.resolve() in output.resolve().parents:
                raise ValueError(f"writing {output} would overwrite the input; choose another name")
        check_writable(output)


def is_appearance_map(fitted: Any) -> bool:
    return not isinstance(fitted, subjmap.SubjectiveMap)


def describe_recording(experience: Any) -> Result:
    import numpy as np

    facts: dict[str, Any] = {
        "kind": "experience",
        "observations": len(experience),
        "observation_shape": list(experience.observations.shape[1:]),
        "episodes": len(experience.starts),
        "infos": list(experience.infos),
    }
    if experience.actions.dtype.kind == "f" and len(experience.actions):
        facts["action_size"] = experience.actions.shape[1]
        actions = f"vectors of {facts['action_size']} number(s)"
    else:
        labels, counts = np.unique(experience.actions, axis=0, return_counts=True)
        facts["action_counts"] = dict(zip(map(str, labels), counts.tolist(), strict=True))
        actions = ", ".join(f"{name} ({n:,})" for name, n in facts["action_counts"].items())
    lines = [
        f"Recording: {len(experience):,} observations of shape "
        f"{experience.observations.shape[1:]} in {len(experience.starts):,} episode(s)",
        f"Actions: {actions}",
        f"Kept out of maps: {', '.join(experience.infos) or 'nothing'}",
    ]
    return Result(facts, "\n".join(lines))


def _has_carmen_suffix(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".log", ".clf"))


def _select_rows(recording: Any, path: Path, rows: slice) -> Any:
    if not range(len(recording))[rows]:
        raise ValueError(f"--rows selects none of the {len(recording):,} rows of {path}")
    return recording[rows]


def _parse_rows(text: str) -> slice:
    try:
        start, stop = (int(part) if part else None for part in text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a slice like 100:500 or :4000, not {text!r}"
        ) from None
    return slice(start, stop)
