"""Read the maps of ROS's map_server: a YAML file and the image that it names."""

from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from scipy import ndimage

from subjmap_envs import settings
from subjmap_envs.camera import open_picture
from subjmap_envs.occupancy import OccupancyGrid
from subjmap_envs.settings import Array

REQUIRED_KEYS = ("image", "resolution", "origin", "free_thresh")
OPTIONAL_VALUES = {"negate": "0", "mode": "trinary", "occupied_thresh": "1"}
BOOLEANS = dict.fromkeys(("0", "false", "no", "n", "off"), False)
BOOLEANS |= dict.fromkeys(("1", "true", "yes", "y", "on"), True)
MAX_YAML_BYTES = 65_536
MAX_CELL_COUNT = 50_000_000


class _Metadata(NamedTuple):
    image: Path
    resolution: float
    origin: Array
    free_threshold: float
    negate: bool
    mode: str


def read_ros_map(path: str | PathLike[str]) -> OccupancyGrid:
    """Return the map as a closed room: its largest connected free region, with all else occupied.

    Unknown cells are occupied, and a wall one cell thick is added around the image.
    """
    path = Path(path).expanduser()
    try:
        metadata = _read_metadata(path)
    except ValueError as error:
        raise ValueError(f"cannot read {path} as a ROS map: {error}") from None
    regions, region_count = ndimage.label(_find_free_cells(metadata))
    if not region_count:
        raise ValueError(f"{path} has no free cell; check its negate and free_thresh")
    room = regions == 1 + np.argmax(np.bincount(regions.ravel())[1:])
    x, y, yaw = metadata.origin
    corner = complex(x, y) - (1 + 1j) * metadata.resolution * np.exp(1j * yaw)
    origin = corner.real, corner.imag, yaw
    return OccupancyGrid(~np.pad(room[::-1], 1), metadata.resolution, origin)


def _read_metadata(path: Path) -> _Metadata:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise ValueError(f"it is over {MAX_YAML_BYTES} bytes; give the map's YAML file")
    try:
        # Like map_server, keep scalars as text and convert each to the type of its key. OpenCV
        # writes a directive that is not valid YAML.
        document = yaml.load(path.read_bytes().removeprefix(b"%YAML:1.0"), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not YAML; give the map's YAML file ({error})") from None
    keys = document if isinstance(document, dict) else {}
    if missing := [key for key in REQUIRED_KEYS if key not in keys]:
        raise ValueError(f"it lacks the keys {missing}")
    for key in keys.keys() - OPTIONAL_VALUES.keys():
        if key.lower() in OPTIONAL_VALUES:  # Ignoring it could invert the map.
            raise ValueError(f"the key {key!r} must be spelled {key.lower()!r}")
    values = OPTIONAL_VALUES | keys
    for key in (*REQUIRED_KEYS, *OPTIONAL_VALUES):
        items = values[key] if key == "origin" and isinstance(values[key], list) else [values[key]]
        if not all(isinstance(item, str) for item in items):
            raise ValueError(f"{key} must not hold a nested list or mapping")
    thresholds = [_parse_number(key, values) for key in ("free_thresh", "occupied_thresh")]
    if not 0 < thresholds[0] <= 1:
        raise ValueError(f"free_thresh must be above 0 and at most 1, not {thresholds[0]}")
    return _Metadata(
        path.parent / Path(values["image"]).expanduser(),
        settings.check_greater("resolution", _parse_number("resolution", values)),
        settings.check_vector("origin", values["origin"], [3]),
        min(thresholds),  # map_server tests for occupied cells first.
        BOOLEANS[settings.check_choice("negate", values["negate"].lower(), BOOLEANS)],
        settings.check_choice("mode", values["mode"].lower(), ["trinary", "scale", "raw"]),
    )


def _parse_number(key: str, values: dict[str, Any]) -> float:
    try:
        return float(values[key])
    except ValueError:
        raise ValueError(f"{key} must be a number like 0.05, not {values[key]!r}") from None


def _find_free_cells(metadata: _Metadata) -> Array:
    image = open_picture(metadata.image)
    if image.width * image.height > MAX_CELL_COUNT:
        raise ValueError(
            f"{metadata.image} is {image.size}, over {MAX_CELL_COUNT:,} cells; crop or coarsen it"
        )
    if image.mode.startswith("I"):  # Converting 16 bits would clip them.
        levels, is_opaque = np.asarray(image) / 257, np.True_
    else:
        pixels = np.asarray(image.convert("RGBA"))
        levels, is_opaque = pixels[..., :3].mean(axis=2), pixels[..., 3] == 255
    if metadata.mode == "raw":
        occupancy = levels / 100
    else:
        occupancy = levels / 255 if metadata.negate else 1 - levels / 255
    return is_opaque & (occupancy < metadata.free_threshold)
