"""Coverage of ``explore_environment`` against the default explorer, and the resulting maps."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

import subjmap
from benchmarks.exploration_cases import CASES, LAYOUT_SEED, WILLOW_MAP, Case
from benchmarks.tables import Table
from benchmarks.third_party.cache import load_library_result, load_result

SEEDS = (101, 102, 103, 104, 105)
FIRST_PERSON_SEED = 107
COVERAGE_FRACTION = 0.95
DEFAULT_EXPLORER_STEPS = {"minigrid": 15_000, "point-maze": 20_000, "willow": 15_000}
FIRST_PERSON_CASES = ("four-rooms", "my-way-home")
JOURNEY_COUNT = 30
ARRIVAL_STEPS = 5


def count_steps_to_coverage(case: Case, experience: subjmap.Experience) -> int | None:
    coverage = case.measure_coverage(experience.infos["truth"])
    rows = np.flatnonzero(coverage[experience.transitions.target] >= COVERAGE_FRACTION)
    return int(rows[0]) + 1 if len(rows) else None


def measure_default_explorer(name: str, seed: int) -> int | None:
    case = CASES[name]
    with case.create_env() as env:
        experience = subjmap.collect(env, DEFAULT_EXPLORER_STEPS[name], seed=seed, **case.options)
    return count_steps_to_coverage(case, experience)


def measure_exploration(name: str, seed: int) -> dict:
    case = CASES[name]
    with case.create_env() as env, warnings.catch_warnings(action="ignore"):
        explored = subjmap.explore_environment(env, case.steps, seed=seed, **case.options)
    experience, fitted = explored.experience, explored.subjective_map
    truth = experience.infos["truth"]
    result = {
        "steps": count_steps_to_coverage(case, experience),
        "coverage": case.measure_coverage(truth)[-1],
    }
    if fitted is None:
        return result | {"error": repr(explored.error)}
    configurations = fitted.states[:, fitted.state_space.configuration_columns]
    result["r2"] = subjmap.score(configurations, truth[:, :2]).r2
    if name in FIRST_PERSON_CASES:
        result["arrivals"] = count_arrivals(case, fitted, experience, seed)
    return result


def count_arrivals(
    case: Case, fitted: subjmap.SubjectiveMap, experience: subjmap.Experience, seed: int
) -> int:
    """Count the journeys to a recorded image that end near it. Every second has a random start."""
    rng, truth, arrival_count = np.random.default_rng(seed), experience.infos["truth"], 0
    with case.create_env() as env:
        for index, goal in enumerate(rng.integers(len(experience), size=JOURNEY_COUNT)):
            observation, info = env.reset(seed=LAYOUT_SEED)
            if index % 2 and case.has_settable_state:
                position = truth[rng.choice(experience.transitions.source), :2]
                observation = env.set_state([*position, rng.uniform(-np.pi, np.pi)])
                info = env.get_info()
            try:
                navigator = fitted.navigator(goal_observation=experience.observations[goal], seed=0)
                has_ended = False
                while not has_ended and (action := navigator.act(observation)) is not None:
                    observation, _, terminated, truncated, info = env.step(action)
                    has_ended = terminated or truncated
            except subjmap.NoPlanError:
                continue
            error = np.linalg.norm((info["truth"] - truth[goal])[:2])
            arrival_count += bool(error <= ARRIVAL_STEPS * case.step_length)
    return arrival_count


def compute_median(counts: list[int | None]) -> float:
    """The median of ``counts``, in which None stands for a run that was stopped too early."""
    return float(np.median([count or np.inf for count in counts]))


def format_steps(median: float, limit: int) -> str:
    return f"{median:,.0f}" if np.isfinite(median) else f"> {limit:,}"


def summarize_case(name: str, seeds: tuple[int, ...]) -> list[object]:
    case = CASES[name]
    results = [
        load_library_result(
            f"exploration-{name}-seed{seed}", partial(measure_exploration, name, seed)
        )
        for seed in seeds
    ]
    baseline = "–"
    if name in DEFAULT_EXPLORER_STEPS:
        counts = [
            load_result(
                f"exploration-default-{name}-seed{seed}",
                partial(measure_default_explorer, name, seed),
            )
            for seed in seeds
        ]
        baseline = format_steps(compute_median(counts), DEFAULT_EXPLORER_STEPS[name])
    scores = [each["r2"] for each in results if "r2" in each]
    arrivals = [f"{each['arrivals']} of {JOURNEY_COUNT}" for each in results if "arrivals" in each]
    return [
        case.title,
        format_steps(compute_median([each["steps"] for each in results]), case.steps),
        baseline,
        f"{min(each['coverage'] for each in results):.0%} in {case.steps:,}",
        f"{len(scores)} of {len(results)}",
        f"{min(scores):.4f}" if scores else "–",
        ", ".join(arrivals) or "–",
    ]


def run(quick: bool) -> Iterator[Table]:
    seeds = SEEDS[:1] if quick else SEEDS
    names = [name for name in DEFAULT_EXPLORER_STEPS if name != "willow" or WILLOW_MAP.exists()]
    rows = [summarize_case(name, seeds) for name in names]
    if not quick:
        rows += [summarize_case(name, (FIRST_PERSON_SEED,)) for name in FIRST_PERSON_CASES]
    yield Table(
        "Exploration",
        f"The median steps until {COVERAGE_FRACTION:.0%} of the reachable cells are visited, on "
        f"seeds {seeds[0]} to {seeds[-1]}, or seed {FIRST_PERSON_SEED} for the two first-person "
        "cameras (48 × 48). Time limits are native, and the layout and start are fixed, except "
        "PointMaze's start. Coverage and R², against true positions, are the lowest of the seeds; "
        "a run that is not mapped is refused. A journey leads to a random recorded image, "
        "alternately from the start and from a random pose, and arrives if it ends within "
        f"{ARRIVAL_STEPS} steps (0.75 m in MiniWorld).",
        [
            "Environment",
            "`explore_environment`",
            "`collect`",
            "Coverage in steps",
            "Mapped",
            "R²",
            "Arrivals",
        ],
        rows,
    )
