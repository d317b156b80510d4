"""Read npz, HDF5 and Parquet files, and data frames, as named arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.data.step_logs import Role, StepLog
from subjmap.readers.array_conversion import convert_columns, flatten_tree
from subjmap.readers.errors import require_extra, require_size_within_limit
from subjmap.readers.named_arrays import (
    ACTION_NAMES,
    OBSERVATION_NAMES,
    mark_single_episode,
    read_named_arrays,
    uses_vector_columns,
)
from subjmap.readers.options import ReadOptions
from subjmap.readers.tables import TypedTable, read_sensor_table

REQUIRED_NAMES = OBSERVATION_NAMES + ACTION_NAMES


def read_hdf5(path: Path, options: ReadOptions) -> Iterator[StepLog]:
    require_extra("h5py", "hdf5")
    import h5py

    with h5py.File(path, "r") as file:
        yield from read_named_arrays(list_hdf5_datasets(file), options)


def list_hdf5_datasets(file: Any) -> dict[str, Any]:
    """Return every dataset by its path, without loading it or following links to other files."""
    import h5py

    datasets = {}

    def add_dataset(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            if item.external or item.is_virtual:
                raise ValueError(
                    f"dataset {name!r} is stored in another file; copy it into this one"
                )
            datasets[name] = item

    file.visititems(add_dataset)
    # Ragged and compound datasets are neither observations nor flags.
    return {
        name: item
        for name, item in datasets.items()
        if item.dtype.kind in "biuf" or h5py.check_string_dtype(item.dtype)
    }


def load_parquet(path: Path, excluded: frozenset[str] = frozenset()) -> dict[str, Array]:
    """Return the columns of a Parquet file, except ``excluded``."""
    require_extra("pyarrow", "parquet")
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        require_size_within_limit(sum(max(c.num_values, c.total_uncompressed_size) for c in chunks))
        names = [name for name in file.schema_arrow.names if name not in excluded]
        return convert_data_frame(file.read(names, use_threads=False))


def is_data_frame(source: Any) -> bool:
    """Whether ``source`` is a pandas or Polars DataFrame, or an Arrow table."""
    return hasattr(source, "shape") and hasattr(source, "columns")


def convert_data_frame(frame: Any) -> dict[str, Array]:
    if not len(frame):
        raise ValueError("it has no rows of data")
    if hasattr(frame, "reset_index"):  # A pandas index may hold the time, the episode or the step.
        is_time = frame.index.dtype.kind in "Mm" and frame.index.name is None
        frame = frame.rename_axis("timestamp") if is_time else frame
        is_default = np.array_equal(frame.index, np.arange(len(frame))) and not frame.index.name
        is_duplicate = bool(set(frame.index.names) & set(frame.columns))
        frame = frame.reset_index(drop=is_default or is_duplicate)
    names = list(getattr(frame, "column_names", frame.columns))
    if len(set(names)) < len(names):
        raise ValueError(f"its column names are not unique: {names}")
    return convert_columns(
        {str(name): _get_elements(frame[name]) for name in names}, REQUIRED_NAMES
    )


def read_data_frame(arrays: dict[str, Array], options: ReadOptions) -> Iterator[StepLog]:
    if uses_vector_columns(arrays, options):
        yield from read_named_arrays(arrays, options)
        return
    scalars = {name: v for name, v in arrays.items() if v.ndim == 1 and v.dtype != object}
    infos = {
        (Role.INFO, name): v for name, v in arrays.items() if v.ndim > 1 and v.dtype.kind != "U"
    }
    log = read_sensor_table(TypedTable(scalars), options)
    yield replace(log, fields=log.fields | infos)


def read_mapping(source: Mapping[str, Any], options: ReadOptions) -> Iterator[StepLog]:
    """Read a dict of arrays or lists, which may be nested or hold one entry per episode."""
    # A tuple here is a sequence of rows, as zip(*rows) gives.
    leaves = flatten_tree({k: list(v) if isinstance(v, tuple) else v for k, v in source.items()})
    actions = next((leaves[name] for name in ACTION_NAMES if name in leaves), ())
    is_sequence = isinstance(actions, list) or getattr(actions, "dtype", None) == np.dtype(object)
    if is_sequence and len({len(element) for element in actions if np.ndim(element)}) > 1:
        for index in range(len(actions)):
            episode = {
                name: values[index]
                for name, values in leaves.items()
                if np.iterable(values) and len(values) == len(actions)
            }
            yield from map(mark_single_episode, read_mapping(episode, options))
        return
    yield from read_named_arrays(convert_columns(leaves, REQUIRED_NAMES), options)


def is_step_list(source: Any) -> bool:
    """Whether a list holds a dict for each step, and not for each episode."""
    if not source or not isinstance(source[0], Mapping):
        return False
    # A step has a scalar action or reward, where an episode has a sequence of them.
    return any(np.isscalar(source[0].get(name)) for name in ("action", "reward"))


def _get_elements(column: Any) -> Any:
    """Return a column of any data frame library as an array, or as a list with None for nulls."""
    if hasattr(column, "isna"):  # pandas
        if column.dtype.kind == "M":
            return column.to_numpy("datetime64[ns]")
        if isinstance(column.dtype, np.dtype):
            return column.to_numpy()
        return column.astype(object).where(column.notna(), None).tolist()
    if hasattr(column, "to_list"):  # Polars
        array = column.to_numpy()
        return column.to_list() if array.dtype == object else array
    import pyarrow
    from pyarrow import compute

    values, shape = column.combine_chunks(), [len(column)]
    values = values.storage if isinstance(values, pyarrow.ExtensionArray) else values
    while hasattr(values.type, "value_field") and not values.null_count:
        lengths = compute.unique(compute.list_value_length(values)).to_pylist()
        if len(lengths) != 1:
            break
        values, shape = values.flatten(), [*shape, *lengths]
    if pyarrow.types.is_primitive(values.type) and not values.null_count:
        array = values.to_numpy(zero_copy_only=False)
        return array.reshape(len(column), *getattr(column.type, "shape", shape[1:]))
    return column.to_pylist()
