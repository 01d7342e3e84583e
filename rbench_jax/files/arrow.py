"""Arrow columns from NumPy's, and batches of them as Parquet and as JSON."""

import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import arro3.io
import numpy as np
from arro3.core import (
    Array,
    DataType,
    Field,
    RecordBatch,
    RecordBatchReader,
    list_array,
    struct_array,
)

from rbench_jax.errors import InputError, located

#: The writer holds this many rows in memory.
_ROW_GROUP = 16_384
_PARQUET_MAGIC = b"PAR1"


def column(values: np.ndarray) -> Array:
    """The values as they are. Those with a second axis become lists."""
    return Array.from_numpy(np.ascontiguousarray(values))


def nullable(values: np.ndarray) -> Array:
    """Floats, with null in place of NaN."""
    missing = np.isnan(values)
    if not missing.any():
        return column(values)
    # A NaN that is cast to an integer becomes null, and a null position takes a null.
    positions = np.where(missing, np.nan, np.arange(len(values)))
    return column(values).take(column(positions).cast(DataType.int32()))


def texts(choices: Sequence[str | None], picks: np.ndarray | None = None) -> Array:
    """The texts or, with `picks`, those at these positions."""
    array = Array(choices, DataType.string())
    return array if picks is None else array.take(column(picks))


def lists(items: Array, lengths: np.ndarray) -> Array:
    """The items, cut into lists of these lengths."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return list_array(column(offsets), items, type=DataType.list(Field("item", items.type)))


def structs(columns: Mapping[str, Array]) -> Array:
    """One mapping for each row of the columns."""
    fields = [Field(name, array.type) for name, array in columns.items()]
    return struct_array(list(columns.values()), fields=fields)


def table(columns: Mapping[str, Array]) -> RecordBatch:
    """The columns, side by side."""
    return RecordBatch.from_pydict(dict(columns))


def widened(batch: RecordBatch) -> RecordBatch:
    """With float64 in place of float32, which JSON would give in too few digits to read back."""
    columns = zip(batch.column_names, batch.columns, strict=True)
    wide = DataType.float64()
    return table(
        {
            name: array.cast(wide) if DataType.is_float32(array.type) else array
            for name, array in columns
        }
    )


def json_lines(batch: RecordBatch) -> bytes:
    """Each row as a line of strict JSON."""
    text = io.BytesIO()
    arro3.io.write_ndjson(batch, text, explicit_nulls=True)
    return text.getvalue()


def write_parquet(file: IO[bytes], batches: Iterable[RecordBatch]) -> None:
    """Write one or more batches of one schema, without holding them all.

    The library would turn a full disk or Ctrl-C into a panic or a bare `Exception`. So it writes
    to memory, and whatever can fail happens between its turns, and is raised after the last.
    """
    remaining = iter(batches)
    first = next(remaining)
    encoded = io.BytesIO()
    failures: list[BaseException] = []

    def between_turns() -> Iterator[RecordBatch]:
        try:
            for batch in itertools.chain([first], remaining):
                yield batch
                file.write(encoded.getvalue())
                encoded.seek(0)
                encoded.truncate()
        except BaseException as error:
            failures.append(error)

    arro3.io.write_parquet(
        RecordBatchReader.from_batches(first.schema, between_turns()),
        encoded,
        compression="snappy",
        dictionary_enabled=False,  # trying it on floats would triple the time
        max_row_group_size=_ROW_GROUP,
        skip_arrow_metadata=True,
    )
    if failures:
        raise failures[0]
    file.write(encoded.getvalue())


def read_parquet(path: Path) -> Iterator[RecordBatch]:
    """The file's rows, a batch at a time."""
    remedy = "Score the run again"
    with located(path), path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_PARQUET_MAGIC), 0))
        if file.read() != _PARQUET_MAGIC:
            raise InputError(f"not a whole Parquet file. {remedy}")
        try:
            yield from arro3.io.read_parquet(path)
        except KeyboardInterrupt, GeneratorExit:
            raise
        except BaseException as error:  # the library's panics are no `Exception`
            raise InputError(f"not valid Parquet ({error}). {remedy}") from None
