import io
import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import subjmap
from subjmap.cli import COMMANDS, main
from tests.support.worlds import SCRIPTS


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("commands")
    recording, fitted = str(directory / "run.npz"), str(directory / "map.npz")
    environment = ["ImageBot-v0", "--set", "arena=48", "--set", "task=explore"]
    assert main(["collect", *environment, "--script", SCRIPTS["A"], "-o", recording]) == 0
    assert main(["fit", recording, "-o", fitted]) == 0
    return directory


@pytest.fixture
def run(directory, monkeypatch, capsys):
    monkeypatch.chdir(directory)

    def run(command):
        assert main([*command.split(), "--json"]) == 0, capsys.readouterr().err
        facts = json.loads(capsys.readouterr().out)
        assert main(command.split()) == 0
        assert capsys.readouterr().out.strip()
        return facts

    return run


def test_info_distinguishes_maps_from_recordings(run):
    assert run("info map.npz") == subjmap.load("map.npz").facts()
    assert run("info run.npz --rows :11")["action_counts"] == {"0": 10}


def test_fit_accepts_rows_stages_and_several_recordings(run, directory):
    facts = run("fit run.npz run.npz --rows 5:25 --embedding pca --dims 3 --report page.html")
    assert (facts["observations"], facts["episodes"], facts["dims"]) == (40, 2, 3)
    assert facts["stages"]["embedding"] == "pca"
    assert "as recorded" in (directory / "page.html").read_text()


def test_plan_accepts_row_coordinates_or_image(run):
    state = ",".join(map(str, subjmap.load("map.npz").states[4]))
    Image.fromarray(subjmap.read_experience("run.npz").observations[4, ..., 0]).save("goal.png")
    for goal in ("4", state, "goal.png"):
        assert run(f"plan map.npz --start 0 --goal={goal}")["actions"] == [0] * 4


def test_localize_finds_recorded_states(run):
    nearest = run("localize map.npz run.npz --rows 10: -o track.csv")["nearest"]
    poses = subjmap.read_experience("run.npz").infos["pose"]
    np.testing.assert_allclose(poses[nearest[3:]], poses[13:], atol=1e-6)
    assert np.genfromtxt("track.csv", delimiter=",", names=True)["nearest"].tolist() == nearest


@pytest.mark.parametrize(("rows", "held_out"), [(":", False), ("5:", True)])
def test_evaluate_scores_positions_and_forecasts(run, rows, held_out):
    facts = run(f"evaluate map.npz run.npz --rows {rows} --horizon 3")
    assert facts["held_out"] == held_out
    assert facts["position"]["r2"] > 0.98
    assert facts["forecast"]["error"] < facts["forecast"]["error_of_no_change"] / 2


def test_convert_round_trips_through_minari(run):
    assert main(["convert", "run.npz", "--minari", "-o", "walk-v0", "--json"]) == 0
    assert main(["convert", "walk-v0", "-o", "back.npz"]) == 0
    before, after = map(subjmap.read_experience, ["run.npz", "back.npz"])
    np.testing.assert_array_equal(after.observations, before.observations)


def test_appearance_map_commands(run):
    env = gym.make("RangeRoom-v0", task="explore", beams=60)
    subjmap.collect(env, 200, seed=0).save("room.npz")
    assert run("fit room.npz --appearance -o known.npz")["kind"] == "appearance"
    assert run("evaluate known.npz room.npz --rows :20")["median_error"] < 0.05
    truth = subjmap.read_experience("room.npz").infos["pose"][:20, :2]
    run("localize known.npz room.npz --rows :20 --track --tum track.tum")
    assert np.median(np.abs(np.loadtxt("track.tum")[:, 1:3] - truth)) < 0.05
    assert run("report known.npz -o known.html") == {"report": "known.html"}


def test_plugins_are_listed_with_providers(run):
    listed = {(each["kind"], each["name"]): each for each in run("plugins")["components"]}
    assert "subjmap" in listed["embedding", "are"]["provider"]


USAGE_ERRORS = {
    "fit absent.csv": "no file or directory absent.csv",
    "fit run.npz --embedding magic": "magic",
    "fit run.npz --rows 900:": "none of the 46 rows",
    "fit run.npz --rows :1": "at least 2 observations",
    "fit run.npz --period 1": "--period does not apply",
    "fit run.npz -o nowhere/map.npz": "cannot write nowhere/map.npz: the directory",
    "fit run.npz -o ./run.npz": "overwrite the input",
    "fit run.npz -o same --report same": "two outputs",
    "fit still.csv": "observations are identical",
    "fit untimed.csv": "give --timing 'next'",
    "report map.npz -o map.npz": "overwrite the input",
    "report map.npz run.npz --rows 1: -o page.html": "not the one",
    "localize map.npz still.csv": "shape",
    "localize map.npz renamed.npz": "unknown action 9",
    "localize run.npz run.npz": "not a saved map",
    "plan map.npz --goal 46": "no row 46",
    "plan map.npz --goal kitchen": "'kitchen' is not a row",
    "collect Nowhere-v0 -o other.npz": "cannot make Nowhere-v0",
}


@pytest.mark.parametrize(("command", "message"), USAGE_ERRORS.items(), ids=USAGE_ERRORS)
def test_usage_error_is_reported_and_changes_no_file(run, directory, capsys, command, message):
    (directory / "still.csv").write_text("s,action\n1,a\n1,b\n1,\n")
    (directory / "untimed.csv").write_text("s,action\n1,a\n2,b\n3,a\n")
    observations = subjmap.read_experience("run.npz").observations
    subjmap.Experience(observations[:2], [9]).save("renamed.npz")
    before = {path: path.read_bytes() for path in directory.glob("*.npz")}
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in directory.glob("*.npz")}


def test_unreachable_goal_exits_with_1(run):
    assert main(["plan", "map.npz", "--goal", "1e6,1e6"]) == 1


def test_control_characters_in_labels_are_escaped(tmp_path, capsys):
    (tmp_path / "run.csv").write_text("s,action\n1,\x1b[2Jgo\n2,\n")
    assert main(["info", str(tmp_path / "run.csv")]) == 0
    assert r"\x1b[2Jgo" in capsys.readouterr().out


def test_progress_is_shown_only_on_terminal(run, monkeypatch, capsys):
    assert main(["fit", "run.npz"]) == 0
    assert not capsys.readouterr().err
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    assert main(["fit", "run.npz"]) == 0
    assert "fitting models" in terminal.getvalue()


def test_help_lists_commands_without_heavy_imports():
    command = [sys.executable, "-X", "importtime", "-m", "subjmap", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in process.stdout for name in COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert not imported & {"scipy", "matplotlib", "cvxpy", "torch", "jinja2", "pluggy"}


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_fit_is_invariant_to_observation_unit_and_dtype(run, scale):
    stored = subjmap.read_experience("run.npz")
    np.savez("scaled.npz", observations=stored.observations * float(scale), actions=stored.actions)
    assert main(["fit", "scaled.npz", "-o", "scaled-map.npz"]) == 0
    states = [subjmap.load(name).states for name in ("scaled-map.npz", "map.npz")]
    assert subjmap.score(*states).r2 > 0.98


def test_interrupted_collect_saves_completed_steps(tmp_path, monkeypatch, capsys):
    def interrupt(task, done, total):
        if done == 25:
            raise KeyboardInterrupt

    monkeypatch.setattr("subjmap.collection.recording_loop.report_progress", interrupt)
    assert main(["collect", "RangeRoom-v0", "-o", str(tmp_path / "run.npz")]) == 130
    assert "keeping 25 of 3,000 steps" in capsys.readouterr().err
    assert len(subjmap.read_experience(tmp_path / "run.npz").actions) == 25


def test_refused_exploration_keeps_the_recording_and_reports_the_cause(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "explore RangeRoom-v0 --set action_noise=0.1 --set beams=20 --steps 45 -o run.npz"
    assert main([*command.split(), "--map", "map.npz", "--report", "map.html"]) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["map.html", "run.npz"]
    assert "are-graph" in (tmp_path / "map.html").read_text(encoding="utf-8")
