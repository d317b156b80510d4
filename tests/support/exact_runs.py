"""Scripted runs, and what is measured on them: the map, its plans and its localizer."""

import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy.spatial.distance import cdist

import subjmap
from subjmap.arrays import wrap_angle
from subjmap.neighbours import nearest
from subjmap_envs.drive import Pose
from tests.support.worlds import SCRIPTED, SCRIPTS

DEFAULT_STEP_PIXELS = 8
ARRIVAL_TOLERANCE_MOVES = 0.5  # over translation, rotation and zoom


@dataclass
class ScriptedRun:
    """One script on one photograph. Without an ``image``, it is the shipped one."""

    script: str
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        start = np.multiply(
            SCRIPTED["start"], self.settings.get("step", DEFAULT_STEP_PIXELS) / DEFAULT_STEP_PIXELS
        )
        self.env = gym.make("ImageBot-v0", **SCRIPTED | {"start": start} | self.settings)
        self.drive = self.env.get_wrapper_attr("drive")
        self.experience = self.record(seed=0)
        self.poses = self.experience.infos["pose"]

    def record(self, seed: int, action_noise: float | None = None) -> subjmap.Experience:
        noise = self.drive.noise
        self.drive.noise = noise if action_noise is None else action_noise
        experience = subjmap.collect(
            self.env, script=SCRIPTS.get(self.script, self.script), seed=seed
        )
        self.drive.noise = noise
        return experience

    @property
    def truth(self) -> np.ndarray:
        """Position in steps, or the heading's circle for a run that only turns."""
        if self.script == "turn":
            return np.column_stack([np.cos(self.poses[:, 2]), np.sin(self.poses[:, 2])])
        return self.poses[:, :2] / self.drive.step

    def compute_r2(self, fitted: subjmap.SubjectiveMap) -> float:
        return subjmap.score(fitted.states, self.truth).r2

    def to_move_units(self, poses: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Differences of pose, counted in steps, turns and zooms."""
        offsets = poses - others
        offsets[..., 2] = wrap_angle(offsets[..., 2])
        zoom = np.log(self.settings.get("zoom", 2 ** (1 / 8)))
        return offsets / (self.drive.step, self.drive.step, self.drive.turn, zoom)


class PlanSuccess(NamedTuple):
    """The fractions of plans that arrive, and that also have the minimum number of steps."""

    arrived: float
    shortest: float


def evaluate_plans(run: ScriptedRun, fitted: subjmap.SubjectiveMap, count: int) -> PlanSuccess:
    """Plan between pairs of distinct recorded poses, and execute each plan open-loop."""
    rng = np.random.default_rng(0)
    move_distances = np.abs(run.to_move_units(run.poses[:, None], run.poses)).sum(axis=2)
    outcomes = []
    for start, goal in rng.permutation(np.argwhere(move_distances > ARRIVAL_TOLERANCE_MOVES))[
        :count
    ]:
        try:
            actions = fitted.plan(fitted.states[start], fitted.states[goal]).actions
        except subjmap.NoPlanError:
            actions = []
        pose = Pose(*run.poses[start])
        for action in actions:
            pose = run.drive.move(pose, action, rng)
        arrived = (
            np.linalg.norm(run.to_move_units(np.array(pose), run.poses[goal]))
            < ARRIVAL_TOLERANCE_MOVES
        )
        outcomes.append((arrived, arrived and len(actions) <= round(move_distances[start, goal])))
    return PlanSuccess(*np.mean(outcomes, axis=0).tolist())


class LocalizationErrors(NamedTuple):
    """Mean distances from the agent to the selected recorded pose, relative to the minimum."""

    filter: float
    nearest_image: float
    dead_reckoning: float


def evaluate_localization(
    run: ScriptedRun, recordings: list[subjmap.Experience], count: int
) -> LocalizationErrors:
    """Map each recording, and localize ``count`` new noisy runs in it."""
    errors, seeds = [], itertools.count(1)
    for recording in recordings:
        fitted = subjmap.SubjectiveMap().fit(recording)
        for seed in itertools.islice(seeds, count):
            test_run, localizer = run.record(seed, action_noise=0.1), fitted.localizer(seed=seed)
            beliefs = [localizer.reset(test_run.observations[0])]
            beliefs += map(localizer.step, test_run.actions, test_run.observations[1:], strict=True)
            nearest_rows = nearest(_flatten_pixels(test_run), _flatten_pixels(recording), 1)[1][
                :, 0
            ]
            distances = cdist(test_run.infos["pose"][:, :2], recording.infos["pose"][:, :2])
            rows, chosen = np.arange(len(test_run)), [belief.nearest for belief in beliefs]
            choices = [chosen, nearest_rows, rows, distances.argmin(axis=1)]
            errors.append(distances[rows, choices].mean(axis=1))
    *methods, oracle = np.mean(errors, axis=0).tolist()
    return LocalizationErrors(*(error / oracle for error in methods))


def _flatten_pixels(experience: subjmap.Experience) -> np.ndarray:
    return experience.observations.reshape(len(experience), -1).astype(np.float32)
