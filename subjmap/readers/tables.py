"""Read a table with one row for each step: delimited text, or the columns of a data frame."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from subjmap.arrays import Array
from subjmap.data.step_logs import FLAG_ROLES, LABEL_ROLES, Role, StepLog
from subjmap.readers.columns import Columns, is_action_name
from subjmap.readers.delimited_text import DelimitedText
from subjmap.readers.field_names import (
    POSE,
    ROLE_PATTERNS,
    assign_roles,
    find_next_names,
    find_role,
)
from subjmap.readers.options import ReadOptions
from subjmap.readers.table_values import TableValues

MIN_CLOCK_ROW_COUNT = 20
MIN_CLOCK_INCREASE_FRACTION = 0.9


class TypedTable:
    """One-dimensional arrays of equal length, with the interface of ``DelimitedText``."""

    decimal = "."
    lines = None

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = [
            values.astype(object) if values.dtype.kind == "U" else values
            for values in arrays.values()
        ]
        self.first_row = [str(values[0]) for values in self._arrays]
        is_numeric = [values.dtype != object for values in self._arrays]
        self.columns = Columns(list(arrays), is_numeric, [False] * len(arrays))

    def read_columns(self, sensors: list[int]) -> tuple[Array, dict[int, Array]]:
        for column in sensors:
            if not self.columns.is_numeric[column]:
                raise ValueError(
                    f"{self.columns.describe(column)} holds text, such as "
                    f"{self.first_row[column]!r}; name the sensors with observation="
                )
        others = dict(enumerate(self._arrays))
        selected = [others.pop(column) for column in sensors]
        return np.column_stack(selected or [np.empty((len(self._arrays[0]), 0))]), others


type Table = DelimitedText | TypedTable


def open_text_table(path: Path, options: ReadOptions) -> DelimitedText:
    return DelimitedText(
        path,
        lambda field: is_action_name(field, options.action),
        options.encoding or "utf-8-sig",
        options.decimal,
    )


def read_sensor_table(table: Table, options: ReadOptions) -> StepLog:
    """Read a table that holds its own observations."""
    columns = table.columns
    named = [] if options.observation is None else columns.select(options.observation)
    episode_columns, action_columns = _select_step_columns(columns, options, excluded=named)
    sensors = named or columns.find_sensors(episode_columns + action_columns)
    if overlap := set(sensors) & {*episode_columns, *action_columns}:
        raise ValueError(f"{columns.describe(min(overlap))} cannot also be a sensor")
    observations, arrays = table.read_columns(sensors)
    values = TableValues(arrays, columns, table.decimal, table.lines)
    for row, index in np.argwhere(~np.isfinite(observations))[:1]:
        raise ValueError(
            f"step {row} ({values.describe_row(row)}, {columns.describe(sensors[index])}) holds "
            f"{observations[row, index]}; replace NaN and infinite values, such as by the "
            "sensor's maximum range"
        )
    if not named:
        _reject_clock_columns(columns, sensors, observations)
    header = columns.header or []
    candidates = {header[column]: column for column in arrays} if header else {}
    next_names = find_next_names([header[c] for c in sensors], candidates) if header else []
    next_columns = [candidates[name] for name in next_names]
    log = _build_log(values, episode_columns, action_columns, excluded=next_columns)
    if next_columns:
        successors = [values.parse_numbers(column, is_required=True) for column in next_columns]
        log = log.with_field(Role.NEXT_OBSERVATION, np.column_stack(successors))
    names = (*(columns.names[column] for column in sensors), *log.column_names)
    return replace(log.with_field(Role.OBSERVATION, observations), column_names=names)


def read_action_table(
    table: Table, options: ReadOptions, file_column: int | None = None
) -> StepLog:
    """Read a table whose observations are stored elsewhere.

    Args:
        file_column: The column that names each row's file. It becomes the log's observations.
    """
    excluded = [] if file_column is None else [file_column]
    episode_columns, action_columns = _select_step_columns(table.columns, options, excluded)
    _, arrays = table.read_columns([])
    values = TableValues(arrays, table.columns, table.decimal, table.lines)
    log = _build_log(values, episode_columns, action_columns, excluded)
    return log if file_column is None else log.with_field(Role.OBSERVATION, arrays[file_column])


def _select_step_columns(
    columns: Columns, options: ReadOptions, excluded: list[int]
) -> tuple[list[int], list[int]]:
    """Return the columns of the episode labels, and those of the action."""
    if options.episode is None:
        matches = columns.find_matching("|".join(ROLE_PATTERNS[role] for role in LABEL_ROLES))
        episode_columns = [column for column in matches if column not in excluded]
    else:
        episode_columns = columns.select(options.episode)
    if options.action is None:
        return episode_columns, columns.find_actions(excluded + episode_columns)
    return episode_columns, columns.select(options.action)


def _build_log(
    values: TableValues, episode_columns: list[int], action_columns: list[int], excluded: list[int]
) -> StepLog:
    columns = values.columns
    actions, is_missing = values.parse_actions(action_columns)
    numbers = {}
    for column in sorted(values.arrays.keys() - {*episode_columns, *action_columns, *excluded}):
        name, is_numeric = columns.names[column], columns.is_numeric[column]
        role = find_role(name)
        if role in (Role.CLOCK, Role.COUNTER) and not is_numeric:
            parsed = values.parse_times(column)
        else:
            # A corrupt field here would shift a boundary or a score. Other columns are omitted.
            has_meaning = is_numeric and bool(role or re.fullmatch(POSE, name))
            parsed = values.parse_numbers(column, is_required=has_meaning or role in FLAG_ROLES)
        if parsed is not None and np.isfinite(parsed).any():
            is_degrees = columns.header and re.search(r"[(\[](deg\w*|°)", columns.header[column])
            key = name.replace(" ", "_") + "_deg" * bool(is_degrees)
            is_index = columns.header and column == 0  # pandas leaves its index unnamed.
            numbers[key or ("index" if is_index else f"column_{column + 1}")] = parsed
    fields: dict[tuple[Role, str], Array] = {
        (role, name): array
        for (role, name), array in assign_roles(numbers, len(actions)).items()
        if role not in (*LABEL_ROLES, Role.EPISODE_LENGTH, Role.VALID)
    }
    for column in episode_columns:
        role = Role.ENV_ID if find_role(columns.names[column]) is Role.ENV_ID else Role.EPISODE_ID
        fields[role, columns.describe(column)] = values.parse_episode_labels(column)
    log = (
        StepLog(fields).with_field(Role.ACTION, actions).with_field(Role.MISSING_ACTION, is_missing)
    )
    log = replace(log, column_names=tuple(columns.names[column] for column in action_columns))
    return log if values.lines is None else log.with_field(Role.LINE, values.lines)


def _reject_clock_columns(columns: Columns, sensors: list[int], observations: Array) -> None:
    """A time or a counter with an unconventional name would dominate the real sensors."""
    if len(observations) < MIN_CLOCK_ROW_COUNT:
        return
    series = set(columns.find_series(sensors))
    for verb, compare in (("increases", np.greater), ("decreases", np.less)):
        fractions = compare(observations[1:], observations[:-1]).mean(axis=0)
        for column, fraction in zip(sensors, fractions, strict=True):
            if fraction > MIN_CLOCK_INCREASE_FRACTION and column not in series:
                raise ValueError(
                    f"{columns.describe(column)} {verb} on almost every row, like a time or a "
                    "counter; name the sensors with observation=, as column names or column "
                    "numbers like '2-25'"
                )
