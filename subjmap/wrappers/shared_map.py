"""One read-only map for many environments, and its states scaled for a neural network."""

from copy import copy
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from subjmap.arrays import Array
from subjmap.components.capabilities import CollisionModel, supports
from subjmap.readers.maps import load
from subjmap.subjective_map import SubjectiveMap
from subjmap.wrappers.geodesic import GeodesicGraph


class SharedMap:
    """A fitted map that Gymnasium's deep copies of wrapper arguments share instead of copying.

    Attributes:
        goal_columns: The columns that decide whether a goal is reached: the whole configuration,
            or for rigid motions the position alone, whatever the heading and zoom.
    """

    def __init__(self, fitted: object) -> None:
        if not isinstance(fitted, SubjectiveMap):
            raise ValueError(
                f"expected a fitted SubjectiveMap or the path of one, not {type(fitted).__name__}"
            )
        self.fitted = copy(fitted)  # A later refit must not move the coordinates under a policy.
        self.state_space = space = fitted.state_space
        is_rigid = fitted.embedded.motions is not None
        self.goal_columns = space.location_columns if is_rigid else space.configuration_columns
        self._offset, self._scale = fitted.pipeline.scaling
        # A map that has grown keeps its scale, so its new positions lie beyond [-1, 1].
        self.bounds = np.ones(space.dims, np.float32)
        extents = np.abs((fitted.states - self._offset) / self._scale).max(axis=0)
        self.bounds[space.position_columns] = np.maximum(extents[space.position_columns], 1)

    @classmethod
    def from_source(cls, source: SubjectiveMap | SharedMap | str | PathLike[str]) -> SharedMap:
        """Wrap a map, or read a file unless this process already holds its current version."""
        if isinstance(source, SharedMap):
            return source
        if not isinstance(source, str | PathLike):
            return cls(source)
        path = Path(source).resolve()
        status = path.stat()
        version = path, status.st_ino, status.st_mtime_ns, status.st_size
        return _loaded.get(version) or _loaded.setdefault(version, cls(load(path)))

    def normalise_state(self, state: Array) -> Array:
        """Return a state as float32 within ``bounds``, which are 1 unless the map has grown."""
        scaled = (state - self._offset) / self._scale
        return np.minimum(np.maximum(scaled, -self.bounds), self.bounds).astype(np.float32)

    def convert_to_steps(self, normalised: Any) -> Array:
        """Return the goal columns of normalised states or configurations, in steps."""
        columns = self.goal_columns
        scale = self._scale[columns] / self.state_space.step_length
        return np.asarray(normalised)[..., columns] * scale

    @cached_property
    def geodesic_graph(self) -> GeodesicGraph:
        """Has the coordinates of ``convert_to_steps``."""
        pipeline = self.fitted.pipeline
        sources, breaks = pipeline.transitions.source, pipeline.embedded.breaks
        return GeodesicGraph(
            self.convert_to_steps(self.normalise_state(pipeline.states)),
            sources if breaks is None else np.delete(sources, breaks),
            self.state_space.is_discrete,
            self._compute_collision_odds
            if supports(pipeline.action_model, CollisionModel)
            else None,
        )

    def _compute_collision_odds(self, starts: Array, ends: Array) -> Array:
        states = np.tile(self.fitted.states[0], (2, len(starts), 1))
        offsets = np.array([starts, ends]) * self.state_space.step_length
        states[..., self.goal_columns] = self._offset[self.goal_columns] + offsets
        model: Any = self.fitted.pipeline.action_model
        return model.compute_collision_odds(*states)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


_loaded: WeakValueDictionary[tuple[Path, int, int, int], SharedMap] = WeakValueDictionary()
