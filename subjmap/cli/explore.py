"""Record experience that seeks unvisited states, and optionally map it.

subjmap explore RangeRoom-v0 --set task=explore --steps 3000 -o run.npz --map map.npz
subjmap explore minigrid:MiniGrid-FourRooms-v0 --key image --actions 0,1,2 --reset-seed 3 \\
      -o run.npz
"""

import argparse
from pathlib import Path

import subjmap
from subjmap.cli import environments
from subjmap.cli.shared import PartialResult, Result, check_outputs, describe_recording

DEFAULT_STEPS = 5000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="the npz file for the recording")
    add("--map", type=Path, metavar="FILE", help="fit a map, and save it here")
    add("--report", type=Path, metavar="HTML", help="fit a map, and write its HTML report")
    add("--steps", type=int, default=DEFAULT_STEPS, help="actions to take (default: %(default)s)")
    environments.add_environment_arguments(parser)


def run(args: argparse.Namespace) -> Result:
    from subjmap.collection.environments import make_environment
    from subjmap.exploration.runs import record_exploration

    outputs = [args.output, args.map, args.report]
    check_outputs(outputs, environments.list_input_files(args))
    with (
        make_environment(args.environment, dict(args.set)) as env,
        environments.catch_interruption() as interruptions,
    ):
        arguments = environments.get_collect_arguments(args)
        experience = record_exploration(env, args.steps, seed=args.seed, **arguments)
        experience.save(args.output)
    facts, text = describe_recording(experience)
    if interruptions:
        return PartialResult(facts, f"{text}\nWrote {args.output}")
    if args.map or args.report:
        try:
            fitted = subjmap.SubjectiveMap(seed=args.seed).fit(experience)
        except subjmap.NoMapError as error:
            if args.report:
                subjmap.write_refusal_report(error, args.report)
            raise subjmap.NoMapError(f"wrote {args.output}, but no map: {error}") from error
        if args.map:
            fitted.save(args.map)
        if args.report:
            fitted.report(args.report, experience)
        facts, text = facts | {"map": fitted.facts()}, f"{text}\n{fitted.summary()}"
    return Result(facts, "\n".join([text, *(f"Wrote {path}" for path in outputs if path)]))
