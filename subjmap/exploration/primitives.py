"""A finite set of action primitives for any action space."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from subjmap.collection.explorer import validate_actions
from subjmap.data.action_spaces import (
    Space,
    count_members,
    flatten_action,
    is_flattenable,
    unflatten_action,
)
from subjmap.data.actions import MAX_LABELS
from subjmap.exploration.clustering import select_farthest_points

SAMPLE_COUNT = 4096
SAMPLES_PER_PRIMITIVE = 200
MAX_SAMPLED_PRIMITIVES = 8


def build_primitives(
    space: Space, actions: Sequence[Any] | None, rng: np.random.Generator
) -> list[list[Any]]:
    """Return groups of similar actions.

    Each of ``actions``, or each member of a small finite space, is a group. A larger space gets
    groups around its extremes, so that the recording still holds a continuum of values.
    """
    if actions is not None:
        return [[action] for action in validate_actions(space, actions)]
    if not is_flattenable(space):
        raise ValueError(f"cannot enumerate the actions in {space}; list them as actions=")
    space = deepcopy(space)
    space.seed(int(rng.integers(2**32)))
    rows = np.unique([flatten_action(space, space.sample()) for _ in range(SAMPLE_COUNT)], axis=0)
    if count_members(space) <= MAX_LABELS:
        return [[unflatten_action(space, row)] for row in rows]
    points = (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), np.finfo(np.float32).tiny)
    first = int(np.linalg.norm(points, axis=1).argmax())
    count = min(2 ** points.shape[1], MAX_SAMPLED_PRIMITIVES)
    centres, _, _ = select_farthest_points(points, count, first)
    distances = np.linalg.norm(points - points[centres, None], axis=2)
    groups = np.argsort(distances, axis=1)[:, :SAMPLES_PER_PRIMITIVE]
    return [[unflatten_action(space, rows[index]) for index in group] for group in groups]
