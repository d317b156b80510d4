"""The fitted stages of a subjective map, as the localizer, navigator and wrapper use them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, as_numeric_array
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.components.extraction import extract_features
from subjmap.components.protocols import ActionModel, DensityModel, FeatureExtractor, Planner
from subjmap.data.actions import ActionSet
from subjmap.data.experience import select_entries
from subjmap.data.transitions import Transitions
from subjmap.geometry.calibration import Calibration
from subjmap.geometry.scaling import compute_scaling
from subjmap.geometry.state_space import StateSpace
from subjmap.serialization.schema import MATRIX, Field, saved_as


@dataclass(frozen=True, eq=False)
class Plan:
    """Actions to pass to ``env.step``, and the states expected before, between and after them."""

    actions: list[Any]
    states: Array

    def __len__(self) -> int:
        return len(self.actions)

    def __bool__(self) -> bool:
        return True  # An empty plan is a plan: the start is at the goal.


@saved_as(
    "pipeline",
    version_1_tag="Pipeline",
    extractor=object,
    action_model=object,
    density=object,
    planner=object,
    embedded=Embedded,
    transitions=Transitions,
    features=MATRIX,
    observation_shape=tuple,
    calibration=Field(Calibration | None, default=None),
    original_scaling=Field(np.ndarray | None, 2, default=None),
)
@dataclass(frozen=True, eq=False)
class Pipeline:
    """Everything that a fit learned. Nothing changes it afterwards, so it can be shared."""

    extractor: FeatureExtractor
    action_model: ActionModel
    density: DensityModel
    planner: Planner
    embedded: Embedded
    transitions: Transitions
    features: Array
    observation_shape: tuple[int, ...]
    calibration: Calibration | None = None
    original_scaling: Array | None = None

    @property
    def states(self) -> Array:
        return self.embedded.states

    @property
    def action_set(self) -> ActionSet:
        return self.transitions.action_set

    @property
    def observation_key(self) -> str | None:
        return self.transitions.observation_key

    @cached_property
    def state_space(self) -> StateSpace:
        return resolve_state_space(self.embedded, self.transitions)

    @cached_property
    def state_tree(self) -> KDTree:
        """Finds the recorded states near any state."""
        return KDTree(self.states, balanced_tree=False)

    @cached_property
    def scaling(self) -> Array:
        """(2, dims) The offset and scale of a policy's inputs, from before any extension."""
        if self.original_scaling is not None:
            return self.original_scaling
        return compute_scaling(self.states, self.state_space)

    def extract(self, observations: Any) -> Array:
        """The (N, q) features of N observations."""
        observations = select_entries(observations, self.observation_key)
        return extract_features(self.extractor, observations, self.observation_shape)

    def check_consistency(self) -> None:
        """Raise a ValueError if the parts, as read from a file, do not belong together."""
        row_counts = {len(self.states), len(self.features), self.transitions.rows}
        if len(row_counts) > 1:
            raise ValueError(f"states, features and actions imply {sorted(row_counts)} rows")
        if self.state_space.dims != self.states.shape[1]:
            raise ValueError(f"{self.state_space} does not have {self.states.shape[1]} columns")

    def as_state(self, state: Any, name: str = "state") -> Array:
        """Check one state that a user gave."""
        array = as_numeric_array(state, f"the {name}'s coordinates").astype(np.float64)
        if array.shape != self.states.shape[1:] or not np.isfinite(array).all():
            raise ValueError(
                f"the {name} must be {self.states.shape[1]} finite number(s), like a row of the "
                f"map's states, not {np.array2string(array, threshold=8)}"
            )
        return array

    def predict(self, state: Array, vector: Array) -> Array:
        return self.action_model.predict(state[None], vector)[0]

    def plan(self, start: Any, goal: Any) -> Plan:
        states = [self.as_state(start, "start")]
        vectors = self.planner.plan(states[0], self.as_state(goal, "goal"), self.action_model)
        for vector in vectors:
            states.append(self.predict(states[-1], vector))
        return Plan([self.action_set.decode(vector) for vector in vectors], np.array(states))
