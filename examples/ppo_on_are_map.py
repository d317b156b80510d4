"""Map a small noise-free arena exactly with `are`, then train PPO to reach any goal in it."""

import sys

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import subjmap

ARENA = {"actions": "slide", "arena": 6}
training_steps = 1000 if "--quick" in sys.argv else 12_000

experience = subjmap.collect(gym.make("ImageBot-v0", task="explore", **ARENA), 1000, seed=0)
fitted = subjmap.SubjectiveMap(embedding="are").fit(experience)

envs = make_vec_env(
    "ImageBot-v0",
    n_envs=8,
    env_kwargs={"task": "moving-goal", "time_limit": 20, **ARENA},
    wrapper_class=subjmap.SubjectiveState,
    wrapper_kwargs={"fitted": fitted},
)
model = PPO("MultiInputPolicy", envs, n_steps=32, n_epochs=4, gamma=0.9, learning_rate=2e-3, seed=0)
model.learn(training_steps)
print(f"{np.mean(model.ep_success_buffer):.0%} of the latest episodes reached their goal")
