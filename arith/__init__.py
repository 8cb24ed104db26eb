"""Bit-exact emulation of matrix-multiply units, in JAX."""

from arith.errors import InputError
from arith.explaining import Explanation, explain
from arith.formats import Format, number_format
from arith.probing import ProbeResult, probe
from arith.products import dot, matmul
from arith.quantizing import quantize, quantize_blocks
from arith.remedies import promoted_matmul, scaled_matmul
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
    "Explanation",
    "FmaChain",
    "Format",
    "FusedDot",
    "GroupedDot",
    "InputError",
    "Instruction",
    "LoweredDot",
    "MulAddTree",
    "ProbeResult",
    "TwoStageDot",
    "Unit",
    "dot",
    "explain",
    "instruction",
    "instructions",
    "matmul",
    "number_format",
    "probe",
    "promoted_matmul",
    "quantize",
    "quantize_blocks",
    "scaled_matmul",
    "unit",
]
