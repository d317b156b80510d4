"""Map Gymnasium's pendulum from images of random torques, then swing it up to a goal image."""

import time
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation

from subjmap.arrays import Array
from subjmap.collection.collector import collect
from subjmap.evaluation.metrics import score
from subjmap.subjective_map import SubjectiveMap

IMAGE_PIXELS = 32
ROD_LENGTH_PIXELS, ROD_RADIUS_PIXELS = 13, 2
MAPPING_STEPS = 5000
CONTROL_STEPS = 200
HOLD_STEPS = 50  # The final steps, over which the angle error is averaged.


class SwingUp(NamedTuple):
    """The map, the true angles of its rows, and the true angles and estimated states of a trial."""

    fitted: SubjectiveMap
    recorded_angles: Array
    angles: Array
    states: Array
    facts: dict[str, Any]


def render_pendulum(angle: float) -> Array:
    """Return a grey image of the rod, upright at angle 0. Gymnasium's renderer needs pygame."""
    offsets = np.indices((IMAGE_PIXELS, IMAGE_PIXELS)).transpose(1, 2, 0) - (IMAGE_PIXELS - 1) / 2
    direction = -np.array([np.cos(angle), np.sin(angle)])
    projections = np.clip(offsets @ direction, 0, ROD_LENGTH_PIXELS)
    distances = np.linalg.norm(offsets - projections[..., None] * direction, axis=-1)
    return (255 * np.clip(distances - ROD_RADIUS_PIXELS + 0.5, 0, 1)).astype(np.uint8)


def run_swing_up() -> SwingUp:
    angles: list[float] = []  # one for each image, for scoring and plotting only

    def render_observation(observation: Any) -> Array:
        angles.append(float(np.arctan2(observation[1], observation[0])))
        return render_pendulum(angles[-1])

    space = gymnasium.spaces.Box(0, 255, (IMAGE_PIXELS, IMAGE_PIXELS), np.uint8)
    env = TransformObservation(gymnasium.make("Pendulum-v1"), render_observation, space)
    experience = collect(env, MAPPING_STEPS, seed=0)
    recorded_angles = np.array(angles)
    start_time = time.perf_counter()
    fitted = SubjectiveMap(embedding="are-encoder", validate=False).fit(experience)
    fit_seconds = time.perf_counter() - start_time

    navigator = fitted.navigator(goal_observation=render_pendulum(0), hold_goal=True, seed=0)
    env.reset(seed=1)
    angles.clear()
    pendulum: Any = env.unwrapped
    pendulum.state = np.array([np.pi, 0.0])  # hanging at rest
    image, episode_return = render_observation([-1.0, 0.0]), 0.0
    states: list[Array] = []
    while len(states) < CONTROL_STEPS and (action := navigator.act(image)) is not None:
        assert navigator.belief is not None
        states.append(navigator.belief.state)
        image, reward, *_ = env.step(action)
        episode_return += float(reward)

    truth = np.column_stack([np.cos(recorded_angles), np.sin(recorded_angles)])
    facts = {
        "observations": len(experience),
        "coordinates": fitted.state_space.describe(),
        "velocities": fitted.state_space.velocity_count,
        "fit_seconds": fit_seconds,
        "r2": score(fitted.states[:, fitted.state_space.configuration_columns], truth).r2,
        "return": episode_return,
        "final_error_degrees": float(np.degrees(np.abs(angles[-HOLD_STEPS:]).mean())),
    }
    return SwingUp(fitted, recorded_angles, np.array(angles), np.array(states), facts)
