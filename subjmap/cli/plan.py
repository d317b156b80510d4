"""Find actions that lead from one state on a map to another.

A STATE is a row index of the fitted recording, coordinates, or an image file.

  subjmap plan map.npz --start 0 --goal 250
  subjmap plan map.npz --start=-1.5,2 --goal goal.png
"""

import argparse
import json
from itertools import groupby
from pathlib import Path
from typing import Any

import subjmap
from subjmap.cli import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_map_argument(parser)
    parser.add_argument("--start", default="-1", metavar="STATE", help="(default: the last row)")
    parser.add_argument("--goal", required=True, metavar="STATE")


def run(args: argparse.Namespace) -> shared.Result:
    fitted = subjmap.load(args.map)
    if shared.is_appearance_map(fitted):
        raise ValueError(f"{args.map} is an appearance map, which knows no actions to plan with")
    plan = fitted.plan(_parse_state(fitted, args.start), _parse_state(fitted, args.goal))
    actions = [_to_json(action) for action in plan.actions]
    lines = [f"{len(actions)} action(s)" if actions else "The start is already at the goal"]
    for action, repeats in groupby(actions):
        rounded = json.loads(json.dumps(action), parse_float=lambda text: round(float(text), 4))
        lines.append(f"  action {rounded}, {len(list(repeats))} time(s)")
    return shared.Result({"actions": actions, "states": plan.states.tolist()}, "\n".join(lines))


def _to_json(action: Any) -> Any:
    """Convert the arrays in a possibly nested action to lists."""
    return json.loads(json.dumps(action, default=lambda array: array.tolist()))


def _parse_state(fitted: Any, text: str) -> Any:
    from subjmap.navigation.goals import locate_goal
    from subjmap.readers.errors import translate_read_errors
    from subjmap.readers.images import IMAGE_SUFFIXES, read_image

    if text.lower().endswith(IMAGE_SUFFIXES):
        with translate_read_errors(Path(text), "an image"):
            image = read_image(Path(text))
        # Image files have no axis for a single channel.
        single = (*image.shape, 1) == fitted.pipeline.observation_shape
        goal = locate_goal(fitted.pipeline, image[..., None] if single else image, text)
        if not goal.is_certain:
            raise subjmap.NoPlanError(
                f"{text} does not identify a single mapped state; give a row or coordinates"
            )
        return goal.state
    if text.removeprefix("-").isdecimal():
        if not -len(fitted.states) <= int(text) < len(fitted.states):
            raise ValueError(f"there is no row {text}; the map has 0 to {len(fitted.states) - 1}")
        return fitted.states[int(text)]
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(
            f"{text!r} is not a row number, coordinates like 1.5,2.0, or an image file"
        ) from None
