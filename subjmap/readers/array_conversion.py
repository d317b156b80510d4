"""Convert nested containers, lists of elements and lazy datasets to NumPy arrays."""

from collections.abc import Mapping
from datetime import date, time
from typing import Any

import numpy as np

from subjmap.arrays import Array, as_numeric_array


def flatten_tree(tree: Any, prefix: str = "") -> dict[str, Any]:
    """Return the leaves of nested dicts and tuples, by their paths."""
    if isinstance(tree, Mapping):
        items = tree.items()
    elif (
        isinstance(tree, tuple)
        and tree
        and all(isinstance(v, np.ndarray | dict | tuple) for v in tree)
    ):
        items = dict(enumerate(tree)).items()
    else:
        return {prefix.removesuffix("/"): tree}
    return {
        path: leaf
        for name, value in items
        for path, leaf in flatten_tree(value, f"{prefix}{name}/").items()
    }


def convert_column(name: str, values: Any) -> dict[str, Array]:
    """Return a sequence of elements as arrays. Null elements become NaN or empty strings.

    Elements that are dicts give one array per key, and encoded images stay an array of bytes.
    """
    if getattr(values, "dtype", np.dtype(object)) != np.dtype(object) or not np.iterable(values):
        return {name: load_array(values)}
    elements = [] if isinstance(values, str) else list(values)
    is_null = np.array(
        [
            element is None or (isinstance(element, float) and element != element)
            for element in elements
        ]
    )
    present = [element for element, null in zip(elements, is_null, strict=True) if not null]
    if not present:
        return {}
    if isinstance(present[0], Mapping):
        if "bytes" in present[0]:  # The image feature of Hugging Face datasets.
            return convert_column(name, [element and element["bytes"] for element in elements])
        return {
            path: array
            for key in present[0]
            for path, array in convert_column(
                f"{name}/{key}",
                [
                    None if null else element.get(key)
                    for element, null in zip(elements, is_null, strict=True)
                ],
            ).items()
        }
    if isinstance(present[0], bytes):
        return {name: np.array(elements, dtype=object)}
    if isinstance(present[0], date | time):
        present = list(map(str, present))
    is_text = any(isinstance(element, str) for element in present)
    if getattr(present[0], "dtype", None) == np.dtype(object):  # pandas nests arrays of arrays.
        present = [convert_column(name, element)[name] for element in present]
    array = np.array(present, dtype=str) if is_text else as_numeric_array(present, name)
    if not is_null.any():
        return {name: array}
    dtype = array.dtype if is_text else np.result_type(array, np.float32)
    filled = np.full((len(elements), *array.shape[1:]), "" if is_text else np.nan, dtype)
    filled[~is_null] = array
    if array.dtype.kind in "biu":  # As actions, these are labels and not continuous values.
        filled = filled.view(np.dtype(dtype, metadata={"is_integer": True}))
    return {name: filled}


def convert_columns(columns: Mapping[str, Any], required: tuple[str, ...]) -> dict[str, Array]:
    """Convert every column, omitting ragged ones unless their names start with ``required``."""
    arrays: dict[str, Array] = {}
    for name, values in columns.items():
        try:
            arrays |= convert_column(name, values)
        except ValueError:
            if name.startswith(required):
                raise
    return arrays


def load_array(values: Any) -> Array:
    """Return an array in native byte order, with text as Unicode and times as seconds."""
    if hasattr(values, "asstr") and values.dtype.kind in "OS":  # HDF5 strings
        return np.array(values.asstr()[()], dtype=str)
    array = np.asarray(values)
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8")
    if array.dtype.kind in "Mm":
        return (array - np.zeros((), array.dtype)) / np.timedelta64(1, "s")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
