"""Choose what a report shows. Long runs are sampled, so the page stays small."""

from typing import Any, NamedTuple, Self

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap.components.capabilities import InvertibleExtractor, supports
from subjmap.components.fitted_map import FittedAppearanceMap, FittedSubjectiveMap
from subjmap.components.pipeline import Pipeline
from subjmap.data.experience import Experience
from subjmap.errors import NoMapError
from subjmap.evaluation.boundaries import find_boundaries
from subjmap.evaluation.metrics import align, score
from subjmap.evaluation.recordings import select_known_rows, was_fitted_to
from subjmap.geometry.projection import Axis, Projection
from subjmap.plots import MAX_SEGMENTS, compute_wall_points, select_segments, subsample
from subjmap.report.action_descriptions import NO_EFFECT
from subjmap.report.thumbnails import create_scan_thumbnails, create_thumbnails

MAX_THUMBNAILS = 500
MAX_WALL_POINTS = 40_000
MAX_LINKS = 2000
MAX_SCATTER_POINTS = 3000
EXAMPLE_REVISIT_COUNT = 6
GRID_SIZE = 4000  # Page coordinates are integers up to this.
LAYERS = ("moves", "codes", "revisits", "walls", "frontiers", "poses", "truth")


class Frame(NamedTuple):
    """The centre and the (2,) extents of the square that is drawn."""

    centre: Array
    spans: Array

    @classmethod
    def enclose(cls, points: Array, has_equal_units: bool = True) -> Self:
        spans = np.ptp(points, axis=0)
        spans = np.full(2, spans.max()) if has_equal_units else spans
        return cls((points.min(axis=0) + points.max(axis=0)) / 2, np.where(spans > 0, spans, 1.0))

    def to_grid(self, points: Array) -> Array:
        return np.rint(GRID_SIZE * ((points - self.centre) / self.spans + 0.5)).astype(int)

    def describe_axes(self, axes: list[Axis]) -> list[dict[str, Any]]:
        return [
            {"name": name, "unit": unit, "low": centre - span / 2, "span": span}
            for (name, unit), centre, span in zip(
                axes, self.centre.tolist(), self.spans.tolist(), strict=True
            )
        ]


def build_subjective_page(
    fitted: FittedSubjectiveMap, experience: Experience | None
) -> dict[str, Any]:
    pipeline = fitted.pipeline
    if experience is not None and not was_fitted_to(fitted, experience):
        raise ValueError(
            f"{experience} is not the one that this map of {len(pipeline.states):,} "
            "observations was fitted to; give the same rows of the same recording, or none"
        )
    transitions, facts, revisits = pipeline.transitions, fitted.facts(), pipeline.embedded.revisits
    projection = Projection(pipeline.state_space, pipeline.calibration)
    points = projection.project(pipeline.states)
    walls = frontiers = points[:0]
    if projection.is_planar:
        walls, frontiers = map(projection.project, find_boundaries(pipeline))
    frame = Frame.enclose(np.vstack([points, walls, frontiers]), projection.has_equal_units)
    grid = frame.to_grid(points)
    revisits = np.empty((0, 2), int) if revisits is None else revisits
    # Those far apart in time say most about the map.
    by_lag = revisits[np.argsort(np.ptp(revisits, axis=1), kind="stable")]
    examples = np.sort(subsample(by_lag[len(by_lag) // 2 :], EXAMPLE_REVISIT_COUNT), axis=1)
    rows = np.union1d(_sample_farthest_rows(grid), examples)
    thumbnails, source = _create_observation_thumbnails(fitted, experience, rows)
    segments = select_segments(pipeline, projection, points)
    starts, headings = (
        transitions.source[segments],
        projection.compute_headings(pipeline.states[rows]),
    )
    true_score, truth = _compare_with_truth(pipeline, experience, points)
    true_segments = np.hstack([truth[starts], truth[starts + 1]]).reshape(-1, 2, 2)
    true_segments = true_segments[
        np.isfinite(true_segments).all(axis=(1, 2)) & projection.is_planar
    ]
    return {
        "facts": facts,
        "thumbnail_source": source,
        "actions": _describe_actions(pipeline, facts, grid, projection.is_planar),
        "examples": [{"steps": pair, "samples": rows.searchsorted(pair)} for pair in examples],
        "score": true_score,
        "phase_portrait": _build_phase_portrait(pipeline, projection),
        "data": dict.fromkeys(LAYERS, ())
        | {
            "steps": len(points),
            "axes": frame.describe_axes(projection.axes),
            "samples": _list_samples(rows, grid[rows], headings, thumbnails),
            "moves": np.column_stack([grid[starts], grid[starts + 1], starts]).tolist(),
            "codes": []
            if transitions.action_set.continuous
            else transitions.codes[segments].tolist(),
            "revisits": grid[subsample(revisits, MAX_LINKS)].reshape(-1, 4).tolist(),
            "walls": frame.to_grid(subsample(walls, MAX_SCATTER_POINTS)).tolist(),
            "frontiers": frame.to_grid(subsample(frontiers, MAX_SCATTER_POINTS)).tolist(),
            "truth": frame.to_grid(true_segments).reshape(-1, 4).tolist(),
        },
    }


def build_appearance_page(fitted: FittedAppearanceMap) -> dict[str, Any]:
    points, log = fitted.poses[:, :2], fitted.log
    walls = compute_wall_points(fitted, MAX_WALL_POINTS)
    # A few outlying returns, as through a window, should not shrink the rest.
    bounds = np.percentile(walls, [0.2, 99.8], axis=0) if len(walls) else walls
    frame, rows = Frame.enclose(np.vstack([points, bounds])), _sample_farthest_rows(points)
    headings = fitted.poses[rows, 2] if fitted.poses.shape[1] == 3 else None
    drawn, thumbnails = sample_evenly(len(points), MAX_SEGMENTS), []
    if log is not None:
        scans = log[rows]
        ranges = np.where(scans.missing, np.nan, scans.ranges)
        thumbnails = create_scan_thumbnails(ranges, scans.angles)
    return {
        "facts": fitted.facts(),
        "thumbnail_source": "scans, seen from above" if thumbnails else None,
        "data": dict.fromkeys(LAYERS, ())
        | {
            "steps": len(points),
            "axes": frame.describe_axes([Axis(name, "the poses' unit") for name in "xy"]),
            "samples": _list_samples(rows, frame.to_grid(points[rows]), headings, thumbnails),
            "walls": frame.to_grid(walls).tolist(),
            "poses": np.column_stack([frame.to_grid(points[drawn]), drawn]).tolist(),
        },
    }


def build_refusal_page(error: NoMapError) -> dict[str, Any]:
    candidates = []
    for each in error.candidates:
        points = None
        if each.states is not None:
            points = np.column_stack([each.states, np.arange(len(each.states))])[:, :2]
            points = _build_scatter(points, has_equal_units=each.states.shape[1] > 1)
        candidates.append({"diagnostics": each, "points": points})
    return {"cause": str(error).partition("\n")[0], "candidates": candidates}


def _build_scatter(points: Array, has_equal_units: bool) -> list[list[int]]:
    grid = Frame.enclose(points, has_equal_units).to_grid(subsample(points, MAX_SCATTER_POINTS))
    return np.column_stack([grid[:, 0], GRID_SIZE - grid[:, 1]]).tolist()


def _build_phase_portrait(pipeline: Pipeline, projection: Projection) -> dict[str, Any] | None:
    """The first coordinate against its velocity, unless the main figure shows just that."""
    if pipeline.state_space.velocity_count < 2:
        return None
    columns = [0, -1 - pipeline.state_space.velocity_count]
    points = projection.compute_coordinates(pipeline.states)[:, columns]
    axes = Frame.enclose(points, False).describe_axes([projection.all_axes[c] for c in columns])
    return {"points": _build_scatter(points, has_equal_units=False), "axes": axes}


def _sample_farthest_rows(points: Array) -> Array:
    """Return rows that cover the map evenly: each is the farthest from those before it."""
    if len(points) <= MAX_THUMBNAILS:
        return np.arange(len(points))
    candidates = sample_evenly(len(points), MAX_SEGMENTS)
    positions = points[candidates] @ [1, 1j]
    chosen, distances = [0], np.full(len(positions), np.inf)
    while len(chosen) < MAX_THUMBNAILS:
        distances = np.minimum(distances, np.abs(positions - positions[chosen[-1]]))
        chosen.append(int(distances.argmax()))
    return np.unique(candidates[chosen])


def _create_observation_thumbnails(
    fitted: FittedSubjectiveMap, experience: Experience | None, rows: Array
) -> tuple[list[str], str | None]:
    pipeline = fitted.pipeline
    size = int(np.prod(pipeline.observation_shape))
    if experience is not None:
        return create_thumbnails(experience.observations.__getitem__, rows, size), "as recorded"
    if supports(pipeline.extractor, InvertibleExtractor):
        thumbnails = create_thumbnails(lambda at: fitted.expect(pipeline.states[at]), rows, size)
        return thumbnails, "reconstructed from the map"
    return [], None


def _list_samples(
    rows: Array, points: Array, headings: Array | None, thumbnails: list[str]
) -> list[dict[str, Any]]:
    return [
        {
            "step": int(row),
            "at": points[index].tolist(),
            "heading": None if headings is None else round(float(headings[index]), 2),
            "thumbnail": thumbnails[index] if thumbnails else None,
        }
        for index, row in enumerate(rows)
    ]


def _describe_actions(
    pipeline: Pipeline, facts: dict[str, Any], points: Array, is_planar: bool
) -> list[dict[str, Any]]:
    transitions, blocked = pipeline.transitions, pipeline.embedded.blocked
    codes = {str(label): code for code, label in enumerate(transitions.action_set.labels or ())}
    shifts = (points[transitions.target] - points[transitions.source]) @ [1, 1j]
    actions = []
    for name, effect in facts["actions"].items():
        action = {"name": name, "effect": effect, "code": codes.get(name)}
        if name in codes:
            taken = transitions.codes == codes[name]
            action["count"] = int(taken.sum())
            # Under turns, an action has no one direction on the map.
            if is_planar and abs(shifts[taken].sum()) > 0.9 * np.abs(shifts[taken]).sum():
                action["direction"] = round(np.angle(shifts[taken].sum(), deg=True))
            if blocked is not None and effect != NO_EFFECT:
                action["blocked"] = float(blocked[taken].mean())
        actions.append(action)
    return actions


def _compare_with_truth(
    pipeline: Pipeline, experience: Experience | None, points: Array
) -> tuple[Any, Array]:
    """Return the score, and the true positions aligned to ``points``; NaN where unknown."""
    poses = None if experience is None else experience.infos.get("pose")
    if poses is not None and poses.ndim == 2:
        states, positions = select_known_rows(pipeline.states, poses[:, :2])
        if len(positions) and np.isfinite(positions).all() and np.ptp(positions, axis=0).any():
            known_points = select_known_rows(points, poses[:, :2])[0]
            return score(states, positions), align(positions, known_points, poses[:, :2])
    return None, np.full(points.shape, np.nan)
