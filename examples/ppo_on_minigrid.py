"""Map a MiniGrid layout from egocentric observations, then train PPO on the map and on them."""

import argparse

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FlattenObservation, TransformAction
from minigrid.wrappers import ImgObsWrapper, ReseedWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import subjmap

WORLD, LAYOUT = "minigrid:MiniGrid-SimpleCrossingS11N5-v0", 1
ACTIONS = [0, 1, 2]  # left, right, forward


def make_fixed_layout_env() -> gym.Env:
    env = ImgObsWrapper(ReseedWrapper(gym.make(WORLD), seeds=[LAYOUT]))
    return TransformAction(env, ACTIONS.__getitem__, gym.spaces.Discrete(len(ACTIONS)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train too briefly to learn")
options = parser.parse_args()
mapping_steps, training_steps = (2000, 500) if options.quick else (20_000, 40_000)

experience = subjmap.collect(
    gym.make(WORLD), mapping_steps, seed=0, key="image", actions=ACTIONS, reset_seed=LAYOUT
)
fitted = subjmap.SubjectiveMap().fit(experience)
print(fitted.summary())

inputs = {
    "subjective state": lambda: subjmap.SubjectiveState(make_fixed_layout_env(), fitted),
    "raw observation": lambda: FlattenObservation(make_fixed_layout_env()),
}
for name, make_env in inputs.items():
    envs = make_vec_env(make_env, n_envs=8)
    model = PPO("MlpPolicy", envs, n_steps=64, n_epochs=4, learning_rate=1e-3, seed=0)
    latest = list(model.learn(training_steps).ep_info_buffer)[-20:]
    reward = np.mean([episode["r"] for episode in latest] or [0])
    print(f"{name}: mean reward {reward:.2f} over the last {len(latest)} episodes")
