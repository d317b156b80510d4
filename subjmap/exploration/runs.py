"""Explore an environment, and map the result."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from subjmap.arrays import validate_count
from subjmap.collection.recording_loop import RecordingLoop
from subjmap.data.experience import Experience
from subjmap.exploration.agents import Coordinator, ExploringAgent
from subjmap.exploration.primitives import build_primitives
from subjmap.progress import Progress, use_progress_listener
from subjmap.subjective_map import SubjectiveMap


@dataclass(frozen=True)
class ExplorationResult:
    """The recording and its map.

    Attributes:
        subjective_map: None if the fit was refused or interrupted.
        error: In that case, the exception that ended the fit.
    """

    experience: Experience
    subjective_map: SubjectiveMap | None
    error: BaseException | None = None


def explore_environment(
    env: Any,
    steps: int,
    *,
    seed: int | None = None,
    key: str | None = None,
    actions: Sequence[Any] | None = None,
    reset_seed: int | None = None,
    episode_steps: int | None = None,
    subjective_map: SubjectiveMap | None = None,
    progress: Progress | None = None,
) -> ExplorationResult:
    """Record ``steps`` actions that seek unvisited states, then fit a map to them.

    A KeyboardInterrupt ends the recording, and the steps so far are mapped. If the fit is refused
    or interrupted, it warns, and the result holds only the recording.

    Args:
        subjective_map: An unfitted map whose settings the final fit uses.
        progress: Is called with a task's name, the work done and the total.

    The other arguments are those of ``collect``.
    """
    if not isinstance(subjective_map, SubjectiveMap | None):
        raise ValueError(f"subjective_map must be a SubjectiveMap, not {subjective_map!r}")
    with use_progress_listener(progress):
        experience = record_exploration(
            env,
            steps,
            seed=seed,
            key=key,
            actions=actions,
            reset_seed=reset_seed,
            episode_steps=episode_steps,
        )
        try:
            if subjective_map is None:
                subjective_map = SubjectiveMap(seed=seed or 0)
            return ExplorationResult(experience, subjective_map.fit(experience))
        except (Exception, KeyboardInterrupt) as error:  # No failure may lose the recording.
            warnings.warn(f"the result has the experience but no map: {error!r}", stacklevel=2)
            return ExplorationResult(experience, None, error)


def record_exploration(
    env: Any,
    steps: int,
    *,
    seed: int | None = None,
    key: str | None = None,
    actions: Sequence[Any] | None = None,
    reset_seed: int | None = None,
    episode_steps: int | None = None,
) -> Experience:
    """The recording of ``explore_environment``, without the final fit."""
    loop = RecordingLoop(env, key, seed, reset_seed, episode_steps)
    steps = validate_count("steps", steps)
    (rng,) = loop.spawn_generators(1)
    primitives = build_primitives(loop.driver.action_space, actions, rng)
    coordinator = Coordinator(primitives, loop.recorder.build_experience, steps, rng)
    agents = [ExploringAgent(coordinator) for _ in range(loop.driver.env_count)]
    return loop.run(agents, steps, "exploring")
