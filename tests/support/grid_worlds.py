"""Grid worlds with perceptual aliasing: MiniGrid layouts, and a room of a few symbols."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import subjmap

LAYOUTS = ("Empty-16x16", "FourRooms", "SimpleCrossingS11N5")
LEFT_RIGHT_FORWARD = (0, 1, 2)
DO_NOTHING = 6
CORRUPTIONS = ("random", "a few cells", "another state")
CELL_VALUES = (11, 6, 3)
"""How many objects, colours and states a cell of a MiniGrid view can hold."""
COMPASS = ((1, 0), (0, 1), (-1, 0), (0, -1))


class Layout(gym.Wrapper):
    """One layout of a MiniGrid world, seen through its 7 × 7 view, with the pose in ``info``.

    Args:
        failure_rate: The fraction of actions that have no effect.
        corruption_rate: The fraction of observations corrupted, each by one of ``corruptions``.
    """

    def __init__(
        self,
        name: str,
        seed: int,
        *,
        failure_rate: float = 0.0,
        corruption_rate: float = 0.0,
        corruptions: tuple[str, ...] = CORRUPTIONS,
    ) -> None:
        super().__init__(gym.make(f"minigrid:MiniGrid-{name}-v0"))
        self.observation_space = self.env.observation_space["image"]
        self.layout_seed, self.rng = seed, np.random.default_rng([seed, 1])
        self.failure_rate, self.corruption_rate, self.corruptions = (
            failure_rate,
            corruption_rate,
            corruptions,
        )
        self.world: Any = self.env.unwrapped
        # Rendering dominates the cost of a step, and the layout is constant.
        self._observation_cache: dict[tuple[int, ...], Any] = {}
        self._generate_observation, self.world.gen_obs = (
            self.world.gen_obs,
            self._get_cached_observation,
        )

    @property
    def pose(self) -> tuple[int, ...]:
        return (*map(int, self.world.agent_pos), int(self.world.agent_dir))

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Go to the layout's own start, or to ``options["pose"]``."""
        self.env.reset(seed=self.layout_seed)
        if options:
            *cell, self.world.agent_dir = map(int, options["pose"])
            self.world.agent_pos = tuple(cell)
        return self._observe(), {"pose": self.pose}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        taken = DO_NOTHING if self.rng.random() < self.failure_rate else action
        _, reward, terminated, truncated, _ = self.env.step(taken)
        return self._observe(), reward, terminated, truncated, {"pose": self.pose}

    def enumerate_observations(self) -> dict[tuple[int, ...], np.ndarray]:
        """Return the uncorrupted observation at every free pose."""
        self.reset()
        observations = {}
        for x, y, heading in np.ndindex(self.world.width, self.world.height, len(COMPASS)):
            content = self.world.grid.get(x, y)
            if content is None or content.can_overlap():
                self.world.agent_pos, self.world.agent_dir = (x, y), heading
                observations[x, y, heading] = self._get_cached_observation()["image"]
        return observations

    def _get_cached_observation(self) -> Any:
        if self.pose not in self._observation_cache:
            self._observation_cache[self.pose] = self._generate_observation()
        return self._observation_cache[self.pose]

    def _observe(self) -> np.ndarray:
        observation = self._get_cached_observation()["image"].copy()
        if self.rng.random() >= self.corruption_rate:
            return observation
        kind = self.rng.choice(self.corruptions)
        if kind == "another state":
            return list(self._observation_cache.values())[
                self.rng.integers(len(self._observation_cache))
            ]["image"].copy()
        changed = self.rng.random(observation.shape[:2]) < (1 if kind == "random" else 0.08)
        observation[changed] = self.rng.integers(CELL_VALUES, size=(changed.sum(), 3))
        return observation


def record_layout(env: Layout, steps: int = 20_000, explorer: bool = False) -> subjmap.Experience:
    """Uniformly random actions, or the default explorer's, over as many episodes as it takes."""
    if explorer:
        return subjmap.collect(env, steps, seed=env.layout_seed, actions=LEFT_RIGHT_FORWARD)
    actions = iter(np.random.default_rng(env.layout_seed).choice(LEFT_RIGHT_FORWARD, steps))
    return subjmap.collect(env, steps, policy=lambda _: next(actions))


class NavigationResult(NamedTuple):
    arrived: bool
    within_a_cell: bool


def run_navigation_trial(
    env: Layout, fitted: subjmap.SubjectiveMap, poses: np.ndarray, seed: int
) -> NavigationResult:
    """Navigate between two recorded poses, both sampled uniformly from the distinct ones.

    The agent must stop on the goal's cell and heading. Stepping on MiniGrid's own goal square ends
    the trial, as it ends an episode.
    """
    rng = np.random.default_rng(seed)
    distinct = np.unique(poses, axis=0)
    floor = [env.world.grid.get(x, y) is None for x, y, _ in distinct.astype(int)]
    start = rng.choice(distinct[floor])
    goal = rng.choice(np.flatnonzero((poses == rng.choice(distinct)).all(axis=1)))
    navigator = fitted.navigator(fitted.states[goal], seed=seed)
    observation, _ = env.reset(options={"pose": start})
    ended = False
    while not ended and (action := navigator.act(observation)) is not None:
        observation, _, ended, _, _ = env.step(action)
    pose_error = np.abs(env.pose - poses[goal])
    stopped = navigator.status == "arrived" or (ended and not pose_error.any())
    return NavigationResult(stopped and not pose_error.any(), stopped and pose_error[:2].sum() <= 1)


def symbol_room(
    seed: int, steps: int = 10_000, shape: tuple[int, int] = (6, 8), symbols: int = 4
) -> subjmap.Experience:
    """A random walk in a walled room whose cells each show one symbol, as a one-hot vector."""
    rng = np.random.default_rng(seed)
    floor = rng.integers(symbols, size=shape)
    actions = rng.integers(len(COMPASS), size=steps)
    cells = [tuple(rng.integers(shape).tolist())]
    for action in actions:
        x, y = np.add(cells[-1], COMPASS[action]).tolist()
        cells.append((x, y) if 0 <= x < shape[0] and 0 <= y < shape[1] else cells[-1])
    observations = np.eye(symbols)[floor[tuple(np.transpose(cells))]]
    return subjmap.Experience(observations, actions, infos={"pose": cells})


def is_recovered_exactly(fitted: subjmap.SubjectiveMap, experience: subjmap.Experience) -> bool:
    """Whether the map of a symbol room has one state for each cell, and the true moves."""
    cells = np.asarray(experience.infos["pose"], dtype=int)
    states = {
        tuple(cell): np.median(fitted.states[(cells == cell).all(axis=1)], axis=0)
        for cell in np.unique(cells, axis=0).tolist()
    }
    counts = (
        len(np.unique(np.round(each, 6), axis=0)) for each in (fitted.states, [*states.values()])
    )
    return set(counts) == {len(states)} and all(
        np.allclose(fitted.predict(state, action), states.get((x + dx, y + dy), state))
        for (x, y), state in states.items()
        for action, (dx, dy) in enumerate(COMPASS)
    )


def compute_oracle_error(env: Layout, experience: subjmap.Experience) -> float:
    """The error of exact smoothing that is given the layout, the start and the noise rates."""
    observations = env.enumerate_observations()
    index = {pose: number for number, pose in enumerate(observations)}
    successors = [
        [(x, y, (d - 1) % 4), (x, y, (d + 1) % 4), (x + COMPASS[d][0], y + COMPASS[d][1], d)]
        for x, y, d in observations
    ]
    targets = np.array(
        [[index.get(successor, n) for successor in each] for n, each in enumerate(successors)]
    ).T
    hashes = np.array([hash(observation.tobytes()) for observation in observations.values()])
    corruption_likelihood = env.corruption_rate / len(set(hashes))
    truth, actions, decoded = experience.infos["pose"], iter(experience.actions), []
    for rows in np.split(np.arange(len(experience)), experience.starts[1:]):
        likelihoods = [
            (hashes == hash(experience.observations[row].tobytes())) + corruption_likelihood
            for row in rows
        ]
        moves = [targets[next(actions)] for _ in rows[1:]]
        beliefs = np.zeros((len(rows), len(hashes)))
        beliefs[0, index[tuple(truth[rows[0]])]] = 1
        for step, move in enumerate(moves):
            moved = np.bincount(move, beliefs[step], len(hashes))
            belief = (
                (1 - env.failure_rate) * moved + env.failure_rate * beliefs[step]
            ) * likelihoods[step + 1]
            beliefs[step + 1] = belief / belief.sum()
        backward = np.ones(len(hashes))
        for step in reversed(range(len(moves))):
            backward *= likelihoods[step + 1] / backward.max()
            backward = (1 - env.failure_rate) * backward[moves[step]] + env.failure_rate * backward
            beliefs[step] *= backward
        decoded.append(beliefs.argmax(axis=1))
    return subjmap.score(
        np.array(list(observations))[np.concatenate(decoded), :2], truth[:, :2]
    ).error
