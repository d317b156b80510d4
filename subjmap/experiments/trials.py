"""One trial of a sweep: collect, fit, score and navigate."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from subjmap.arrays import Array
from subjmap.collection.collector import collect
from subjmap.collection.environments import make_environment
from subjmap.components.kinds import KINDS
from subjmap.components.registry import Registry, get_installed_registry
from subjmap.data.experience import Experience
from subjmap.errors import IncompatibleError, NoMapError
from subjmap.evaluation.metrics import score
from subjmap.geometry.grid import estimate_step_length
from subjmap.subjective_map import SubjectiveMap

ARRIVAL_RADIUS_STEPS = 1.5
MAX_JOURNEY_STEPS = 300
DEFAULT_STEPS = 3000
DEFAULT_JOURNEYS = 20
PLAIN_SETTINGS = ("steps", "journeys", "dims")
COLLECT_ARGUMENTS = ("script", "policy", "key", "actions", "reset_seed", "episode_steps")

type Settings = Mapping[str, Any]


@dataclass(frozen=True)
class TrialRunner:
    """What all trials of a sweep have in common.

    Attributes:
        source: A Gymnasium id, a function that returns an environment, or a recording.
        collect_arguments: Arguments of ``collect``, unless a trial's "collect.NAME" replaces them.
    """

    source: str | Callable[..., Any] | Experience
    registry: Registry | None = None
    collect_arguments: Settings = field(default_factory=dict)

    def check_names(self, settings: Settings) -> None:
        """Raise a ValueError that names the first setting which does not apply."""
        for name in [*settings, *(f"collect.{name}" for name in self.collect_arguments)]:
            owner, is_argument, argument = name.partition(".")
            if owner == "collect":
                is_known = argument in COLLECT_ARGUMENTS
            else:
                is_known = owner in ("env", *KINDS) or name in ("seed", *PLAIN_SETTINGS)
            if not is_known:
                raise ValueError(
                    f"unknown setting {name!r}; vary {', '.join([*KINDS, *PLAIN_SETTINGS])}, or an "
                    "argument such as env.action_noise, collect.key or features.components"
                )
            if owner in KINDS and owner not in settings:
                raise ValueError(f"{name} needs {owner} to be named as well")
            needs_env = name == "journeys" or (is_argument and owner in ("env", "collect"))
            if needs_env and isinstance(self.source, Experience):
                raise ValueError(f"{name} needs an environment, and the sweep is over a recording")

    def check_collection(self, settings: Settings) -> None:
        """Raise the error, if any, that creating the environment and taking one step would."""
        if isinstance(self.source, Experience):
            return
        arguments = self._get_collect_arguments(settings)
        with closing(self._make_env(settings)) as env:
            # A policy is not called, because it may have state.
            if not arguments.keys() & {"script", "policy"}:
                arguments["steps"] = 1
                collect(env, **arguments)

    def make_map(self, settings: Settings) -> SubjectiveMap:
        stages = {}
        for kind in KINDS:
            if (stage := settings.get(kind)) is not None:
                factory = (self.registry or get_installed_registry()).factory(kind, stage)
                arguments = _select_arguments(kind, settings)
                stages[kind] = factory(**arguments) if arguments else stage
        return SubjectiveMap(
            **stages, dims=settings.get("dims"), seed=settings["seed"], registry=self.registry
        )

    def run(self, settings: Settings) -> dict[str, Any]:
        """Measure one combination. A refusal by the mapper is a result too."""
        # One thread avoids oversubscription, and fixes the order of floating-point sums.
        with threadpool_limits(1):
            if isinstance(self.source, Experience):
                steps = settings.get("steps")
                return self._measure(self.source[: steps and steps + 1], None, settings)
            with closing(self._make_env(settings)) as env:
                arguments = self._get_collect_arguments(settings)
                experience = collect(env, **arguments)
                if len(experience.actions) < (arguments["steps"] or 0):
                    raise KeyboardInterrupt  # A partial recording must not be stored as a result.
                return self._measure(experience, env, settings)

    def _make_env(self, settings: Settings) -> gym.Env[Any, Any]:
        arguments = _select_arguments("env", settings)
        if callable(self.source):
            return self.source(**arguments)
        return make_environment(settings["env"], arguments)

    def _get_collect_arguments(self, settings: Settings) -> dict[str, Any]:
        arguments = {**self.collect_arguments, **_select_arguments("collect", settings)}
        steps = settings.get("steps", None if "script" in arguments else DEFAULT_STEPS)
        return arguments | {"steps": steps, "seed": settings["seed"]}

    def _measure(self, experience: Experience, env: Any, settings: Settings) -> dict[str, Any]:
        start = time.perf_counter()
        try:
            fitted = self.make_map(settings).fit(experience)
        except (NoMapError, IncompatibleError) as refusal:
            return {"note": f"refused: {refusal}"}
        result = {"seconds": time.perf_counter() - start, "quality": fitted.quality.score}
        if "pose" not in experience.infos:
            return result | {"note": "there is no info['pose'] to score against"}
        positions = experience.infos["pose"].reshape(len(experience), -1)[:, :2]
        source = experience.transitions.source
        step_length = estimate_step_length(positions[source], positions[source + 1])
        result["error"] = score(fitted.states, positions).error / step_length
        if env is None or hasattr(env, "num_envs"):
            return result
        radius = ARRIVAL_RADIUS_STEPS * step_length
        return result | {"success": self._measure_success(env, fitted, positions, radius, settings)}

    def _measure_success(
        self, env: Any, fitted: SubjectiveMap, positions: Array, radius: float, settings: Settings
    ) -> float | None:
        """The fraction of journeys, from an unknown start to a recorded row, that stop near it."""
        rng = np.random.default_rng([settings["seed"], 1])
        reset_seed = self._get_collect_arguments(settings).get("reset_seed")
        journey_count = settings.get("journeys", DEFAULT_JOURNEYS)
        arrivals = []
        for goal, seed in rng.integers([len(positions), 2**31], size=(journey_count, 2)).tolist():
            observation, info = env.reset(seed=seed if reset_seed is None else reset_seed)
            navigator = fitted.navigator(goal_step=goal, seed=seed)
            for _ in range(MAX_JOURNEY_STEPS):
                action = navigator.act(observation)
                if action is None:
                    error = np.linalg.norm(np.ravel(info["pose"])[:2] - positions[goal])
                    arrivals.append(error <= radius)
                    break
                observation, _, terminated, truncated, info = env.step(action)
                if terminated:  # The environment's own task ended the journey: it is not counted.
                    break
                if truncated:
                    arrivals.append(False)
                    break
            else:
                arrivals.append(False)
        return float(np.mean(arrivals)) if arrivals else None


def _select_arguments(owner: str, settings: Settings) -> dict[str, Any]:
    prefix = f"{owner}."
    return {key.removeprefix(prefix): v for key, v in settings.items() if key.startswith(prefix)}
