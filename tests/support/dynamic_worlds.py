"""Small worlds whose observation is the noisy configuration, and the embedding that reads it."""

from collections import deque
from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import subjmap
from subjmap.components.encoder import Encoder

ROOM_STEPS = 14.0
WALL_X = 7.0
NOISE_STEPS = 0.05
PENDULUM_RADIUS = 1 / 0.15
CAR_STEP = 0.01


class Room(gym.Env):
    """A point in a square, divided by a wall of no thickness below ``door_y``."""

    action_space = spaces.Box(-1, 1, (2,), np.float32)
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    door_y = 10.0

    def __init__(self, momentum=0.0, delay_steps=0, stale_probability=0.0, slides=True):
        self.momentum, self.delay_steps = momentum, delay_steps
        self.stale_probability, self.slides = stale_probability, slides
        self.state_space = subjmap.StateSpace(2, velocity_count=2 if momentum else 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start = (options or {}).get("start", self.np_random.uniform(0, ROOM_STEPS, 2))
        self.position, self.velocity = np.array(start, dtype=float), np.zeros(2)
        self._pending = deque([np.zeros(2)] * self.delay_steps)
        self._observation = self.position + self.np_random.normal(0, NOISE_STEPS, 2)
        return self._observation.copy(), self._get_info()

    def step(self, action):
        self._pending.append(np.array(action, dtype=float))
        gain = np.sqrt(1 - self.momentum) * (0.6 if self.momentum else 1)
        target = self.position + self.momentum * self.velocity + gain * self._pending.popleft()
        end = np.clip(target, 0, ROOM_STEPS)
        if (end[0] - WALL_X) * (self.position[0] - WALL_X) <= 0 and end[1] < self.door_y:
            end[0] = WALL_X + 0.1 * np.sign(self.position[0] - WALL_X)
        if not self.slides and (end != target).any():
            end = self.position
        self.position, self.velocity = end, (end - self.position) * (end == target)
        if self.np_random.random() >= self.stale_probability:
            self._observation = self.position + self.np_random.normal(0, NOISE_STEPS, 2)
        return self._observation.copy(), 0.0, False, False, self._get_info()

    def _get_info(self):
        return {"position": self.position.copy(), "velocity": self.velocity.copy()}


class Unicycle(gym.Env):
    """Drives forwards and turns, so no action moves it sideways."""

    action_space = spaces.Box(np.float32([0, -1]), np.float32([1, 1]))
    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
    state_space = subjmap.StateSpace(2, angle_radii=(2.0,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pose = np.array((options or {}).get("start", self.np_random.uniform(0, 7, 3)), float)
        return self._observe(), {}

    def step(self, action):
        self.pose[:2] += action[0] * np.array([np.cos(self.pose[2]), np.sin(self.pose[2])])
        self.pose = np.append(np.clip(self.pose[:2], 0, 8), self.pose[2] + action[1] / 2)
        return self._observe(), 0.0, False, False, {}

    def _observe(self):
        configuration = np.r_[self.pose[:2], 2 * np.cos(self.pose[2]), 2 * np.sin(self.pose[2])]
        return configuration + self.np_random.normal(0, NOISE_STEPS, 4)


class ScaledConfiguration(gym.ObservationWrapper):
    """Drops the velocity from a classic control task's observation, and scales it to steps."""

    def __init__(self, env_id, scale, state_space):
        super().__init__(gym.make(env_id))
        self.scale, self.state_space = scale, state_space
        self.observation_space = spaces.Box(
            -np.inf, np.inf, (state_space.configuration_dims,), np.float64
        )

    def observation(self, observation):
        noise = self.np_random.normal(0, NOISE_STEPS, len(observation) - 1)
        return self.scale * observation[:-1] + noise


class Grid(gym.ObservationWrapper):
    """Gives a toy-text state index as its row and column."""

    observation_space = spaces.Box(0, 12, (2,), np.float64)
    state_space = subjmap.StateSpace(2, is_discrete=True)

    def __init__(self, env_id, column_count):
        super().__init__(gym.make(env_id))
        self.column_count = column_count

    def observation(self, observation):
        return np.array(divmod(observation, self.column_count), dtype=float)


WORLDS = {
    "sliding": Room,
    "sticking": lambda: Room(slides=False),
    "momentum": lambda: Room(momentum=0.9),
    "delay": lambda: Room(delay_steps=3),
    "stale": lambda: Room(stale_probability=0.3),
    "unicycle": Unicycle,
    "pendulum": lambda: ScaledConfiguration(
        "Pendulum-v1", PENDULUM_RADIUS, subjmap.StateSpace(0, (PENDULUM_RADIUS,), 1)
    ),
    "mountain-car": lambda: ScaledConfiguration(
        "MountainCar-v0", 1 / CAR_STEP, subjmap.StateSpace(1, (), 1)
    ),
    "frozen-lake": lambda: Grid("FrozenLake-v1", 4),
    "cliff-walking": lambda: Grid("CliffWalking-v1", 12),
}


def create_embedded(features, space, delay_steps=0):
    """The result of an encoder that returns its features. Velocities are left at 0."""
    width = features.shape[1]
    landmarks = np.unique(features, axis=0) if space.is_discrete else features[::5]
    encoder = Encoder(
        feature_mean=np.zeros(width),
        projection=np.eye(width),
        landmarks=landmarks,
        weights=landmarks * space.is_discrete,
        linear_weights=np.eye(width),
        offset=np.zeros(width),
        angle_radii=space.angle_radii,
        error=np.full(width, 0.0 if space.is_discrete else NOISE_STEPS),
        novelty_distance=0.01 if space.is_discrete else 2.0,
        is_discrete=space.is_discrete,
    )
    states = np.pad(encoder.encode(features), ((0, 0), (0, space.velocity_count)))
    details = {"delay_steps": delay_steps}
    return subjmap.Embedded(states, state_space=space, encoder=encoder, details=details)


class IdentityEmbedding:
    def __init__(self, space, delay_steps=0):
        self.space, self.delay_steps = space, delay_steps

    def embed(self, features, transitions, dims):
        return create_embedded(features, self.space, self.delay_steps)


@cache
def record_world(name, seed=0, steps=4000):
    return subjmap.collect(WORLDS[name](), steps, seed=seed, episode_steps=200)


@cache
def fit_world(name):
    """The default stages, after an embedding that is given the world's state space."""
    env = WORLDS[name]()
    embedding = IdentityEmbedding(env.state_space, getattr(env, "delay_steps", 0))
    return subjmap.SubjectiveMap(features="raw", embedding=embedding, validate=False).fit(
        record_world(name)
    )


def run_navigator(navigator, env, observation, max_steps):
    """Return the actions, the total reward, and whether the episode terminated."""
    actions, total_reward, terminated = [], 0.0, False
    while (action := navigator.act(observation)) is not None and len(actions) < max_steps:
        if terminated:
            break
        observation, reward, terminated, *_ = env.step(action)
        actions.append(action)
        total_reward += reward
    return actions, total_reward, terminated
