"""Assign roles to columns and arrays by their conventional names, in every format."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np

from subjmap.arrays import Array
from subjmap.data.step_logs import FLAG_ROLES, LABEL_ROLES, Role

# Every pattern applies to a name as `normalize_name` spells it.
INDEX_SUFFIX = r"( (ids?|index|indices|idxs?|no|nr|num|number|count))?"
ROLE_PATTERNS = {
    Role.ENV_ID: r"(env|environment|worker)" + INDEX_SUFFIX,
    Role.EPISODE_ID: r"(episodes?|eps?|run|trial|traj|trajectory|rollout|demo)" + INDEX_SUFFIX,
    Role.TERMINAL_STATE: r"is terminal",
    Role.TERMINATED: r"((is|next) )?(terminal|terminated|termination)s?",
    Role.TRUNCATED: r"((is|next|time limit) )?(truncated|truncation|time ?out)s?",
    Role.DONE: r"((is|next|episode|not) )?dones?( float)?|is last|(is )?resets?"
    r"|(episode|ep|game) (ends?|ended|over|finished)|end of episode",
    Role.FIRST: r"is (first|init|start)|firsts|(episode|ep) starts?|new episode|step types?",
    Role.COUNTER: r"((episode|ep|time|global|env|sim|header|field header) )?"
    r"(t|steps?|timesteps?|frame|tick|seq)" + INDEX_SUFFIX,
    Role.CLOCK: r"((.* )?(time ?stamps?|stamp|date ?time)|date|t|elapsed|secs?|seconds"
    r"|((episode|sim|wall|real|elapsed|ros|unix|epoch|system|log|capture|sensor|frame) )?times?)"
    r"( (s|secs?|seconds|ms|us|ns|utc))?",
    Role.REWARD: r"(next )?(rewards?|rews?)",
}
ARRAY_ROLE_PATTERNS = {
    Role.EPISODE_LENGTH: r"((episode|ep|traj|seq|sequence) )?(lengths|lens)|(episode|ep) len(gth)?",
    Role.VALID: r"(is )?valids?|masks?|filled",
}
ROW_INDEX = r"|i|row|idx|index|unnamed 0|index level 0"
POSE = (
    r"((true|gt|ground truth|robot|agent) )?((pose|pos|position) )?"
    r"(?P<axis>x|y|theta|yaw|heading|(?<=pose )\d)( (true|gt|m|rad|deg))?"
)
SYNONYMS = {"observations": "obs", "observation": "obs", "states": "state", "new": "next"}
FLAG_WORDS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1.0)
FLAG_WORDS |= dict.fromkeys(("false", "f", "no", "n", "0"), 0.0)
INFO_PREFIX = "infos/"


@lru_cache(maxsize=1 << 16)
def normalize_name(name: str) -> str:
    """Return lower-case words and numbers, without punctuation or a unit in brackets."""
    name = re.sub(r"\s*[(\[][^\d)\]][^)\]]*[)\]]$", "", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", name.casefold()))


def find_role(name: str) -> Role | None:
    """Return the role that a column's or an array's name conventionally has."""
    patterns = ROLE_PATTERNS | ARRAY_ROLE_PATTERNS
    words = normalize_name(name)
    return next((role for role in patterns if re.fullmatch(patterns[role], words)), None)


def find_next_names(names: Iterable[str], candidates: Iterable[str]) -> list[str]:
    """Return the next-step counterpart of each name, such as next_obs; [] if one has none."""

    def split_words(name: str) -> list[str]:
        words = normalize_name(name).replace("obs 2", "next obs") if name == "obs2" else name
        return [SYNONYMS.get(word, word) for word in normalize_name(words).split()]

    counterparts = {}
    for candidate in candidates:
        if "next" in (words := split_words(candidate)):
            words.remove("next")
            counterparts[tuple(words)] = candidate
    keys = [tuple(split_words(name)) for name in names]
    return [counterparts[key] for key in keys] if counterparts.keys() >= set(keys) else []


def assign_roles(arrays: Mapping[str, Array], row_count: int) -> dict[tuple[Role, str], Array]:
    """Return ``StepLog`` fields for the arrays that are neither observations nor actions.

    Args:
        row_count: The number of observations, which ends the last episode.
    """
    fields: dict[tuple[Role, str], Array] = {}
    for name, values in arrays.items():
        role = None if name.startswith(INFO_PREFIX) or values.ndim == 0 else find_role(name)
        if role in FLAG_ROLES and values.dtype.kind == "U":
            values = _parse_flags(name, values)
        is_numeric = values.dtype.kind in "biuf"
        if role in LABEL_ROLES:
            # A "trajectory" of fractions holds positions, not labels.
            if values.dtype.kind != "f" or np.array_equal(values, values.round()):
                fields[role, name] = values
                continue
        elif is_numeric and (role or name == "starts"):
            fields |= _convert_marker(role or Role.FIRST, name, values, row_count)
        if is_numeric and name != "starts":
            fields[Role.INFO, name.removeprefix(INFO_PREFIX)] = values
    if not any(role in (Role.COUNTER, Role.CLOCK) for role, _ in fields):
        fields |= _find_row_index(arrays)
    if (Role.INFO, "pose") not in fields and (pose := _stack_pose(arrays)) is not None:
        fields[Role.INFO, "pose"] = pose
    return fields


def _parse_flags(name: str, texts: Array) -> Array:
    words = np.strings.lower(texts)
    for word in np.setdiff1d(words, [*FLAG_WORDS, ""])[:1]:
        raise ValueError(f"{name!r} holds {str(word)!r}; expected true or false")
    return np.isin(words, [word for word, value in FLAG_WORDS.items() if value])


def _convert_marker(
    role: Role, name: str, values: Array, row_count: int
) -> dict[tuple[Role, str], Array]:
    words = normalize_name(name)
    if words.startswith("step type"):  # dm_env: 0 is first, 1 middle and 2 last.
        return {(Role.FIRST, name): values == 0, (Role.DONE, name): values == 2}
    if words.startswith("not "):
        return {(role, name): values == 0}
    if "reset" in words and values.flat[0]:
        return {(Role.FIRST, name): values}
    holds_indices = values.ndim == 1 and (len(values) < row_count / 2 or values.max() > 1)
    is_row_list = name == "starts" and values.dtype.kind != "b"
    if is_row_list or (words.endswith(("starts", "ends")) and holds_indices):
        edges = np.r_[values, row_count] if role is Role.FIRST else np.r_[0, values]
        if edges[0] != 0 or np.any(np.diff(edges) <= 0):
            raise ValueError(f"{name} must be increasing row indices up to {row_count}: {values}")
        if role is Role.DONE and edges[-1] == row_count - 1:  # The indices are inclusive.
            edges[1:] += 1
        return {(Role.EPISODE_LENGTH, name): np.diff(edges)}
    return {(role, name): values}


def _find_row_index(arrays: Mapping[str, Array]) -> dict[tuple[Role, str], Array]:
    """Use a row index, which shows where rows were removed but not which order is the true one."""
    for name, values in arrays.items():
        is_index = re.fullmatch(ROW_INDEX, normalize_name(name)) and values.dtype.kind in "iuf"
        if not is_index or values.ndim != 1 or len(values) < 3:
            continue
        steps = np.diff(values.astype(float))
        if np.median(steps) == 1:
            return {(Role.COUNTER, name): np.r_[0, np.cumsum(1 + (steps != 1))]}
        is_permutation = np.all(np.diff(np.sort(values)) == 1)
        if np.median(steps) == -1 or (is_permutation and np.mean(steps < 0) > 1 / 3):
            raise ValueError(
                f"the row index {name!r} does not increase; sort the rows oldest first, and reset "
                "or remove the index"
            )
    return {}


def _stack_pose(arrays: Mapping[str, Array]) -> Array | None:
    """Return rows of the true x, y and heading, if at least x and y are present."""
    axes: dict[str, Array] = {}
    for name, values in arrays.items():
        match = re.fullmatch(POSE, normalize_name(name))
        if match and values.ndim == 1 and values.dtype.kind in "iuf":
            axis = {"x": "0", "y": "1"}.get(match["axis"], match["axis"])
            is_degrees = re.search(r"deg|°", name, re.IGNORECASE)
            axes.setdefault(
                axis if axis.isdigit() else "2", np.radians(values) if is_degrees else values
            )
    if not {"0", "1"} <= axes.keys() or len(set(map(len, axes.values()))) > 1:
        return None
    return np.column_stack([axes[axis] for axis in sorted(axes)])
