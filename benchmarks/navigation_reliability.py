"""False arrivals, goal refusals and confident errors, on sparse, symmetric and aliased maps."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy.spatial import KDTree

import subjmap
from benchmarks.navigation_trials import SUCCESS_RADIUS_STEPS, TEST_SEED
from benchmarks.tables import Table
from benchmarks.third_party.cache import load_library_result
from subjmap.evaluation.metrics import align
from tests.support import aliased_worlds, grid_worlds, partial_worlds, worlds

FIRST_SEED, MAX_SEED_COUNT = 720, 10
JOURNEY_COUNT = 240
GRID_STEPS = {"FourRooms": 2000, "Empty-8x8": 6000}
INSIDE_RADIUS_STEPS, OUTSIDE_RADIUS_STEPS = 0.7, 1.5
EPISODE_STEPS = 10
MIN_CONFIDENCE = 0.9


class Case(NamedTuple):
    create_env: Callable[..., gym.Env]
    steps: int
    is_halved: bool = False


def create_symmetric_room(**settings: Any) -> gym.Env:
    defaults = {"actions": "drive", "action_noise": 0.1, "task": "explore", "start": "random"}
    return gym.make("RangeRoom-v0", **defaults | settings)


def create_sky_robot(**settings: Any) -> gym.Env:
    return worlds.make_env(
        "cat", "sliding", **{"image": partial_worlds.load_sky_photograph()} | settings
    )


CASES = {
    "photograph, 5,000 steps": Case(partial(worlds.make_env, "cat", "sliding"), 5000),
    "blank sky, 5,000 steps": Case(create_sky_robot, 5000),
    "photograph, 700 steps": Case(partial(worlds.make_env, "cat", "sliding"), 700),
    "room, 1,000 steps": Case(partial(worlds.make_env, "room", "sliding"), 1000),
    "room, driving, 3,000 steps": Case(create_symmetric_room, 3000),
    "left half of a photograph": Case(
        partial(worlds.make_env, "tea-gardens", "sliding"), 1500, True
    ),
    "left half of a room": Case(partial(worlds.make_env, "room", "sliding"), 1500, True),
    "repeated tile": Case(partial(aliased_worlds.make_twins, "repeated tile"), 6000),
    "twin rooms": Case(partial(aliased_worlds.make_twins, "twin rooms"), 6000),
}


def run(quick: bool) -> Iterator[Table]:
    count = 20 if quick else JOURNEY_COUNT
    jobs = {name: partial(evaluate_case, case) for name, case in CASES.items()}
    for layout, steps in GRID_STEPS.items():
        jobs[f"MiniGrid {layout}, {steps:,} steps"] = partial(evaluate_grid, layout, steps)
    results = {
        name: Counter(load_library_result(f"navigation-{index}-{count}", partial(job, count)))
        for index, (name, job) in enumerate(jobs.items())
    }
    results["**All**"] = sum(results.values(), Counter())
    yield Table(
        "Journeys, goal images and beliefs",
        f"Each map is the first default fit that is accepted, from seed {FIRST_SEED}. It gets "
        f"{count} goal images, half taken anew at recorded poses and half at random ones, and the "
        "agent starts at a random pose. Random poses may be outside the map. A journey to a "
        f"recorded pose is *reached* if it ends within {SUCCESS_RADIUS_STEPS} steps, whatever its "
        "status, and an `arrived` beyond that is false; in MiniGrid, cell and heading must match. "
        f"True images are from recorded poses, and from new ones within {INSIDE_RADIUS_STEPS} "
        "steps of the recording. Foreign images are noise, blank frames, and other photographs or "
        "rooms; in MiniGrid, observations that the recording lacks. Beliefs come from episodes of "
        f"{EPISODE_STEPS} random actions, half of which start outside the map if it leaves room. "
        f"They are confident above {MIN_CONFIDENCE} with `lost` false.",
        [
            *("Map", "Reached", "`ambiguous`", "False of `arrived`"),
            *("Refused: recorded poses", "new poses", "foreign", "Wrong of confident"),
        ],
        [create_row(name, counts) for name, counts in results.items()],
    )


def create_row(name: str, counts: Counter[str]) -> list[object]:
    def format_rate(part: str, whole: str) -> str:
        return f"{counts[part]:,} / {counts[whole]:,}" if counts[whole] else "–"

    return [
        name,
        format_rate("reached", "recorded journey"),
        format_rate("ambiguous", "journey"),
        format_rate("false arrival", "arrived"),
        *(format_rate(f"{kind} refused", kind) for kind in ("recorded", "new", "foreign")),
        format_rate("wrong", "confident"),
    ]


def fit_first_map(
    record: Callable[[int], subjmap.Experience],
) -> tuple[int, subjmap.Experience, subjmap.SubjectiveMap]:
    """Return the seed, experience and map of the first recording that the default fit accepts."""
    for seed in range(FIRST_SEED, FIRST_SEED + MAX_SEED_COUNT):
        experience = record(seed)
        with suppress(subjmap.NoMapError):
            return seed, experience, subjmap.SubjectiveMap().fit(experience)
    raise RuntimeError(f"{MAX_SEED_COUNT} recordings were all refused")


class Trials:
    """Counts the outcomes of trials on one map, whose rows have the true ``poses``."""

    def __init__(
        self, env: gym.Env, fitted: subjmap.SubjectiveMap, poses: np.ndarray, step_length: float
    ) -> None:
        self.env, self.fitted, self.poses, self.step_length = env, fitted, poses, step_length
        self.is_grid = isinstance(env, grid_worlds.Layout)
        self.rng, self.counts = np.random.default_rng(TEST_SEED), Counter[str]()

    def observe(self, pose: Any) -> np.ndarray:
        return self.env.reset(seed=int(self.rng.integers(2**31)), options={"pose": pose})[0]

    def count_refusals(self, kind: str, images: Any) -> None:
        for image in images:
            self.counts[kind] += 1
            try:
                self.fitted.navigator(goal_observation=image)
            except subjmap.NoPlanError:
                self.counts[f"{kind} refused"] += 1

    def count_arrivals(self, starts: np.ndarray, goals: np.ndarray, *, is_recorded: bool) -> None:
        for seed, (pose, goal) in enumerate(zip(starts, goals, strict=True)):
            self.counts["recorded journey"] += is_recorded
            try:
                navigator = self.fitted.navigator(goal_observation=self.observe(goal), seed=seed)
            except subjmap.NoPlanError:
                continue
            observation = self.observe(pose)
            while (action := navigator.act(observation)) is not None:
                observation, *_, info = self.env.step(action)
                pose = info["pose"]
            offset = np.subtract(pose, goal)
            is_far = np.linalg.norm(offset[:2]) > SUCCESS_RADIUS_STEPS * self.step_length
            is_far = bool(offset.any() if self.is_grid else is_far)
            self.counts.update(["journey", navigator.status])
            self.counts["reached"] += is_recorded and not is_far
            self.counts["false arrival"] += navigator.status == "arrived" and is_far

    def count_errors(self, inside: np.ndarray, outside: np.ndarray, episode_count: int) -> None:
        action_set, radius = (
            self.fitted.pipeline.action_set,
            0.5 if self.is_grid else SUCCESS_RADIUS_STEPS,
        )
        for episode in range(episode_count):
            is_outside = bool(episode % 2 and len(outside))
            poses = [self.rng.choice(outside if is_outside else inside)]
            localizer = self.fitted.localizer(seed=episode)
            beliefs = [localizer.reset(self.observe(poses[0]))]
            for action in map(
                action_set.decode, self.rng.choice(action_set.choices, EPISODE_STEPS)
            ):
                observation, *_, info = self.env.step(action)
                poses.append(info["pose"])
                beliefs.append(localizer.step(action, observation))
            states = np.array([belief.state for belief in beliefs])
            offsets = align(self.fitted.states, self.poses[:, :2], states) - np.array(poses)[:, :2]
            is_confident = np.array([b.confidence > MIN_CONFIDENCE and not b.lost for b in beliefs])
            is_wrong = is_confident & (np.linalg.norm(offsets, axis=1) > radius * self.step_length)
            self.counts.update(confident=int(is_confident.sum()), wrong=int(is_wrong.sum()))


def evaluate_case(case: Case, count: int) -> Counter[str]:
    env = case.create_env()
    recorded_env = partial_worlds.LeftHalf(env) if case.is_halved else env
    _, experience, fitted = fit_first_map(
        lambda seed: subjmap.collect(recorded_env, case.steps, seed=seed)
    )
    poses, step_length = experience.infos["pose"], env.unwrapped.step_length
    trials = Trials(env, fitted, poses, step_length)
    sampled = np.array([env.reset(seed=TEST_SEED + n)[1]["pose"] for n in range(6 * count)])
    distances = KDTree(poses[:, :2]).query(sampled[:, :2])[0] / step_length
    inside, outside = (
        sampled[mask]
        for mask in (distances < INSIDE_RADIUS_STEPS, distances > OUTSIDE_RADIUS_STEPS)
    )
    recorded = trials.rng.choice(poses, count)
    trials.count_arrivals(sampled[-count::2], recorded[::2], is_recorded=True)
    trials.count_arrivals(sampled[1 - count :: 2], sampled[: count // 2], is_recorded=False)
    trials.count_refusals("recorded", map(trials.observe, recorded))
    trials.count_refusals("new", map(trials.observe, inside[:count]))
    example = experience.observations[0]
    trials.count_refusals(
        "foreign", partial_worlds.create_synthetic_observations(example, count // 4, TEST_SEED)
    )
    settings = [{"image": worlds.photograph(name)} for name in ("spices", "casa-mila")]
    for other in [{"room": "office"}] * 2 if example.ndim == 1 else settings:
        other_env, seeds = case.create_env(**other), trials.rng.integers(2**31, size=count // 4)
        trials.count_refusals("foreign", (other_env.reset(seed=int(s))[0] for s in seeds))
    trials.count_errors(inside, outside, count)
    return trials.counts


def evaluate_grid(layout: str, steps: int, count: int) -> Counter[str]:
    create_env = partial(grid_worlds.Layout, layout)
    seed, experience, fitted = fit_first_map(
        lambda seed: grid_worlds.record_layout(create_env(seed), steps, explorer=True)
    )
    env = create_env(seed)
    images, poses = env.enumerate_observations(), experience.infos["pose"].astype(int)
    trials = Trials(env, fitted, poses, 1.0)
    free = np.array([pose for pose in images if env.world.grid.get(*pose[:2]) is None])
    visited, seen = set(map(tuple, poses)), {image.tobytes() for image in experience.observations}
    is_inside = np.array([tuple(pose) in visited for pose in free])
    recorded = trials.rng.choice(free[is_inside], count)
    first, second, goals = trials.rng.choice(free, (3, count // 2))
    trials.count_arrivals(first, recorded[::2], is_recorded=True)
    trials.count_arrivals(second, goals, is_recorded=False)
    trials.count_refusals("recorded", map(trials.observe, recorded))
    trials.count_refusals("foreign", (x for x in images.values() if x.tobytes() not in seen))
    trials.count_errors(free[is_inside], free[~is_inside], count)
    return trials.counts
