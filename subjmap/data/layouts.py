"""Reduce batched arrays, with an axis for episodes or environments, to one axis of rows."""

from dataclasses import replace

import numpy as np

from subjmap.arrays import Array, sample_evenly
from subjmap.data.step_logs import (
    END_ROLES,
    SCALAR_ROLES,
    Role,
    StepLog,
    insert_blank_rows,
    measure_distances,
)

LAYOUTS = ("flat", "batch-first", "time-first")
MAX_ACTION_SIZE = 32  # A longer second axis that the observations share is a batch or time axis.
CHANNEL_COUNTS = (1, 3, 4)
SAMPLE_COUNT = 200
MAX_DISTANCE_RATIO = 0.8  # of neighbours in time to neighbours in the batch


def flatten_batch_axes(log: StepLog, layout: str | None) -> StepLog:
    """Return a log whose arrays have one leading axis, without padding rows.

    Args:
        layout: "flat" for (steps, ...), "batch-first" for (episodes, steps, ...), "time-first"
            for (steps, environments, ...), or None to infer it.
    """
    if layout not in (None, *LAYOUTS):
        raise ValueError(f"layout must be one of {LAYOUTS}, not {layout!r}")
    if log[Role.OBSERVATION].ndim == 0 or log[Role.ACTION].ndim == 0:
        raise ValueError("observations and actions need one row for each step")
    layout = layout or (_infer_time_axis(log) if _is_batched(log) else "flat")
    if layout != "flat":
        log = _merge_leading_axes(log, is_time_first=layout == "time-first")
        if log[Role.ACTION].shape[1:] == (1,) and log[Role.ACTION].dtype.kind in "iu":
            log = log.with_field(Role.ACTION, log[Role.ACTION][:, 0])  # a buffer's Discrete actions
    elif Role.EPISODE_LENGTH in log:
        lengths = log[Role.EPISODE_LENGTH].astype(int).ravel()
        row_counts = len(log[Role.OBSERVATION]), len(log[Role.ACTION])
        if lengths.min() < 0 or lengths.sum() not in row_counts:
            raise ValueError(f"the episode lengths sum to {lengths.sum()}, not {row_counts[0]}")
        episode_ids = np.repeat(np.arange(len(lengths)), lengths)
        log = log.with_field(Role.EPISODE_ID, episode_ids).without(Role.EPISODE_LENGTH)
    return _flatten_trailing_axes(log)


def _flatten_trailing_axes(log: StepLog) -> StepLog:
    row_counts = len(log[Role.OBSERVATION]), len(log[Role.ACTION])
    fields = {}
    for (role, name), values in log.fields.items():
        has_rows = values.ndim > 0 and len(values) in row_counts
        if role in SCALAR_ROLES and has_rows and values.size == len(values):
            fields[role, name] = values.reshape(-1)
        elif role in END_ROLES and values.shape == (row_counts[0] - 1,):
            fields[role, name] = np.append(values, 0)  # The last row needs no flag.
        elif role is Role.ACTION and values.ndim > 2:
            fields[role, name] = values.reshape(len(values), -1)
        elif has_rows and role not in SCALAR_ROLES:
            fields[role, name] = values
        elif role is Role.EPISODE_ID and has_rows:  # A "trajectory" of vectors holds positions.
            fields[Role.INFO, name] = values
        elif role not in (Role.INFO, Role.REWARD, Role.COUNTER, Role.CLOCK, Role.VALID):
            raise ValueError(
                f"{name!r} has shape {values.shape}; expected one entry for each of the "
                f"{row_counts[0]} observations or {row_counts[1]} actions"
            )
    return replace(log, fields=fields)


def _shares_leading_axes(log: StepLog) -> bool:
    observations, actions = log[Role.OBSERVATION], log[Role.ACTION]
    if min(observations.ndim, actions.ndim) < 2:
        return False
    surplus = np.subtract(observations.shape[:2], actions.shape[:2]).tolist()
    return surplus in ([0, 0], [1, 0], [0, 1])


def _is_batched(log: StepLog) -> bool:
    if not _shares_leading_axes(log):
        return False
    observations, actions = log[Role.OBSERVATION], log[Role.ACTION]
    row_count, column_count = actions.shape[:2]
    flags = [*log.find(*END_ROLES, Role.FIRST, Role.EPISODE_ID).values()]
    if any(values.ndim == 1 and len(values) >= row_count for values in flags):
        return False
    if actions.ndim > 2:
        return True
    if column_count == 1:  # (steps, 1, H, W) is an image with a channel axis.
        return observations.shape[1] == 1 and observations.ndim not in (2, 4) and bool(flags)
    if any(v.shape[:2] == actions.shape for v in (*flags, *log.find(Role.REWARD).values())):
        return True
    if observations.ndim == 2:
        return column_count > max(row_count, MAX_ACTION_SIZE)
    if column_count > min(row_count, MAX_ACTION_SIZE) or actions.dtype.kind == "U":
        return True
    is_image = observations.ndim == 4 and observations.shape[1] in CHANNEL_COUNTS
    if actions.dtype.kind == "f" or is_image or observations.shape[1] != column_count:
        return False
    raise _make_layout_error(log)


def _infer_time_axis(log: StepLog) -> str:
    observations, actions = log[Role.OBSERVATION], log[Role.ACTION]
    first_count, second_count = observations.shape[:2]
    if first_count > actions.shape[0] or second_count == 1:
        return "time-first"
    if second_count > actions.shape[1] or first_count == 1:
        return "batch-first"
    # An observation is nearer to its successor than to its neighbour in the batch.
    indices = sample_evenly((first_count - 1) * (second_count - 1), SAMPLE_COUNT)
    first, second = np.divmod(indices, second_count - 1)
    origins = log[Role.NEXT_OBSERVATION] if Role.NEXT_OBSERVATION in log else observations
    along_first, along_second = (
        np.nanmean(measure_distances(origins[first, second], neighbours))
        for neighbours in (observations[first + 1, second], observations[first, second + 1])
    )
    if along_first < MAX_DISTANCE_RATIO * along_second:
        return "time-first"
    if along_second < MAX_DISTANCE_RATIO * along_first:
        return "batch-first"
    raise _make_layout_error(log)


def _make_layout_error(log: StepLog) -> ValueError:
    return ValueError(
        f"the axes of observations of shape {log[Role.OBSERVATION].shape} and actions of shape "
        f"{log[Role.ACTION].shape} are ambiguous; give layout='batch-first' for (episodes, steps, "
        "...), layout='time-first' for (steps, environments, ...) or layout='flat' for (steps, ...)"
    )


def _merge_leading_axes(log: StepLog, is_time_first: bool) -> StepLog:
    if not _shares_leading_axes(log):
        raise ValueError(
            f"observations of shape {log[Role.OBSERVATION].shape} and actions of shape "
            f"{log[Role.ACTION].shape} do not share two leading axes; omit layout="
        )
    lengths = log[Role.EPISODE_LENGTH].reshape(-1, 1) if Role.EPISODE_LENGTH in log else None
    log = log.filter(lambda _, values: values.ndim >= 2).without(Role.EPISODE_LENGTH)
    if is_time_first:
        log = log.map(lambda _, values: values.swapaxes(0, 1))
    batch_size, row_count = log[Role.OBSERVATION].shape[:2]
    action_count = log[Role.ACTION].shape[1]
    if len(log[Role.ACTION]) != batch_size:
        raise ValueError("layout= contradicts the axis on which observations outnumber actions")
    shapes = (batch_size, row_count), (batch_size, action_count)
    log = log.filter(lambda _, values: values.shape[:2] in shapes)
    if lengths is None:
        lengths = _find_unpadded_lengths(log, action_count)
    steps = np.arange(row_count)
    if row_count > action_count:  # Each sequence ends with an observation that has no action.
        log = log.filter(
            lambda role, values: (
                values.shape[1] == row_count
                or role in (Role.ACTION, Role.REWARD, Role.FIRST, *END_ROLES)
            )
        ).map(
            lambda _, values: insert_blank_rows(
                values, np.full(row_count - values.shape[1], action_count), 1
            )
        )
        lengths = np.minimum(lengths, action_count) + 1
        log = replace(log.with_field(Role.MISSING_ACTION, steps == lengths - 1), timing="next")
    batch_ids = np.broadcast_to(np.arange(batch_size)[:, None], (batch_size, row_count))
    is_valid = steps < lengths
    return (
        log.without(Role.VALID)
        .with_field(Role.ENV_ID, batch_ids)
        .map(
            lambda _, values: (
                values.reshape(-1, *values.shape[2:]) if is_valid.all() else values[is_valid]
            )
        )
    )


def _find_unpadded_lengths(log: StepLog, action_count: int) -> Array:
    """Return the (batch size, 1) numbers of actions that precede each sequence's padding."""
    observations = log[Role.OBSERVATION]
    batch_size, row_count = observations.shape[:2]
    lengths = np.full((batch_size, 1), action_count)
    for mask in log.find(Role.VALID).values():
        counts = (mask.reshape(batch_size, -1) > 0).sum(axis=1, keepdims=True)
        # Some libraries' masks are 1 - done, which is not a prefix of the sequence.
        if np.array_equal(mask.reshape(batch_size, -1) > 0, np.arange(mask.shape[1]) < counts):
            return counts - (mask.shape[1] - action_count)
    for flags in log.find(*END_ROLES).values():
        for index, is_end in enumerate(flags.reshape(batch_size, -1) > 0):
            length = is_end.argmax() + 1 - (len(is_end) - action_count)
            if is_end.any() and _is_padding(
                observations[index, length + row_count - action_count :]
            ):
                lengths[index] = min(lengths[index, 0], length)
    return lengths


def _is_padding(observations: Array) -> bool:
    """Whether the observations are all zero, all NaN, or several copies of one."""
    if not np.nan_to_num(observations[-1:]).any():
        return not np.nan_to_num(observations).any()
    return len(observations) > 2 and all(
        np.array_equal(row, observations[0]) for row in observations
    )
