"""What a family's kernel is given, and what it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from arith.engine.noise import Noise


class Plan(NamedTuple):
    """The choices that a compilation is made for. None of them changes a result."""

    most_frac_bits: int  # a bound on F, which sets the width of the sums
    unrolled: bool  # fast to run, or else fast to compile


class Operand(NamedTuple):
    """Values [K, ...] on the input format's grid, and the scale of each if the unit takes any."""

    values: Array
    scales: Array | None = None


class Step(NamedTuple):
    """What one step starts from."""

    c: Array
    c_min_exponent: Array | int  # of c's format
    noise: Noise


class Kernel(NamedTuple):
    """`advance(step, a, b)` gives a step's d from its slices of the prepared operands."""

    a: Any
    b: Any
    advance: Callable[[Step, Any, Any], Array]
