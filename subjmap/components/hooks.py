"""The hooks that plugins implement. They only register things; ordinary objects do the work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pluggy

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.data.transitions import Transitions

hookspec = pluggy.HookspecMarker("subjmap")
hookimpl = pluggy.HookimplMarker("subjmap")

type Components = Mapping[str, Callable[..., Any]]
"""Names, and the class that makes each component when called without arguments."""


@dataclass(frozen=True)
class Situation:
    """What is known when a default stage is chosen.

    Attributes:
        chosen: The names of the stages resolved so far, by kind.
        provided: What the data and those stages provide.
        transitions: None for an appearance map.
        features: None until they are extracted.
        scans: The ``ScanLog``, where the input carries beam geometry.
        embedded: The result of the embedding, for the stages that follow it.
    """

    chosen: Mapping[str, str]
    provided: frozenset[str]
    transitions: Transitions | None = None
    features: Array | None = None
    scans: Any = None
    embedded: Embedded | None = None


@dataclass(frozen=True)
class Candidate:
    """One default embedding to try.

    Attributes:
        embedding: A name or a component.
        features: An extractor for this candidate alone, unless the user named one.
        is_exact: Whether the map is right by construction for this data, which skips validation.
    """

    embedding: object
    features: object = None
    is_exact: bool = False


@hookspec
def subjmap_features() -> Components | None:
    """Register feature extractors."""


@hookspec
def subjmap_embeddings() -> Components | None:
    """Register embeddings."""


@hookspec
def subjmap_action_models() -> Components | None:
    """Register action models."""


@hookspec
def subjmap_densities() -> Components | None:
    """Register density models."""


@hookspec
def subjmap_planners() -> Components | None:
    """Register planners."""


@hookspec(firstresult=True)
def subjmap_default(kind: str, situation: Situation) -> object:
    """Return a name or a component for a stage that the user left open, or None to pass.

    For the embedding, the result may be a list or an iterator of those or of ``Candidate``, to be
    tried in order.
    """
