"""Reading a file that should be small, and refusing a large one before it fills memory."""

from pathlib import Path

from arith.errors import InputError


def read_small_file(path: Path, *, max_bytes: int, remedy: str = "") -> bytes:
    """The file's bytes. `remedy` ends the message about a file past the limit."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the path") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None
    if len(data) > max_bytes:
        problem = f"{path}: larger than the limit of {max_bytes:,} bytes for such a file"
        raise InputError(f"{problem}; {remedy}" if remedy else problem)
    return data
