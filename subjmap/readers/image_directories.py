"""Read a directory of images with a table of actions."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from subjmap.arrays import Array
from subjmap.data.row_order import sort_rows
from subjmap.data.step_logs import Role, StepLog
from subjmap.readers.array_files import load_parquet
from subjmap.readers.errors import translate_read_errors
from subjmap.readers.images import IMAGE_SUFFIXES, read_image, sort_naturally, stack_images
from subjmap.readers.options import ReadOptions
from subjmap.readers.tables import Table, TypedTable, open_text_table, read_action_table

TABLE_NAME = re.compile(r".*\.((csv|tsv|txt)(\.gz)?|parquet)", re.IGNORECASE)


def read_image_directory(directory: Path, options: ReadOptions) -> StepLog:
    pattern = options.get_single_name("observation")
    names = list_images(directory, pattern or "*") or list_images(directory, pattern or "**/*")
    if not names:
        raise ValueError(
            f"no image matches {pattern or '*'!r}; give a pattern such as observation='frames/*'"
        )
    table = open_table(_find_action_table(directory, options), options)
    file_columns = [
        column
        for column, field in enumerate(table.first_row)
        if field.lower().endswith(IMAGE_SUFFIXES)
    ]
    if len(file_columns) > 1:  # Several cameras: the pattern chooses one.
        matched = {PureWindowsPath(name).name for name in names}
        file_columns = [
            c for c in file_columns if PureWindowsPath(table.first_row[c]).name in matched
        ]
        if len(file_columns) != 1:
            raise ValueError(
                "its table lists images in several columns; choose one with a pattern, such as "
                "observation='center_*'"
            )
    log = sort_rows(read_action_table(table, options, *file_columns))
    if file_columns:
        names = _resolve_listed_images(names, log)
    else:
        _require_single_series(names)
    if (is_break := _find_numbering_breaks(names, len(log), bool(file_columns))).any():
        log = replace(
            log, fields=log.fields | {(Role.FIRST, "the file names"): np.r_[True, is_break]}
        )

    def decode_image(name: str) -> Array:
        with translate_read_errors(directory / name, "an image"):
            return read_image(directory / name, options.image_size)

    return log.with_field(
        Role.OBSERVATION, stack_images(map(decode_image, names), len(names), names)
    )


def open_table(path: Path, options: ReadOptions) -> Table:
    """Open the table of actions that accompanies images or a video."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no table {path}")
    with translate_read_errors(path, "a table"):
        if path.suffix.lower() != ".parquet":
            return open_text_table(path, options)
        columns = {}
        for name, values in load_parquet(path).items():
            if values.ndim == 1:
                columns[name] = values
            elif values.ndim == 2:
                columns |= {f"{name}_{index}": column for index, column in enumerate(values.T)}
        return TypedTable(columns)


def list_entries(directory: Path, pattern: str = "*") -> list[str]:
    """Return the matching relative paths in natural order, without hidden files."""
    paths = (path.relative_to(directory) for path in directory.glob(pattern))
    return sort_naturally(
        path.as_posix()
        for path in paths
        if not any(re.match(r"\.[^.]|__MACOSX", part) for part in path.parts)
    )


def list_images(directory: Path, pattern: str) -> list[str]:
    return [n for n in list_entries(directory, pattern) if n.lower().endswith(IMAGE_SUFFIXES)]


def list_tables(directory: Path) -> list[str]:
    names = [name for name in list_entries(directory) if TABLE_NAME.fullmatch(name)]
    return [name for name in names if not re.match("readme|licen[cs]e|notes", name.lower())]


def _find_action_table(directory: Path, options: ReadOptions) -> Path:
    if options.table is not None:
        return Path(options.table).expanduser()
    names = list_tables(directory)
    names = [name for name in names if name.lower().startswith("actions.")] or names
    if len(names) != 1:
        raise ValueError(
            f"it needs one table of actions, such as actions.csv, and has {names or 'none'}; "
            "name it with table="
        )
    return directory / names[0]


def _resolve_listed_images(names: list[str], log: StepLog) -> list[str]:
    """Match each listed path, which may be from another machine, by its trailing components."""
    by_suffix = defaultdict(list)
    for name in names:
        parts = Path(name).parts
        for index in range(len(parts)):
            by_suffix[parts[index:]].append(name)
    resolved = []
    for row, listed in enumerate(log[Role.OBSERVATION]):
        parts = PureWindowsPath(listed).parts  # Windows paths split at either kind of slash.
        suffixes = (parts[index:] for index in range(len(parts)))
        matches = next((by_suffix[suffix] for suffix in suffixes if suffix in by_suffix), [])
        if len(matches) != 1:
            problem = f"matches {matches[:2]}; list paths with their directories"
            raise ValueError(
                f"{log.describe_row(row)} of its table names {listed!r}, which "
                + (problem if matches else "does not exist")
            )
        resolved += matches
    return resolved


def _require_single_series(names: list[str]) -> None:
    """Colour and depth frames in one directory, or an unrelated image, would be read as steps."""
    series = {re.sub(r"\d+", "#", name.rpartition(".")[0].casefold()): name for name in names}
    if len(series) > 1 and any("#" in stem for stem in series):
        first, second = list(series.values())[:2]
        raise ValueError(
            f"{first} and {second} are not of one numbered series; "
            "choose the images with a pattern, such as observation='rgb_*'"
        )


def _find_numbering_breaks(names: list[str], row_count: int, is_listed: bool) -> Array:
    """Flag the consecutive images that differ in directory, or whose frame indices jump."""
    directories = np.array([name.rpartition("/")[0] for name in names])
    is_break = directories[1:] != directories[:-1]
    numbers = [re.findall(r"\d{1,18}", Path(name).stem)[-1:] for name in names]
    if len(names) < 3 or not all(numbers):
        return is_break
    indices = np.array(numbers, dtype=np.int64)[:, 0]
    steps = np.diff(indices)
    if np.mean(steps == 1) <= 0.5:
        return is_break
    # With one frame missing, a row per transition would pass for a row per image.
    skipped = np.flatnonzero(steps > 1)
    span = indices[-1] - indices[0] + 1
    if len(skipped) and steps.min() > 0 and not is_listed and row_count in (span - 1, span):
        raise ValueError(
            f"the image after {names[skipped[0]]} is missing, and the table has a row for it; "
            "restore it, or list each row's file name in the table"
        )
    return is_break | (steps != 1)
