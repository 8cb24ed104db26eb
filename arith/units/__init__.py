"""MMA units, one file a family. A unit is data; `arith.engine` computes with it."""

from arith.units.base import MAX_FRAC_BITS, MAX_LENGTH, Unit
from arith.units.exact import ExactDot, FmaChain
from arith.units.fused import FusedDot, GroupedDot, LoweredDot
from arith.units.mul_add import MulAddTree
from arith.units.two_stage import TwoStageDot

__all__ = [
    "MAX_FRAC_BITS",
    "MAX_LENGTH",
    "ExactDot",
    "FmaChain",
    "FusedDot",
    "GroupedDot",
    "LoweredDot",
    "MulAddTree",
    "TwoStageDot",
    "Unit",
]
