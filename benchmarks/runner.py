"""Run one benchmark. A child process can import this, unlike the package's ``__main__``."""

from importlib import import_module

from threadpoolctl import threadpool_limits


def run_benchmark(name: str, quick: bool) -> str:
    module, tables = import_module(f"benchmarks.{name}"), []
    # One thread each keeps the comparison with peers fair, and steady.
    with threadpool_limits(1):
        for table in module.run(quick):
            tables.append(table.to_markdown())
            print(tables[-1], flush=True)
    return "\n".join(tables)
