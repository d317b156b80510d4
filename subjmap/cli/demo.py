"""Map a photograph and a pendulum from images alone, then localize, plan and navigate."""

import argparse
from pathlib import Path

from subjmap.cli.shared import Result, check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("subjmap-demo.png"),
        help="the figure to write (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> Result:
    from subjmap.experiments.demo import run_demo

    check_outputs([args.output], [])
    demo = run_demo(args.output)
    return Result(demo.facts, demo.text)
