"""Parquet, through the optional pyarrow."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from explorer.tables.table import CHUNK_ROWS, TEXT, Categorical, Chunk, Column, decoded


def write(file: IO[bytes], chunks: Iterable[Chunk]) -> None:
    with ExitStack() as stack:
        writer = None
        for chunk in chunks:
            batch = pa.record_batch({name: _to_arrow(column) for name, column in chunk.items()})
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(file, batch.schema))
            writer.write_batch(batch)


def read(path: Path, types: Mapping[str, str]) -> Iterator[dict[str, np.ndarray]]:
    text_columns = [name for name, kind in types.items() if kind == TEXT]
    with pq.ParquetFile(path, read_dictionary=text_columns, pre_buffer=False) as file:
        for batch in file.iter_batches(CHUNK_ROWS, columns=list(types)):
            yield {name: _from_arrow(batch[name]) for name in types}


def _to_arrow(column: Column) -> pa.Array:
    if isinstance(column, Categorical):
        return pa.array([str(label) for label in column.labels], pa.string()).take(column.codes)
    return pa.array(column)


def _from_arrow(array: pa.Array) -> np.ndarray:
    if isinstance(array, pa.DictionaryArray):
        return decoded(Categorical(array.indices.to_numpy(), array.dictionary.to_pylist()))
    return array.to_numpy(zero_copy_only=False)
