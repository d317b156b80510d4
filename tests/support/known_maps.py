"""Maps whose states are the true poses, in steps, so that later stages can be tested alone."""

from functools import cache
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import subjmap
from subjmap.geometry.motions import Motions
from subjmap_envs.shapes import Oval, Room, box
from tests.support.aliased_worlds import make_twins

NOISY = {"action_noise": 0.1, "sensor_noise": 0.01, "task": "explore", "start": "random"}
STEPS = {"photograph": 1500, "room": 2000, "driving": 8000}
TURN = np.radians(30)
SLIDING = Motions(np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]]))
DRIVING = Motions(
    np.array([[1.0, 0], [-1, 0], [0, 0], [0, 0]]), np.array([0, 0, TURN, -TURN]), heading_radius=2.5
)
STEERING = Motions(np.array([[1.0, 0], [0, 0], [0, 0]]), np.array([0, TURN, 0]), heading_radius=2.5)


def make_env(name, **overrides):
    if name == "twins":
        return make_twins("repeated tile", **overrides)
    if name == "photograph":
        settings = {"actions": "slide", "arena": 10, "view": 32}
        return gym.make("ImageBot-v0", **NOISY | settings | overrides)
    # A thin wall at x = 0 leaves a door above y = 2.
    room = Room(
        [box(-0.1, -4.5, 0.1, 2), Oval((3, -1), (0.8, 0.5), 30)],
        walls=[(-5, -4.5), (6, -4.5), (6, 3), (4, 4.5), (-5, 4.5)],
    )
    settings = {"room": room, "step": 1.0, "turn": 30, "beams": 180}
    settings |= {"actions": "slide" if name == "room" else "drive"}
    return gym.make("RangeRoom-v0", **NOISY | settings | overrides, continuous=name == "steering")


class KnownMap(NamedTuple):
    name: str
    motions: Motions
    step: float
    experience: subjmap.Experience
    fitted: subjmap.SubjectiveMap

    def states(self, poses):
        poses = np.atleast_2d(poses)
        return self.motions.compose_states(poses[:, :2] / self.step, poses[:, 2], 0 * poses[:, 2])

    def errors(self, states, poses):
        return np.linalg.norm((states - self.states(poses))[:, :2], axis=1)

    def fresh(self, steps, **overrides):
        return subjmap.collect(make_env(self.name, **overrides), steps, seed=99)

    def embed(self, features, transitions, dims):
        order = list(transitions.action_set.labels or range(3))
        turns = None if self.motions.turns is None else self.motions.turns[order]
        return subjmap.Embedded(
            states=self.states(self.experience.infos["pose"]),
            motions=Motions(self.motions.shifts[order], turns, heading_radius=2.5),
            blocked=self.experience.infos["blocked"][1:].astype(float),
        )


@cache
def get_known_map(name):
    env = make_env(name)
    motions = {"driving": DRIVING, "steering": STEERING}.get(name, SLIDING)
    experience = subjmap.collect(env, STEPS.get(name, 4000), seed=0)
    known = KnownMap(name, motions, env.unwrapped.step_length, experience, None)
    stages = {"action_model": "rigid", "density": "interpolated", "planner": "astar"}
    return known._replace(fitted=subjmap.SubjectiveMap(embedding=known, **stages).fit(experience))
