"""Split delimited text into a header and rows of fields, as people and spreadsheets save it."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap.readers.columns import Columns
from subjmap.readers.errors import is_binary

MAX_TABLE_BYTES = 2**30
BLOCK_BYTES = 2**16
BLOCK_FIELD_COUNT = 200_000
SAMPLE_ROW_COUNT = 100
MAX_TITLE_ROW_COUNT = 5
DELIMITERS = "\t;,| "
NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
SUMMARY_ROW = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    fields: list[str]


class DelimitedText:
    """A text table, whose dialect and header are inferred from its first rows.

    Args:
        path: A text file, gzipped if it ends in .gz.
        is_column_name: Identifies the fields that mark their row as the header.

    Attributes:
        lines: Each data row's line number, once ``read_columns`` has run.
    """

    def __init__(
        self, path: Path, is_column_name: Callable[[str], bool], encoding: str, decimal: str | None
    ) -> None:
        self._content = _read_bytes(path)
        if is_binary(self._content) and not encoding.startswith(("utf-16", "utf-32")):
            raise ValueError("it is a binary file, not text")
        self._encoding = encoding
        self._delimiter = max(DELIMITERS, key=self._score_delimiter)
        head = list(islice(self._iterate_records(self._delimiter), SAMPLE_ROW_COUNT))
        if not head:
            raise ValueError("it is empty")
        header, first_index = _find_header(head, is_column_name)
        is_header_only = (
            len(head) == 1 and len(head[0].fields) > 1 and not any(_find_numeric_columns(head))
        )
        if first_index == len(head) or is_header_only:
            raise ValueError("it has no rows of data")
        self._width = len(header) if header else _find_modal_width(head[first_index:])
        self._first_line = head[first_index].line
        sample = list(islice(self._iterate_rows(), SAMPLE_ROW_COUNT))
        self.decimal = decimal or self._detect_decimal_mark(sample)
        self.first_row = sample[0].fields
        self.lines: Array | None = None
        self.columns = Columns(
            None if header is None else [name.lstrip("#% ") for name in header],
            _find_numeric_columns(sample),
            [not any(fields) for fields in zip(*(row.fields for row in sample), strict=True)],
        )

    def read_columns(self, sensors: list[int]) -> tuple[Array, dict[int, Array]]:
        """Return the (rows, sensors) numbers, and every other column as strings."""
        others = sorted(set(range(self._width)) - set(sensors))
        texts: dict[int, list[str]] = {column: [] for column in others}
        rows, blocks, lines = self._iterate_rows(), [], []
        while block := list(islice(rows, max(1, BLOCK_FIELD_COUNT // self._width))):
            blocks.append(self._parse_block(block, sensors))
            lines += [row.line for row in block]
            for column in others:
                texts[column] += [row.fields[column] for row in block]
        self.lines = np.array(lines)
        # Objects, because one long note would set the width of a fixed-width string array.
        return np.concatenate(blocks), {c: np.array(texts[c], dtype=object) for c in others}

    def _iterate_rows(self) -> Iterator[Row]:
        """Yield the data rows, each padded to the table's width."""
        for line, fields in self._iterate_records(self._delimiter):
            is_comment = fields[0].startswith("# ") and len(fields) < self._width
            if line < self._first_line or is_comment:
                continue
            if self._width > 1 and SUMMARY_ROW.fullmatch(fields[0]):
                raise ValueError(f"line {line} is a {fields[0]!r} row, not a step; remove it")
            if len(fields) > self._width:
                raise ValueError(
                    f"line {line} has {len(fields)} fields where the table has {self._width} "
                    "columns; quote any field that holds the delimiter"
                )
            yield Row(line, fields + [""] * (self._width - len(fields)))

    def _parse_block(self, rows: list[Row], columns: list[int]) -> Array:
        """Return the (rows, columns) values, or raise an error naming the first non-number."""
        if self.decimal == ".":
            try:
                return np.array([[row.fields[c] for c in columns] for row in rows], dtype=float)
            except ValueError:
                pass  # Parse field by field, to accept more spellings and to locate the error.
        values = np.empty((len(rows), len(columns)))
        for row_index, row in enumerate(rows):
            for column_index, column in enumerate(columns):
                field = row.fields[column]
                if (value := parse_number(field, self.decimal)) is None:
                    if not any(row.fields[1:]) and column:
                        raise ValueError(
                            f"line {row.line} holds only {row.fields[0]!r}, and the table has "
                            f"{self._width} columns; complete or remove that line"
                        )
                    raise ValueError(
                        f"line {row.line}, {self.columns.describe(column)}, holds "
                        f"{repr(field) if field else 'nothing'} where a number like "
                        f"1234{self.decimal}5 is expected; correct it, or omit the column by "
                        "naming the sensors with observation="
                    )
                values[row_index, column_index] = value
        return values

    def _iterate_records(self, delimiter: str, strict: bool = True) -> Iterator[Row]:
        """Yield the nonblank rows, with fields stripped and trailing empty fields removed."""
        text = io.TextIOWrapper(io.BytesIO(self._content), self._encoding, newline="")
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 0
        try:
            for record in reader:
                fields = list(map(str.strip, record))
                while fields and not fields[-1]:
                    fields.pop()
                line = reader.line_num
                if fields:
                    yield Row(line, fields)
        except csv.Error as error:
            raise csv.Error(
                f"line {line + 1} has an unmatched quote or an oversized field ({error})"
            ) from None
        except UnicodeError:
            raise ValueError(
                f"it is not {self._encoding.removesuffix('-sig')} text; save it as UTF-8, "
                "or give its encoding, such as encoding='utf-16' or 'cp1252'"
            ) from None

    def _score_delimiter(self, delimiter: str) -> tuple[int, int]:
        """The true delimiter yields the most numbers or, without numbers, the most split rows."""
        try:
            records = self._iterate_records(delimiter, strict=False)
            rows = [row.fields for row in islice(records, SAMPLE_ROW_COUNT)]
        except csv.Error:  # With the wrong delimiter, a wide row exceeds the field size limit.
            return -SAMPLE_ROW_COUNT, 0
        number_count = sum(bool(NUMBER.fullmatch(field)) for row in rows for field in row[:50])
        # Labels such as "turn 90" hold spaces, so spaces must yield more than one number per row.
        return number_count - len(rows) * (delimiter == " "), sum(len(row) > 1 for row in rows)

    def _detect_decimal_mark(self, sample: list[Row]) -> str:
        numbers = [
            (line, field) for line, fields in sample for field in fields if NUMBER.fullmatch(field)
        ]
        commas, points = ([pair for pair in numbers if mark in pair[1]] for mark in ",.")
        mark, marked = (",", commas) if len(commas) > len(points) else (".", points)
        may_group_digits = marked and (mark == "," or self._delimiter == ";")
        if may_group_digits and all(THOUSANDS.fullmatch(field) for _, field in marked):
            line, field = marked[0]
            raise ValueError(
                f"{field!r} on line {line} may hold decimals or thousands; "
                f"give decimal={mark!r}, or save it without thousands separators"
            )
        return mark


def parse_number(field: str, decimal: str) -> float | None:
    if not NUMBER.fullmatch(field) or ("," if decimal == "." else ".") in field:
        return None
    return float(field.replace(",", ".").replace("−", "-"))


def _read_bytes(path: Path) -> bytes:
    content, file_size = io.BytesIO(), path.stat().st_size
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        while block := file.read(BLOCK_BYTES):
            content.write(block)
            if max(file_size, content.tell()) > MAX_TABLE_BYTES:
                raise ValueError(f"it is over the limit of {MAX_TABLE_BYTES:,} bytes; use npz")
    return content.getvalue()


def _find_modal_width(rows: list[Row]) -> int:
    widths = Counter(len(row.fields) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _find_numeric_columns(rows: list[Row]) -> list[bool]:
    counts = Counter(
        column for row in rows for column, field in enumerate(row.fields) if NUMBER.fullmatch(field)
    )
    return [2 * counts[column] >= len(rows) for column in range(_find_modal_width(rows))]


def _find_header(
    head: list[Row], is_column_name: Callable[[str], bool]
) -> tuple[list[str] | None, int]:
    """Return the header's fields, and the index of the first data row, past titles and units."""
    data_rows = head[len(head) // 2 :]
    numeric = set(np.flatnonzero(_find_numeric_columns(data_rows)).tolist())
    width = _find_modal_width(data_rows)

    def find_nonblank(row: Row) -> set[int]:
        return {column for column, field in enumerate(row.fields) if field}

    def count_numbers(row: Row) -> int:
        return sum(bool(NUMBER.fullmatch(row.fields[c])) for c in find_nonblank(row) & numeric)

    first = next((i for i, row in enumerate(head) if 2 * count_numbers(row) > len(numeric)), 0)
    # The header may itself be numeric, as when the sensor columns are named 0, 1, 2.
    leading_rows = head[: first + 1 if numeric else MAX_TITLE_ROW_COUNT]
    full_width = [index for index, row in enumerate(leading_rows) if len(row.fields) >= width]
    named = [index for index in full_width if any(map(is_column_name, head[index].fields))]
    candidates = named or [i for i in full_width if i < first and not count_numbers(head[i])]
    if not candidates:
        # Without a header, only a row of one field is certainly a title and not corrupt data.
        return None, next(
            index for index, row in enumerate(head) if index >= first or len(find_nonblank(row)) > 1
        )
    header = max(candidates, key=lambda index: len(set(head[index].fields) - {""}))
    has_units = any(
        find_nonblank(row) <= numeric and not count_numbers(row)
        for row in head[header + 1 : header + 2]
    )
    return head[header].fields, header + 1 + (has_units and len(numeric) > 1)
