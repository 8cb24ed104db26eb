"""Reading text and TOML files as editors save them."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from arith.errors import InputError
from workloads.small_file import read_small_file

MAX_TOML_BYTES = 2**20


def read_text(path: Path, *, max_bytes: int) -> str:
    """The file's text with Unix line ends, from UTF-8, UTF-16 or Windows-1252."""
    data = read_small_file(path, max_bytes=max_bytes)
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    raise InputError(f"{path}: not a text file; save it as UTF-8")


def read_toml(path: Path) -> dict[str, Any]:
    """The file's tables, with keys in lower case and strings stripped of stray spaces."""
    text = read_text(path, max_bytes=MAX_TOML_BYTES)
    try:
        return tidy_keys(tomllib.loads(text), str(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        where = re.search(r"line (\d+)", str(error))
        line = f": {text.split(chr(10))[int(where[1]) - 1].strip()[:80]!r}" if where else ""
        raise InputError(
            f"{path}: not valid TOML: {error}{line}. Text and quantities take straight quotes, "
            "decimals a point, and comments a leading #"
        ) from None


def tidy_keys(value: Any, source: str) -> Any:
    """Nested tables with lower-case keys. Two keys that differ only in case are refused."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | tuple):
        return [tidy_keys(item, source) for item in value]
    if not isinstance(value, dict):
        return value
    table = {}
    for key, item in value.items():
        name = key.strip().lower()
        if name in table:
            raise InputError(f"{source}: the key {name!r} stands twice; keep one")
        table[name] = tidy_keys(item, source)
    return table
