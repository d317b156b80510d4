"""Worlds of which a recording covers only part, and observations from outside any map."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import sklearn.datasets

from subjmap_envs.camera import load_photograph


class LeftHalf(gym.Wrapper):
    """Keeps a robot at x < 0, by a barrier that its sensor does not show."""

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options)
        while info["pose"][0] >= 0:
            observation, info = self.env.reset()
        self.pose = info["pose"]
        return observation, info

    def step(self, action):
        observation, *result, info = self.env.step(action)
        if info["pose"][0] >= 0:
            observation, info = self.env.reset(options={"pose": self.pose})
            info["blocked"] = True
        self.pose = info["pose"]
        return observation, *result, info


def load_sky_photograph() -> np.ndarray:
    """scikit-learn's "china.jpg", by danielbuechele, CC BY 2.0. Its sky is almost saturated."""
    return np.asarray(load_photograph(Path(sklearn.datasets.__file__).parent / "images/china.jpg"))


def create_synthetic_observations(example: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return ``count`` noise frames, then ``count`` blank ones, shaped like ``example``."""
    rng, maximum = np.random.default_rng(seed), 255 if example.dtype == np.uint8 else example.max()
    noise = rng.uniform(0, maximum, (count, *example.shape))
    blanks = [np.full(example.shape, level) for level in np.linspace(0, maximum, count)]
    return np.concatenate([noise, blanks]).astype(example.dtype)
