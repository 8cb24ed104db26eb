"""Number formats: named data, and the rule that reads any other ExMy."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

from arith.errors import InputError, suggest

# What the top codes mean: infinities and NaNs; one NaN; ordinary numbers, with NaN in the place
# of -0; or ordinary numbers, with no NaN at all.
Specials = Literal["ieee", "fn", "fnuz", "none"]


@dataclass(frozen=True)
class Format:
    """A binary floating-point format.

    >>> e4m3 = number_format("e4m3")
    >>> e4m3.bits, e4m3.min_exponent, e4m3.max_value
    (8, -6, 448.0)
    """

    name: str
    exponent_bits: int
    mantissa_bits: int
    specials: Specials = "ieee"
    signed: bool = True
    has_zero: bool = True

    @property
    def bits(self) -> int:
        """The bits that carry the value; TF32 has 19."""
        return self.signed + self.exponent_bits + self.mantissa_bits

    @property
    def bias(self) -> int:
        return 2 ** (self.exponent_bits - 1) - (self.specials != "fnuz")

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal value."""
        return self.has_zero - self.bias

    @property
    def max_exponent(self) -> int:
        return (self._max_code >> self.mantissa_bits) - self.bias

    @property
    def max_value(self) -> float:
        fraction = self._max_code % 2**self.mantissa_bits / 2**self.mantissa_bits
        return (1 + fraction) * 2.0**self.max_exponent

    @property
    def min_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def min_subnormal(self) -> float:
        return 2.0 ** (self.min_exponent - self.mantissa_bits)

    @property
    def has_infinity(self) -> bool:
        return self.specials == "ieee"

    @property
    def has_nan(self) -> bool:
        return self.specials != "none"

    @property
    def has_negative_zero(self) -> bool:
        return self.signed and self.specials != "fnuz"

    @property
    def _max_code(self) -> int:
        reserved = {"ieee": 2**self.mantissa_bits, "fn": 1}.get(self.specials, 0)
        return 2 ** (self.exponent_bits + self.mantissa_bits) - 1 - reserved


@dataclass(frozen=True)
class BlockFormat:
    """Elements of one format, of which every `block` share a scale of another."""

    name: str
    element: str
    block: int
    scale: str


FP64 = Format("fp64", 11, 52)
FP32 = Format("fp32", 8, 23)

FORMATS = {
    fmt.name: fmt
    for fmt in (
        FP64,
        FP32,
        Format("tf32", 8, 10),
        Format("bf16", 8, 7),
        Format("fp16", 5, 10),
        Format("e4m3", 4, 3, "fn"),
        Format("e5m2", 5, 2),
        Format("e4m3fnuz", 4, 3, "fnuz"),
        Format("e5m2fnuz", 5, 2, "fnuz"),
        Format("e3m2", 3, 2, "none"),
        Format("e2m3", 2, 3, "none"),
        Format("e2m1", 2, 1, "none"),
        Format("ue4m3", 4, 3, "fn", signed=False),
        Format("ue8m0", 8, 0, "fn", signed=False, has_zero=False),
    )
}

BLOCK_FORMATS = {
    fmt.name: fmt
    for fmt in (
        BlockFormat("mxfp8", "e4m3", 32, "ue8m0"),
        BlockFormat("mxfp8_e5m2", "e5m2", 32, "ue8m0"),
        BlockFormat("mxfp6", "e2m3", 32, "ue8m0"),
        BlockFormat("mxfp6_e3m2", "e3m2", 32, "ue8m0"),
        BlockFormat("mxfp4", "e2m1", 32, "ue8m0"),
        BlockFormat("nvfp4", "e2m1", 16, "ue4m3"),
    )
}

_INTEGER_BITS = {"int8": 8, "int4": 4}  # for storage only: no unit here multiplies integers

_OTHER_NAMES = {
    "fp64": ("f64", "float64", "e11m52"),
    "fp32": ("f32", "float32", "e8m23"),
    "tf32": ("xf32",),
    "bf16": ("bfloat16", "e8m7"),
    "fp16": ("f16", "float16", "e5m10"),
    "e4m3": ("fp8", "e4m3fn", "fp8_e4m3", "float8_e4m3fn"),
    "e5m2": ("fp8_e5m2", "float8_e5m2"),
    "e4m3fnuz": ("float8_e4m3fnuz",),
    "e5m2fnuz": ("float8_e5m2fnuz",),
    "e3m2": ("e3m2fn", "float6_e3m2fn"),
    "e2m3": ("fp6", "e2m3fn", "float6_e2m3fn"),
    "e2m1": ("fp4", "e2m1fn", "float4_e2m1fn"),
    "ue8m0": ("e8m0", "float8_e8m0fnu"),
    "mxfp8": ("mxfp8_e4m3",),
    "mxfp6": ("mxfp6_e2m3",),
    "mxfp4": ("mxfp4_e2m1",),
}
_ALIASES = {alias: name for name, aliases in _OTHER_NAMES.items() for alias in aliases}
_EXMY = re.compile(r"e([1-9]\d?)m(0|[1-9]\d?)(fn|fnuz)?")


def canonical(name: str) -> str:
    """The one spelling of an element, block or integer format.

    >>> canonical(" FP8 "), canonical("E3M4")
    ('e4m3', 'e3m4')
    """
    if not isinstance(name, str):
        raise InputError(f"A format is given by its name, such as 'e4m3'; got {name!r}.")
    plain = name.strip().lower()
    plain = _ALIASES.get(plain, plain)
    known = [*FORMATS, *BLOCK_FORMATS, *_INTEGER_BITS]
    if plain not in known and _custom_format(plain) is None:
        raise InputError(
            f"Unknown format {name!r}. {suggest(plain, known)} Any ExMy, such as 'e3m4', works too."
        )
    return plain


def number_format(name: str) -> Format:
    """The element format of that name.

    An ExMy that has no name here follows IEEE 754 from 8 bits up, and has only finite values
    below that, like OCP's FP6 and FP4. The suffixes `fn` and `fnuz` mean what they do for FP8.

    >>> number_format("e3m4").max_value
    15.5
    """
    if isinstance(name, str) and name in FORMATS:
        return FORMATS[name]
    plain = canonical(name)
    if plain in BLOCK_FORMATS:
        element = BLOCK_FORMATS[plain].element
        raise InputError(f"{name!r} is a block format; name an element format, like {element!r}.")
    fmt = FORMATS.get(plain) or _custom_format(plain)
    if fmt is None:
        raise InputError(f"{name!r} only describes storage; name a floating-point format.")
    return fmt


def storage_bits(name: str) -> float:
    """The bits of memory that one value takes, its share of a block's scale included.

    >>> storage_bits("nvfp4"), storage_bits("tf32"), storage_bits("int4")
    (4.5, 32.0, 4.0)
    """
    plain = canonical(name)
    if plain in _INTEGER_BITS:
        return float(_INTEGER_BITS[plain])
    if plain in BLOCK_FORMATS:
        blocks = BLOCK_FORMATS[plain]
        return storage_bits(blocks.element) + storage_bits(blocks.scale) / blocks.block
    in_words = {"tf32": 32, "ue4m3": 8}
    return float(in_words.get(plain, number_format(plain).bits))


@cache
def _custom_format(name: str) -> Format | None:
    match = _EXMY.fullmatch(name)
    if match is None:
        return None
    exponent_bits, mantissa_bits = int(match[1]), int(match[2])
    has_room = 1 + exponent_bits + mantissa_bits >= 8 and exponent_bits > 1 and mantissa_bits > 0
    suffixes: dict[str, Specials] = {"fn": "fn", "fnuz": "fnuz"}
    specials = suffixes.get(match[3], "ieee" if has_room else "none")
    fmt = Format(name, exponent_bits, mantissa_bits, specials)
    if fmt.max_exponent > FP32.max_exponent or mantissa_bits > FP32.mantissa_bits:
        raise InputError(
            f"The format {name!r} has values that float32 cannot hold. "
            "Use at most 8 exponent bits (7 with fn or fnuz) and 23 mantissa bits."
        )
    return fmt
