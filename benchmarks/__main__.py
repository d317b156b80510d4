"""Run the benchmarks, print their tables, and optionally put them in docs/benchmarks.md."""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.runner import run_benchmark
from benchmarks.tables import measure_wall_time

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
DOCUMENTED = (
    *("reliability", "navigation_reliability", "third_party.maps", "control", "third_party.rl"),
    *("exploration", "extension", "rigid", "exact", "appearance", "speed"),
)
CHECKS = (
    *("regression", "motions", "aliasing", "navigation", "exact_checks", "appearance_checks"),
    *("real_robot", "rl", "plugins", "interfaces", "stages"),
)
"""These print figures that the manual does not show."""
NAMES = (*DOCUMENTED, *CHECKS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--quick", action="store_true", help="fewer seeds and worlds")
    form.add_argument("--write", action="store_true", help="replace the tables in the docs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"unknown benchmark {', '.join(unknown)}")
    for name in arguments.names or DOCUMENTED:
        # Each gets a new process: importing torch's compiler after OpenGL crashes the interpreter.
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            future = executor.submit(run_benchmark, name, arguments.quick)
            text, seconds = measure_wall_time(future.result)
        print(f"({name}: {seconds:.0f} s)\n", flush=True)
        if arguments.write and name in DOCUMENTED:
            write_tables(name, text)


def write_tables(name: str, text: str) -> None:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    block = re.compile(f"{start}.*{end}", re.DOTALL)
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(block.sub(lambda _: f"{start}\n{text}{end}", page), encoding="utf-8")


if __name__ == "__main__":
    main()
