"""Reading a Hugging Face config.json as editors save it."""

import codecs
import json
from pathlib import Path
from typing import Any

from arith.errors import InputError

MAX_CONFIG_BYTES = 2**23


def read_config(path: Path) -> dict[str, Any]:
    """The JSON object in a file, or in a folder's config.json, with its keys in lower case."""
    if path.is_dir():
        path = path / "config.json"
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the path") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(
            f"{path}: larger than the limit of {MAX_CONFIG_BYTES:,} bytes; "
            "give the model's config.json, not its weights"
        )
    # Only ASCII fields are used, so a byte of another encoding in a name does no harm.
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    try:
        config = json.loads(text.replace("\N{NO-BREAK SPACE}", " "), object_pairs_hook=_tidy)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: not a valid config: {error}. Give the model's config.json as it was "
            "published: JSON, with straight double quotes and no comments or trailing commas"
        ) from None
    if not isinstance(config, dict):
        raise InputError(f"{path}: holds no JSON object; give the model's config.json")
    return config


def _tidy(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, item in pairs:
        name = key.strip().lower()
        value = item.strip() if isinstance(item, str) else item
        if name in table and table[name] != value:
            raise ValueError(f"the key {name!r} stands twice with different values")
        table[name] = value
    return table
