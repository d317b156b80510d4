"""Map a noisy arena, train PPO on the map, save both, and use them again in a new process."""

import argparse
import subprocess
import sys

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import subjmap

ARENA = {"actions": "slide", "arena": 16, "action_noise": 0.1, "sensor_noise": 0.01}


def make_env() -> gym.Env:
    env = gym.make("ImageBot-v0", task="moving-goal", **ARENA)
    return subjmap.SubjectiveState(env, "arena-map.npz")


def train_policy(steps: int) -> None:
    experience = subjmap.collect(gym.make("ImageBot-v0", task="explore", **ARENA), 3000, seed=0)
    subjmap.SubjectiveMap().fit(experience).save("arena-map.npz")
    envs = make_vec_env(make_env, n_envs=16)
    model = PPO(
        "MultiInputPolicy", envs, n_steps=32, n_epochs=4, gamma=0.9, learning_rate=1e-3, seed=0
    )
    # The policy knows only this map's coordinates, so the two files must be kept together.
    model.learn(steps).save("arena-policy.zip")


def replay_policy(episodes: int) -> None:
    model, env = PPO.load("arena-policy.zip"), make_env()
    successes = []
    for seed in range(episodes):
        state, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            state, _, terminated, truncated, _ = env.step(model.predict(state)[0])
        successes.append(terminated)
    print(f"the reloaded policy reached {np.mean(successes):.0%} of {episodes} goals")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train too briefly to learn")
parser.add_argument("--replay", action="store_true", help="use the saved map and policy")
options = parser.parse_args()
if options.replay:
    replay_policy(episodes=3 if options.quick else 100)
else:
    train_policy(steps=500 if options.quick else 25_000)
    subprocess.run([sys.executable, *sys.argv, "--replay"], check=True)
