"""Train PPO on one input to one moving-goal task, and keep the result for reuse."""

import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import subjmap
from subjmap.serialization.atomic import atomic_write
from subjmap_plugins.features.pca import PrincipalComponents
from tests.support.worlds import make_env

RUN_DIRECTORY = Path(__file__).with_name(".runs")
ENV_COUNT = 16
PPO_SETTINGS = {
    "n_steps": 32,
    "batch_size": 128,
    "n_epochs": 4,
    "gamma": 0.9,
    "learning_rate": 7e-4,
    "ent_coef": 0.01,
}
CNN_SETTINGS = PPO_SETTINGS | {
    "n_steps": 128,
    "batch_size": 256,
    "gamma": 0.95,
    "learning_rate": 2.5e-4,
}
MLP = {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU}
MIN_SUCCESS_RATE = 0.9
WINDOW_EPISODES = 200
PCA_COMPONENTS = 16
STANDARDISING_STEPS = 100


@dataclass(frozen=True)
class Task:
    world: str
    kind: str
    mapping_steps: int
    time_limit: int = 50
    arena: int = 16
    turn: float = 45
    exact: bool = False

    def make_task_env(self, task: str = "moving-goal") -> gym.Env:
        settings: dict[str, Any] = {"task": task, "arena": self.arena, "turn": self.turn}
        if task != "explore":
            settings["time_limit"] = self.time_limit
        if self.exact:
            settings |= {"action_noise": 0, "sensor_noise": 0}
        return make_env(self.world, self.kind, **settings)

    def collect_experience(self, seed: int) -> subjmap.Experience:
        return subjmap.collect(self.make_task_env("explore"), self.mapping_steps, seed=1000 + seed)


TASKS = {
    "sliding": Task("cat", "sliding", mapping_steps=2000),
    "driving": Task("cat", "driving", mapping_steps=15_000, time_limit=100),
    "room": Task("room", "sliding", mapping_steps=3000),
    "grid": Task("cat", "sliding", mapping_steps=3000, arena=10, exact=True),
}


@dataclass
class Run:
    """``curve`` holds (training steps, success rate) pairs. The times include any mapping."""

    curve: list[tuple[int, float]]
    mapping_steps: int
    cpu_seconds: float
    wall_seconds: float

    @property
    def training_steps(self) -> int:
        return self.curve[-1][0]

    @property
    def success(self) -> float:
        return self.curve[-1][1]

    @property
    def succeeded(self) -> bool:
        return self.success >= MIN_SUCCESS_RATE

    @property
    def all_steps(self) -> int:
        return self.mapping_steps + self.training_steps


def load_run(task: str, source: str, seed: int, max_steps: int) -> Run:
    """``train_policy``, unless an earlier call has left its result in ``RUN_DIRECTORY``."""
    path = RUN_DIRECTORY / f"{task}-{source}-{seed}.json"
    if not path.exists():
        run = train_policy(TASKS[task], source, seed, max_steps)
        RUN_DIRECTORY.mkdir(exist_ok=True)
        with atomic_write(path) as file:
            file.write(json.dumps(asdict(run)).encode())
    return Run(**json.loads(path.read_text()))


def train_policy(task: Task, source: str, seed: int, max_steps: int) -> Run:
    """Train until the latest episodes reach the success rate, or for ``max_steps`` steps."""
    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser spends seconds on imports
    cpu, wall = time.process_time(), time.perf_counter()
    wrap, mapping_steps = _create_wrapper(task, source, seed)
    envs = DummyVecEnv([lambda: wrap(task.make_task_env())] * ENV_COUNT)
    has_images = len(envs.observation_space.shape) == 3
    policy, network = (
        ("CnnPolicy", {"normalize_images": False}) if has_images else ("MlpPolicy", dict(MLP))
    )
    settings = CNN_SETTINGS if has_images else PPO_SETTINGS
    model = PPO(policy, envs, policy_kwargs=network, seed=seed, device="cpu", **settings)
    outcomes = deque([False] * WINDOW_EPISODES, maxlen=WINDOW_EPISODES)
    curve = []

    def should_continue(variables: dict[str, Any], _: Any) -> bool:
        ended = np.flatnonzero(variables["dones"])
        outcomes.extend(variables["infos"][env]["is_success"] for env in ended)
        steps, success = model.num_timesteps, sum(outcomes) / WINDOW_EPISODES
        is_finished = success >= MIN_SUCCESS_RATE or steps >= max_steps
        if is_finished or steps % (ENV_COUNT * model.n_steps) == 0:
            curve.append((steps, success))
        return not is_finished

    model.learn(max_steps, callback=should_continue)
    return Run(curve, mapping_steps, time.process_time() - cpu, time.perf_counter() - wall)


def _create_wrapper(task: Task, source: str, seed: int) -> tuple[Callable[[gym.Env], gym.Env], int]:
    """A wrapper that gives the agent's own state and then the goal's, and the steps it cost."""
    if source == "raw":
        sample = subjmap.collect(
            task.make_task_env(), STANDARDISING_STEPS, seed=seed, episode_steps=1
        )
        mean, deviation = float(sample.observations.mean()), float(sample.observations.std())
        return lambda env: _wrap_raw(env, mean, deviation), 0
    if source == "pose":
        return _wrap_true_pose, 0
    experience = task.collect_experience(seed)
    if source == "pca":
        pca = PrincipalComponents(components=PCA_COMPONENTS)
        pca.fit(experience.observations)
        deviation = pca.transform(experience.observations).std(axis=0)
        return lambda env: _join_with_goal(
            env,
            lambda pair: (pca.transform(np.stack(pair)) / deviation).ravel(),
            2 * len(deviation),
        ), task.mapping_steps
    fitted = subjmap.SubjectiveMap(embedding="are" if task.exact else None).fit(experience)
    return lambda env: _join_with_goal(
        subjmap.SubjectiveState(env, fitted), np.concatenate, 2 * fitted.states.shape[1]
    ), task.mapping_steps


def _join_with_goal(env: gym.Env, join: Callable[[Any], np.ndarray], *shape: int) -> gym.Env:
    return TransformObservation(
        env,
        lambda entries: join((entries["observation"], entries["desired_goal"])).astype(np.float32),
        gym.spaces.Box(-np.inf, np.inf, shape),
    )


def _wrap_raw(env: gym.Env, mean: float, deviation: float) -> gym.Env:
    """Standardised readings: images as two channels, ranges end to end."""
    shape = env.observation_space["observation"].shape
    shape = (2, *shape[:2]) if len(shape) == 3 else (2 * shape[0],)
    return _join_with_goal(
        env, lambda pair: (np.float32(pair).reshape(shape) - mean) / deviation, *shape
    )


def _wrap_true_pose(env: gym.Env) -> gym.Env:
    """Position in [-1, 1]², and for a robot that turns, its heading as a point on a circle."""
    robot = env.unwrapped
    size = 4 if "l" in robot.named_actions else 2

    def compute_coordinates(pose: Any) -> list[float]:
        wall = robot.bounds.high[0]
        return [pose.x / wall, pose.y / wall, np.cos(pose.heading), np.sin(pose.heading)][:size]

    return _join_with_goal(
        env,
        lambda _: np.array(compute_coordinates(robot.pose) + compute_coordinates(robot.goal)),
        2 * size,
    )
