"""The demonstration's figure: each true path beside the maps that were learned from it."""

from os import PathLike
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from scipy.linalg import orthogonal_procrustes

from subjmap.arrays import Array
from subjmap.evaluation.metrics import score
from subjmap.experiments.pendulum_demo import SwingUp, render_pendulum
from subjmap.plots import HIGHLIGHT
from subjmap.subjective_map import SubjectiveMap

TITLES = {"pca": "PCA", "sde": "SDE", "are": "ARE", "are-graph": "ARE as a pose graph"}
CORNER_COLOURS = np.array([[(40, 70, 200), (0, 190, 170)], [(200, 40, 150), (255, 190, 0)]]) / 255
MARGIN_RATIO = 1.2


class Run(NamedTuple):
    """True positions in steps, the maps of them by name, and a route through the last map."""

    env: gymnasium.Env[Any, Any]
    truth: Array
    maps: dict[str, SubjectiveMap]
    route: Array


def draw_demo(short: Run, long: Run, swing_up: SwingUp, path: str | PathLike[str]) -> None:
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    figure = Figure(figsize=(11, 9.6), layout=ConstrainedLayoutEngine(h_pad=0.07, hspace=0))
    headings = (
        f"{len(short.truth) - 1} scripted steps, mapped from images and action labels alone",
        f"{len(long.truth) - 1:,} noisy steps between walls. Colour shows the true position",
        f"A pendulum, mapped from {len(swing_up.recorded_angles):,} images of random torques",
    )
    parts: Any = figure.subfigures(3, height_ratios=(1, 1, 0.85))
    for part, heading in zip(parts, headings, strict=True):
        part.suptitle(heading, x=0.005, ha="left", fontsize=13, fontweight="bold")
    rows = [part.subplots(1, 4) for part in parts[:2]]
    _draw_run(rows[0], short)
    _draw_run(rows[1], long)
    _draw_swing_up(parts[2].subplots(1, 3, width_ratios=(0.8, 1.6, 1.6)), swing_up)

    route = _align_orientation(short, "are", short.route)
    _draw_route(rows[0][3], route, "planned short cut")
    last = rows[1][3]
    _draw_path(last, _align_orientation(long, "are-graph"), np.full((len(long.truth), 3), 0.82))
    _draw_route(last, _align_orientation(long, "are-graph", long.route), "estimated position")
    last.set_title("From an unknown start to a goal", fontsize=11)
    figure.savefig(path, dpi=100)


def _draw_run(axes: Any, run: Run) -> None:
    colours = _compute_colours(run.truth)
    half_extent = run.env.get_wrapper_attr("camera").half_extent / run.env.get_wrapper_attr(
        "step_length"
    )
    photograph = run.env.get_wrapper_attr("camera").photograph
    axes[0].imshow(
        photograph, cmap="gray", extent=(-half_extent, half_extent) * 2, vmin=-200, vmax=190
    )
    _draw_path(axes[0], run.truth, colours)
    axes[0].set_title("True path", fontsize=11)
    for ax, (name, fitted) in zip(axes[1:], run.maps.items(), strict=False):
        _draw_path(ax, _align_orientation(run, name), colours)
        ax.set_title(f"{TITLES[name]}: R² {score(fitted.states, run.truth).r2:.2f}", fontsize=11)


def _draw_swing_up(axes: Any, swing_up: SwingUp) -> None:
    axes[0].imshow(render_pendulum(0), cmap="gray")
    axes[0].set(xticks=[], yticks=[])
    space = swing_up.fitted.state_space
    recorded, trial = (
        (np.degrees(space.compute_angles(states)[:, 0]), states[:, -1])
        for states in (swing_up.fitted.states, swing_up.states)
    )
    axes[1].plot(*recorded, ".", color="0.82", markersize=2)
    axes[1].plot(*trial, ".", color=HIGHLIGHT, markersize=4)
    axes[1].set(xlabel="learned angle (degrees)", ylabel="learned velocity", yticks=[])
    axes[2].plot(np.degrees(np.abs(swing_up.angles)), color=HIGHLIGHT)
    axes[2].set(xlabel="step", ylabel="true degrees from upright", yticks=[0, 90, 180])
    titles = ("Goal image", "The map, and the trial on it", "Swing up and balance")
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, fontsize=11)
        ax.spines[:].set_color("0.8")


def _align_orientation(run: Run, name: str, others: Array | None = None) -> Array:
    """Return a map's states, or ``others``, rotated or reflected onto the truth, unscaled."""
    states = run.maps[name].states
    centre = states.mean(axis=0)
    rotation, _ = orthogonal_procrustes(
        (states - centre)[:, :2], run.truth - run.truth.mean(axis=0)
    )
    return ((states if others is None else others) - centre)[:, :2] @ rotation


def _compute_colours(positions: Array) -> Array:
    x, y = ((positions - positions.min(axis=0)) / np.ptp(positions, axis=0)).T
    return np.einsum("in,jn,ijc->nc", [1 - x, x], [1 - y, y], CORNER_COLOURS).clip(0, 1)


def _draw_path(ax: Any, points: Array, colours: Array) -> None:
    from matplotlib.collections import LineCollection

    is_short = len(points) < 200
    segments = list(np.stack([points[:-1], points[1:]], axis=1))
    ax.add_collection(
        LineCollection(segments, colors=colours[1:], linewidths=2 if is_short else 0.6)
    )
    if is_short:
        ax.scatter(*points.T, c=colours, s=26, linewidths=0, zorder=2)
    x, y = (points.min(axis=0) + points.max(axis=0)) / 2
    half = MARGIN_RATIO * np.ptp(points, axis=0).max() / 2
    ax.set(xlim=(x - half, x + half), ylim=(y - half, y + half), xticks=[], yticks=[], aspect=1)
    ax.spines[:].set_color("0.8")


def _draw_route(ax: Any, points: Array, label: str) -> None:
    ax.plot(*points.T, ".-", color=HIGHLIGHT, label=label, zorder=3)
    ax.plot(*points[-1], "*", color=HIGHLIGHT, markersize=15, zorder=3)
    ax.legend(loc="lower right", frameon=False, fontsize=9, borderpad=0.1, borderaxespad=0.2)
