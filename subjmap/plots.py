"""Draw maps, beliefs and plans. Each function takes or makes a matplotlib axis, and returns it."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap.components.fitted_map import FittedAppearanceMap, FittedSubjectiveMap
from subjmap.components.pipeline import Pipeline, Plan
from subjmap.evaluation.boundaries import find_boundaries
from subjmap.geometry.projection import TIME_AXIS, Projection
from subjmap.geometry.state_space import StateSpace
from subjmap.localization.belief import Belief

MAX_SEGMENTS = 20_000
MAX_WALL_POINTS = 200_000
EIGENVALUE_COUNT = 12
HIGHLIGHT = "crimson"

# A belief or a plan is drawn in the coordinates of the map that its axis shows.
_projections: WeakKeyDictionary[Any, Projection] = WeakKeyDictionary()


def plot_map(fitted: FittedSubjectiveMap, ax: Any = None) -> Any:
    """The trajectory, from dark to light in time, with any walls and unexplored frontiers."""
    from matplotlib.collections import LineCollection

    pipeline, ax = fitted.pipeline, _resolve_axis(ax)
    _projections[ax] = projection = Projection(pipeline.state_space, pipeline.calibration)
    points = projection.project(pipeline.states)
    rows = pipeline.transitions.source[select_segments(pipeline, projection, points)]
    segments = list(np.stack([points[rows], points[rows + 1]], axis=1))
    width = 1.5 if len(rows) < 2000 else 0.6
    ax.add_collection(LineCollection(segments, array=rows, cmap="viridis", linewidths=width))
    ax.plot(*points[0], "o", color="black", markerfacecolor="white", label="start")
    if projection.is_planar:
        walls, frontiers = map(projection.project, find_boundaries(pipeline))
        ax.plot(*walls.T, "s", color="0.25", markersize=2, label="walls")
        ax.plot(*frontiers.T, ".", color="darkorange", markersize=2, label="frontiers")
    ax.autoscale_view()
    ax.set(xlabel=projection.axes[0].label, ylabel=projection.axes[1].label)
    if projection.has_equal_units:
        ax.set(aspect="equal", adjustable="datalim")
    return ax


def select_segments(pipeline: Pipeline, projection: Projection, points: Array) -> Array:
    """Return a sample of the transitions that are motion, and continuous between ``points``."""
    source, breaks = pipeline.transitions.source, pipeline.embedded.breaks
    is_drawn = ~projection.find_seam_crossings(points[source], points[source + 1])
    if breaks is not None:
        is_drawn[breaks] = False
    return subsample(np.flatnonzero(is_drawn), MAX_SEGMENTS)


def plot_spectrum(fitted: FittedSubjectiveMap, ax: Any = None) -> Any:
    """The leading eigenvalues' fractions, with those of the kept dimensions in colour."""
    spectrum = fitted.pipeline.embedded.spectrum
    if spectrum is None:
        raise ValueError(f"the embedding {fitted.stage_names['embedding']!r} has no spectrum")
    ax, fractions = _resolve_axis(ax), spectrum[:EIGENVALUE_COUNT] / spectrum.sum()
    ranks = np.arange(len(fractions)) + 1
    ax.bar(
        ranks, fractions, color=np.where(ranks <= fitted.pipeline.states.shape[1], "C0", "silver")
    )
    ax.set(xlabel="dimension", ylabel="fraction of variance", xticks=ranks)
    return ax


def plot_belief(belief: Belief, ax: Any = None) -> Any:
    """The particles and the likeliest state, over a map that is already drawn."""
    ax = _resolve_axis(ax)
    projection = _get_projection(ax, len(belief.state))
    particles, state = (
        projection.project(belief.particles),
        projection.project(belief.state[None])[0],
    )
    if projection.axes[1] == TIME_AXIS:
        ax.axvline(state[0], color=HIGHLIGHT, label="belief")
        return ax
    sizes = 1 + 30 * belief.weights / belief.weights.max()
    ax.scatter(*particles.T, s=sizes, color=HIGHLIGHT, alpha=0.4, lw=0, zorder=3)
    ax.plot(*state, "+", color="black", markersize=12, label="belief", zorder=4)
    return ax


def plot_plan(plan: Plan, ax: Any = None) -> Any:
    """The states that a plan expects, over a map that is already drawn."""
    ax = _resolve_axis(ax)
    projection = _get_projection(ax, plan.states.shape[1])
    points = projection.project(plan.states)
    seams = np.flatnonzero(projection.find_seam_crossings(points[:-1], points[1:]))
    line = np.insert(points, seams + 1, np.nan, axis=0)
    ax.plot(*line.T, ".-", color=HIGHLIGHT, label="plan", zorder=3)
    ax.plot(*points[-1], "*", color=HIGHLIGHT, markersize=14, zorder=3)
    return ax


def plot_appearance(fitted: FittedAppearanceMap, ax: Any = None) -> Any:
    """The training poses, among the walls that their scans met."""
    ax = _resolve_axis(ax)
    ax.plot(
        *compute_wall_points(fitted, MAX_WALL_POINTS).T,
        ".",
        color="0.3",
        ms=1,
        mew=0,
        rasterized=True,
    )
    ax.plot(*fitted.poses[:, :2].T, ".", color="C0", markersize=3, label="training poses")
    ax.set(xlabel="x", ylabel="y", aspect="equal", adjustable="datalim")
    return ax


def _get_projection(ax: Any, dims: int) -> Projection:
    return _projections.get(ax) or Projection(StateSpace(dims))


def subsample(values: Array, max_count: int) -> Array:
    return values[sample_evenly(len(values), max_count)]


def compute_wall_points(fitted: FittedAppearanceMap, max_count: int) -> Array:
    """(n, 2) Some ends of the training beams; none if the map has no beam geometry."""
    if fitted.log is None:
        return np.empty((0, 2))
    points = fitted.log.endpoints().reshape(-1, 2)
    return subsample(points[np.isfinite(points[:, 0])], max_count)


def _resolve_axis(ax: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]
