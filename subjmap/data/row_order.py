"""Put rows in time order, and find restarts and gaps, from step counters and clocks."""

from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap.data.step_logs import LABEL_ROLES, Role, StepLog

MIN_REVERSED_FRACTION = 0.6  # of the nonzero differences that are negative
MIN_SHUFFLED_FRACTION = 0.25
MIN_RESTART_PERIODS = 5  # A clock that decreases by less has rows out of order.
MIN_PAUSE_PERIODS = 10
MIN_INTERVAL_COUNT = 4  # to estimate a period
MAX_JITTER_PERIODS = 0.25  # A clock with more has no fixed rate, so it shows no missing row.
GAP_JITTER_FACTOR = 8  # times the third quartile of the jitter: 9 standard deviations if normal
MAX_GAP_FRACTION = 0.1  # More frequent long intervals are actions of different durations.


class OrderKey(NamedTuple):
    name: str
    values: Array
    is_counter: bool


def sort_rows(log: StepLog) -> StepLog:
    """Group the rows by environment and episode, each in time order."""
    env_codes, groups = encode_labels(log, Role.ENV_ID), encode_labels(log, *LABEL_ROLES)
    grouped = np.lexsort((groups, env_codes))
    keys = _find_order_keys(log)
    _validate_interleaving(log, groups[np.argsort(env_codes, kind="stable")], keys)
    if not keys:
        return log.take(grouped)
    order = _sort_groups(grouped, groups, keys)
    if not np.array_equal(order, grouped):
        # The order of first appearance says nothing in a reversed or shuffled table.
        labels = [values[order] for values in log.find(*LABEL_ROLES).values()]
        if labels and all(values.dtype.kind in "iuf" for values in labels):
            order = order[np.lexsort(labels[::-1])]
    return log.take(order)


def encode_labels(log: StepLog, *roles: Role) -> Array:
    """Number the distinct combinations of labels, in order of first appearance."""
    codes = np.zeros(len(log), np.int64)
    for labels in log.find(*roles).values():
        combined = codes * len(log) + np.unique(labels, return_inverse=True)[1]
        _, first_rows, inverse = np.unique(combined, return_index=True, return_inverse=True)
        codes = first_rows.argsort().argsort()[inverse]
    return codes


def find_discontinuities(log: StepLog, is_linked: Array) -> Array:
    """Return, for each pair of consecutive rows, whether a counter or a clock separates them.

    Args:
        is_linked: The pairs that no label or flag separates.
    """
    keys = _find_order_keys(log)
    unit_counters = [
        key.name
        for key in keys
        if key.is_counter and _estimate_period(np.diff(key.values)[is_linked]) == 1
    ]
    is_break = np.zeros(len(is_linked), bool)
    for key in keys:
        intervals = np.diff(key.values)
        if key.name in unit_counters:
            is_break |= intervals != 1
        elif not _is_shuffled(key.values, is_linked):
            is_break |= _find_restarts(key.values, is_linked)
            # Consecutive step numbers show that no row is missing, but not that nothing moved.
            find_breaks = find_pauses if unit_counters else _find_gaps
            is_break[is_linked] |= find_breaks(intervals[is_linked])
    return is_break


def find_pauses(intervals: Array) -> Array:
    """Flag the intervals during which a fixed-rate recording was suspended."""
    return _find_gaps(intervals) & (intervals > MIN_PAUSE_PERIODS * _estimate_period(intervals))


def _find_gaps(intervals: Array) -> Array:
    """Flag the intervals in which a fixed-rate recording lacks a row."""
    if not _has_fixed_rate(intervals):
        return np.zeros(len(intervals), bool)
    period = _estimate_period(intervals)
    tolerance = max(period / 2, GAP_JITTER_FACTOR * _estimate_jitter(intervals))
    is_gap = intervals > period + tolerance
    if is_gap.sum() > max(1, MAX_GAP_FRACTION * len(intervals)):
        return intervals > MIN_PAUSE_PERIODS * np.median(intervals[is_gap])
    return is_gap


def _estimate_period(intervals: Array) -> float:
    positive = intervals[intervals > 0]
    return float(np.quantile(positive, 0.5, method="lower")) if len(positive) else 0.0


def _estimate_jitter(intervals: Array) -> float:
    deviations = np.abs(intervals[intervals >= 0] - _estimate_period(intervals))
    return float(np.quantile(deviations, 0.75, method="lower"))


def _has_fixed_rate(intervals: Array) -> bool:
    if np.count_nonzero(intervals > 0) < MIN_INTERVAL_COUNT:
        return False
    return _estimate_jitter(intervals) < MAX_JITTER_PERIODS * _estimate_period(intervals)


def _find_order_keys(log: StepLog) -> list[OrderKey]:
    """Return the counters, then the clocks, with blank values extrapolated from the row before."""
    keys = []
    rows = np.arange(len(log))
    for name, values in log.find(Role.COUNTER, Role.CLOCK).items():
        values = values.astype(float)
        is_known = np.isfinite(values)
        if 2 * is_known.sum() <= len(rows) or np.ptp(values[is_known]) == 0:
            continue
        if not is_known.all():
            source = np.maximum.accumulate(np.where(is_known, rows, is_known.argmax()))
            values = values[source] + (rows - source) * np.median(np.diff(values[is_known]))
        is_counter = name in log.find(Role.COUNTER) and np.array_equal(values, values.round())
        keys.append(OrderKey(name, values, is_counter))
    return sorted(keys, key=lambda key: not key.is_counter)


def _validate_interleaving(log: StepLog, groups: Array, keys: list[OrderKey]) -> None:
    """Refuse an episode label that recurs, unless a key shows how its rows connect."""
    run_starts = np.flatnonzero(np.diff(groups, prepend=-1))
    run_counts = np.bincount(groups[run_starts])
    is_interleaved = 2 * len(run_starts) > len(groups)
    if run_counts.max() > 1 and not (keys and (keys[0].is_counter or is_interleaved)):
        row = np.argmax(encode_labels(log, *LABEL_ROLES) == run_counts.argmax())
        raise ValueError(
            f"episode {log[Role.EPISODE_ID][row]} stops and starts again; give each episode its "
            "own label, or add a step column"
        )


def _sort_groups(order: Array, groups: Array, keys: list[OrderKey]) -> Array:
    name, values, is_counter = keys[0]
    is_linked = np.diff(groups[order]) == 0
    directions = {key.name: _find_direction(key.values[order], is_linked) for key in keys}
    if {1, -1} <= set(directions.values()):
        increasing, decreasing = (
            next(name for name in directions if directions[name] == sign) for sign in (1, -1)
        )
        raise ValueError(
            f"{decreasing!r} decreases while {increasing!r} increases; sort the rows oldest "
            "first, and rename the one that is not a time or a step number"
        )
    if directions[name] < 0:
        order, is_linked = order[::-1], is_linked[::-1]
    segments = np.r_[0, np.cumsum(~is_linked)]
    by_value = order[np.lexsort((values[order], segments))]
    intervals = np.diff(values[by_value])[is_linked]
    is_unique = bool(np.all(intervals > 0))
    if is_unique and (is_counter or _has_fixed_rate(intervals)):
        return by_value
    if _is_shuffled(values[order], is_linked):
        raise ValueError(
            f"{name!r} is not monotonic; sort the rows by episode and then oldest first, or "
            "rename it if it is not a time or a step number"
        )
    steps = np.diff(values[order])[is_linked]
    if steps.any() and np.mean(steps == 0) >= 0.5 and (is_counter or directions[name] < 0):
        raise ValueError(
            f"{name!r} repeats from row to row, so the order of the rows is undetermined; sort "
            "them oldest first and, if environments are interleaved, name them with episode="
        )
    if is_counter:
        return order
    segments = np.r_[0, np.cumsum(~is_linked | _find_restarts(values[order], is_linked))]
    return order[np.lexsort((values[order], segments))]


def _find_direction(values: Array, is_linked: Array) -> int:
    """Return 1 if the values mostly increase, -1 if they mostly decrease, and 0 otherwise."""
    signs = np.sign(np.diff(values)[is_linked])
    if not signs.any() or _is_shuffled(values, is_linked):
        return 0
    return -1 if np.mean(signs[signs != 0] < 0) > MIN_REVERSED_FRACTION else 1


def _is_shuffled(values: Array, is_linked: Array) -> bool:
    intervals = np.diff(values)[is_linked]
    counts = np.count_nonzero(intervals > 0), np.count_nonzero(intervals < 0)
    if min(counts) < MIN_INTERVAL_COUNT or min(counts) < MIN_SHUFFLED_FRACTION * sum(counts):
        return False
    # Short episodes also decrease often, but they advance by one period at a time.
    return _estimate_period(np.abs(intervals)) > 2 * _estimate_period(np.diff(np.unique(values)))


def _find_restarts(values: Array, is_linked: Array) -> Array:
    intervals = np.diff(values)
    period = _estimate_period(intervals[is_linked])
    is_large = intervals < -MIN_RESTART_PERIODS * period
    return (intervals < 0) & (is_large | (values[1:] < values.min() + period))
