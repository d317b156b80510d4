"""Find a map's walls and its unexplored frontiers, for display."""

from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap.components.capabilities import CollisionModel, supports
from subjmap.components.pipeline import Pipeline
from subjmap.geometry.grid import MAX_CELL_COUNT, group_by_cell

CELL_STEPS = 0.5
MIN_WALL_ODDS = 2.0
MIN_MOVE_STEPS = 0.5


class Boundaries(NamedTuple):
    """(n, dims) States in the middle of blocked moves, and just outside explored space."""

    walls: Array
    frontiers: Array


def find_boundaries(pipeline: Pipeline) -> Boundaries:
    """Try every action from all over the map. Both results are empty unless motions are rigid."""
    model, motions, space = pipeline.action_model, pipeline.embedded.motions, pipeline.state_space
    if motions is None or not supports(model, CollisionModel):
        return Boundaries(pipeline.states[:0], pipeline.states[:0])
    groups, _ = group_by_cell(pipeline.states, CELL_STEPS * space.step_length, MAX_CELL_COUNT)
    origins = pipeline.states[np.unique(groups, return_index=True)[1]]
    moves = motions.compute_moves(pipeline.action_set.choices)
    moves = moves[np.linalg.norm(moves[:, :-2], axis=1) > MIN_MOVE_STEPS]
    before = origins.repeat(len(moves), axis=0)
    if not len(before):
        return Boundaries(before, before)
    after = motions.apply_moves(before, np.tile(moves, (len(origins), 1)))
    is_wall = model.compute_collision_odds(before, after) > MIN_WALL_ODDS
    return Boundaries((before + after)[is_wall] / 2, after[~is_wall & ~model.is_known(after)])
