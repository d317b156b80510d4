"""Compare components, settings and seeds, on one machine or many."""

import hashlib
import itertools
import json
import math
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle
import gymnasium
import loky

from subjmap.components.registry import Registry
from subjmap.data.experience import Experience
from subjmap.errors import FileFormatError
from subjmap.experiments.executors import open_executor
from subjmap.experiments.trials import TrialRunner
from subjmap.progress import Progress, report_progress, use_progress_listener
from subjmap.readers.experience import read_experience
from subjmap.serialization.atomic import atomic_write, check_writable

MAX_TRIALS = 100_000
MAX_FAILED_POOLS = 3
LIST_SETTINGS = ("collect.actions", "collect.script")
MEASURES = {"error": "error (steps)", "success": "navigation", "seconds": "fit (s)"}
MEASURES_WITHOUT_TRUTH = {"quality": "quality", "seconds": "fit (s)"}

type Row = dict[str, Any]


@dataclass(frozen=True)
class SweepResult:
    """One row per trial, with its settings and measures. Printing gives means over the seeds."""

    rows: list[Row]
    varied: list[str]

    def __str__(self) -> str:
        has_truth = any("error" in row for row in self.rows)
        measures = MEASURES if has_truth else MEASURES_WITHOUT_TRUTH
        table = [[*self.varied, *measures.values(), "mapped", "note"]]
        for values, group in itertools.groupby(self.rows, lambda r: [r[k] for k in self.varied]):
            rows = list(group)
            means = [_format_mean([row.get(measure) for row in rows]) for measure in measures]
            mapped = f"{sum('seconds' in row for row in rows)}/{len(rows)}"
            note = next((row["note"] for row in rows if "note" in row), "")
            table.append([*map(str, values), *means, mapped, note])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(
            "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table
        )


def sweep(
    env: str | Callable[..., Any] | Experience | PathLike[str],
    grid: Mapping[str, Any],
    *,
    seeds: Sequence[int] = (0, 1, 2),
    results: str | PathLike[str] | None = None,
    executor: Executor | str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
    **collect_arguments: Any,
) -> SweepResult:
    """Collect, fit, score and navigate for every combination in a grid, with every seed.

    Args:
        env: A Gymnasium id, a function that returns an environment, or a recording or its path.
            Scoring needs the position in the first columns of ``info["pose"]``.
        grid: A JSON value, or a list of them to compare, for any of: a kind of stage
            ("embedding"), its arguments ("features.components"), the environment's
            ("env.action_noise"), those of ``collect`` ("collect.episode_steps"), "dims", "steps"
            and "journeys".
        results: A directory that keeps each finished trial, so that a rerun resumes.
        executor: Any executor, or a Dask scheduler's address. By default, local processes.
        workers: How many local processes; by default, one per core.
        registry: Where the names of stages are looked up; by default among the installed plugins.
        collect_arguments: Passed to ``collect`` in every trial, such as ``key`` or ``policy``.
    """
    if "steps" in collect_arguments:
        grid = {"steps": collect_arguments.pop("steps"), **grid}
    collect_arguments = {k: v for k, v in collect_arguments.items() if v is not None}
    source = read_experience(env) if is_recording_path(env) else env
    if not (isinstance(source, str | Experience) or callable(source)):
        raise ValueError(
            f"env must be a Gymnasium id, a function that returns an environment, or a recording, "
            f"not {type(env).__name__}; each trial creates its own environment"
        )
    runner = TrialRunner(source, registry, collect_arguments)
    axes = {name: _list_values(name, values) for name, values in grid.items()}
    directory = None if results is None else Path(results)
    context_digest = "" if directory is None else _compute_digest(runner)
    label = str(env) if isinstance(env, str | PathLike) else getattr(env, "__name__", repr(env))
    trials = _list_trials(runner, label, axes, seeds, context_digest)
    finished: dict[str, Row] = {}
    if directory:
        directory.mkdir(parents=True, exist_ok=True)
        finished = {key: row for key in trials if (row := _load_row(directory / f"{key}.json"))}
        if pending_key := next((key for key in trials if key not in finished), None):
            check_writable(directory / f"{pending_key}.json")
    failed_pool_count = 0
    with use_progress_listener(progress):
        while len(finished) < len(trials):
            previous_count = len(finished)
            try:
                with open_executor(executor, workers) as pool:
                    _run_pending(pool, runner, trials, finished, directory)
            except BrokenExecutor as error:
                # A lost worker breaks a local pool, but only its unfinished trials are lost.
                failed_pool_count = 0 if len(finished) > previous_count else failed_pool_count + 1
                if executor is not None or failed_pool_count == MAX_FAILED_POOLS:
                    raise OSError(f"the sweep's workers exit repeatedly: {error}") from error
    varied = [name for name, values in axes.items() if len(values) > 1]
    return SweepResult([finished[key] for key in trials], varied)


def is_recording_path(source: Any) -> bool:
    """Whether ``source`` names a recording. A registered id takes precedence over a directory."""
    if isinstance(source, str):
        return source not in gymnasium.registry and os.path.exists(source)
    return isinstance(source, PathLike)


def _list_values(name: str, values: Any) -> list[Any]:
    if not isinstance(values, list | tuple | range):
        return [values]
    # A flat list of labels is one value of collect's list arguments.
    is_one_list = name in LIST_SETTINGS and all(isinstance(value, int) for value in values)
    return [list(values)] if is_one_list else list(values)


def _compute_digest(runner: TrialRunner) -> str:
    """Identify what a trial depends on besides its settings; empty for an id with no extras."""
    if isinstance(runner.source, str) and not (runner.registry or runner.collect_arguments):
        return ""
    components = runner.registry and runner.registry.registrations
    names = [(each.kind, each.name, each.provider) for each in components or ()]
    digest = hashlib.sha256()
    content = runner.source, sorted(runner.collect_arguments.items()), names
    cloudpickle.dump(content, SimpleNamespace(write=digest.update))
    return digest.hexdigest()


def _list_trials(
    runner: TrialRunner,
    label: str,
    axes: dict[str, list[Any]],
    seeds: Sequence[int],
    context_digest: str,
) -> dict[str, Row]:
    """Each trial's settings by their digest, checked before any work starts."""
    count = len(seeds) * math.prod(map(len, axes.values()))
    if not 0 < count <= MAX_TRIALS:
        raise ValueError(f"the sweep has {count:,} trials; it needs 1 to {MAX_TRIALS:,}")
    if "seed" in axes:
        raise ValueError("give the seeds as seeds=, not in the grid")
    if "env" in axes and not isinstance(runner.source, str):
        raise ValueError("the grid can vary env only if the sweep is over a Gymnasium id")
    trials: dict[str, Row] = {}
    for *values, seed in itertools.product(*axes.values(), seeds):
        trial = {"env": label, **dict(zip(axes, values, strict=True)), "seed": int(seed)}
        try:
            # The label of a function can hold its address, which differs between runs.
            identity = trial if isinstance(runner.source, str) else trial | {"env": None}
            text = json.dumps(identity, sort_keys=True) + context_digest
            runner.check_names(trial)
            runner.make_map(trial)
            if not trials:
                runner.check_collection(trial)
        except TypeError as error:
            raise ValueError(f"cannot sweep over {trial}: {error}") from error
        trials[hashlib.sha256(text.encode()).hexdigest()[:20]] = trial
    return trials


def _run_pending(
    pool: Executor,
    runner: TrialRunner,
    trials: dict[str, Row],
    finished: dict[str, Row],
    directory: Path | None,
) -> None:
    pending = {pool.submit(runner.run, t): key for key, t in trials.items() if key not in finished}
    try:
        report_progress("sweeping", len(finished), len(trials))
        for future in as_completed(pending):
            key, error = pending[future], future.exception()
            if isinstance(error, BrokenExecutor):
                raise error
            # A failure affects one row and is not stored, so a rerun retries it.
            finished[key] = trials[key] | (
                {"note": f"failed: {error!r}"} if error else future.result()
            )
            if directory and not error:
                with atomic_write(directory / f"{key}.json") as file:
                    file.write(json.dumps(finished[key]).encode())
            report_progress("sweeping", len(finished), len(trials))
    except KeyboardInterrupt, OSError:
        if not isinstance(pool, loky.ProcessPoolExecutor):
            for future in pending:
                future.cancel()
        raise


def _load_row(path: Path) -> Row | None:
    if not path.exists():
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise FileFormatError(f"{path} is damaged ({error}); delete it to run it again") from error


def _format_mean(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{statistics.fmean(known):.3g}" if known else "-"
