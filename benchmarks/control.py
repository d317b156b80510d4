"""Reach image goals in third-party environments, on maps of random recordings."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import subjmap
from benchmarks.tables import Table
from benchmarks.third_party import control_tasks
from benchmarks.third_party.cache import load_library_result
from benchmarks.third_party.control_tasks import TASKS, Task
from benchmarks.third_party.environments import (
    CASES,
    EVALUATION_SEEDS,
    TUNING_SEED,
    load_recording,
)
from benchmarks.third_party.fits import load_map
from subjmap.navigation.goals import GOAL_TOLERANCE_STEPS

TRIALS_PER_MAP, QUICK_TRIALS = 67, 3
FINE_TOLERANCE_RADIANS = 0.05


class Trial(NamedTuple):
    """Errors are true distances to the goal; ``optimal_success`` is for discrete tasks."""

    status: str
    optimal_success: float
    is_foreign_refused: bool = True
    min_error: float = np.inf
    arrival_error: float = np.nan  # The largest while the status was "arrived".
    step_count: int = 0
    total_reward: float = np.nan
    act_seconds: float = 0.0


def run(quick: bool) -> Iterator[Table]:
    seeds, count = ((TUNING_SEED,), QUICK_TRIALS) if quick else (EVALUATION_SEEDS, TRIALS_PER_MAP)
    yield Table(
        "Image goals",
        f"`navigator(goal_observation=...)` on the default maps of {len(seeds)} seeds, with "
        f"{count * len(seeds)} trials a task. A trial succeeds if the true configuration comes "
        "within the tolerance (pixels, the environment's unit or radians) in the step limit. An "
        "arrival is false beyond 1.5 of the environment's typical steps from the goal; the second "
        "count is of arrivals beyond the tolerance. A true goal that is refused shows as a final "
        "status. Foreign goals show another layout (TwoRoom transposed, MountainCar mirrored, a "
        "position in a wall of PointMaze), another environment (Pendulum and Reacher exchanged) "
        "or an unused state number. The CPU time per `act` includes creating the navigator. On "
        "the expert protocols, published world models reach 100% (DINO-WM), 97% (PLDM) and 87% "
        "(LeWorldModel) of 50 goals, after GPU training on 920,809 expert frames; these maps have "
        "10,000 random frames.",
        (
            "Task",
            "Tolerance, step limit",
            "Success",
            "Final status",
            "False arrivals; beyond the tolerance",
            "Foreign goals refused",
            "ms per `act`",
        ),
        [
            format_row(name, [trial for seed in seeds for trial in load_trials(name, seed, count)])
            for name in TASKS
        ],
    )


def load_trials(name: str, seed: int, count: int) -> list[Trial]:
    def compute_trials() -> list[Trial]:
        case = TASKS[name].case
        try:
            fitted = load_map(case, seed)
        except subjmap.NoMapError:
            fitted = None
        return run_trials(TASKS[name], fitted, load_recording(case, seed), count, seed)

    key = f"control-{name}-seed{seed}-count{count}"
    return [Trial(*fields) for fields in load_library_result(key, compute_trials)]


def run_trials(
    task: Task,
    fitted: subjmap.SubjectiveMap | None,
    experience: subjmap.Experience,
    count: int,
    seed: int,
) -> list[Trial]:
    rng = np.random.default_rng([seed, 1])
    with CASES[task.case].create_env() as env:
        return [run_trial(task, env, fitted, experience, rng) for _ in range(count)]


def run_trial(
    task: Task,
    env: gym.Env,
    fitted: subjmap.SubjectiveMap | None,
    experience: subjmap.Experience,
    rng: np.random.Generator,
) -> Trial:
    """One journey. The goal image comes from another episode, so any marker in it has moved."""
    start, goal = task.sample_problem(env, experience, rng)
    goal_seed, start_seed = rng.integers(2**31, size=2).tolist()
    env.reset(seed=goal_seed)
    goal_observation = env.set_state(goal)
    foreign_goal = task.create_foreign_goal(env, goal_observation, np.random.default_rng(goal_seed))
    observation, _ = env.reset(seed=start_seed)
    if start is not None:
        observation = env.set_state(start)
    optimal = np.nan
    if isinstance(env.observation_space, gym.spaces.Discrete):
        optimal = control_tasks.compute_optimal_success(env, goal, task.max_steps)
    if fitted is None:
        return Trial("map refused", optimal)
    is_foreign_refused = create_navigator(fitted, foreign_goal) is None

    started = time.process_time()
    navigator = create_navigator(
        fitted, goal_observation, hold_goal=task.hold_goal, seed=start_seed
    )
    if navigator is None:
        return Trial("goal refused", optimal, is_foreign_refused)
    errors = [control_tasks.measure_error(task, env.get_info()["configuration"], goal)]
    seconds, total_reward, terminated, arrival_errors = 0.0, 0.0, False, []
    while True:
        action = navigator.act(observation)
        seconds += time.process_time() - started
        if navigator.status == "arrived":
            arrival_errors.append(errors[-1])
        if action is None or terminated or len(errors) > task.max_steps:
            break
        observation, reward, terminated, _, info = env.step(action)
        total_reward += reward
        terminated &= task.case != "mountain-car"  # Its highest position can be past the flag.
        errors.append(control_tasks.measure_error(task, info["configuration"], goal))
        started = time.process_time()
    if task.hold_goal and action is None:
        total_reward = np.nan  # An episode that was cut short must not score as a good one.
    return Trial(
        "terminated" if terminated and navigator.status != "arrived" else navigator.status,
        optimal,
        is_foreign_refused,
        min(errors),
        max(arrival_errors, default=np.nan),
        len(errors) - 1,
        total_reward,
        seconds,
    )


def create_navigator(fitted: subjmap.SubjectiveMap, observation: Any, **options: Any) -> Any:
    """None if the goal is refused."""
    try:
        return fitted.navigator(goal_observation=observation, **options)
    except subjmap.NoPlanError:
        return None


def format_row(name: str, trials: list[Trial]) -> tuple[object, ...]:
    task = TASKS[name]
    errors = np.array([trial.arrival_error for trial in trials])
    false_count = np.sum(errors > GOAL_TOLERANCE_STEPS * CASES[task.case].step_length)
    statuses = Counter(trial.status for trial in trials).most_common()
    # With hold_goal, the status is "arrived" from the first step within 1.5 steps.
    imprecise = "" if task.hold_goal else f"; {np.sum(errors > task.tolerance)}"
    return (
        task.title,
        f"{task.tolerance}, {task.max_steps}",
        format_result(name, trials),
        ", ".join(f"{count} {status}" for status, count in statuses),
        f"{false_count}{imprecise}",
        f"{np.mean([trial.is_foreign_refused for trial in trials]):.1%}",
        1e3 * sum(t.act_seconds for t in trials) / sum(t.step_count + 1 for t in trials),
    )


def format_result(name: str, trials: list[Trial]) -> str:
    errors = np.array([trial.min_error for trial in trials])
    success = f"{np.mean(errors <= TASKS[name].tolerance):.1%}"
    if name == "pendulum":
        return f"{success}; mean return {np.mean([trial.total_reward for trial in trials]):.0f}"
    if name == "frozen-lake":
        return f"{success}; optimal {np.mean([trial.optimal_success for trial in trials]):.1%}"
    if name == "reacher":
        fine_success = np.mean(errors <= FINE_TOLERANCE_RADIANS)
        return f"{success}; {fine_success:.1%} within {FINE_TOLERANCE_RADIANS}"
    return success
