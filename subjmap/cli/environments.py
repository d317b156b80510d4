"""Arguments of the commands that drive an environment."""

import argparse
import json
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

COLLECT_OPTIONS = ("key", "actions", "reset_seed", "episode_steps")


def add_environment_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("environment", help="an id such as RangeRoom-v0, or module:id to import the module first")
    add_set_argument(parser, "an argument of the environment, as JSON or text; may be repeated")
    add("--seed", type=int, default=0, help="(default: 0)")
    add_collect_arguments(parser)


def add_set_argument(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument(
        "--set",
        type=_parse_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=description,
    )


def add_collect_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--key", help="the entry to record from Dict observations")
    add("--actions", type=_parse_integers, metavar="0,1,2", help="explore with these actions only")
    add("--episode-steps", type=int, metavar="N", help="reset after this many steps")
    add("--reset-seed", type=int, metavar="N", help="seed of every reset, to keep one layout")


def get_collect_arguments(args: argparse.Namespace) -> dict[str, Any]:
    return {name: vars(args)[name] for name in COLLECT_OPTIONS}


def list_input_files(args: argparse.Namespace) -> list[Path]:
    """The files that ``--set`` passes to the environment."""
    return [Path(str(value)) for _, value in args.set if os.path.isfile(str(value))]


@contextmanager
def catch_interruption() -> Iterator[list[Warning]]:
    """Yield a list that receives the warning with which a recording reports Ctrl-C."""
    from subjmap.collection.recording_loop import CollectionInterrupted

    interruptions: list[Warning] = []
    show_warning = warnings.showwarning

    def handle_warning(message: Any, *details: Any) -> None:
        if isinstance(message, CollectionInterrupted):
            interruptions.append(message)
            print(message, file=sys.stderr)
        else:
            show_warning(message, *details)

    with warnings.catch_warnings(action="always", category=CollectionInterrupted):
        warnings.showwarning = handle_warning  # type: ignore[assignment]
        yield interruptions


def _parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as task=explore, not {text!r}")
    # "False" as text would count as true.
    value = {"True": "true", "False": "false", "None": "null"}.get(value, value)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _parse_integers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected integers such as 0,1,2, not {text!r}") from None
