"""Translate other libraries' exceptions into errors that name the source or the remedy."""

import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from subjmap.errors import FileFormatError
from subjmap.serialization.npz import MAX_BYTES

CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
UTF_16_START = re.compile(rb"\xff\xfe|\xfe\xff|([\t-~]\x00){8}|(\x00[\t-~]){8}")
PROBE_BYTES = 1024
MAX_CONTROL_FRACTION = 0.02  # Compressed data has 10%.


@contextmanager
def translate_read_errors(source: Path | str, format_name: str) -> Iterator[None]:
    """Raise any exception in the block as a ``FileFormatError`` that names ``source``."""
    try:
        yield
    except FileFormatError, FileNotFoundError, PermissionError, MissingExtraError:
        raise
    except Exception as error:  # Decoders raise every type of exception on corrupt input.
        cause = str(error) or type(error).__name__
        raise FileFormatError(f"cannot read {source} as {format_name}: {cause}") from error


class MissingExtraError(FileFormatError, OSError):
    """The library that reads a format is not installed."""


def require_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(
            f'this format requires {module}: install it with pip install ".[{extra}]"'
        )


def require_size_within_limit(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise ValueError(f"it would unpack to {byte_count:,} bytes; the limit is {MAX_BYTES:,}")


def is_binary(content: bytes) -> bool:
    """Whether a file that starts with ``content`` is text in no common encoding."""
    head = content[:PROBE_BYTES]
    control_count = len(CONTROL_BYTES.findall(head))
    return control_count > MAX_CONTROL_FRACTION * len(head) and not UTF_16_START.match(head)
