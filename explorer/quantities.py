"""Sizes, rates, areas and powers as people write them, such as "64 MiB" or "3.35 TB/s"."""

import math
import re
from dataclasses import dataclass

from arith.errors import InputError

_DECIMAL = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_BINARY = {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "ti": 2.0**40}
_QUANTITY = re.compile(r"([+-]?[\d.,_]*\d\.?(?:[eE][+-]?\d+)?)\s*(.*)")


@dataclass(frozen=True)
class Dimension:
    """What a quantity measures. `scales` maps each lower-case unit to the base unit."""

    name: str
    example: str
    scales: dict[str, float]


def _prefixed(prefixes: dict[str, float], *units: str) -> dict[str, float]:
    return {prefix + unit: scale for prefix, scale in prefixes.items() for unit in units}


BYTES = Dimension("a size", "64 MiB", _prefixed(_DECIMAL | _BINARY, "b", "byte", "bytes"))
BYTES_PER_S = Dimension(
    "a bandwidth", "3.35 TB/s", _prefixed(_DECIMAL | _BINARY, "b/s", "bps", "b/sec", "bytes/s")
)
AREA_MM2 = Dimension("an area", "814 mm2", {"mm2": 1.0, "cm2": 100.0})
POWER_W = Dimension("a power", "700 W", {"w": 1.0, "kw": 1e3})
_SMALL = {"": 1.0, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "n": 1e-9}
SECONDS = Dimension("a time", "25 ms", _prefixed(_SMALL, "s"))
JOULES = Dimension("an energy", "9 mJ", _prefixed(_SMALL, "j", "j/token"))
FREQUENCY_HZ = Dimension("a frequency", "1.83 GHz", _prefixed(_DECIMAL, "hz"))
FLOPS = Dimension(
    "a compute rate", "989 TFLOP/s", _prefixed(_DECIMAL, "flop/s", "flops", "op/s", "ops")
)


def parse_number(text: str) -> float:
    """A number with a decimal point or comma. "1,500" could be either, and is refused."""
    digits = text.strip()
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", digits):
        raise InputError(
            f"{text!r} is ambiguous: write {digits.replace(',', '')} or {digits.replace(',', '.')}"
        )
    grouped = re.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", digits)
    try:
        number = float(digits.replace(",", "" if grouped else "."))
    except ValueError:
        raise InputError(f"{text!r} is not a number") from None
    if not math.isfinite(number):
        raise InputError(f"{text!r} is not a finite number")
    return number


def parse_quantity(value: object, dimension: Dimension) -> float:
    """The value in the dimension's base unit, which a bare number is taken to be in.

    >>> parse_quantity("8TB/s", BYTES_PER_S) == parse_quantity("8000 GB/s", BYTES_PER_S)
    True
    """
    wanted = f'write {dimension.name} such as "{dimension.example}"'
    match = None if isinstance(value, bool) else _QUANTITY.fullmatch(str(value).strip())
    if match is None:
        raise InputError(f"{value!r} is not {dimension.name}: {wanted}")
    number = parse_number(match[1])
    unit = re.sub(r"[\s^]", "", match[2]).replace("²", "2")
    if not unit:
        return number
    if dimension in (BYTES, BYTES_PER_S) and re.match(r"([a-zA-Z]i?)?b(?!yte)", unit):
        raise InputError(f"the small b in {value!r} means bits; bytes take a capital B: {wanted}")
    if unit.lower() not in dimension.scales:
        raise InputError(f"{value!r} has the wrong unit for {dimension.name}: {wanted}")
    return number * dimension.scales[unit.lower()]


def format_bytes(size_bytes: float) -> str:
    """The size to three digits, with a binary prefix.

    >>> format_bytes(50 * 2**20)
    '50 MiB'
    """
    return _format(size_bytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def format_bandwidth(bytes_per_s: float) -> str:
    """The bandwidth to three digits, with a decimal prefix."""
    return _format(bytes_per_s, 1000, ("B/s", "kB/s", "MB/s", "GB/s", "TB/s"))


def _format(value: float, step: int, units: tuple[str, ...]) -> str:
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / step, power + 1
    return f"{value:.3g} {units[power]}"
