"""Learn a map from one or more recordings.

subjmap fit run.npz -o map.npz --report map.html
subjmap fit sonar.csv --rows :4000 -o map.npz
subjmap fit more.npz --extend map.npz -o map.npz
subjmap fit intel.log.gz --appearance -o building.npz
"""

import argparse
from pathlib import Path
from typing import Any

import subjmap
from subjmap.cli import shared

SHARED_STAGES = ("features", "density")
SUBJECTIVE_STAGES = ("embedding", "action_model", "planner")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recordings", type=Path, nargs="+", metavar="recording", help=shared.RECORDING_HELP)
    add("-o", "--output", type=Path, help="save the map here")
    add("--report", type=Path, metavar="HTML", help="write an HTML report")
    add(
        "--extend",
        type=Path,
        metavar="MAP",
        help="add the recordings to this map, in its coordinates",
    )
    add("--appearance", action="store_true", help="use the known poses of a laser log or recording")
    add("--dims", type=int, help="the number of state coordinates (default: as few as needed)")
    add("--seed", type=int, default=0, help="(default: 0)")
    stages = parser.add_argument_group(
        "stages", "selected from the data unless named; `subjmap plugins` lists the names"
    )
    for stage in SHARED_STAGES + SUBJECTIVE_STAGES:
        stages.add_argument(f"--{stage.replace('_', '-')}", metavar="NAME")
    shared.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> shared.Result:
    shared.check_outputs([args.output, args.report], args.recordings)
    shared.check_outputs([args.report], [args.extend])
    extended = args.extend and _load_extended_map(args)
    if args.appearance:
        fitted, experience = _fit_appearance(args), None
    else:
        parts = [shared.read_recording(path, args) for path in args.recordings]
        experience = parts[0] if len(parts) == 1 else subjmap.Experience.concatenate(parts)
        stages = {stage: vars(args)[stage] for stage in SHARED_STAGES + SUBJECTIVE_STAGES}
        fitted = extended or subjmap.SubjectiveMap(**stages, dims=args.dims, seed=args.seed)
        try:
            fitted.partial_fit(experience)
        except subjmap.NoMapError as refusal:
            if args.report:
                subjmap.write_refusal_report(refusal, args.report)
            raise
    lines = [fitted.summary()]
    if experience is not None and experience.infos:
        lines.append(f"Kept out of the map: {', '.join(experience.infos)}")
    if args.output:
        fitted.save(args.output)
    lines.append(f"Wrote {args.output}" if args.output else "Not saved: give -o to keep the map")
    if args.report:
        fitted.report(args.report, *([] if experience is None or extended else [experience]))
        lines.append(f"Wrote {args.report}")
    return shared.Result(fitted.facts(), "\n".join(lines))


def _load_extended_map(args: argparse.Namespace) -> Any:
    for name in (*SHARED_STAGES, *SUBJECTIVE_STAGES, "dims", "appearance"):
        if vars(args)[name]:
            raise ValueError(
                f"--extend keeps the map's stages; leave --{name.replace('_', '-')} out"
            )
    fitted = subjmap.load(args.extend)
    if shared.is_appearance_map(fitted):
        raise ValueError(f"{args.extend} is an appearance map; only a subjective map is extended")
    return fitted


def _fit_appearance(args: argparse.Namespace) -> Any:
    for name in (*SUBJECTIVE_STAGES, "dims"):
        if vars(args)[name] is not None:
            raise ValueError(f"an appearance map takes no {name}=; leave it out")
    if len(args.recordings) > 1:
        raise ValueError("an appearance map takes one recording, whose poses share a frame")
    observations, poses = shared.read_posed_observations(args.recordings[0], args)
    if poses is None:
        raise ValueError(f"{args.recordings[0]} holds no poses; fit it without --appearance")
    appearance_map = subjmap.AppearanceMap(
        features=args.features, density=args.density, seed=args.seed
    )
    return (
        appearance_map.fit(observations)
        if isinstance(observations, subjmap.ScanLog)
        else appearance_map.fit(observations, poses)
    )
