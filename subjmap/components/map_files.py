"""Saved maps: an npz archive of arrays, with a JSON header that says what they are."""

import json
from os import PathLike
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded, Quality
from subjmap.components.encoder import Encoder
from subjmap.components.pipeline import Pipeline
from subjmap.components.registry import Registry, get_installed_registry
from subjmap.components.sklearn_features import SklearnFeatures
from subjmap.data.actions import ActionSet
from subjmap.data.transitions import Transitions
from subjmap.errors import FileFormatError, PluginError
from subjmap.geometry.calibration import Calibration
from subjmap.geometry.motions import Motions
from subjmap.geometry.state_space import StateSpace
from subjmap.serialization.codec import FORMAT_VERSION, Deserializer, Serializer
from subjmap.serialization.npz import GIB, read_arrays, write_arrays

FORMAT = "subjmap"
MAX_BYTES = 4 * GIB
MAP_CLASSES = ("SubjectiveMap", "AppearanceMap")
DATA_TYPES: tuple[type, ...] = (
    ActionSet,
    Calibration,
    Embedded,
    Encoder,
    Motions,
    Pipeline,
    Quality,
    SklearnFeatures,
    StateSpace,
    Transitions,
)


def save_map(fitted: Any, path: str | PathLike[str]) -> None:
    """Write either kind of map, through its ``get_state()`` and its ``registry``."""
    serializer = Serializer(fitted.registry or get_installed_registry())
    kind = next(cls.__name__ for cls in type(fitted).__mro__ if cls.__name__ in MAP_CLASSES)
    state = serializer.encode(fitted.get_state(), "map", DATA_TYPES)
    size = sum(array.nbytes for array in serializer.arrays.values())
    if size > MAX_BYTES:
        raise ValueError(
            f"the map holds {size / GIB:.3g} GiB, and a saved map's limit is "
            f"{MAX_BYTES // GIB} GiB; fit it with fewer features"
        )
    header = json.dumps({"format": FORMAT, "version": FORMAT_VERSION, "map": kind, "state": state})
    write_arrays(path, {"header": np.frombuffer(header.encode(), np.uint8), **serializer.arrays})


def load_map(
    path: str | PathLike[str], classes: tuple[type, ...], registry: Registry | None
) -> Any:
    """Read a map as the one of ``classes`` that its header names."""
    arrays = read_arrays(path, MAX_BYTES)
    header = _read_header(arrays, path)
    try:
        fitted = {cls.__name__: cls for cls in classes}[header["map"]](registry=registry)
        deserializer = Deserializer(
            registry or get_installed_registry(), arrays, int(header["version"])
        )
        fitted.set_state(deserializer.decode(header["state"], DATA_TYPES))
    except (PluginError, ImportError) as error:
        raise PluginError(f"{path} needs a missing plugin or package: {error}") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FileFormatError(f"{path} is damaged: its contents do not fit ({error!r})") from error
    return fitted


def _read_header(arrays: dict[str, Array], path: str | PathLike[str]) -> dict[str, Any]:
    try:
        header = json.loads(arrays["header"].tobytes())
        is_map, version = header["format"] == FORMAT, int(header["version"])
    except ValueError, KeyError, TypeError, OverflowError, RecursionError:
        is_map = False
    if not is_map:
        hint = "; it holds experience, so fit a map to it first" if "actions" in arrays else ""
        raise FileFormatError(f"{path} is not a saved map{hint}")
    if version > FORMAT_VERSION:
        raise FileFormatError(
            f"{path} has format version {version}, which is newer than this subjmap reads "
            f"({FORMAT_VERSION}); upgrade subjmap"
        )
    if version < 1 or header.get("map") not in MAP_CLASSES:
        raise FileFormatError(f"{path} is damaged: its header names no known kind of map")
    return dict(header)
