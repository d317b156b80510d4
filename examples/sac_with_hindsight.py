"""Map a room by continuous actions, then train SAC with hindsight replay to reach any goal."""

import sys

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC, HerReplayBuffer

import subjmap

ROOM = {"continuous": True, "step": 0.2, "action_noise": 0.1}
training_steps = 300 if "--quick" in sys.argv else 6000

experience = subjmap.collect(gym.make("RangeRoom-v0", task="explore", **ROOM), 4000, seed=0)
fitted = subjmap.SubjectiveMap().fit(experience)

env = subjmap.SubjectiveState(gym.make("RangeRoom-v0", task="moving-goal", **ROOM), fitted)
model = SAC(
    "MultiInputPolicy",
    env,
    replay_buffer_class=HerReplayBuffer,
    buffer_size=training_steps,
    learning_starts=200,
    learning_rate=2e-3,
    gamma=0.9,
    batch_size=128,
    policy_kwargs={"net_arch": [64, 64]},
    seed=0,
)
model.learn(training_steps)
print(f"{np.mean(model.ep_success_buffer):.0%} of the latest episodes reached their goal")
