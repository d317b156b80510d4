"""Map a room, then drive from an unknown start to where a scan was taken. Saves agent_loop.gif."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import PillowWriter

import subjmap
from subjmap.plots import plot_belief, plot_plan

env = gym.make(
    "RangeRoom-v0",
    actions="drive",
    step=1 / 6,
    action_noise=0.1,
    sensor_noise=0.01,
    task="explore",
    render_mode="rgb_array",
)
fitted = subjmap.SubjectiveMap().fit(subjmap.collect(env, steps=8000, seed=0))

goal_scan, _ = env.reset(seed=1, options={"pose": (0.7, 0.75, 0.0)})
navigator = fitted.navigator(goal_observation=goal_scan, seed=0)
figure = plt.figure(figsize=(10, 3.6), layout="constrained")
world, scan, belief = (figure.add_subplot(1, 3, index, polar=index == 2) for index in (1, 2, 3))


def draw_frame(observation):
    for ax in (world, scan, belief):
        ax.clear()
    world.imshow(env.render())
    world.set_title("The world, which the agent never sees")
    scan.fill(np.linspace(0, 2 * np.pi, len(observation), endpoint=False), observation)
    scan.set(title="Its scan", rmax=2.5, xticks=[], yticks=[], theta_offset=np.pi / 2)
    belief.plot(*fitted.states[::2, :2].T, ".", color="0.8", markersize=2)
    plot_belief(navigator.belief, belief)
    plot_plan(navigator.plan, belief)
    belief.set(title=f"Its map, particles and plan: {navigator.status}", aspect="equal")
    world.axis("off")
    belief.axis("off")


observation, _ = env.reset(options={"pose": (-0.8, -0.7, 2.0)})
movie = PillowWriter(fps=4)
with movie.saving(figure, "agent_loop.gif", dpi=80):
    while True:
        action = navigator.act(observation)
        draw_frame(observation)
        movie.grab_frame()
        if action is None:
            break
        observation, reward, terminated, truncated, info = env.step(action)
print(f"{navigator.status} at {info['pose'].round(2)}; the animation is in agent_loop.gif")
