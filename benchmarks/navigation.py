"""Localization and closed-loop navigation on long maps."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

import subjmap
from benchmarks import navigation_trials as trials
from benchmarks.navigation_aliasing import create_aliasing_table
from benchmarks.navigation_trials import BURN_IN_STEPS, MASKS, Scenario, compute_rms
from benchmarks.tables import Table, format_quantity, measure_cpu_time
from tests.support.partial_worlds import load_sky_photograph

WORLDS = ("cat", "tea-gardens", "room")
KINDS = ("sliding", "driving", "continuous")
EXTRA_CASES = (
    ("casa-mila", "driving", {"step": 6, "turn": 30, "arena": 14}),
    ("room", "driving", {"room": "office", "turn": 18, "arena": 14}),
)
MAPS = (
    f"Maps are fitted by `are-graph` to recordings of seed {trials.MAP_SEED} (action noise 0.1, "
    "sensor noise 0.01, walls), and tested on other seeds. Lengths are in steps. "
)
PLAN_COUNT = 20


def run(quick: bool) -> Iterator[Table]:
    cases = [*product(WORLDS, KINDS, [{}]), *EXTRA_CASES]
    if quick:
        cases = [("cat", "sliding", {}), ("room", "driving", {})]
    count, steps = (40, 300) if quick else (200, 1000)
    journeys, tracks, masks, alarms, speeds = [], [], [], [], []
    for world, kind, settings in cases:
        scenario = Scenario.build(world, kind, **settings)
        test_run = scenario.record_test_run(steps)
        journeys.append(create_journey_row(scenario, count))
        tracks.append(create_tracking_row(scenario, test_run))
        masks.append(create_mask_row(scenario, steps // 2))
        alarms.append(create_alarm_row(scenario, test_run, count))
        speeds.append(create_speed_row(scenario, test_run))
    sky = Scenario.build("cat", "sliding", image=load_sky_photograph())
    journeys.append(create_journey_row(sky, count))

    yield Table(
        "Navigation",
        MAPS + f"In each of {count} trials the agent starts at a "
        "random, unknown pose and is shown a new image taken where a random step was recorded. "
        "It succeeds if it stops within 1.5 of that position. SPL is success times shortest "
        "path over path travelled. The baseline jumps to the recorded observation with the "
        "nearest features and follows shortest paths on the recorded transitions, with similar "
        f"observations linked; it is told the goal's step. The last column counts, of {count} "
        "images taken at poses that were never recorded, those that are put more than 1.5 off: "
        "as goals, they cannot succeed.",
        [
            "Map",
            "Success",
            "SPL",
            "Failures",
            "Baseline's failures",
            "Baseline's SPL",
            "Images mislocated",
        ],
        journeys,
    )
    yield Table(
        "Tracking",
        MAPS + f"RMS position error over {steps:,} steps from an unknown start, after the first "
        f"{BURN_IN_STEPS}. The 95% region is checked "
        "against where the map puts the true pose, so it leaves out the map's own distortion.",
        ["Map", "Map's error", "Error", "Nearest image", "In the 95% region", "Steps lost"],
        tracks,
    )
    yield Table(
        "Tracking with noisy, masked observations",
        MAPS + f"RMS position error over {steps // 2} steps with sensor noise 0.2 and a third of "
        "each observation hidden at random. The nearest recorded image's is in parentheses.",
        ["Map", *(mask.capitalize() for mask in MASKS)],
        masks,
    )
    yield Table(
        "Kidnaps and foreign worlds",
        MAPS + f"Of {count} kidnaps over at least 3 steps, the fraction after which the belief is "
        f"within 1.5 of the truth ten steps later. Of about {count} starts on the three other "
        "photographs, the fraction that set `lost` within five steps.",
        ["Map", "Recovered", "Lost on another photograph"],
        alarms,
    )
    yield Table(
        "Speed of localization and planning",
        MAPS + "A step is the mean CPU time of `localizer.step(...).state`, feature extraction "
        f"included. A plan is the median of {PLAN_COUNT}, each from a random recorded step to "
        "the farthest one.",
        ["Map", "Step", "Plan across the arena"],
        speeds,
    )
    yield create_scaling_table(quick)
    yield create_aliasing_table(quick)


def create_journey_row(scenario: Scenario, count: int) -> list[object]:
    arrived, spl = trials.run_journeys(scenario, trials.create_navigator_factory(scenario), count)
    others, other_spl = trials.run_journeys(
        scenario, trials.NearestImageAgent(scenario).create_policy, count
    )
    failures, other_failures = int((~arrived).sum()), int((~others).sum())
    return [
        scenario.name,
        format_quantity(100 * arrived.mean(), "%"),
        spl.mean(),
        failures,
        other_failures,
        other_spl.mean(),
        f"{trials.measure_mislocation_rate(scenario, count):.1%}",
    ]


def create_tracking_row(scenario: Scenario, test_run: subjmap.Experience) -> list[object]:
    map_error = compute_rms(
        scenario.compute_errors(scenario.fitted.states, scenario.experience.infos["pose"])
    )
    errors, inside, lost = trials.evaluate_tracking(scenario, test_run)
    return [
        scenario.name,
        map_error,
        compute_rms(errors),
        compute_rms(trials.compute_baseline_errors(scenario, test_run)),
        format_quantity(100 * inside, "%"),
        format_quantity(100 * lost, "%"),
    ]


def create_mask_row(scenario: Scenario, steps: int) -> list[object]:
    noisy = scenario.record_test_run(steps, sensor_noise=0.2)
    row: list[object] = [scenario.name]
    for mask in MASKS:
        observations = trials.apply_mask(noisy, mask)
        errors = scenario.compute_errors(
            scenario.fitted.transform(observations), observations.infos["pose"]
        )[BURN_IN_STEPS:]
        baseline_errors = trials.compute_baseline_errors(scenario, observations)
        row.append(f"{compute_rms(errors):.2f} ({compute_rms(baseline_errors):.2f})")
    return row


def create_alarm_row(scenario: Scenario, test_run: subjmap.Experience, count: int) -> list[object]:
    recovered = format_quantity(100 * trials.measure_recovery_rate(scenario, test_run, count), "%")
    if scenario.world == "room":
        return [scenario.name, recovered, "no photograph"]
    return [
        scenario.name,
        recovered,
        format_quantity(100 * trials.measure_alarm_rate(scenario, count), "%"),
    ]


def create_speed_row(scenario: Scenario, test_run: subjmap.Experience) -> list[object]:
    states, seconds = scenario.fitted.states, []
    for start in np.random.default_rng(0).choice(len(states), PLAN_COUNT):
        goal = np.linalg.norm(scenario.positions - scenario.positions[start], axis=1).argmax()
        seconds.append(
            measure_cpu_time(partial(scenario.fitted.plan, states[start], states[goal]))[1]
        )
    return [
        scenario.name,
        format_quantity(measure_step_milliseconds(scenario, test_run), " ms"),
        format_quantity(1000 * np.median(seconds), " ms"),
    ]


def measure_step_milliseconds(scenario: Scenario, test_run: subjmap.Experience) -> float:
    localizer = scenario.fitted.localizer(seed=0)
    localizer.reset(test_run.observations[0])
    steps = zip(test_run.actions, test_run.observations[1:], strict=True)
    _, seconds = measure_cpu_time(lambda: [localizer.step(*step).state for step in steps])
    return 1000 * seconds / len(test_run.actions)


def create_scaling_table(quick: bool) -> Table:
    sizes = (10_000, 20_000) if quick else (10_000, 100_000)
    small = Scenario.build("cat", "driving", steps=sizes[0])
    followed = 2000 if quick else 10_000
    test_run = small.record_test_run(followed)
    _, seconds = measure_cpu_time(lambda: small.fitted.transform(test_run))
    step = measure_step_milliseconds(small, test_run[:2000])
    large = measure_step_milliseconds(
        Scenario.build("cat", "driving", steps=sizes[1]), test_run[:2000]
    )
    return Table(
        "Localization as the map grows",
        "ImageBot driving over one photograph, with 64 × 64 images, action noise 0.1 and sensor "
        "noise 0.01. A step is the mean CPU time of `localizer.step(...).state` on a fresh run.",
        ["Measure", "Time"],
        [
            [f"`transform` of {followed:,} steps", format_quantity(seconds, " s")],
            [f"A step on a map of {sizes[0]:,}", format_quantity(step, " ms")],
            [f"A step on a map of {sizes[1]:,}", format_quantity(large, " ms")],
        ],
    )
