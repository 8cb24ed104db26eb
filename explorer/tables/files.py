"""Writing and opening a table's file, in the format that its suffix names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from arith.errors import InputError
from explorer.atomic import atomic_write
from explorer.tables import csv_format
from explorer.tables.table import Chunk, Table, column_types, count_rows, split_chunks


def write_table(path: str | Path, chunks: Iterable[Chunk]) -> Table:
    """Stream the chunks into a .csv or .parquet file, atomically, and give the table it holds.

    All chunks have the same columns, of the same types. NaN and "" mean "does not apply".
    """
    path = Path(path)
    file_format = format_of(path)
    types: dict[str, str] = {}
    rows = 0

    def checked() -> Iterator[Chunk]:
        nonlocal types, rows
        for chunk in split_chunks(chunks):
            types = types or column_types(chunk)
            if column_types(chunk) != types:
                raise ValueError(f"a chunk has the columns {column_types(chunk)}, not {types}")
            rows += count_rows(chunk)
            yield {name: chunk[name] for name in types}

    with atomic_write(path, "wb") as file:
        file_format.write(file, checked())
    return open_table(path, types, rows)


def open_table(path: Path, types: Mapping[str, str], rows: int) -> Table:
    """The table in a file, given the types and length that `write_table` found."""
    path = path.absolute()  # it is read later, perhaps from another working folder

    def read(names: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        file_format = format_of(path)
        remedy = "restore the file, or run the study again"
        found = 0
        try:
            for chunk in file_format.read(path, {name: types[name] for name in names}):
                found += count_rows(chunk)
                yield chunk
        except FileNotFoundError:
            raise InputError(f"{path}: no such file; {remedy}") from None
        except ValueError as error:
            raise InputError(f"{path}: changed since it was written ({error}); {remedy}") from None
        if found != rows:
            raise InputError(f"{path}: has {found:,} rows, but {rows:,} were written; {remedy}")

    return Table(types, rows, read if rows else lambda names: iter(()), path)


def format_of(path: Path) -> ModuleType:
    if path.suffix == ".csv":
        return csv_format
    if path.suffix != ".parquet":
        raise InputError(f"{path}: a table's name ends in .csv or .parquet")
    try:
        from explorer.tables import parquet_format
    except ImportError:
        raise InputError(
            f"{path}: Parquet needs pyarrow: pip install 'mma-explorer[parquet]'"
        ) from None
    return parquet_format
