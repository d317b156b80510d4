"""Decide whether a row's action is the ``next`` one taken or the ``previous`` one.

The two give different maps, so the choice is checked against the observations.
"""

import numpy as np

from subjmap.arrays import Array
from subjmap.data.actions import as_actions
from subjmap.data.step_logs import Role, StepLog

TIMING_DESCRIPTIONS = {
    "next": "each row's action is the next one taken",
    "previous": "each row's action is the one that led to its observation",
}


def resolve_timing(log: StepLog, starts: Array, timing: str | None, default: str | None) -> str:
    """Return "next" or "previous".

    Args:
        starts: The first row of each episode.
        timing: The user's setting. It is refused if the data contradict it.
        default: The result if ``timing`` is None and the data are inconclusive.
    """
    if timing not in (None, *TIMING_DESCRIPTIONS):
        raise ValueError(f"timing must be 'next' or 'previous', not {timing!r}")
    unused_rows = {"next": np.r_[starts[1:], len(log)] - 1, "previous": starts}
    # An episode of one row is both its first and its last, so it is no evidence.
    single_rows = np.intersect1d(*unused_rows.values())
    blank_rows = np.setdiff1d(np.flatnonzero(log[Role.MISSING_ACTION]), single_rows)
    if len(blank_rows):
        inferred = log.timing or ("previous" if blank_rows[0] in starts else "next")
        for row in np.setdiff1d(blank_rows, unused_rows[inferred])[:1]:
            raise ValueError(
                f"{log.describe_row(row)} has no action; only the first row of each episode may "
                "lack one, or else only the last"
            )
        if log.timing is None and timing not in (None, inferred):
            raise ValueError(
                f"timing={timing!r} was given, but the empty action at step {blank_rows[0]} shows "
                f"that {TIMING_DESCRIPTIONS[inferred]}; omit timing="
            )
        return inferred
    if log.timing:
        return log.timing
    actions = log[Role.ACTION]
    if np.array_equal(*(np.delete(actions, rows, axis=0) for rows in unused_rows.values())):
        return timing or default or "next"

    from subjmap.data.timing_evidence import estimate_timing  # SciPy is slow to import.

    # A blank single row is never sampled, but it must be a valid action.
    is_missing = log[Role.MISSING_ACTION]
    actions = actions[np.where(is_missing, is_missing.argmin(), np.arange(len(actions)))]
    estimate = estimate_timing(log[Role.OBSERVATION], as_actions(actions), starts)
    if timing and estimate and timing != estimate:
        raise ValueError(
            f"timing={timing!r} was given, but the observations show that "
            f"{TIMING_DESCRIPTIONS[estimate]}; use timing={estimate!r} or, to overrule this, "
            f"remove each episode's {'last' if timing == 'next' else 'first'} action"
        )
    if resolved := timing or estimate or default:
        return resolved
    raise ValueError(
        "every row has an action, and the observations do not show which transition it belongs "
        f"to; give timing='next' if {TIMING_DESCRIPTIONS['next']}, or timing='previous' if it led "
        "to that row"
    )
