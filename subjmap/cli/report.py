"""Write a self-contained HTML page that shows a map."""

import argparse
from pathlib import Path

import subjmap
from subjmap.cli import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_map_argument(parser)
    parser.add_argument(
        "recording",
        type=Path,
        nargs="?",
        help="the fitted recording, to show its observations instead of reconstructions",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="the HTML file to write")
    shared.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> shared.Result:
    shared.check_outputs([args.output], [args.map, args.recording])
    fitted = subjmap.load(args.map)
    if args.recording and shared.is_appearance_map(fitted):
        raise ValueError("an appearance map's report needs no recording; leave it out")
    recordings = [shared.read_recording(args.recording, args)] if args.recording else []
    fitted.report(args.output, *recordings)
    return shared.Result({"report": str(args.output)}, f"Wrote {args.output}")
