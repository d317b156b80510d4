"""Read CARMEN logs: one message per line, of which the laser messages hold scans with poses."""

import gzip
import io
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap.data.scans import ScanLog
from subjmap.errors import FileFormatError
from subjmap.readers.errors import PROBE_BYTES, UTF_16_START, is_binary, translate_read_errors

# In order of preference: a log may hold each scan twice, and ROBOTLASER states its geometry.
SCAN_MESSAGES = ("ROBOTLASER1", "ROBOTLASER0", "FLASER", "ROBOTLASER2", "RLASER")
LASER_NAMES = {"FLASER": "front_laser", "RLASER": "rear_laser"}
# Versions of CARMEN name their lasers differently.
PARAMETER_ALIASES = {
    "frontlaser": "front_laser",
    "rearlaser": "rear_laser",
    "laser1": "front_laser",
    "laser2": "rear_laser",
}
MAX_LINE_LENGTH = 1 << 20
MAX_LOG_LENGTH = 2 << 30
GZIP_MAGIC = b"\x1f\x8b"


class _Geometry(NamedTuple):
    beam_count: int
    first_angle: float
    increment: float
    max_range: float | None


class _Scan(NamedTuple):
    geometry: _Geometry
    ranges: Array
    pose: Array
    time: float


def read_carmen(path: Path, message: str | None = None) -> ScanLog:
    """Read one type of scan message, by default the first of ``SCAN_MESSAGES`` in the log."""
    parameters: dict[str, str] = {}
    initial_parameters: dict[str, str] = {}
    lines: dict[str, list[tuple[int, str, dict[str, str]]]] = defaultdict(list)
    for line_number, line in enumerate(_iterate_lines(path), start=1):
        match line.lstrip("\ufeff").split(maxsplit=3):
            case ["PARAM", name, value, *_] if "laser" in name:
                for alias, canonical in PARAMETER_ALIASES.items():
                    name = name.replace(alias, canonical)
                parameters = parameters | {name: value}  # Earlier scans keep the earlier value.
                initial_parameters.setdefault(name, value)
            case [message_type, *_] if message_type in SCAN_MESSAGES:
                lines[message_type].append((line_number, line, parameters))
            case [message_type, *_] if message_type.upper().lstrip('"').startswith(SCAN_MESSAGES):
                raise FileFormatError(
                    f"line {line_number} of {path} starts with {message_type[:20]!r}; expected one "
                    f"of {SCAN_MESSAGES}, followed by a space"
                )
    present = [message_type for message_type in SCAN_MESSAGES if message_type in lines]
    if not present:
        raise FileFormatError(
            f"{path} has no FLASER or ROBOTLASER line; give a CARMEN log or a ROS bag"
        )
    message = message or present[0]
    if message not in present:
        raise ValueError(f"{path} has no {message!r} messages; choose from {present}")

    scans = []
    for line_number, line, parameters in lines[message]:
        fields = line.split()[1:]
        try:
            if message in LASER_NAMES:
                scans.append(
                    _parse_laser(fields, LASER_NAMES[message], initial_parameters | parameters)
                )
            else:
                scans.append(_parse_robot_laser(fields))
        except (ValueError, IndexError) as error:
            raise FileFormatError(
                f"line {line_number} of {path} is not a valid {message} message ({error}); "
                "repair or delete that line"
            ) from None
    with translate_read_errors(path, "a CARMEN log"):
        return _build_scan_log(scans)


def _iterate_lines(path: Path) -> Iterator[str]:
    with translate_read_errors(path, "a CARMEN log"), path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
        head = stream.peek(PROBE_BYTES)
        if UTF_16_START.match(head):
            raise ValueError("it is UTF-16 text; save it as UTF-8")
        if is_binary(head):
            raise ValueError("it is a binary file in an unknown format")
        text, length = io.TextIOWrapper(stream, "utf-8-sig", errors="replace"), 0
        while line := text.readline(MAX_LINE_LENGTH):
            length += len(line)
            if len(line) == MAX_LINE_LENGTH or length > MAX_LOG_LENGTH:
                raise ValueError(
                    f"it exceeds the limit of {MAX_LINE_LENGTH:,} characters per line and "
                    f"{MAX_LOG_LENGTH:,} in total"
                )
            yield line


def _parse_laser(fields: list[str], laser: str, parameters: dict[str, str]) -> _Scan:
    """Parse: count, ranges, laser pose, odometry pose, time, host, logger time."""
    ranges, rest = _split_counted_values(fields)
    count = len(ranges)
    if len(rest) not in (6, 9) or count < 2:
        raise ValueError(f"{count} readings are followed by {len(rest)} fields, not 9")
    # An even count means that the logger dropped the last beam.
    interval_count = count if count % 10 == 0 else count - 1
    resolution = np.radians(float(parameters.get(f"laser_{laser}_resolution", 0)))
    if f"laser_{laser}_fov" in parameters:
        field_of_view = float(parameters[f"laser_{laser}_fov"])
        if field_of_view > 2 * np.pi + 0.01:
            field_of_view = np.radians(field_of_view)
        if abs(resolution * count - field_of_view) < resolution / 2:
            interval_count = count
        elif abs(resolution * (count - 1) - field_of_view) < resolution / 2:
            interval_count = count - 1
    elif 0 < resolution * interval_count <= 2 * np.pi + 0.01:
        field_of_view = resolution * interval_count
    else:  # The default laser is a SICK, whose 0.25° mode covers 100° and the others 180°.
        field_of_view = np.radians(100 if count in (400, 401) else 180)
    max_range = parameters.get(f"robot_{laser}_max")
    geometry = _Geometry(
        count,
        -field_of_view / 2,
        field_of_view / interval_count,
        None if max_range is None else float(max_range),
    )
    time = float(rest[6]) if len(rest) == 9 else np.nan
    return _Scan(geometry, ranges, np.array(rest[:6], dtype=float)[:3], time)


def _parse_robot_laser(fields: list[str]) -> _Scan:
    """Parse: 7 settings, count, ranges, count, remissions, laser pose, ..., time, host, time."""
    _, first_angle, field_of_view, increment, max_range = map(float, fields[:5])
    ranges, rest = _split_counted_values(fields[7:])
    # Early loggers wrote no remissions, and so only the 13 fields that follow them.
    if len(rest) != 13:
        _, rest = _split_counted_values(rest)
    if len(rest) not in (13, 14):
        raise ValueError(f"the readings are followed by {len(rest)} fields, not 14")
    # The increment has only six decimals, and its error would accumulate over the beams.
    if abs(increment * (len(ranges) - 1) - field_of_view) < abs(increment) / 4:
        increment = field_of_view / (len(ranges) - 1)
    geometry = _Geometry(len(ranges), first_angle, increment, max_range)
    return _Scan(geometry, ranges, np.array(rest[:3], dtype=float), float(rest[-3]))


def _split_counted_values(fields: list[str]) -> tuple[Array, list[str]]:
    """Split off a list of numbers that is preceded by its length."""
    count = int(fields[0])
    if not 0 <= count < len(fields):
        raise ValueError(f"it declares {count} values and has {len(fields) - 1} fields left")
    return np.array(fields[1 : count + 1], dtype=float), fields[count + 1 :]


def _build_scan_log(scans: list[_Scan]) -> ScanLog:
    geometries = Counter(scan.geometry for scan in scans)
    if len(geometries) > 1:
        description = ", ".join(
            f"{count} of {geometry.beam_count} beams from {geometry.first_angle:.3f} rad up to "
            f"{geometry.max_range} m"
            for geometry, count in geometries.most_common(3)
        )
        raise ValueError(f"its scans differ in geometry ({description}); split the log")
    beam_count, first_angle, increment, max_range = scans[0].geometry
    times = np.array([scan.time for scan in scans])
    return ScanLog(
        np.array([scan.ranges for scan in scans]),
        first_angle + increment * np.arange(beam_count),
        np.array([scan.pose for scan in scans]),
        times if np.isfinite(times).all() else None,
        max_range,
    )
