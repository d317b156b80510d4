"""Compare components, settings and seeds on an environment or a recording.

subjmap sweep RangeRoom-v0 --set env.task=explore --set embedding=are-graph --set embedding=pca
subjmap sweep ImageBot-v0 --set 'env.action_noise=[0, 0.1, 0.2]' --seeds 5 --results runs
subjmap sweep run.npz --set features=pca --set 'features.components=[16, 64]'
"""

import argparse
from pathlib import Path
from typing import Any

import subjmap
from subjmap.cli import environments
from subjmap.cli.shared import Result, add_reading_arguments, read_recording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("environment", help="an id such as RangeRoom-v0, module:id, or the path of a recording")
    environments.add_set_argument(
        parser,
        "a stage (embedding), its argument (features.components), the environment's "
        "(env.turn), collect's (collect.episode_steps), dims, steps or journeys; repeat a name, "
        "or give a JSON list, to compare",
    )
    add("--seeds", type=int, default=3, metavar="N", help="how many seeds (default: 3)")
    add("--results", type=Path, metavar="DIRECTORY", help="keep finished trials here, and resume")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--workers", type=int, metavar="N", help="local processes (default: one per core)")
    where("--dask", metavar="ADDRESS", help="run on this Dask scheduler instead")
    environments.add_collect_arguments(parser)
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> Result:
    from subjmap.experiments.sweeps import is_recording_path

    source = args.environment
    if is_recording_path(source):
        source = read_recording(Path(source), args)
    grid: dict[str, list[Any]] = {}
    for name, value in args.set:
        grid.setdefault(name, []).extend(value if isinstance(value, list) else [value])
    result = subjmap.sweep(
        source,
        grid,
        seeds=range(args.seeds),
        results=args.results,
        executor=args.dask,
        workers=args.workers,
        **environments.get_collect_arguments(args),
    )
    return Result({"rows": result.rows}, str(result))
