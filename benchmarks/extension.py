"""Extend maps with ``partial_fit``, and calibrate them from five known positions."""

import copy
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import FilterObservation, FlattenObservation
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import subjmap
from benchmarks.ppo_runs import ENV_COUNT, MLP, PPO_SETTINGS
from benchmarks.tables import Table, format_field, measure_cpu_time
from benchmarks.third_party.cache import load_library_result
from subjmap.evaluation.metrics import align
from tests.support.embedding_worlds import WORLDS
from tests.support.fault_worlds import create_photo_robot

SEED, QUICK_SEED, ADDED_SEED_OFFSET = 700, 0, 10
FRACTIONS = (0.1, 1.0)
CALIBRATION_TRIAL_COUNT = 200
POLICY_WORLD = "sliding"
TRAINING_STEPS, EPISODE_COUNT, EPISODE_STEPS = 15_000, 400, 50
COLUMNS = (
    "Environment, first steps",
    "Embedding",
    "Error",
    "+10%: error (refit's)",
    "+10%: time / refit's",
    "+100%: error (refit's)",
    "+100%: displacement",
    "`to_world`: median, 90%",
)


def run(quick: bool) -> Iterator[Table]:
    seed, rows = QUICK_SEED if quick else SEED, []
    for name in ("exact", POLICY_WORLD) if quick else WORLDS:
        key = f"extension-{name}-seed{seed}"
        rows += load_library_result(key, partial(measure_world, name, seed, quick))
    yield Table(
        "Extending and calibrating a map",
        f"A default map of seed {seed} is extended by `partial_fit` with 10% or 100% more steps "
        "of another seed, and compared with a default fit of all rows. Errors are RMS, in steps, "
        "after an affine alignment. The displacement of the old states is measured with no "
        "alignment, and includes the change of their own error. `to_world` is its RMS error over "
        f"that of the best affine alignment, for {CALIBRATION_TRIAL_COUNT} random choices of five "
        f"known rows. The PPO policy learns moving goals for {TRAINING_STEPS:,} steps on the first "
        f"map, and its success is counted in the same {EPISODE_COUNT} episodes on each map.",
        COLUMNS,
        [row + [""] * (len(COLUMNS) - len(row)) for row in rows],
    )


def measure_world(name: str, seed: int, quick: bool) -> list[list[object]]:
    world = WORLDS[name]
    title, (first, positions) = f"{world.title}, {world.steps:,}", world.record(world.steps, seed)
    try:
        fitted = subjmap.SubjectiveMap().fit(first)
    except subjmap.NoMapError:
        return [[title, "refused"]]
    errors, time_ratios, maps = [], [], []
    for fraction in FRACTIONS:
        added, added_positions = world.record(int(fraction * world.steps), seed + ADDED_SEED_OFFSET)
        combined = subjmap.Experience.concatenate([first, added])
        extended, seconds = fit_or_refuse(copy.copy(fitted).partial_fit, added)
        refitted, refit_seconds = fit_or_refuse(subjmap.SubjectiveMap().fit, combined)
        truth = np.vstack([positions, added_positions])
        errors.append(f"{format_error(extended, truth)} ({format_error(refitted, truth)})")
        time_ratios.append(f"{seconds / refit_seconds:.2f}")
        maps.append(extended)
    displacement = ""
    if maps[-1] is not None:
        # The first map's alignment converts both to the environment's steps.
        moved = align(fitted.states, positions, maps[-1].states[: len(first)])
        displacement = f"{compute_rms(moved - align(fitted.states, positions)):.2f}"
    embedding, calibration = fitted.stage_names["embedding"], measure_calibration(fitted, positions)
    row = [title, f"`{embedding}`", format_error(fitted, positions), errors[0], time_ratios[0]]
    rows: list[list[object]] = [[*row, errors[1], displacement, calibration]]
    if name == POLICY_WORLD:
        before, small, large = measure_policy([fitted, *maps], seed, 0.05 if quick else 1)
        rows.append(["PPO on that map: success", "", before, small, "", large])
    return rows


def fit_or_refuse(fit, experience) -> tuple[subjmap.SubjectiveMap | None, float]:
    def try_fit() -> subjmap.SubjectiveMap | None:
        try:
            return fit(experience)
        except subjmap.NoMapError:
            return None

    return measure_cpu_time(try_fit)


def format_error(fitted: subjmap.SubjectiveMap | None, truth: np.ndarray) -> str:
    return "refused" if fitted is None else f"{subjmap.score(fitted.states, truth).error:.2f}"


def compute_rms(offsets: np.ndarray) -> float:
    return float(np.sqrt(np.square(offsets).sum(axis=1).mean()))


def measure_calibration(fitted: subjmap.SubjectiveMap, truth: np.ndarray) -> str:
    """Empty if the map has no positions, or is exact."""
    if not fitted.state_space.position_count:
        return ""
    positions = fitted.states[:, fitted.state_space.position_columns]
    best, ratios, rng = compute_rms(align(positions, truth) - truth), [], np.random.default_rng(0)
    for _ in range(CALIBRATION_TRIAL_COUNT if best > 0.01 else 0):
        rows = rng.choice(len(truth), 5, replace=False)
        try:
            calibrated = copy.copy(fitted).calibrate_frame(rows, truth[rows])
        except ValueError:  # The rows are nearly collinear.
            continue
        ratios.append(compute_rms(calibrated.to_world(fitted.states) - truth) / best)
    return ", ".join(map(format_field, np.quantile(ratios, [0.5, 0.9]))) if ratios else ""


def measure_policy(maps: list, seed: int, budget_fraction: float) -> list[str]:
    """Train on the first of ``maps``, and return the success rate on each."""
    torch.set_num_threads(1)
    envs = DummyVecEnv([partial(create_task, maps[0])] * ENV_COUNT)
    model = PPO("MlpPolicy", envs, policy_kwargs=dict(MLP), seed=seed, device="cpu", **PPO_SETTINGS)
    model.learn(int(budget_fraction * TRAINING_STEPS))
    count = int(budget_fraction * EPISODE_COUNT)
    return [
        "refused" if each is None else f"{measure_success(model, create_task(each), count):.1%}"
        for each in maps
    ]


def create_task(fitted: subjmap.SubjectiveMap) -> gym.Env:
    env = create_photo_robot(task="moving-goal", time_limit=EPISODE_STEPS)
    env = FilterObservation(subjmap.SubjectiveState(env, fitted), ["observation", "desired_goal"])
    return FlattenObservation(env)


def measure_success(model: PPO, env: gym.Env, episode_count: int) -> float:
    success_count = 0
    for seed in range(episode_count):
        torch.manual_seed(seed)
        observation, is_done = env.reset(seed=seed)[0], False
        while not is_done:
            observation, _, terminated, truncated, info = env.step(model.predict(observation)[0])
            is_done = terminated or truncated
        success_count += info["is_success"]
    return success_count / episode_count
