"""Write and read npz archives: never pickled, and checked before they are unpacked."""

import math
import zipfile
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
from numpy.lib import format as npy

from subjmap.arrays import Array
from subjmap.errors import FileFormatError
from subjmap.serialization.atomic import atomic_write

GIB = 2**30
MAX_BYTES = 16 * GIB
MAX_ARRAYS = 10_000


def write_arrays(path: str | PathLike[str], arrays: Mapping[str, Any]) -> None:
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: str | PathLike[str], limit: int = MAX_BYTES) -> dict[str, Array]:
    """Read every array, unless the archive claims more than ``limit`` bytes."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                _check_claims(members, limit)
                return {m.filename.removesuffix(".npy"): _read(archive, m) for m in members}
        except FileFormatError as error:
            raise FileFormatError(f"{path}: {error}") from None
        except Exception as error:  # Damage surfaces as any of a dozen types, by where it lies.
            raise FileFormatError(
                f"{path} is cut short, damaged or not an npz archive ({error})"
            ) from error


def _check_claims(members: list[zipfile.ZipInfo], limit: int) -> None:
    if len(members) > MAX_ARRAYS:
        raise FileFormatError(f"it holds {len(members):,} arrays; the limit is {MAX_ARRAYS:,}")
    if (claimed := sum(member.file_size for member in members)) > limit:
        raise FileFormatError(
            f"it would unpack to {claimed / GIB:.3g} GiB; the limit is {limit / GIB:.3g} GiB"
        )


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise FileFormatError(
                f"{member.filename} holds pickled Python objects, which could run code when "
                "loaded; save it as a plain array of numbers or strings"
            )
        # NumPy allocates whatever the header claims before it reads.
        claimed = math.prod(shape) * max(dtype.itemsize, 1)
        if claimed > member.file_size:
            raise FileFormatError(
                f"{member.filename} claims a size of {claimed:,} bytes but holds "
                f"{member.file_size:,}; it is cut short, or past the limit"
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
