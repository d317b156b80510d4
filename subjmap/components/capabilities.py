"""The optional members of stages, each as a protocol of its own.

``adapters`` supplies the fallbacks, and ``check_component`` tests the members that a stage has.
"""

from functools import cache
from typing import Any, Protocol, TypeGuard, get_protocol_members

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.components.protocols import ActionModel
from subjmap.data.transitions import Transitions
from subjmap.geometry.poses import PoseSpace


class InvertibleExtractor(Protocol):
    def inverse_transform(self, features: Array) -> Array:
        """Return the (N, ...) observations of (N, q) features."""


class TransitionConsumer(Protocol):
    def use_transitions(self, transitions: Transitions) -> None:
        """Receive the actions and episode boundaries, before ``fit``."""


class EmbeddingConsumer(Protocol):
    def use_embedding(self, embedded: Embedded) -> None:
        """Receive the embedding's result, with its state space, before ``fit``."""


class OutcomeModel(Protocol):
    def outcomes(
        self, states: Array, action: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return B outcomes of each of P states: (B * P, dims) states, (B, P) probabilities."""


class CollisionModel(Protocol):
    def compute_collision_odds(self, before: Array, after: Array) -> Array:
        """Return the (P,) odds that the move between each pair of states is blocked."""

    def is_known(self, states: Array) -> Array:
        """Return the (P,) mask of the states in explored free space."""


class BackgroundDensity(Protocol):
    def log_background(self, feature: Array) -> float:
        """Return the log likelihood of the feature if it was observed outside the map."""


class MatchingDensity(Protocol):
    def compute_match_log_odds(self, feature: Array, state: Array, *, is_tracked: bool) -> float:
        """Return the log odds that the feature is from ``state``, and not from unmapped space.

        The state was predicted if ``is_tracked``, and is otherwise the best of a global search.
        """


class CandidateDensity(Protocol):
    def candidates(self, feature: Array) -> tuple[Array, Array | float]:
        """Return the states that may explain the feature, and the prior probability of each."""


class SaturatingDensity(Protocol):
    def log_ample(self, feature: Array) -> float:
        """Return a log likelihood that only the true state and its perceptual aliases reach."""


class CoverageDensity(Protocol):
    def unmapped(self, states: Array) -> Array:
        """Return the (P,) mask of the states where the map is too sparse to refute an alias."""


class BlurredDensity(Protocol):
    blur_: float
    """The standard deviation with which the map locates an observation."""


class BatchDensity(Protocol):
    def log_likelihoods(self, features: Array, states: Array) -> Array:
        """Return the (n, P) log likelihoods of n features from P states."""


class MomentDensity(Protocol):
    def moments(self, states: Array) -> tuple[Array, Array]:
        """Return the (P, q) means and variances of the features at P states."""


class BeamDensity(Protocol):
    def use_beams(self, angles: Array, max_range: float) -> None:
        """Receive the laser's geometry, before ``fit``."""


class ProposingDensity(Protocol):
    def propose(self, features: Array, space: PoseSpace) -> Array:
        """Return (n, K, p) initial poses for n features."""


class RefiningDensity(Protocol):
    def refine(self, features: Array, poses: Array, space: PoseSpace) -> tuple[Array, Array]:
        """Optimize (n, K, p) poses locally; return them with their (n, K) log likelihoods."""


class Policy(Protocol):
    """A feedback controller for one goal and one agent."""

    def act(self, state: Array) -> Array:
        """Return the (k,) action vector to apply in ``state``."""


class PolicyPlanner(Protocol):
    def make_policy(self, goal: Array, model: ActionModel) -> Policy:
        """Return a feedback policy that leads to ``goal``, or raise ``NoPlanError``."""


CAPABILITIES: dict[str, tuple[type, ...]] = {
    "features": (InvertibleExtractor, TransitionConsumer),
    "embedding": (),
    "action_model": (OutcomeModel, CollisionModel),
    "density": (
        EmbeddingConsumer,
        TransitionConsumer,
        BackgroundDensity,
        MatchingDensity,
        CandidateDensity,
        SaturatingDensity,
        CoverageDensity,
        BlurredDensity,
        BatchDensity,
        MomentDensity,
        BeamDensity,
        ProposingDensity,
        RefiningDensity,
    ),
    "planner": (PolicyPlanner,),
}


def supports(component: object, capability: Any) -> TypeGuard[Any]:
    """Whether ``component`` has every member of ``capability``.

    Unlike ``isinstance``, this sees the members that a wrapper forwards to another object.
    """
    return all(hasattr(component, member) for member in get_members(capability))


@cache
def get_members(capability: type) -> frozenset[str]:
    return get_protocol_members(capability)
