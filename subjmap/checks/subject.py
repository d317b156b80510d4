"""A component under test, and the assertions that rules share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.checks.sample import ExactMotions, Sample
from subjmap.components.capabilities import TransitionConsumer, supports
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.components.resolver import StageResolver
from subjmap.data.transitions import Transitions
from subjmap.errors import PluginError
from subjmap.fitting.stages import fit_density

PROBE_COUNT = 20


@dataclass
class ComponentUnderTest:
    """A component under test, and how each kind is fitted and used."""

    kind: str
    make: Callable[[], Any]
    sample: Sample

    @property
    def transitions(self) -> Transitions:
        return self.sample.experience.transitions

    @property
    def embedded(self) -> Embedded:
        embedded = self.sample.embedded
        return replace(embedded, state_space=resolve_state_space(embedded, self.transitions))

    @property
    def states(self) -> Array:
        return self.sample.embedded.states

    @property
    def model(self) -> ExactMotions:
        return ExactMotions().fit(self.sample.embedded, self.transitions)

    def create(self) -> Any:
        return StageResolver({self.kind: self.make()}, ())[self.kind]

    def create_fitted(self) -> Any:
        component, sample = self.create(), self.sample
        match self.kind:
            case "features":
                if supports(component, TransitionConsumer):
                    component.use_transitions(self.transitions)
                component.fit(sample.experience.observations)
            case "action_model":
                component.fit(self.embedded, self.transitions)
            case "density":
                fit_density(component, self.embedded, sample.features, self.transitions)
            case "planner":
                component.fit(self.embedded, self.transitions, self.model)
        return component

    def compute_result(self, component: Any) -> Any:
        """The result of a typical use."""
        states, features = self.states, self.sample.features
        match self.kind:
            case "features":
                return component.transform(self.sample.experience.observations)
            case "embedding":
                return component.embed(features, self.transitions, None).states
            case "action_model":
                return component.sample(states, self.transitions.vectors[0], create_rng())
            case "density":
                return component.log_likelihood(features[0], states)
        return component.plan(states[0], self.farthest_state, self.model)

    @property
    def farthest_state(self) -> Array:
        return self.states[np.argmax(np.linalg.norm(self.states - self.states[0], axis=1))]


def create_rng() -> np.random.Generator:
    return np.random.default_rng(0)


def require(condition: object, message: str) -> None:
    if not condition:
        raise PluginError(message)


def is_close(first: Any, second: Any) -> bool:
    return np.shape(first) == np.shape(second) and np.allclose(first, second, 1e-4, 1e-5)
