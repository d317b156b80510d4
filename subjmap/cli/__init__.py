"""The ``subjmap`` command. Each subcommand is a module with ``add_arguments`` and ``run``."""

import argparse
import importlib
import io
import json
import os
import re
import sys
from collections.abc import Sequence

from subjmap.cli.shared import PartialResult
from subjmap.cli.terminal import escape_control_characters, show_progress_bars
from subjmap.errors import NoMapError, NoPlanError

COMMANDS = (
    "demo",
    "collect",
    "explore",
    "convert",
    "fit",
    "info",
    "localize",
    "plan",
    "evaluate",
    "report",
    "plugins",
    "sweep",
)
EXIT_NO_RESULT, EXIT_USAGE_ERROR, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 2, 130, 141
EPILOG = """example:
  subjmap collect RangeRoom-v0 --set task=explore --steps 3000 -o run.npz
  subjmap fit run.npz -o map.npz --report map.html
  subjmap plan map.npz --start 0 --goal 2000

exit codes: 0 done, 1 no map or no plan exists, 2 invalid arguments or files"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = _create_parser().parse_args(arguments)
    try:
        with show_progress_bars():
            result = args.run(args)
        print(
            _format_json(result.facts) if args.json else escape_control_characters(result.text),
            flush=True,
        )
    except BrokenPipeError:
        # Python flushes once more at exit, which would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except (ValueError, OSError, MemoryError) as error:
        message = _substitute_option_names(str(error) or "out of memory", args)
        print(f"subjmap {args.command}: {escape_control_characters(message)}", file=sys.stderr)
        return EXIT_NO_RESULT if isinstance(error, NoMapError | NoPlanError) else EXIT_USAGE_ERROR
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return EXIT_INTERRUPTED if isinstance(result, PartialResult) else 0


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="subjmap",
        description="Learn a map from observations and actions, then localize and plan in it.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name,
            help=(module.__doc__ or "").partition("\n")[0],
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run)
    return parser


def _format_json(facts: object) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(facts), parse_constant=lambda _: None))


def _substitute_option_names(message: str, args: argparse.Namespace) -> str:
    """The library's messages name keyword arguments, such as timing=, which are options here."""

    def format_option(match: re.Match[str]) -> str:
        return f"--{match[1].replace('_', '-')}" + " " * bool(match[2])

    return re.sub(rf"(?<= )({'|'.join(vars(args))})=(?=(['\"\d])?)", format_option, message)
