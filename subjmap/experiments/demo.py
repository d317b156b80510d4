"""Map a scripted run, a long noisy run and a pendulum, then localize, plan and navigate in them.

True poses are used only for scoring and plotting.
"""

import time
from collections.abc import Mapping
from itertools import groupby
from os import PathLike
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from subjmap.arrays import Array
from subjmap.collection.collector import collect
from subjmap.data.experience import Experience
from subjmap.evaluation.metrics import score
from subjmap.experiments.demo_figure import Run, draw_demo
from subjmap.experiments.pendulum_demo import run_swing_up
from subjmap.localization.localizer import iterate_beliefs
from subjmap.subjective_map import SubjectiveMap

SCRIPT = "F10 L5 R5 B5 L5 F5 B10"
SCRIPTED_SETTINGS: dict[str, Any] = {
    "task": "explore",
    "actions": "slide",
    "arena": 16,
    "start": (-40, -20),
}
ACTION_NOISE = 0.1
LONG_STEPS = 3000
LONG_SETTINGS: dict[str, Any] = {
    "task": "explore",
    "actions": "slide",
    "arena": 16,
    "start": "random",
    "action_noise": ACTION_NOISE,
    "sensor_noise": 0.01,
}
START_STEPS, GOAL_STEPS = (-6.0, -5.0), (5.0, 6.0)  # from the centre
MAX_NAVIGATION_STEPS = 200


class Demo(NamedTuple):
    """The results, as JSON values and as text."""

    facts: dict[str, Any]
    text: str


def run_demo(path: str | PathLike[str]) -> Demo:
    """Run the demonstration, and write its figure to ``path``."""
    short, short_facts = _map_scripted_run()
    long, long_facts = _map_noisy_run()
    swing_up = run_swing_up()
    draw_demo(short, long, swing_up, path)
    facts = {"short_run": short_facts, "long_run": long_facts, "pendulum": swing_up.facts}
    text = _format_results(short_facts, long_facts, swing_up.facts, path)
    return Demo(facts | {"figure": str(path)}, text)


def _map_scripted_run() -> tuple[Run, dict[str, Any]]:
    env = gymnasium.make("ImageBot-v0", **SCRIPTED_SETTINGS)
    experience = collect(env, script=SCRIPT, seed=0)
    truth = _get_true_positions(env, experience)
    fitted, seconds = _fit_with_timing(experience, "are")
    maps = {name: _fit_with_timing(experience, name, dims=2)[0] for name in ("pca", "sde")}
    maps["are"] = fitted

    noisy_env = gymnasium.make("ImageBot-v0", action_noise=ACTION_NOISE, **SCRIPTED_SETTINGS)
    noisy = collect(noisy_env, script=SCRIPT, seed=1)
    distances = np.linalg.norm(_get_true_positions(env, noisy)[:, None] - truth, axis=2)
    chosen = [belief.nearest for belief in iterate_beliefs(fitted.pipeline, noisy)]

    plan = fitted.plan(fitted.states[-1], fitted.states[0])
    driven = collect(env, script=[*experience.actions, *plan.actions], seed=0)
    names = {code: name for name, code in env.get_wrapper_attr("named_actions").items()}
    facts = _score_maps(maps, truth, seconds) | {
        "localization_error": float(distances[np.arange(len(chosen)), chosen].mean()),
        "oracle_error": float(distances.min(axis=1).mean()),
        "plan": " ".join(f"{names[a]}{len(list(run))}" for a, run in groupby(plan.actions)),
        "plan_miss": float(np.linalg.norm(_get_true_positions(env, driven)[-1] - truth[0])),
    }
    return Run(env, truth, maps, plan.states), facts


def _map_noisy_run() -> tuple[Run, dict[str, Any]]:
    env = gymnasium.make("ImageBot-v0", **LONG_SETTINGS)
    experience = collect(env, LONG_STEPS, seed=0)
    truth = _get_true_positions(env, experience)
    fitted, seconds = _fit_with_timing(experience, "are-graph")
    maps = {"pca": _fit_with_timing(experience, "pca", dims=2)[0], "are-graph": fitted}

    goal = int(np.linalg.norm(truth - GOAL_STEPS, axis=1).argmin())
    navigator = fitted.navigator(goal_step=goal, seed=0)
    step = env.get_wrapper_attr("step_length")
    image, info = env.reset(seed=1, options={"pose": step * np.array(START_STEPS)})
    images, actions = [image], list[Any]()
    while len(actions) < MAX_NAVIGATION_STEPS and (action := navigator.act(image)) is not None:
        image, *_, info = env.step(action)
        images.append(image)
        actions.append(action)
    facts = _score_maps(maps, truth, seconds) | {
        "quality": fitted.quality.score,
        "trip_steps": len(actions),
        "trip_miss": float(np.linalg.norm(info["pose"][:2] / step - truth[goal])),
    }
    return Run(env, truth, maps, fitted.transform(Experience(np.array(images), actions))), facts


def _fit_with_timing(
    experience: Experience, embedding: str, dims: int | None = None
) -> tuple[SubjectiveMap, float]:
    start = time.perf_counter()
    is_baseline = dims is not None  # told the dimension, and only plotted
    fitted = SubjectiveMap(embedding=embedding, dims=dims, validate=not is_baseline).fit(experience)
    return fitted, time.perf_counter() - start


def _get_true_positions(env: gymnasium.Env[Any, Any], experience: Experience) -> Array:
    return experience.infos["pose"][:, :2] / env.get_wrapper_attr("step_length")


def _score_maps(maps: Mapping[str, SubjectiveMap], truth: Array, seconds: float) -> dict[str, Any]:
    """The scores of all the maps, and the size of the last."""
    scores = {name: score(fitted.states, truth) for name, fitted in maps.items()}
    return {
        "observations": len(truth),
        "dims": list(maps.values())[-1].states.shape[1],
        "fit_seconds": seconds,
        "r2": {name: each.r2 for name, each in scores.items()},
        "error": {name: each.error for name, each in scores.items()},
    }


def _format_results(
    short: Mapping[str, Any], long: Mapping[str, Any], pendulum: Mapping[str, Any], path: object
) -> str:
    def format_map(facts: Mapping[str, Any]) -> list[str]:
        return [
            f"  Learned    a {facts['dims']}-D map of {facts['observations']:,} images "
            f"in {facts['fit_seconds']:.2f} s. Against the true path:",
            *(
                f"               {name:<10} R² {r2:.3f}, error {facts['error'][name]:.2f} steps"
                for name, r2 in facts["r2"].items()
            ),
        ]

    lines = [
        "A camera moves over a photograph. The mapper gets images and action labels, no poses.",
        "",
        f"A short run: {SCRIPT}",
        *format_map(short),
        "  Localized  a noisy repeat from an unknown start: the chosen image was "
        f"{short['localization_error']:.2f} steps away",
        f"             on average, and the best possible choice {short['oracle_error']:.2f}.",
        f"  Planned    {short['plan']} from the end to the start, a short cut. "
        f"It ended {short['plan_miss']:.2f} steps off.",
        "",
        f"A long run: {LONG_STEPS:,} steps with action noise and collisions",
        *format_map(long),
        f"  Navigated  from an unknown start to a goal in {long['trip_steps']} steps, "
        f"and stopped {long['trip_miss']:.2f} steps from it.",
        "",
        "A pendulum: Gymnasium's Pendulum-v1, as images of random torques, with no reward",
        f"  Learned    {pendulum['coordinates']} and {pendulum['velocities']} velocity from "
        f"{pendulum['observations']:,} images in {pendulum['fit_seconds']:.2f} s, "
        f"R² {pendulum['r2']:.4f}.",
        "  Swung up   from hanging to a goal image, and balanced "
        f"{pendulum['final_error_degrees']:.1f}° from upright. Return {pendulum['return']:.0f}.",
        "",
        f"Wrote {path}",
    ]
    return "\n".join(lines)
