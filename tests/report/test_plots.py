import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure

import subjmap
from subjmap import plots
from subjmap.geometry.projection import Projection
from tests.support.worlds import SCRIPTED


@pytest.fixture
def ax():
    return Figure().subplots()


def scripted(script):
    return subjmap.collect(gym.make("ImageBot-v0", **SCRIPTED), script=script, seed=0)


def test_no_line_joins_two_episodes(ax):
    experience = subjmap.Experience.concatenate([scripted("F3"), scripted("L2")])
    fitted = subjmap.SubjectiveMap(embedding="pca", dims=2).fit(experience)
    assert fitted.plot(ax) is ax
    expected = fitted.states[[[0, 1], [1, 2], [2, 3], [4, 5], [5, 6]]]
    np.testing.assert_allclose(ax.collections[0].get_segments(), expected)


@pytest.mark.parametrize("dims", [1, 2])
def test_a_belief_and_a_plan_lie_over_the_map(ax, dims):
    experience = scripted("F6 L4 R4 B6")
    fitted = subjmap.SubjectiveMap(dims=dims).fit(experience)
    belief = fitted.localizer(seed=0).reset(experience.observations[3])
    plan = fitted.plan(fitted.states[0], fitted.states[3])
    plots.plot_plan(plan, plots.plot_belief(belief, fitted.plot(ax)))
    lines = {line.get_label(): line.get_xdata() for line in ax.lines}
    assert lines["belief"][0] == belief.state[0]
    np.testing.assert_array_equal(lines["plan"], plan.states[:, 0])
    bars = plots.plot_spectrum(fitted, Figure().subplots()).patches
    assert sum(bar.get_height() for bar in bars[:2]) > 0.9


def test_an_appearance_map_shows_its_walls(ax):
    angles = np.linspace(-1, 1, 40)
    poses = np.column_stack([np.linspace(0, 1, 20), np.zeros((20, 2))])
    log = subjmap.ScanLog((3 - poses[:, :1]) / np.cos(angles), angles, poses, max_range=10)
    walls, drawn = subjmap.AppearanceMap().fit(log).plot(ax).lines
    np.testing.assert_allclose(walls.get_xdata(), 3, atol=1e-3)
    np.testing.assert_allclose(drawn.get_xydata(), poses[:, :2])


def test_angle_with_momentum_is_a_phase_portrait_in_degrees():
    angles, radius = np.radians([170, -170]), 3.0
    states = radius * np.column_stack([np.cos(angles), np.sin(angles), np.radians([20, 20])])
    projection = Projection(subjmap.StateSpace(0, (radius,), velocity_count=1))
    points = projection.project(states)
    np.testing.assert_allclose(points, [[170, 20], [-170, 20]])
    assert projection.axes[1].label == "velocity of angle (degrees per step)"
    assert projection.find_seam_crossings(points[:1], points[1:]).all()


def test_calibrated_map_draws_its_walls_in_world_units(ax):
    env = gym.make("ImageBot-v0", actions="slide", arena=6, view=16, task="explore")
    experience = subjmap.collect(env, 600, seed=0)
    positions = experience.infos["pose"][:, :2]
    fitted = subjmap.SubjectiveMap(embedding="are-graph", validate=False).fit(experience)
    fitted.calibrate_frame(np.arange(0, 600, 50), positions[:600:50]).plot(ax)
    walls = next(line.get_xydata() for line in ax.lines if line.get_label() == "walls")
    assert "world units" in ax.get_xlabel()
    assert len(walls) > 15
    step = env.unwrapped.step_length
    np.testing.assert_allclose(np.abs(walls).max(axis=1), positions.max() + step / 2, atol=step / 4)
