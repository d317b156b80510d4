"""One pass over the experience: localize each segment, track it, and add it to the grid map."""

import math
from collections.abc import Sequence

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.lattice.beam_search import BeamSearch
from subjmap_plugins.embeddings.lattice.grid_map import UNASSIGNED, GridMap
from subjmap_plugins.embeddings.lattice.lattice import AXIS_CELL_COUNT

BATCH_ROWS = 64
SMOOTHING_LAG_ROWS = 128
"""The fixed lag with which the best trajectory is added to the grid map."""
MAX_LOCALIZATION_ROWS = 1500
SUBMAP_ROWS = (4, 16, 64)
CANDIDATE_COUNT = 14
OFF_MAP_ODDS = 1e-2
ACCEPTANCE_ODDS = (1e5, 1e2, 1.0)
"""Decreasing thresholds on a localization. Ambiguous segments are deferred while the map grows."""
RETRY_GROWTH_FACTOR = 1.1


def run_mapping_pass(
    grid_map: GridMap, anchored: Sequence[tuple[range, int]], unanchored: Sequence[range]
) -> Array:
    """Return every row's pose, given segments with and without a known first pose.

    The rows of segments that cannot be localized are ``UNASSIGNED``.
    """
    poses = np.full(len(grid_map.steps), UNASSIGNED)
    for rows, start in anchored:
        poses[rows] = _track_segment(grid_map, rows, start)
    localizations: dict[range, tuple[int, int, float]] = {}
    for min_odds in ACCEPTANCE_ODDS:
        size = 0
        while unanchored and len(grid_map.symbol_odds) > RETRY_GROWTH_FACTOR * size:
            size, deferred = len(grid_map.symbol_odds), []
            for rows in unanchored:
                if (
                    rows not in localizations
                    or len(grid_map.symbol_odds) > RETRY_GROWTH_FACTOR * localizations[rows][0]
                ):
                    localizations[rows] = (
                        len(grid_map.symbol_odds),
                        *_localize_segment(grid_map, rows),
                    )
                _, start, odds = localizations[rows]
                if odds >= min_odds:
                    poses[rows] = _track_segment(grid_map, rows, start)
                else:
                    deferred.append(rows)
            unanchored = deferred
    return poses


def _track_segment(grid_map: GridMap, rows: range, start: int) -> list[int]:
    beam = BeamSearch(grid_map, rows[0], {start: 1.0})
    recorded, previous = 0, UNASSIGNED
    for _ in rows[1:]:
        beam.advance()
        if beam.row == rows[0] + recorded + BATCH_ROWS + SMOOTHING_LAG_ROWS:
            batch = beam.get_best_path(BATCH_ROWS + SMOOTHING_LAG_ROWS + 1)[:BATCH_ROWS]
            grid_map.add_rows(rows[recorded : recorded + BATCH_ROWS], batch, previous)
            beam.prune_local_maps()
            recorded, previous = recorded + BATCH_ROWS, batch[-1]
    poses = beam.get_best_path(len(rows))
    grid_map.add_rows(rows[recorded:], poses[recorded:], previous)
    return poses


def _localize_segment(grid_map: GridMap, rows: range) -> tuple[int, float]:
    """Return a segment's most probable first pose, and its odds against the runner-up."""
    off_map_pose = grid_map.lattice.origin + grid_map.lattice.headings * (AXIS_CELL_COUNT // 4)
    uniform_prior = 1 / len(grid_map.symbol_odds)
    pose_priors = dict.fromkeys(_propose_start_poses(grid_map, rows, off_map_pose), uniform_prior)
    if grid_map.steps[rows[0]].action < 0:  # Episodes often have the same start pose.
        common_starts = grid_map.starts.most_common(CANDIDATE_COUNT)
        pose_priors |= {
            pose: count / grid_map.starts.total() + uniform_prior for pose, count in common_starts
        }
    beam = BeamSearch(grid_map, rows[0], pose_priors | {off_map_pose: OFF_MAP_ODDS})
    while True:
        weight, _, start, _, _ = beam.hypotheses[0]
        competing_weight = next((each[0] for each in beam.hypotheses if each[2] != start), 0)
        if not competing_weight or beam.row == rows[:MAX_LOCALIZATION_ROWS][-1]:
            break
        beam.advance()
    return (
        start,
        0 if start == off_map_pose else weight / competing_weight if competing_weight else math.inf,
    )


def _propose_start_poses(grid_map: GridMap, rows: range, off_map_pose: int) -> list[int]:
    """Build a submap of the first rows, and let its symbols vote on its pose in the grid map."""
    rows = rows[: SUBMAP_ROWS[-1]]
    beam = BeamSearch(grid_map, rows[0], {off_map_pose: 1.0})
    for _ in rows[1:]:
        beam.advance()
    submap, first_steps = np.unique(beam.get_best_path(len(rows)), return_index=True)
    matches = [
        grid_map.poses_by_symbol.get(grid_map.steps[rows[step]].symbol, []) for step in first_steps
    ]
    counts = np.array([len(each) for each in matches])
    targets = np.array([pose for each in matches for pose in each], dtype=np.int64)
    starts = grid_map.lattice.transform_poses(
        np.array([off_map_pose]), submap.repeat(counts), targets
    )
    starts, votes = np.unique(starts, return_inverse=True)
    information = np.log1p(len(grid_map.symbol_odds) / counts.repeat(counts))
    found = []
    for length in SUBMAP_ROWS:
        support = np.bincount(votes, information * (first_steps < length).repeat(counts))
        found += starts[np.argsort(-support, kind="stable")[:CANDIDATE_COUNT]].tolist()
    return found
