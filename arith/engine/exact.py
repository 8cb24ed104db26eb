"""The steps that round only their exact result: E-FDPA and the FMA chain."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from arith.engine import alignment, floats, operands, wide
from arith.engine.operands import Masks, Parts
from arith.engine.plan import Kernel, Operand, Plan, Step
from arith.engine.wide import NO_EXPONENT, Grid, Wide
from arith.formats import Format
from arith.units import ExactDot, FmaChain

_WINDOW_BITS = 76  # below the largest exponent: three limbs, and enough for almost all real data

_Factors = tuple[Parts, Masks]


class _Digits(NamedTuple):
    """The top three digits of a sum, least first, and the sign of everything below them."""

    rest: Array
    low: Array
    middle: Array
    high: Array
    exponent: Array  # of `high`


def fma_kernel(unit: FmaChain, plan: Plan, a: Operand, b: Operand) -> Kernel:
    def advance(step: Step, a: Array, b: Array) -> Array:
        return floats.fused_multiply_add(a, b, step.c, unit.output_format)

    return Kernel(a.values, b.values, advance)


def exact_kernel(unit: ExactDot, plan: Plan, a: Operand, b: Operand) -> Kernel:
    mantissa_bits = [fmt.mantissa_bits for fmt in unit.input_formats]

    def prepare(x: Operand, fmt: Format) -> _Factors:
        parts = operands.parts_by_step(operands.parts(x.values, fmt), unit.length, plan.unrolled)
        return parts, operands.masks(x.values, unit.length)

    def advance(step: Step, a: _Factors, b: _Factors) -> Array:
        def survey() -> tuple[alignment.Terms, Wide, Array, Array]:
            """The terms, c, and the exponents between which all their bits lie."""
            terms, c = alignment.products(a[0], b[0], mantissa_bits), floats.exact(step.c)
            c_top = jnp.where(c.limbs[0] == 0, NO_EXPONENT, c.exponent + 23)
            top = jnp.maximum(alignment.largest_exponent(terms), c_top)
            lows = [_low(lane.exponent - terms.fraction_bits).min(axis=0, keepdims=True) for lane in terms.lanes]
            return terms, c, reduce(jnp.minimum, lows, _low(c_top - 23)), top

        def finish(total: Wide) -> Array:
            fmt, mode = unit.output_format, unit.output_rounding
            special = operands.product_infinities(a[1], b[1]) | floats.infinities(step.c)
            return special.override(floats.rounded(total, fmt, mode, step.noise, unit.output_bits))

        def in_one_window() -> Array:
            terms, c, _, top = survey()
            grid = wide.grid_for(top - _WINDOW_BITS, _WINDOW_BITS + 2, terms.count + 1)
            products = alignment.sum_on_grid(terms, grid, _WINDOW_BITS, "rz", None)
            return finish(wide.total([products, wide.place(c, grid, "rz")], grid))

        def digit_by_digit() -> Array:
            terms, c, bottom, top = survey()
            values = [*terms.values(), c]
            return finish(_long_sum(values, terms.count + 1, bottom, top + 2))

        _, _, bottom, top = survey()
        if not plan.unrolled:
            return digit_by_digit()
        return lax.cond(jnp.all(top - bottom <= _WINDOW_BITS), in_one_window, digit_by_digit)

    return Kernel(*map(prepare, (a, b), unit.input_formats), advance)


def _low(exponent: Array) -> Array:
    """Moves the exponents of zeros from far below all others to far above."""
    return jnp.where(exponent < NO_EXPONENT // 2, -NO_EXPONENT, exponent)


def _long_sum(values: Sequence[Wide], count: int, bottom: Array, top: Array) -> Wide:
    """A stand-in that rounds as the exact sum does, for values with bits from `bottom` to `top`.

    Digits are found from the least upward. They are balanced around zero, so the highest one that
    is not zero has the sign of all below it too, and three of them are enough to round by.
    """
    width = min(24, 29 - count.bit_length())
    half = 2 ** (width - 1)
    zero = jnp.zeros_like(top)

    def next_digit(index: Array, state: tuple) -> tuple:
        carry, recent, best = state
        exponent = bottom + index.astype(jnp.int32) * width
        for value in values:
            piece = wide.place(value, Grid(exponent, 2, width), "rz")[0]
            carry += piece.sum(axis=0, keepdims=True, dtype=jnp.int32)
        digit = ((carry + half) & (2 * half - 1)) - half
        rest = jnp.where(recent.low != 0, jnp.sign(recent.low), recent.rest)
        recent = _Digits(rest, recent.middle, recent.high, digit, exponent)
        best = jax.tree.map(lambda new, old: jnp.where(digit != 0, new, old), recent, best)
        return (carry - digit) >> width, recent, best

    digits = jnp.max(top - bottom + count.bit_length(), initial=0) // width + 2
    nothing = _Digits(zero, zero, zero, zero, zero)
    _, _, best = lax.fori_loop(jnp.int32(0), digits, next_digit, (zero, nothing, nothing))
    return wide.total([best[:4]], Grid(best.exponent - 3 * width, 4, width))
