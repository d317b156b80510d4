"""Record experience from a Gymnasium environment.

subjmap collect ImageBot-v0 --set image=photo.jpg --set task=explore --steps 3000 -o run.npz
subjmap collect minigrid:MiniGrid-FourRooms-v0 --key image --actions 0,1,2 --reset-seed 3 \\
      -o run.npz
"""

import argparse
from pathlib import Path

import subjmap
from subjmap.cli import environments
from subjmap.cli.shared import PartialResult, Result, check_outputs, describe_recording

DEFAULT_STEPS = 3000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="the npz file to write")
    add("--steps", type=int, help=f"how many actions to take (default: {DEFAULT_STEPS})")
    add("--script", help='actions to take instead of exploring, such as "F10 L5"')
    environments.add_environment_arguments(parser)


def run(args: argparse.Namespace) -> Result:
    from subjmap.collection.environments import make_environment

    check_outputs([args.output], environments.list_input_files(args))
    steps = DEFAULT_STEPS if args.steps is None and args.script is None else args.steps
    with (
        make_environment(args.environment, dict(args.set)) as env,
        environments.catch_interruption() as interruptions,
    ):
        experience = subjmap.collect(
            env,
            steps,
            seed=args.seed,
            script=args.script,
            **environments.get_collect_arguments(args),
        )
        experience.save(args.output)
    facts, text = describe_recording(experience)
    return (PartialResult if interruptions else Result)(facts, f"{text}\nWrote {args.output}")
