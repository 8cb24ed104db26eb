"""Writing a file so that it is either whole or as it was before."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

PARTIAL_SUFFIX = ".partial"  # what a killed process leaves behind; safe to delete


@contextmanager
def atomic_write(path: str | Path, mode: Literal["w", "wb"] = "w") -> Iterator[IO[Any]]:
    """An open file that replaces `path` once the block ends without an error.

    Missing folders are made. Text is UTF-8, with Unix line ends.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    text_options: dict[str, Any] = {"encoding": "utf-8", "newline": ""} if mode == "w" else {}
    try:
        with partial.open(mode, **text_options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(
                error.errno, error.strerror, str(path)
            ) from None  # the user's name for it
        raise
    finally:
        partial.unlink(missing_ok=True)
