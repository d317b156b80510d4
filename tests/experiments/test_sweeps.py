import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import gymnasium as gym
import psutil
import pytest
from distributed import LocalCluster

import subjmap
from subjmap.cli import main
from subjmap.experiments.trials import TrialRunner

GRID = {
    "embedding": ["are-graph", "pca"],
    "steps": 600,
    "journeys": 2,
    "env.task": "explore",
    "env.step": 0.2,
    "env.beams": 60,
    "env.action_noise": 0.1,
}


def run_sweep(**options):
    return subjmap.sweep("RangeRoom-v0", GRID, seeds=[0, 1], **options)


def remove_timings(result):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in result.rows]


def make_killing_listener(find_worker):
    """A progress listener that kills a worker when the first trial has finished."""
    killed = []

    def listener(task, done, total):
        if done == 1 and not killed:
            killed.append(find_worker())
            os.kill(killed[0], signal.SIGKILL)

    return listener


@pytest.fixture(scope="module")
def expected():
    with ThreadPoolExecutor(1) as executor:
        return run_sweep(executor=executor)


def test_table_compares_varied_settings(expected):
    graph, _, pca, _ = expected.rows
    assert graph["error"] < 0.3 < pca["error"]
    assert graph["success"] == 1
    lines = str(expected).splitlines()
    assert [line.split()[0] for line in lines] == ["embedding", "are-graph", "pca"]


def test_local_processes_survive_killed_worker(expected):
    def find_worker():
        children = psutil.Process().children()
        return next(child.pid for child in children if "LokyProcess" in " ".join(child.cmdline()))

    assert remove_timings(
        run_sweep(workers=2, progress=make_killing_listener(find_worker))
    ) == remove_timings(expected)


def test_dask_gives_same_results_despite_killed_worker(expected):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster:
        listener = make_killing_listener(lambda: cluster.workers[0].pid)
        result = run_sweep(executor=cluster.scheduler_address, progress=listener)
    assert remove_timings(result) == remove_timings(expected)


def test_rerun_resumes_after_interruption(expected, tmp_path, monkeypatch):
    def interrupt(task, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as executor:
        run_sweep(executor=executor, results=tmp_path, progress=interrupt)
    reran, run_trial = [], TrialRunner.run
    monkeypatch.setattr(TrialRunner, "run", lambda *args: reran.append(args) or run_trial(*args))
    with ThreadPoolExecutor(1) as executor:
        assert remove_timings(run_sweep(executor=executor, results=tmp_path)) == remove_timings(
            expected
        )
    assert len(reran) == 1


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"embeding": "are"}, "unknown setting 'embeding'"),
        ({"embedding": ["are", "aer"]}, "the known ones are"),
        ({"features.components": 8}, "needs features to be named"),
        ({"features": "pca", "features.size": 8}, "size"),
        ({"env.colour_of_walls": 1}, "colour_of_walls"),
        ({"collect.keys": "image"}, "unknown setting 'collect.keys'"),
        ({"collect.actions": [0, 9]}, "action 9"),
    ],
)
def test_invalid_setting_is_rejected_before_any_trial(grid, message):
    with pytest.raises(ValueError, match=message):
        subjmap.sweep("RangeRoom-v0", grid)


def test_factory_registry_and_collect_arguments_reach_worker_processes(tmp_path):
    class ProbeEmbedding:
        def embed(self, features, transitions, dims):
            assert set(transitions.actions) == {0, 2}
            assert len(transitions.starts) == 20
            raise subjmap.NoMapError(f"saw {transitions.observation_key}")

    class Plugin:
        @subjmap.hookimpl
        def subjmap_embeddings(self):
            return {"custom": ProbeEmbedding}

    result = subjmap.sweep(
        lambda beams: gym.make("subjmap:RangeRoom-v0", task="moving-goal", beams=beams),
        {"embedding": "custom", "env.beams": 8, "steps": 20, "collect.actions": [0, 2]},
        seeds=[0],
        workers=1,
        results=tmp_path,
        registry=subjmap.Registry([Plugin]),
        key="achieved_goal",
        episode_steps=1,
    )
    assert "saw achieved_goal" in result.rows[0]["note"]


def test_results_of_one_recording_are_not_reused_for_another(tmp_path):
    env, path = gym.make("RangeRoom-v0", task="explore", beams=30), tmp_path / "run.npz"
    rows = []
    for seed in (0, 1, 1):
        subjmap.collect(env, 100, seed=seed).save(path)
        with ThreadPoolExecutor(1) as executor:
            options = {"seeds": [0], "results": tmp_path / "results", "executor": executor}
            rows += subjmap.sweep(path, {"embedding": "pca"}, **options).rows
    assert rows[0]["error"] != rows[1]["error"]
    assert rows[1] == rows[2]  # The timing too, so it was loaded.
    assert main(["sweep", str(path), "--set", "env.beams=3"]) == 2


def list_running(processes):
    statuses = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            statuses[process] = process.status()
    return [process for process, status in statuses.items() if status != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_terminated_sweep_leaves_no_process(signal_number, tmp_path):
    program = f"""
import pathlib, time, subjmap
def wait_forever(observation):
    pathlib.Path({str(tmp_path / "started")!r}).touch()
    time.sleep(600)
subjmap.sweep("RangeRoom-v0", {{}}, seeds=[0], workers=1, policy=wait_forever)
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as parent:
        wait_until(lambda: (tmp_path / "started").exists() or parent.poll() is not None)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(signal_number)
    try:
        assert children
        wait_until(lambda: not list_running(children))
    finally:
        for child in list_running(children):
            child.kill()


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
