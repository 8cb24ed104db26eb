"""What a family's kernel is, and what it is given."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from arith.engine.noise import Noise
from arith.formats import Format


class Plan(NamedTuple):
    """The choices that a compilation is made for. None of them changes a result."""

    most_frac_bits: int  # a bound on F, which sets the width of the sums
    unrolled: bool  # fast to run, or else fast to compile
    finite: bool = False  # a, b and their scales are known to hold no infinity or NaN


class Step(NamedTuple):
    """What a step starts from. Like its result, c has a first axis of size 1."""

    c: Array
    c_min_exponent: Array | int  # of c's format
    noise: Noise


class Operand(NamedTuple):
    """One step's values [L, ...] on the input format's grid, and their scales if there are any."""

    values: Array
    scales: Array | None


class Kernel(NamedTuple):
    """A family's step, in two parts."""

    prepare: Callable[[Any, Plan, Operand, Format], Any]  # one operand, in O(L * M) or O(L * N)
    advance: Callable[[Any, Plan, Step, Any, Any], Array]  # d from both, in O(L * M * N)
