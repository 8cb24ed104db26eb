"""CSV that reads back to the same bits, with no Python loop over rows when writing."""

import csv
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from explorer.tables.table import CHUNK_ROWS, TEXT, Categorical, Chunk, Column, count_rows

# A spreadsheet would run text that starts like a formula, so it gets an apostrophe in front.
# So does text that starts with one, so that reading can take exactly one off.
_DEFUSED_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def write(file: IO[bytes], chunks: Iterable[Chunk]) -> None:
    for index, chunk in enumerate(chunks):
        if index == 0:
            file.write(b",".join(map(_text_cell, chunk)) + b"\n")
        file.write(_lines(chunk))


def read(path: Path, types: Mapping[str, str]) -> Iterator[dict[str, np.ndarray]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header = [_restored(name) for name in next(csv.reader(file), [])]
        for name in types:
            if name not in header:
                raise ValueError(f"its first line has no column {name!r}")
        fields = [("", object if kind == TEXT else "S32") for kind in types.values()]
        while True:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # at the end
                cells = np.loadtxt(
                    file,
                    np.dtype(fields),
                    comments=None,
                    delimiter=",",
                    quotechar='"',
                    usecols=[header.index(name) for name in types],
                    max_rows=CHUNK_ROWS,
                    ndmin=1,
                )
            if len(cells) == 0:
                return
            yield {
                name: _parsed(cells[f"f{index}"], kind)
                for index, (name, kind) in enumerate(types.items())
            }


def _lines(chunk: Chunk) -> bytes:
    """Lay the cells side by side at fixed widths, then squeeze the padding out."""
    rows = count_rows(chunk)
    comma = np.full((rows, 1), ord(","), np.uint8)
    blocks = []
    for column in chunk.values():
        blocks += [_cells(column).view(np.uint8).reshape(rows, -1), comma]
    characters = np.concatenate(blocks, axis=1)
    characters[:, -1] = ord("\n")
    return characters.tobytes().translate(None, b"\0")


def _cells(column: Column) -> np.ndarray:
    if isinstance(column, Categorical):
        return np.array([_text_cell(label) for label in column.labels])[column.codes]
    if column.dtype == bool:
        return np.where(column, b"true", b"false")
    values, rows = np.unique(column, return_inverse=True)  # most columns repeat a few values
    texts = values.astype(np.bytes_)  # the shortest digits that read back the same
    whole = np.strings.endswith(texts, b".0")
    texts[whole] = np.strings.rstrip(np.strings.rstrip(texts[whole], b"0"), b".")
    texts[np.isnan(values)] = b""
    return texts.astype(f"S{max(1, np.strings.str_len(texts).max())}")[rows]


def _text_cell(text: str) -> bytes:
    if text.startswith(_DEFUSED_STARTS):
        text = f"'{text}"
    if any(character in text for character in ',;"\r\n'):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="replace")


def _restored(text: str) -> str:
    return text.removeprefix("'")


def _parsed(cells: np.ndarray, kind: str) -> np.ndarray:
    if kind == TEXT:
        labels = {text: _restored(text) for text in set(cells)}
        return np.array([labels[text] for text in cells], dtype=object)
    if kind == "bool":
        true = (cells == b"true") | (cells == b"TRUE")  # as a spreadsheet saves it
        if not (true | (cells == b"false") | (cells == b"FALSE")).all():
            raise ValueError("a flag is neither true nor false")
        return true
    return np.where(cells == b"", b"nan", cells).astype(kind)
