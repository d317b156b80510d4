"""Read a video with a table of actions. Frames are reduced as they are decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.data.episodes import find_first_rows
from subjmap.data.row_order import sort_rows
from subjmap.data.step_logs import Role, StepLog
from subjmap.readers.errors import require_extra, translate_read_errors
from subjmap.readers.field_names import normalize_name
from subjmap.readers.image_directories import list_tables, open_table
from subjmap.readers.images import compute_reduced_shape, stack_images
from subjmap.readers.options import ReadOptions
from subjmap.readers.resampling import integrate_held_values
from subjmap.readers.tables import read_action_table

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ogv", ".gif")
# Playlist demuxers are excluded, since they open the files and URLs that a playlist names.
DEMUXERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,ogg,gif"
# The size depends on the camera alone, so that a map accepts all of that camera's videos.
MAX_UNREDUCED_SIZE_PIXELS = 160
DEFAULT_SIZE_PIXELS = 96
MIN_COVERED_FRACTION = 0.5  # of the shorter of the table and the video, by the other
SECONDS_PER_UNIT = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def read_video(path: Path, options: ReadOptions) -> StepLog:
    table_path = (
        find_video_table(path) if options.table is None else Path(options.table).expanduser()
    )
    if table_path is None:
        raise ValueError(
            f"it needs a table of actions, such as {path.stem}.csv; name it with table="
        )
    table = open_table(table_path, options)
    with translate_read_errors(table_path, "a table"):
        log = sort_rows(read_action_table(table, options))
    frame_times = read_frame_times(path)
    indices = _find_listed_frames(log, len(frame_times))
    if indices is None:
        indices = np.arange(len(frame_times))
        episode_count = find_first_rows(log).sum()
        if len(frame_times) - len(log) not in (0, 1, episode_count) and Role.CLOCK in log:
            log, indices = _resample_to_frames(log, frame_times, options.timing)
    frames = iterate_frames(path, indices, options.image_size)
    return log.with_field(Role.OBSERVATION, stack_images(frames, len(indices)))


def find_video_table(path: Path) -> Path | None:
    """Return the table that is named like the video, or else actions.csv beside it."""
    for stem in (path.stem, "actions"):
        for name in list_tables(path.parent):
            if name.removesuffix(".gz").rpartition(".")[0] == stem:
                return path.parent / name
    return None


def read_frame_times(path: Path) -> Array:
    """Return each frame's presentation time, in seconds after the first, without decoding."""
    with _open_video(path) as (container, stream):
        packets = [(p.pts, p.dts) for p in container.demux(stream) if p.size and not p.is_discard]
        if not packets:
            raise ValueError("it holds no frames")
        if any(pts is None for pts, _ in packets):
            return np.arange(len(packets)) / float(stream.guessed_rate)
        times = np.sort([pts for pts, _ in packets]) * float(stream.time_base)
        return np.asarray(times - times[0])


def iterate_frames(path: Path, indices: Array, image_size: int | None) -> Iterator[Array]:
    """Yield the upright frames at nondecreasing ``indices``, as (H, W, 3) RGB or (H, W) grey."""
    from av.video.reformatter import VideoReformatter

    counts, reformatter = np.bincount(indices), VideoReformatter()
    with _open_video(path) as (container, stream):
        for count, frame in zip(counts, container.decode(stream), strict=False):
            if not count:
                continue
            is_large = max(frame.height, frame.width) > MAX_UNREDUCED_SIZE_PIXELS
            size = image_size or (DEFAULT_SIZE_PIXELS if is_large else None)
            height, width = compute_reduced_shape(frame.height, frame.width, size)
            pixel_format = "rgb24"
            if frame.format.name.startswith("gray"):
                pixel_format = "gray" if frame.format.name == "gray" else "gray16le"
            reduced = reformatter.reformat(frame, width, height, pixel_format, interpolation="AREA")
            yield from [np.rot90(reduced.to_ndarray(), round(frame.rotation / 90))] * count


@contextmanager
def _open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    require_extra("av", "video")
    import av

    restrictions = {"format_whitelist": DEMUXERS}
    with path.open("rb") as file, av.open(file, "r", container_options=restrictions) as container:
        if not container.streams.video:
            raise ValueError("it has no video stream")
        yield container, container.streams.best("video")


def _find_listed_frames(log: StepLog, frame_count: int) -> Array | None:
    """Return the frames that a frame column selects, or None if rows and frames pair in order."""
    columns = [v for name, v in log.find(Role.COUNTER).items() if "frame" in normalize_name(name)]
    if not columns or len(log) == frame_count or not np.all(np.diff(columns[0]) > 0):
        return None
    indices = columns[0].astype(np.int64)
    if len(log) == frame_count - 1 and indices[-1] - indices[0] == len(log) - 1:
        return None  # One row for each transition.
    if indices[0] > 0 and indices[-1] == frame_count:  # Frames are numbered from 1.
        indices -= 1
    if indices[0] < 0 or indices[-1] >= frame_count:
        raise ValueError(
            f"its table lists frames {indices[0]} to {indices[-1]}, but it has {frame_count} frames"
        )
    return indices


def _resample_to_frames(
    log: StepLog, frame_times: Array, timing: str | None
) -> tuple[StepLog, Array]:
    """Give each frame the action in force after it, from a table that has its own rate."""
    name, times = next(iter(log.find(Role.CLOCK).items()))
    times = times * SECONDS_PER_UNIT.get(normalize_name(name).split()[-1], 1)
    # Times are rounded in the table and in the container.
    tolerance = np.median(np.diff(frame_times)) / 10
    end_time = times[-1] + (np.median(np.diff(times)) if len(times) > 1 else 0)
    indices = np.flatnonzero(
        (frame_times > times[0] - tolerance) & (frame_times < end_time + tolerance)
    )
    durations = frame_times[-1], end_time - times[0]
    overlap = np.ptp(frame_times[indices]) if len(indices) else 0
    if not np.all(np.diff(times) >= 0) or overlap <= MIN_COVERED_FRACTION * durations[1]:
        raise ValueError(
            f"it has {len(frame_times)} frames in {durations[0]:.6g} s, and its table has "
            f"{len(log)} rows with {name!r} from {times[0]:.6g} to {times[-1]:.6g}; give one row "
            "per frame, a frame column, or increasing times in seconds from the first frame"
        )
    if timing == "previous":
        raise ValueError(
            "a table with its own rate gives the action from each time on; omit timing="
        )
    rows = np.searchsorted(times, frame_times[indices] + tolerance, side="right") - 1
    episode_ids = np.cumsum(find_first_rows(log.without(Role.CLOCK, Role.COUNTER)))
    roles = Role.ACTION, Role.MISSING_ACTION, Role.LINE, Role.INFO
    resampled = (
        log.filter(lambda role, _: role in roles)
        .with_field(Role.EPISODE_ID, episode_ids)
        .take(rows)
    )
    actions = log[Role.ACTION]
    if actions.dtype.kind == "f" and (actions.ndim > 1 or np.any(actions != actions.round())):
        edges = np.r_[frame_times[indices], frame_times[indices[-1]] + tolerance]
        integrals = integrate_held_values(times, actions.reshape(len(log), -1), edges)
        resampled = resampled.with_field(Role.ACTION, integrals / np.diff(edges)[:, None])
    resampled = resampled.with_field(Role.CLOCK, frame_times[indices])
    return StepLog(resampled.fields, "next"), indices
