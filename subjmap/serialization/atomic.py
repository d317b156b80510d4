"""Atomic file replacement."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces ``path`` once it is complete and on disk."""
    with _open_temporary_file(path) as (file, target):
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        os.replace(file.name, target)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise the OSError that ``atomic_write`` would raise on opening, without changing ``path``."""
    with _open_temporary_file(path):
        pass


@contextmanager
def _open_temporary_file(path: str | os.PathLike[str]) -> Iterator[tuple[BinaryIO, Path]]:
    """Yield a new file beside the resolved ``path``, and that path. Errors name ``path``."""
    target = Path(path).resolve()
    temporary_path = target.parent / f".subjmap-{uuid.uuid4().hex}.tmp"
    try:
        exists = _check_target(target)
        with temporary_path.open("xb") as file:
            try:
                if exists:
                    shutil.copymode(target, temporary_path)
                yield file, target
            finally:
                temporary_path.unlink(missing_ok=True)
    except OSError as error:
        if str(error.filename) not in ("None", str(target), str(temporary_path)):
            raise  # It concerns another file, which the caller opened.
        renamed = type(error)(f"cannot write {path}: {error.strerror or error}")
        renamed.errno = error.errno
        raise renamed from error


def _check_target(target: Path) -> bool:
    """Return whether ``target`` exists; raise OSError if it must not be replaced."""
    if not target.parent.exists():
        raise FileNotFoundError(errno.ENOENT, f"the directory {target.parent} does not exist")
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "it is a directory")
    if not stat.S_ISREG(mode):
        raise OSError("it is not a regular file")
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    return True
