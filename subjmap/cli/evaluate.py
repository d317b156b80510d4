"""Measure the accuracy of a map on a recording.

True poses are used if the recording has them. A subjective map also forecasts observations
several steps ahead, which needs no poses. To hold out the end of a recording:

  subjmap fit sonar.csv --rows :4000 -o map.npz
  subjmap evaluate map.npz sonar.csv --rows 4000: --horizon 20
"""

import argparse
from pathlib import Path
from typing import Any

import subjmap
from subjmap.cli import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_map_argument(parser)
    add = parser.add_argument
    add("recording", type=Path, help=shared.RECORDING_HELP)
    add("--truth", metavar="NAME", help="the info whose first two columns are true (default: pose)")
    add("--horizon", type=int, default=10, help="steps to forecast (default: 10)")
    shared.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> shared.Result:
    from subjmap.evaluation.recordings import evaluate

    fitted = subjmap.load(args.map)
    if shared.is_appearance_map(fitted):
        return _evaluate_appearance(fitted, args)
    experience = shared.read_recording(args.recording, args)
    truth = experience.infos.get(args.truth or "pose")
    if args.truth and truth is None:
        raise ValueError(f"the recording has no {args.truth!r}; it has {list(experience.infos)}")
    positions = None if truth is None else truth.reshape(len(truth), -1)[:, :2]
    facts = evaluate(fitted, experience, positions, args.horizon)
    return shared.Result(facts, _format_text(facts))


def _evaluate_appearance(appearance_map: Any, args: argparse.Namespace) -> shared.Result:
    from subjmap.evaluation.recordings import compute_pose_errors

    observations, poses = shared.read_posed_observations(args.recording, args)
    if poses is None:
        raise ValueError(f"{args.recording} holds no poses to compare with")
    errors = compute_pose_errors(appearance_map.locate(observations), poses)
    lines = [f"{len(poses):,} scans, each located alone"]
    lines += [f"{name.replace('_', ' ').capitalize()}: {size:.3g}" for name, size in errors.items()]
    return shared.Result({"observations": len(poses)} | errors, "\n".join(lines))


def _format_text(facts: dict[str, Any]) -> str:
    source = "the ones that the map was fitted to"
    if facts["held_out"]:
        source = f"tracked from an unknown start, and lost at {facts['lost_share']:.1%} of them"
    lines = [f"{facts['observations']:,} observations, {source}"]
    if position := facts.get("position"):
        lines.append(
            f"Against the true positions: error {position['error']:.3g}, R² {position['r2']:.3f}, "
            f"trustworthiness {position['trustworthiness']:.3f}"
        )
    if forecast := facts.get("forecast"):
        lines.append(
            f"Observations forecast {forecast['horizon']} steps ahead: "
            f"error {forecast['error']:.3g}, against {forecast['error_of_no_change']:.3g} "
            "for assuming no change"
        )
    return "\n".join(lines)
