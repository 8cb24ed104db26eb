"""Bit-exact emulation of matrix-multiply units, in JAX."""

from arith.errors import InputError
from arith.formats import Format, number_format
from arith.table import Instruction, instruction, instructions, unit
from arith.units import (
    ExactDot,
    FmaChain,
    FusedDot,
    GroupedDot,
    LoweredDot,
    MulAddTree,
    TwoStageDot,
    Unit,
)

__all__ = [
    "ExactDot",
    "FmaChain",
    "Format",
    "FusedDot",
    "GroupedDot",
    "InputError",
    "Instruction",
    "LoweredDot",
    "MulAddTree",
    "TwoStageDot",
    "Unit",
    "instruction",
    "instructions",
    "number_format",
    "unit",
]
