"""Which of a chip's peaks a format runs at, and the unit that the peak is stated for."""

from __future__ import annotations

from contextlib import suppress

import arith
from arith.errors import InputError
from arith.formats import BLOCK_FORMATS, canonical, storage_bits
from explorer.hardware.chip import Chip
from explorer.hardware.schema import PEAKS

_REFERENCE_ARCHITECTURES = ("blackwell", "cdna3")  # between them, a unit for every class
# The classes that take other formats of their width or less, each with its usual format.
_USUAL_FORMATS = {"fp4": "e2m1", "fp6": "e2m3", "fp8": "e4m3", "fp16": "fp16", "fp32": "fp32"}


def widest(inputs: str) -> str:
    """Of a pair such as "e4m3*e2m1", the element format that sets the rate; the first in a tie."""
    return max(map(_element, inputs.split("*")), key=storage_bits)


def operand_bits(inputs: str) -> float:
    """The width of the wider operand, without its scales."""
    return storage_bits(widest(inputs))


def peak_name(chip: Chip, inputs: str) -> str:
    """The name of the chip's peak for these inputs, such as "fp8_flops"."""
    name = f"{_multiplier_class(inputs)}_flops"
    twin = {"fp16_flops": "bf16_flops", "bf16_flops": "fp16_flops"}.get(name, name)
    for candidate in (name, twin):
        if candidate in chip.values:
            return candidate
    stated = ", ".join(peak.removesuffix("_flops") for peak in PEAKS if peak in chip.values)
    raise InputError(
        f"{chip.name} has no peak for {inputs}, only for {stated}. Choose another format, or state "
        f'one under [constants], such as {name} = "1000 TFLOP/s"'
    )


def base_unit(chip: Chip, inputs: str) -> arith.Unit:
    """The unit that the chip's peak for these inputs is stated for.

    Where the chip's architecture has none, a peak that the user stated, like any peak of a chip
    without an architecture, is taken to be for Blackwell's unit (CDNA3's for FP32).
    """
    peak = peak_name(chip, inputs)
    architectures = [chip.architecture] if chip.architecture else []
    takes_reference = not architectures or chip.constants()[peak].kind == "user"
    if takes_reference:
        architectures += _REFERENCE_ARCHITECTURES
    for architecture in architectures:
        with suppress(InputError):
            return _unit_of(architecture, inputs)
    if takes_reference:
        raise InputError(f"no unit is known for {inputs}; choose another format for the inputs")
    raise InputError(
        f"{chip.name} has no unit for {inputs}. Choose another format or base, or state the peak "
        f"that it would have under [constants], such as {peak} = {chip[peak]:g}"
    )


def _unit_of(architecture: str, inputs: str) -> arith.Unit:
    """The architecture's own unit, or its usual one of that width with these inputs instead."""
    parts = [canonical(part) for part in inputs.split("*")]
    pair = (parts[0], parts[-1])
    try:
        return arith.unit(architecture, pair)
    except InputError:
        usual = _USUAL_FORMATS.get(_multiplier_class(inputs))
        if usual is None or any(part in BLOCK_FORMATS for part in pair):
            raise
    return arith.unit(architecture, usual).replace(inputs=pair)


def _element(name: str) -> str:
    """The format without its scales: "mxfp4" is e2m1, and "int4-g128" is int4."""
    plain = canonical(name.partition("-")[0])
    return BLOCK_FORMATS[plain].element if plain in BLOCK_FORMATS else plain


def _multiplier_class(inputs: str) -> str:
    name = widest(inputs)
    if f"{name}_flops" in PEAKS:
        return name
    bits = storage_bits(name)
    return next(key for key, usual in _USUAL_FORMATS.items() if bits <= storage_bits(usual))
