"""Decide which of a table's columns are actions, episode labels and sensors."""

import re
from collections import Counter
from fnmatch import fnmatchcase

from subjmap.readers.field_names import POSE, ROLE_PATTERNS, normalize_name
from subjmap.readers.options import Selection, split_selection

# The first pattern that matches a column is used.
ACTION_PATTERNS = (
    r"actions?",
    r"(.* )?(actions?|act|cmd|commands?)( .*)?",
    "move|control",
    "label|class|output",
)
VEHICLE_CONTROLS = r"(user )?(steer|steering|steering angle|angle|throttle|gas|brake)"
METADATA = (
    r"|i|z|row|roll|pitch|(.* )?(time|timestamp|stamp|date|datetime|secs?|nsecs?|seconds"
    r"|elapsed|steps?|timestep|tick|index|idx|id|seq|frame|unnamed|lap|seed|episode|rewards?|return"
    r"|success|true|truth|gt|pose|pos|position|odom|odometry|goal|next|info|notes?|comments?"
    r"|remarks?|description|file|filename|path)( .*)?"
)
METADATA_PATTERN = "|".join([*ROLE_PATTERNS.values(), POSE, METADATA])
MIN_SERIES_LENGTH = 3


def is_metadata_name(name: str) -> bool:
    return bool(re.fullmatch(METADATA_PATTERN, normalize_name(name)))


def is_action_name(field: str, action: Selection | None) -> bool:
    """Whether a field names the action column, which marks its row as the header."""
    patterns = [entry for entry in split_selection(action) if not re.fullmatch(r"[\d-]+", entry)]
    # "move" and "cmd_left" are as likely to be action labels as column names.
    is_conventional = re.fullmatch(
        "actions?|commands?|cmd|label|class|output", normalize_name(field)
    )
    return bool(is_conventional) or any(
        fnmatchcase(field.casefold(), pattern.casefold()) for pattern in patterns
    )


class Columns:
    """The columns of a table, by index.

    Args:
        header: The column names, or None if the table has no header.
        is_numeric: For each column, whether it mostly holds numbers.
        is_empty: For each column, whether it holds nothing.
    """

    def __init__(
        self, header: list[str] | None, is_numeric: list[bool], is_empty: list[bool]
    ) -> None:
        self.header, self.is_numeric = header, is_numeric
        self.names = [normalize_name(name) for name in header or [""] * len(is_empty)]
        self._used = [
            column for column, name in enumerate(self.names) if name or not is_empty[column]
        ]

    def describe(self, column: int) -> str:
        name = self.header[column] if self.header else ""
        return f"column {name!r}" if name else f"column {column + 1}"

    def find_matching(self, pattern: str) -> list[int]:
        if self.header is None:
            return []
        return [column for column in self._used if re.fullmatch(pattern, self.names[column])]

    def select(self, selection: Selection) -> list[int]:
        """Return the columns given by names, patterns like ``s*``, numbers from 1, or ranges."""
        header = dict(enumerate(name.casefold() for name in self.header or ()))
        selected: list[int] = []
        for entry in map(str.casefold, split_selection(selection)):
            matches = [column for column in header if header[column] == entry]
            matches = matches or self._sort_series(
                [column for column in header if fnmatchcase(header[column], entry)]
            )
            if not matches and (span := re.fullmatch(r"(\d+)(?:-(\d+))?", entry)):
                first, last = int(span[1]), int(span[2] or span[1])
                if first > 0 and last <= len(self.names):
                    matches = list(range(first - 1, last))
            if not matches:
                raise ValueError(f"it has no column {entry!r}; {self._format_header()}")
            selected += matches
        return list(dict.fromkeys(selected))

    def find_actions(self, excluded: list[int]) -> list[int]:
        for pattern in ACTION_PATTERNS:
            matches = [column for column in self.find_matching(pattern) if column not in excluded]
            # next_action and prev_action belong to other rows.
            current = [c for c in matches if not re.match("next|prev|last", self.names[c])]
            if matches:
                return self._sort_series(current or matches)
        excluded = excluded + self._find_metadata()
        remaining = [column for column in self._used if column not in excluded]
        text_columns = [column for column in remaining if not self.is_numeric[column]]
        if len(text_columns) == 1 or len(remaining) == 1:
            return text_columns or remaining
        if remaining and set(remaining) <= set(self.find_matching(VEHICLE_CONTROLS)):
            return remaining
        raise ValueError(
            f"the action column is ambiguous; name it with action=; {self._format_header()}"
        )

    def find_sensors(self, excluded: list[int]) -> list[int]:
        others = {*excluded, *self._find_metadata(), *self.find_matching(ACTION_PATTERNS[1])}
        sensors = [column for column in self._used if column not in others]
        if not sensors:
            raise ValueError(
                f"found no sensor columns; name them with observation=; {self._format_header()}"
            )
        series = set(self.find_series(sensors))
        if series and (unnumbered := [column for column in sensors if column not in series]):
            raise ValueError(
                f"{self.describe(unnumbered[0])} may or may not be a sensor like "
                f"{self.describe(min(series))}; name the sensors with observation=, "
                "as column names, patterns like 's*' or column numbers like '2-25'"
            )
        return self._sort_series(sensors)

    def find_series(self, columns: list[int]) -> list[int]:
        """Return those of ``columns`` that belong to a numbered series, such as s1, s2, s3."""
        stems = {column: self._get_stem(column) for column in columns}
        lengths = Counter(stems.values())
        return [
            c for c, stem in stems.items() if "#" in stem and lengths[stem] >= MIN_SERIES_LENGTH
        ]

    def _find_metadata(self) -> list[int]:
        """Times, rewards, true poses and the like, which a map must not see."""
        return self.find_matching(METADATA_PATTERN)

    def _get_stem(self, column: int) -> str:
        return re.sub(r"\d+", "#", self.names[column])

    def _sort_series(self, columns: list[int]) -> list[int]:
        """Sort a series by number, so that s10, s2 in one file matches s2, s10 in another."""
        if len(set(map(self._get_stem, columns))) > 1:
            return columns
        return sorted(columns, key=lambda c: list(map(int, re.findall(r"\d+", self.names[c]))))

    def _format_header(self) -> str:
        if self.header is None:
            return f"it has no header, so give columns by number, from 1 to {len(self.names)}"
        names = self.header
        shown = names if len(names) <= 12 else [*names[:6], "...", *names[-5:]]
        return f"its columns are {', '.join(shown)}"
