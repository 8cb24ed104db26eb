"""The instructions of real GPUs, as a table over the unit families."""

from arith.table.entry import Instruction
from arith.table.lookup import (
    ARCHITECTURES,
    architecture,
    find_instruction,
    instruction,
    instructions,
    unit,
)

__all__ = [
    "ARCHITECTURES",
    "Instruction",
    "architecture",
    "find_instruction",
    "instruction",
    "instructions",
    "unit",
]
