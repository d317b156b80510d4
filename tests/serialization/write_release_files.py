"""Save a small map with each saved type, and its answers, for the current format version.

Run it once for each new version, from the checkout:
``python -m tests.serialization.write_release_files``.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
from sklearn.decomposition import PCA

import subjmap
from subjmap.serialization.codec import FORMAT_VERSION
from subjmap_envs.shapes import ROOMS
from tests.support.grid_worlds import symbol_room

OUTPUT_DIRECTORY = Path(__file__).with_name(f"version-{FORMAT_VERSION}")
ROW_COUNT = 25


def record_room(steps, **settings):
    settings = {"beams": 12, "step": 0.25, "action_noise": 0.05, "task": "explore"} | settings
    return subjmap.collect(gym.make("RangeRoom-v0", **settings), steps, seed=0)


def iterate_subjective_cases():
    bot = gym.make("ImageBot-v0", view=16, arena=48, task="explore")
    yield "exact", subjmap.collect(bot, script="F10 L5 R5 B5 L5 F5 B10", seed=0), "are", None
    yield "sliding", record_room(500), "are-graph", PCA(8)
    yield "driving", record_room(1500, actions="drive", turn=45, beams=24), "are-graph", None
    yield "lattice", symbol_room(0)[:3000], "are-symbolic", None
    yield "encoder", record_room(1000, continuous=True), "are-encoder", None
    yield "momentum", subjmap.collect(gym.make("Pendulum-v1"), 1500, seed=0), "are-encoder", None
    lake = gym.make("FrozenLake-v1", is_slippery=False, desc=["SFFF", "FFFF", "FFFH"])
    yield "discrete", subjmap.collect(lake, 600, seed=0), "are-encoder", None


def save_case(name, fitted, observations, actions, **answers):
    fitted.save(OUTPUT_DIRECTORY / f"{name}.map.npz")
    experience = subjmap.Experience(observations, actions, infos=answers)
    experience.save(OUTPUT_DIRECTORY / f"{name}.run.npz")


def main():
    OUTPUT_DIRECTORY.mkdir()
    for name, experience, embedding, features in iterate_subjective_cases():
        fitted = subjmap.SubjectiveMap(embedding=embedding, features=features, validate=False)
        fitted.fit(experience)
        if name == "sliding":
            fitted.calibrate_frame(np.arange(0, 500, 50), experience.infos["pose"][:500:50, :2])
        run = experience.episodes()[0][:ROW_COUNT]
        answers = {"answer": fitted.transform(run), "state": fitted.states[: len(run)]}
        save_case(name, fitted, run.observations, run.actions, **answers)

    room, angles = ROOMS["office"], np.radians(np.arange(0, 360, 20))
    positions = np.random.default_rng(0).uniform(-1, 1, (150, 2))
    positions = positions[room.is_free(positions)]
    scans = room.cast(positions, angles)
    log = subjmap.ScanLog(scans, angles, positions, max_range=3)
    for density, training in (("rbf", scans), ("matern", scans), ("scan-field", log)):
        fitted = subjmap.AppearanceMap(density=density).fit(training[5:], positions[5:])
        save_case(density, fitted, scans[:5], [0] * 4, answer=fitted.locate(scans[:5]))


if __name__ == "__main__":
    main()
