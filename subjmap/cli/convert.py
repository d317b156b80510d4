"""Save any recording as an npz file or a Minari dataset.

subjmap convert robot.bag --period 0.5 -o run.npz
subjmap convert run.npz --minari -o ~/.minari/datasets/walk-v0
"""

import argparse
from pathlib import Path

from subjmap.cli import shared
from subjmap.serialization.atomic import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", type=Path, help=shared.RECORDING_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, help="where to write")
    parser.add_argument("--minari", action="store_true", help="write a Minari dataset's directory")
    shared.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> shared.Result:
    from subjmap.readers.minari_datasets import validate_minari_path, write_minari

    if args.minari:
        path = validate_minari_path(args.output)
        # Missing parent directories are created, so test the first of those.
        check_writable(next(part for part in (path, *path.parents) if part.parent.exists()))
    else:
        shared.check_outputs([args.output], [args.recording])
    experience = shared.read_recording(args.recording, args)
    if args.minari:
        write_minari(experience, args.output)
    else:
        experience.save(args.output)
    facts, text = shared.describe_recording(experience)
    return shared.Result(facts, f"{text}\nWrote {args.output}")
