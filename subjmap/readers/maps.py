"""Read a saved map of either kind."""

from os import PathLike
from typing import Any

from subjmap.appearance_map import AppearanceMap
from subjmap.components.map_files import load_map
from subjmap.components.registry import Registry
from subjmap.subjective_map import SubjectiveMap


def load(path: str | PathLike[str], *, registry: Registry | None = None) -> Any:
    """Read a ``SubjectiveMap`` or an ``AppearanceMap``. No code in the file is ever run."""
    return load_map(path, (SubjectiveMap, AppearanceMap), registry)
