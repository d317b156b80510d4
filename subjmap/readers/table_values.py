"""Convert a table's columns, typed or text, to numbers, times, labels and actions."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from subjmap.arrays import Array
from subjmap.readers.columns import Columns
from subjmap.readers.delimited_text import parse_number
from subjmap.readers.field_names import FLAG_WORDS

BLANKS = {"", "nan", "na", "n/a", "#n/a", "null"}
NUMERIC_BLANKS = BLANKS | {"none", "-"}  # Among text, these two may be action labels.
NUMBER_WITH_UNIT = re.compile(r"([\d.,]+) ?([mµun]?s|secs?)")
TIME_OF_DAY = re.compile(r"(?:(\d+):)?(\d\d?):(\d\d(?:[.,]\d+)?)")
INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")  # such as terminal colour codes
HALF_DAY_SECONDS = 43_200
MIN_LABEL_LIMIT = 20


@dataclass(frozen=True, eq=False)
class TableValues:
    """The columns other than sensors. An object array holds text.

    Attributes:
        lines: Each row's line in its file, or None.
    """

    arrays: dict[int, Array]
    columns: Columns
    decimal: str
    lines: Array | None

    def describe_row(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def parse_numbers(self, column: int, *, is_required: bool) -> Array | None:
        """Return a column's numbers and flags, with NaN for blanks.

        A field that is neither raises an error if ``is_required``, and otherwise gives None.
        """
        texts = self.arrays[column]
        if texts.dtype != object:
            return texts
        values = np.full(len(texts), np.nan)
        for row, text in enumerate(map(str.casefold, texts)):
            if (value := FLAG_WORDS.get(text, parse_number(text, self.decimal))) is not None:
                values[row] = value
            elif text not in NUMERIC_BLANKS:
                if not is_required:
                    return None
                raise ValueError(
                    f"{self.describe_row(row)}, {self.columns.describe(column)}, holds "
                    f"{texts[row]!r} among numbers; correct it, or leave it empty"
                )
        return values

    def parse_times(self, column: int) -> Array | None:
        """Convert ISO 8601 timestamps, durations or times of day; return None for other text."""
        texts = self.arrays[column]
        with suppress(ValueError):
            stamps = map(datetime.fromisoformat, texts)
            return np.array([t.replace(tzinfo=t.tzinfo or UTC).timestamp() for t in stamps])
        matches = [match for text in texts if (match := NUMBER_WITH_UNIT.fullmatch(text))]
        if len(matches) == len(texts) and len({match[2] for match in matches}) == 1:
            return np.array([parse_number(match[1], self.decimal) for match in matches], float)
        matches = [match for text in texts if (match := TIME_OF_DAY.search(text))]
        if len(matches) < len(texts):
            return None
        parts = [[float(part.replace(",", ".")) for part in m.groups("0")] for m in matches]
        return np.unwrap(np.array(parts) @ [3600, 60, 1], period=HALF_DAY_SECONDS)

    def parse_episode_labels(self, column: int) -> Array:
        numbers = self.parse_numbers(column, is_required=False)
        labels = np.strings.lower(self.arrays[column].astype(str)) if numbers is None else numbers
        is_blank = labels == "" if numbers is None else np.isnan(labels)
        for row in np.flatnonzero(is_blank)[:1]:
            raise ValueError(f"{self.describe_row(row)} names no episode")
        is_whole = numbers is not None and np.array_equal(labels, labels.astype(np.int64))
        # As numbers, the labels 1.1 and 1.10 would be one episode.
        return (
            labels.astype(np.int64)
            if is_whole
            else np.strings.lower(self.arrays[column].astype(str))
        )

    def parse_actions(self, columns: list[int]) -> tuple[Array, Array]:
        """Return one action for each row, and the mask of rows that have none."""
        for column in columns:
            texts = self.arrays[column]
            if texts.dtype == object and len(texts) > 1 and not any(texts):
                raise ValueError(f"{self.columns.describe(column)} is empty; expected actions")
        if len(columns) == 1 and not self.columns.is_numeric[columns[0]]:
            return self._parse_action_labels(columns[0])
        for column in columns:
            if (
                not self.columns.is_numeric[column]
                and self.parse_numbers(column, is_required=False) is None
            ):
                raise ValueError(
                    f"{self.columns.describe(column)} holds text, such as "
                    f"{next(filter(None, self.arrays[column]))!r}, so it cannot be a component of "
                    "an action vector; make it numeric, or name one column with action="
                )
        values = np.column_stack([self.parse_numbers(c, is_required=True) for c in columns])
        is_missing = np.isnan(values).all(axis=1)
        values[is_missing] = 0
        for row, index in np.argwhere(~np.isfinite(values))[:1]:
            raise ValueError(
                f"{self.describe_row(row)}, {self.columns.describe(columns[index])}, has no finite "
                "value, so its action is incomplete"
            )
        if len(columns) == 1:
            return values[:, 0], is_missing
        is_integer = all(
            re.fullmatch(r"[-+]?\d{1,9}|True|False", str(value))
            for column in columns
            for value in self.arrays[column][~is_missing]
        )
        return values.astype(np.int64) if is_integer else values, is_missing

    def _parse_action_labels(self, column: int) -> tuple[Array, Array]:
        labels = [
            "" if text.casefold() in BLANKS else unicodedata.normalize("NFC", text)
            for text in (INVISIBLE.sub("", text) for text in self.arrays[column])
        ]
        counts = Counter(labels)
        if len(counts) > max(MIN_LABEL_LIMIT, len(labels) // 2):
            raise ValueError(
                f"{self.columns.describe(column)} has {len(counts)} distinct labels, such as "
                f"{labels[0]!r}; name the action column with action=, and give a vector one "
                "column for each component"
            )
        spellings: dict[str, str] = {}
        for label, _ in counts.most_common():
            canonical = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
            canonical = re.sub(r"(?<=\w)[\s_-]+(?=[^\W\d])", " ", canonical)
            if spellings.setdefault(canonical, label) != label:
                raise ValueError(
                    f"{self.describe_row(labels.index(label))} has the action {label!r} and others "
                    f"have {spellings[canonical]!r}; spell them alike, or rename one if they differ"
                )
        array = np.array(labels)
        return array, array == ""
