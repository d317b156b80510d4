"""Reach a goal image in TwoRoom. Needs torch, loguru and stable-worldmodel (with --no-deps)."""

import importlib.util
import sys

import gymnasium as gym
import numpy as np
from PIL import Image

import subjmap

for name in ("stable_worldmodel", "stable_worldmodel.envs", "stable_worldmodel.envs.two_room"):
    # Each __init__ imports the package's training stack, so register the packages unexecuted.
    sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
importlib.import_module("stable_worldmodel.utils")
world = importlib.import_module("stable_worldmodel.envs.two_room.env").TwoRoomEnv()
env = gym.wrappers.TransformObservation(  # The native observation holds the true position.
    world,
    lambda _: np.array(Image.fromarray(world.render()).resize((64, 64), Image.Resampling.BOX)),
    gym.spaces.Box(0, 255, (64, 64, 3), np.uint8),
)
fitted = subjmap.SubjectiveMap().fit(subjmap.collect(env, 10_000, seed=0))
goal_image, _ = env.reset(options={"state": (190, 190)})
navigator = fitted.navigator(goal_observation=goal_image)
image, info = env.reset(options={"state": (30, 190)})  # in the other room
while (action := navigator.act(image)) is not None:
    image, *_, info = env.step(action)
print(f"{navigator.status} {np.linalg.norm(info['state'] - 190):.1f} px from the goal")
