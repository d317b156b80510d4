"""Divide a step log into episodes, and pair its actions with its observations.

Every format goes through ``resolve_episodes``, so all agree on axes, row order and boundaries.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from subjmap.arrays import Array, require_finite, sample_evenly, split_blocks
from subjmap.data.layouts import flatten_batch_axes
from subjmap.data.row_order import encode_labels, find_discontinuities, sort_rows
from subjmap.data.step_logs import (
    END_ROLES,
    LABEL_ROLES,
    Role,
    StepLog,
    insert_blank_rows,
    measure_distances,
)
from subjmap.data.timing import resolve_timing

MAX_INTERLEAVED_ENVS = 256
SAMPLE_COUNT = 300
MIN_UNFILLED_VALUE_COUNT = 16  # Fewer zeros may be a real episode that stays in state 0.
MIN_RESET_DISTANCE_RATIO = 2.0
SUCCESSOR_RELATIVE_TOLERANCE = 1e-5  # The two copies may be float32 and float64.


def resolve_episodes(
    logs: Iterable[StepLog],
    *,
    timing: str | None = None,
    default_timing: str | None = None,
    layout: str | None = None,
) -> dict[str, Any]:
    """Return the keyword arguments of the ``Experience`` that the logs hold.

    Args:
        logs: Each starts a new episode.
        timing: The user's setting, which is checked against the data.
        default_timing: The format's convention, used if neither the user nor the data decide.
        layout: See ``flatten_batch_axes``.
    """
    logs = list(logs)
    if len(orders := {log.column_names for log in logs} - {()}) > 1:
        first, second, *_ = (", ".join(names[:12]) for names in sorted(orders))
        raise ValueError(
            f"the tables' columns differ in name or order: ({first}) and ({second}); list them in "
            "one order with observation= and action="
        )
    segmented = [_segment_log(log, timing, layout) for log in logs]
    if not segmented:
        raise ValueError("there are no episodes")
    log = StepLog.concatenate(segmented)
    require_finite(log[Role.OBSERVATION], "observations")
    starts = np.flatnonzero(log[Role.FIRST])
    ends = np.r_[starts[1:], len(log)] - 1
    timing = resolve_timing(log, starts, timing, default_timing)
    unused_rows, other_rows = (ends, starts) if timing == "next" else (starts, ends)
    # With an action on the last row, the terminal state that the action reached was not recorded.
    has_final_observation = log[Role.MISSING_ACTION] | (timing == "previous")
    terminated = log[Role.TERMINAL_STATE] | (log[Role.TERMINATED] & has_final_observation)
    rewards = None
    if Role.REWARD in log:  # A reward is on its action's row, unless blanks show otherwise.
        candidates = (np.delete(log[Role.REWARD], rows) for rows in (unused_rows, other_rows))
        rewards = next((values for values in candidates if np.isfinite(values).all()), None)
    return log.attributes | {
        "observations": log[Role.OBSERVATION],
        "actions": np.delete(log[Role.ACTION], unused_rows, axis=0),
        "starts": starts,
        "infos": log.find(Role.INFO),
        "terminated": terminated[ends],
        "rewards": rewards,
    }


def find_first_rows(log: StepLog) -> Array:
    """Flag each row that starts an episode, by labels, flags, counters and clocks."""
    is_break = np.diff(encode_labels(log, *LABEL_ROLES)) != 0
    is_end = log.combine_flags(*END_ROLES)
    if Role.EPISODE_ID in log:
        # A flag that stays set until its labelled episode ends marks that one end.
        runs = np.r_[0, np.cumsum(is_break | (is_end[1:] != is_end[:-1]))]
        is_end &= ~np.isin(runs, runs[np.r_[is_break, True]])
    is_break |= is_end[:-1] | log.combine_flags(Role.FIRST)[1:]
    return np.r_[True, is_break | find_discontinuities(log, ~is_break)]


def _segment_log(log: StepLog, timing: str | None, layout: str | None) -> StepLog:
    """Return the log in time order, with one row per observation and one field per role."""
    log = flatten_batch_axes(log, layout).without(Role.VALID)
    observations, actions = log[Role.OBSERVATION], log[Role.ACTION]
    if not observations.size:
        raise ValueError(f"observations of shape {observations.shape} hold no steps")
    is_missing = _find_blank_rows(actions)
    for flags in log.find(Role.MISSING_ACTION).values():
        is_missing |= flags
    log = log.with_field(Role.MISSING_ACTION, is_missing)
    if len(actions) != len(observations):
        log = _pad_action_rows(log.without(Role.NEXT_OBSERVATION))
    elif Role.NEXT_OBSERVATION in log:
        if timing == "previous":
            raise ValueError("timing='previous' contradicts next_observations; omit timing=")
        log = sort_rows(_label_interleaved_envs(replace(log, timing="next")))
    else:
        log = sort_rows(log)

    is_successor = _match_successors(log) if Role.NEXT_OBSERVATION in log else None
    # Next observations are final ones only if they differ from the reset observations.
    is_flagged = log.combine_flags(*END_ROLES)[:-1] & ~log[Role.MISSING_ACTION][:-1]
    is_flagged &= np.diff(encode_labels(log, Role.ENV_ID)) == 0
    has_finals = is_successor is not None and not (
        is_flagged.any() and is_successor[is_flagged].all()
    )
    if not has_finals:
        log = _align_end_flags(log)
    is_first = find_first_rows(log)
    if is_successor is not None:
        _require_successors(is_successor[~is_first[1:]])
        is_first[1:] |= ~is_successor
        rows = _find_filled_rows(log, is_first)
        log, is_first = log.take(rows), is_first[rows]

    is_terminated = log.combine_flags(Role.TERMINATED)
    if Role.TERMINATED not in log and Role.TRUNCATED in log:
        is_terminated = log.combine_flags(Role.DONE) & ~log.combine_flags(Role.TRUNCATED)
    needs_final = np.r_[is_first[1:], True] & ~log[Role.MISSING_ACTION]
    needs_final &= has_finals | ~log.combine_flags(*END_ROLES)
    fields = {
        Role.FIRST: is_first,
        Role.TERMINATED: is_terminated,
        Role.TERMINAL_STATE: log.combine_flags(Role.TERMINAL_STATE),
    }
    roles = Role.OBSERVATION, Role.NEXT_OBSERVATION, Role.ACTION, Role.MISSING_ACTION, Role.REWARD
    fields |= {role: log[role] for role in (*roles, Role.LINE) if role in log}
    log = log.filter(lambda role, _: role is Role.INFO)
    for role, values in fields.items():
        log = log.with_field(role, values)
    if is_successor is not None:
        log = _append_final_observations(log, np.flatnonzero(needs_final))
    return log


def _find_blank_rows(actions: Array) -> Array:
    if actions.dtype.kind not in "Uf":
        return np.zeros(len(actions), bool)
    is_blank = actions == "" if actions.dtype.kind == "U" else np.isnan(actions)
    return np.asarray(is_blank.all(axis=tuple(range(1, actions.ndim))))


def _pad_action_rows(log: StepLog) -> StepLog:
    """Convert a log with one action per transition to one with a row per observation."""
    row_count, action_count = len(log[Role.OBSERVATION]), len(log[Role.ACTION])
    per_observation = log.filter(lambda _, values: len(values) == row_count)
    per_action = log.filter(lambda _, values: len(values) == action_count).without(Role.INFO)
    for part in (per_observation, per_action):
        if len(part) and sort_rows(part) is not part:
            raise ValueError("the rows are not in time order; sort them oldest first, by episode")
    surplus = row_count - action_count
    observation_starts = _find_starts(per_observation, surplus)
    action_starts = _find_starts(per_action, surplus) if action_count else np.zeros(1, int)
    has_labels = action_count and encode_labels(per_action, Role.EPISODE_ID).any()
    if surplus == len(action_starts):
        blank_indices = np.r_[action_starts[1:], action_count]
    elif surplus == len(observation_starts) and not has_labels:
        blank_indices = np.r_[observation_starts[1:], row_count] - np.arange(1, surplus + 1)
    elif surplus == 1 and not has_labels:
        # The action at each boundary leads to a reset observation, and is dropped.
        blank_indices = np.array([action_count])
    else:
        episode_count = max(len(action_starts), len(observation_starts))
        markers = ", ".join(log.find(*LABEL_ROLES, *END_ROLES, Role.FIRST))
        raise ValueError(
            f"{row_count} observations need {max(0, row_count - episode_count)} actions, not "
            f"{action_count}, or else one action each; there are {episode_count} episode(s)"
            + f" according to {markers}"
            * bool(markers)
        )
    if per_action[Role.MISSING_ACTION].any():
        row = per_action[Role.MISSING_ACTION].argmax()
        raise ValueError(f"{per_action.describe_row(row)} has no action")
    if Role.EPISODE_ID in per_action and action_count:  # Repeated flags mark one end.
        is_last = np.r_[find_first_rows(per_action)[1:], True]
        per_action = per_action.map(lambda role, v: v * is_last if role in END_ROLES else v)
    padded = per_action.filter(
        lambda role, _: role in (Role.ACTION, Role.REWARD, Role.LINE, *END_ROLES)
    ).map(lambda _, values: insert_blank_rows(values, blank_indices))
    is_missing = np.insert(np.zeros(action_count, bool), blank_indices, True)
    is_first = per_observation.combine_flags(Role.FIRST) | np.r_[True, is_missing[:-1]]
    if action_count:
        is_first[~is_missing] |= find_first_rows(per_action.without(*END_ROLES))
    padded = StepLog(per_observation.fields | padded.fields, "next", log.attributes)
    return padded.with_field(Role.FIRST, is_first).with_field(Role.MISSING_ACTION, is_missing)


def _find_starts(log: StepLog, expected_count: int) -> Array:
    """Return the episodes' first rows. Gaps count only if labels and flags give too few."""
    starts = np.flatnonzero(find_first_rows(log.without(Role.COUNTER, Role.CLOCK)))
    return starts if len(starts) >= expected_count else np.flatnonzero(find_first_rows(log))


def _align_end_flags(log: StepLog) -> StepLog:
    """Move end flags that precede or follow the last row of their episodes onto that row."""
    is_missing = log[Role.MISSING_ACTION]
    rows = np.flatnonzero((log.combine_flags(*END_ROLES) & ~is_missing)[:-1])
    env_codes = encode_labels(log, Role.ENV_ID)
    rows = rows[env_codes[rows] == env_codes[rows + 1]]
    if not len(rows) or is_missing[0]:
        return log
    if is_missing[rows + 1].all():  # The flag is on the last action, before the final observation.
        offset = 1
    elif Role.EPISODE_ID in log or not (offset := _estimate_reset_offset(log, rows)):
        return log
    rows = rows[rows + offset >= 0]

    def move_flags(role: Role, values: Array) -> Array:
        if role not in END_ROLES:
            return values
        moved = values > 0
        moved[rows] = False
        moved[rows + offset] |= values[rows] > 0
        return moved

    if offset == 1:
        log = log.with_field(
            Role.MISSING_ACTION, is_missing | np.isin(np.arange(len(log)), rows + 1)
        )
    return log.map(move_flags)


def _estimate_reset_offset(log: StepLog, flagged_rows: Array) -> int:
    """Return by how many rows the jump in the observations follows the end flags.

    It is 1 under Gymnasium's next-step autoreset, whose step after a flag ignores its action. It
    is -1 where ``done`` is stored with the reset observation, and otherwise 0.
    """
    observations = log[Role.OBSERVATION]
    rows = flagged_rows[(flagged_rows > 0) & (flagged_rows < len(log) - 2)]
    ordinary_rows = np.setdiff1d(np.arange(len(log) - 1), flagged_rows[:, None] + [-1, 0, 1])
    if not len(rows) or not len(ordinary_rows):
        return 0

    def measure_steps(rows: Array) -> Array:
        rows = rows[sample_evenly(len(rows), SAMPLE_COUNT)]
        return measure_distances(observations[rows], observations[rows + 1])

    distances = np.array([np.median(measure_steps(rows + offset)) for offset in (-1, 0, 1)])
    baseline = max(np.median(distances), np.quantile(measure_steps(ordinary_rows), 0.9))
    return (
        int(distances.argmax()) - 1 if distances.max() > MIN_RESET_DISTANCE_RATIO * baseline else 0
    )


def _match_successors(log: StepLog, stride: int = 1, limit: int | None = None) -> Array:
    """Flag each row whose next observation is the observation ``stride`` rows later."""
    observations, next_observations = log[Role.OBSERVATION], log[Role.NEXT_OBSERVATION]
    if next_observations.shape != observations.shape:
        raise ValueError(
            f"next_observations has shape {next_observations.shape}; expected {observations.shape}"
        )
    successors = observations[stride:][:limit]
    matches = np.empty(len(successors), bool)
    for block in split_blocks(len(successors), observations[0].size):
        if observations.dtype.kind == "f":
            is_equal = np.isclose(
                next_observations[block], successors[block], SUCCESSOR_RELATIVE_TOLERANCE, 0
            )
        else:
            is_equal = next_observations[block] == successors[block]
        matches[block] = is_equal.reshape(len(is_equal), -1).all(axis=1)
    return matches


def _label_interleaved_envs(log: StepLog) -> StepLog:
    """Detect a (steps, environments) array that was reshaped to one axis."""
    if log.find(*LABEL_ROLES):
        return log
    for stride in range(1, min(MAX_INTERLEAVED_ENVS, len(log) // 3) + 1):
        matches = _match_successors(log, stride, SAMPLE_COUNT)
        if np.mean(matches[~log.combine_flags(*END_ROLES)[: len(matches)]].tolist() or [1]) > 0.9:
            return log.with_field(Role.ENV_ID, np.arange(len(log)) % stride)
    return log


def _require_successors(is_successor: Array) -> None:
    if 2 * is_successor.sum() < len(is_successor):
        raise ValueError(
            f"next_observations equals the following row's observation on only "
            f"{is_successor.mean():.0%} of the rows; give the transitions in time order"
        )


def _find_filled_rows(log: StepLog, is_first: Array) -> Array:
    """Return all rows but the zeros that end each environment's part of a preallocated buffer."""
    starts, is_filled = np.flatnonzero(is_first), np.ones(len(log), bool)
    stops = np.flatnonzero(np.diff(encode_labels(log, Role.ENV_ID), append=-1)) + 1
    roles = Role.OBSERVATION, Role.NEXT_OBSERVATION, Role.ACTION
    for start, stop in zip(starts[np.searchsorted(starts, stops) - 1], stops, strict=True):
        value_count = (stop - start) * log[Role.OBSERVATION][0].size
        if start and value_count >= MIN_UNFILLED_VALUE_COUNT:
            is_filled[start:stop] = any(np.count_nonzero(log[role][start:stop]) for role in roles)
    return np.flatnonzero(is_filled)


def _append_final_observations(log: StepLog, last_rows: Array) -> StepLog:
    """Add a row after each of ``last_rows`` that holds its next observation and no action."""
    final_values = {
        Role.OBSERVATION: log[Role.NEXT_OBSERVATION][last_rows],
        Role.MISSING_ACTION: True,
        Role.TERMINATED: log[Role.TERMINATED][last_rows],
        Role.TERMINAL_STATE: log[Role.TERMINAL_STATE][last_rows],
    }
    infos, fields = log.find(Role.INFO), {}
    for (role, name), values in log.without(Role.NEXT_OBSERVATION).fields.items():
        if role is Role.INFO:
            following = infos.get(f"next_{name}", np.empty(0))
            final = following[last_rows] if following.shape == values.shape else np.nan
            values = values.astype(np.result_type(values, np.float32), copy=False)
        else:
            final = final_values.get(role, np.zeros((), values.dtype))
        fields[role, name] = np.insert(values, last_rows + 1, final, axis=0)
    return replace(log, fields=fields)
