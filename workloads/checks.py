"""Checks of the plain numbers that users pass."""

import numbers
from typing import Any

from arith.errors import InputError

MAX_SIZE = 2**31


def whole_number(what: str, value: Any, *, least: int = 1, most: int = MAX_SIZE) -> int:
    """`value` as an int. 4096.0 and a NumPy integer pass; True, 1.5 and "8" do not."""
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and value == int(value)):
        remedy = f"give a whole number from {least} to {most:,}"
        quotes = ", without quotes" if isinstance(value, str) else ""
        raise InputError(f"{what}: {value!r:.40} is not allowed; {remedy}{quotes}")
    return int(value)
