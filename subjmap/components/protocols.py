"""The five kinds of stage.

Actions reach a stage as vectors (see ``ActionSet``), and states as rows of a 2-D array.

A component may name what it ``requires`` and ``provides`` in class attributes, as sets of strings,
so that a bad pairing is refused before the fit. The data provides "labels" or "vectors", by its
actions, and "beams" if it carries laser geometry.

``capabilities`` declares the optional members.

A fitted component is saved as its attributes, which must be arrays, JSON values or subjmap's own
data types. Those made by ``functools.cached_property`` are left out and made again on use. To save
something else, define ``get_state()`` and ``set_state(state)``.
"""

from typing import Protocol, runtime_checkable

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.data.transitions import Transitions


@runtime_checkable
class FeatureExtractor(Protocol):
    """Turns observations into short vectors."""

    def fit(self, observations: Array) -> object:
        """Learn from (T, ...) observations, which may be a memory map."""

    def transform(self, observations: Array) -> Array:
        """Return (T, q) features, each row from its own observation alone."""


@runtime_checkable
class Embedding(Protocol):
    """Gives each observation a state."""

    def embed(self, features: Array, transitions: Transitions, dims: int | None) -> Embedded:
        """Embed (T, q) features. With ``dims`` None, choose it."""


@runtime_checkable
class ActionModel(Protocol):
    """Says where an action leads. ``actions`` is one (k,) vector, or (P, k) with one per state."""

    def fit(self, embedded: Embedded, transitions: Transitions) -> object: ...

    def predict(self, states: Array, actions: Array) -> Array:
        """Return the (P, dims) most likely next states."""

    def sample(self, states: Array, actions: Array, rng: np.random.Generator) -> Array:
        """Draw (P, dims) next states, with the model's noise."""


@runtime_checkable
class DensityModel(Protocol):
    """Says how likely an observation is from a state."""

    def fit(self, states: Array, features: Array) -> object:
        """Learn from (T, dims) states and their (T, q) features, in time order."""

    def log_likelihood(self, feature: Array, states: Array) -> Array:
        """Return log p(feature | state), up to a constant, for each of (P, dims) states."""


@runtime_checkable
class Planner(Protocol):
    """Finds actions that lead from one state to another."""

    def fit(self, embedded: Embedded, transitions: Transitions, model: ActionModel) -> object:
        """Learn what the search needs. Keep no reference to ``model``: ``plan`` gets it again."""

    def plan(self, start: Array, goal: Array, model: ActionModel) -> Array:
        """Return (n, k) action vectors, with none if already there, or raise ``NoPlanError``."""
