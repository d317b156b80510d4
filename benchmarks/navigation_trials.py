"""Navigation and localization trials on one fitted map, and the baselines beside them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import gymnasium as gym
import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

import subjmap
from subjmap.evaluation.metrics import align
from subjmap.localization.localizer import iterate_beliefs
from subjmap.neighbours import nearest
from tests.support import worlds

MAP_SEED = 102
TEST_SEED = 10_000  # Seeds from here on were never used for a map.
SUCCESS_RADIUS_STEPS = 1.5
BURN_IN_STEPS = 10
GRID_SPACING_STEPS = 0.25
BASELINE_STEPS = 150
MASKS = ("zeroed readings", "a zeroed block", "a block of noise")


@dataclass
class Scenario:
    """A map, with the world and the recording that it was fitted to."""

    world: str
    kind: str
    settings: dict[str, Any]
    env: gym.Env
    experience: subjmap.Experience
    fitted: subjmap.SubjectiveMap

    @classmethod
    def build(cls, world: str, kind: str, steps: int | None = None, **settings: Any) -> Self:
        experience = worlds.record(world, kind, MAP_SEED, steps, **settings)
        fitted = subjmap.SubjectiveMap(embedding="are-graph", validate=False).fit(experience)
        env = worlds.make_env(world, kind, **settings)
        return cls(world, kind, settings, env, experience, fitted)

    @property
    def name(self) -> str:
        if "image" in self.settings:
            return f"blank sky, {self.kind}"
        return ", ".join([self.world, self.kind, *(f"{k} {v}" for k, v in self.settings.items())])

    @cached_property
    def positions(self) -> np.ndarray:
        return self.convert_to_steps(self.experience.infos["pose"])

    def convert_to_steps(self, poses: Any) -> np.ndarray:
        return np.asarray(poses)[..., :2] / self.env.unwrapped.step_length

    def compute_errors(self, states: np.ndarray, poses: np.ndarray) -> np.ndarray:
        """Distances from the true positions, after the alignment that suits the map."""
        aligned = align(self.fitted.states, self.positions, states)
        return np.linalg.norm(aligned - self.convert_to_steps(poses), axis=1)

    def compute_true_states(self, poses: np.ndarray) -> np.ndarray:
        """Where the map puts true poses: an affine fit, plus the map's distortion close by."""
        recorded, queries = (
            np.column_stack(
                [self.convert_to_steps(each), 2 * np.cos(each[:, 2]), 2 * np.sin(each[:, 2])]
            )
            for each in (self.experience.infos["pose"], poses)
        )
        distortion = self.fitted.states - align(recorded, self.fitted.states)
        close = KDTree(recorded).query(queries, k=12)[1]
        states = align(recorded, self.fitted.states, queries) + distortion[close].mean(axis=1)
        motions = self.fitted.embedded.motions
        return motions.compose_states(*motions.decompose_states(states))

    def record_test_run(self, steps: int, **overrides: Any) -> subjmap.Experience:
        return worlds.record(self.world, self.kind, TEST_SEED, steps, **self.settings | overrides)


def compute_rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


class NearestImageAgent:
    """The baseline: follow the recorded transitions from the most similar observation.

    Observations closer than 0.8 of the local one-step change are linked, which gives short cuts.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.pipeline = scenario.fitted.pipeline
        self.features = self.pipeline.features.astype(np.float32)
        self.half_norms = np.square(self.features).sum(axis=1) / 2
        self.actions, rows = scenario.experience.actions, np.arange(len(self.features))
        changes = np.linalg.norm(np.diff(self.features, axis=0), axis=1)
        local = np.maximum(np.r_[changes, 0], np.r_[0, changes])
        distances, similar = nearest(self.features, self.features, 12)
        # Each row may take its own action or that of a row that looks the same.
        self.linked_rows = np.where(distances < 0.8 * local[:, None], similar, rows[:, None])
        costs = 1 + distances / local[:, None] * (self.linked_rows != rows[:, None])
        first, rank = np.nonzero(self.linked_rows < len(self.actions))
        edges, once = np.unique(
            [self.linked_rows[first, rank] + 1, first], axis=1, return_index=True
        )
        self.graph = csr_array((costs[first, rank][once], edges), (len(rows), len(rows)))

    def create_policy(self, goal: int) -> Callable[[Any], Any]:
        ends = np.union1d(
            self.linked_rows[goal], np.flatnonzero((self.linked_rows == goal).any(axis=1))
        )
        successors = dijkstra(self.graph, indices=ends, min_only=True, return_predecessors=True)[1]
        budget = iter(range(BASELINE_STEPS))

        def act(observation: Any) -> Any:
            feature = self.pipeline.extract(observation[None])[0].astype(np.float32)
            row = (self.half_norms - self.features @ feature).argmin()
            is_finished = successors[row] < 0 or next(budget, None) is None
            return None if is_finished else self.actions[successors[row] - 1]

        return act


class ShortestPaths:
    """True distances round the obstacles: along the axes for sliding, in any direction if not."""

    def __init__(self, scenario: Scenario) -> None:
        robot = scenario.env.unwrapped
        low, high = scenario.convert_to_steps(robot.bounds)
        axes = [np.arange(a, b, GRID_SPACING_STEPS) for a, b in zip(low, high, strict=True)]
        points = np.array(list(product(*axes)))
        self.tree = KDTree(points[robot.is_free(points * robot.step_length)])
        reach = 1.1 if scenario.kind == "sliding" else 3.2
        pairs = self.tree.query_pairs(reach * GRID_SPACING_STEPS, output_type="ndarray")
        lengths = np.linalg.norm(np.diff(self.tree.data[pairs], axis=1)[:, 0], axis=1)
        self.graph = coo_array((lengths, pairs.T), shape=(self.tree.n, self.tree.n)).tocsr()

    def compute_distance(self, start: np.ndarray, goal: np.ndarray) -> float:
        first, last = self.tree.query([start, goal])[1]
        return dijkstra(self.graph, directed=False, indices=first)[last]


def run_journeys(
    scenario: Scenario, create_policy: Callable[[int], Callable[[Any], Any]], trials: int
) -> tuple[np.ndarray, np.ndarray]:
    """Go from random starts to random recorded steps. Return which arrived, and their SPL."""
    shortest = ShortestPaths(scenario)
    arrived, spl = np.zeros(trials, dtype=bool), np.zeros(trials)
    for trial, goal in enumerate(
        np.random.default_rng(TEST_SEED).choice(len(scenario.positions), trials)
    ):
        observation, info = scenario.env.reset(seed=TEST_SEED + trial)
        act, poses = create_policy(int(goal)), [info["pose"]]
        while (action := act(observation)) is not None:
            observation, *_, info = scenario.env.step(action)
            poses.append(info["pose"])
        path = scenario.convert_to_steps(poses)
        arrived[trial] = np.linalg.norm(path[-1] - scenario.positions[goal]) <= SUCCESS_RADIUS_STEPS
        best = max(shortest.compute_distance(path[0], scenario.positions[goal]), GRID_SPACING_STEPS)
        travelled = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
        spl[trial] = arrived[trial] * best / max(best, travelled)
    return arrived, spl


def create_navigator_factory(scenario: Scenario) -> Callable[[int], Callable[[Any], Any]]:
    """The navigator, with a new image taken where the goal's step was recorded."""
    camera = worlds.make_env(scenario.world, scenario.kind, **scenario.settings)

    def create_policy(goal: int) -> Callable[[Any], Any]:
        image, _ = camera.reset(
            seed=goal, options={"pose": scenario.experience.infos["pose"][goal]}
        )
        try:
            return scenario.fitted.navigator(goal_observation=image, seed=goal).act
        except subjmap.NoPlanError:  # A refused goal counts as a failure: the agent stays.
            return lambda _: None

    return create_policy


def compute_baseline_errors(scenario: Scenario, run: subjmap.Experience) -> np.ndarray:
    recorded, observations = (
        each.observations.reshape(len(each), -1).astype(np.float32)
        for each in (scenario.experience, run)
    )
    rows = nearest(observations, recorded, 1)[1][:, 0]
    return scenario.compute_errors(scenario.fitted.states[rows], run.infos["pose"])


def apply_mask(run: subjmap.Experience, mask_kind: str) -> subjmap.Experience:
    """Hide a third of each observation, at a new random location every step."""
    rng, observations = np.random.default_rng(TEST_SEED), run.observations.copy()
    full_scale = observations.max()
    for observation in observations:
        if mask_kind == MASKS[0]:
            observation[rng.random(observation.shape[:2]) < 1 / 3] = 0
            continue
        side = round(len(observation) / 3 ** (1 / min(observation.ndim, 2)))
        corner = rng.integers(len(observation) - side + 1, size=min(observation.ndim, 2))
        block = observation[tuple(slice(at, at + side) for at in corner)]
        block[:] = 0 if mask_kind == MASKS[1] else full_scale * rng.random(block.shape)
    return subjmap.Experience(observations, run.actions, infos=run.infos)


def evaluate_tracking(
    scenario: Scenario, run: subjmap.Experience
) -> tuple[np.ndarray, float, float]:
    """The errors after the burn-in, and the fractions of steps in the 95% region and lost."""
    beliefs, poses = list(iterate_beliefs(scenario.fitted.pipeline, run)), run.infos["pose"]
    errors = scenario.compute_errors(np.array([belief.state for belief in beliefs]), poses)
    inside = [
        b.contains(state)
        for b, state in zip(beliefs, scenario.compute_true_states(poses), strict=True)
    ]
    return errors[BURN_IN_STEPS:], np.mean(inside), np.mean([belief.lost for belief in beliefs])


def measure_mislocation_rate(scenario: Scenario, count: int) -> float:
    """The fraction of single images, taken at random poses, that ``locate`` puts far off."""
    observations, infos = zip(
        *(scenario.env.reset(seed=TEST_SEED + each) for each in range(count)), strict=True
    )
    errors = scenario.compute_errors(
        scenario.fitted.locate(np.array(observations)), [info["pose"] for info in infos]
    )
    return np.mean(errors > SUCCESS_RADIUS_STEPS)


def _track_rows(localizer: Any, run: subjmap.Experience, first: int, steps: int) -> list[Any]:
    rows = range(first, first + steps)
    return [localizer.step(run.actions[row - 1], run.observations[row]) for row in rows]


def measure_recovery_rate(scenario: Scenario, run: subjmap.Experience, trials: int) -> float:
    """Skip within a run. Return the fraction of jumps after which the tenth belief is right."""
    rng, localizer = np.random.default_rng(TEST_SEED), scenario.fitted.localizer(seed=0)
    localizer.reset(run.observations[0])
    _track_rows(localizer, run, 1, BURN_IN_STEPS)
    rows, states = [BURN_IN_STEPS], []
    positions = scenario.convert_to_steps(run.infos["pose"])
    for _ in range(trials):
        far = np.linalg.norm(positions[1:-BURN_IN_STEPS] - positions[rows[-1]], axis=1) > 3
        first = 1 + rng.choice(np.flatnonzero(far))
        states.append(_track_rows(localizer, run, first, BURN_IN_STEPS)[-1].state)
        rows.append(first + BURN_IN_STEPS - 1)
    return np.mean(
        scenario.compute_errors(np.array(states), run.infos["pose"][rows[1:]])
        <= SUCCESS_RADIUS_STEPS
    )


def measure_alarm_rate(scenario: Scenario, trials: int) -> float:
    """The fraction of starts on the other photographs that set ``lost`` within five steps."""
    others = [world for world in worlds.PHOTOGRAPHS if world != scenario.world]
    each = -(-trials // len(others))
    alarms = []
    for world in others:
        env, rng = (
            worlds.make_env(world, scenario.kind, **scenario.settings),
            np.random.default_rng(TEST_SEED),
        )
        for trial in range(each):
            localizer = scenario.fitted.localizer(seed=trial)
            beliefs = [localizer.reset(env.reset(seed=TEST_SEED + trial)[0])]
            for action in rng.choice(scenario.experience.actions, 5):
                beliefs.append(localizer.step(action, env.step(action)[0]))
            alarms.append(any(belief.lost for belief in beliefs))
    return np.mean(alarms)
