"""The steps of NVIDIA's units: T-FDPA, ST-FDPA, GST-FDPA and lowered FP8."""

import math
import operator
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from arith.engine import alignment, floats, operands, wide
from arith.engine.alignment import Lane, Terms
from arith.engine.noise import fork
from arith.engine.operands import Masks, Parts
from arith.engine.plan import Kernel, Operand, Plan, Step
from arith.engine.wide import NO_EXPONENT
from arith.formats import Format, number_format
from arith.units.fused import AlignedDot, FusedDot, GroupedDot, LoweredDot


class _Factors(NamedTuple):
    parts: Parts
    masks: Masks


class _Groups(NamedTuple):
    counts: Array  # the elements, in units of their format's smallest value
    zeros: Array  # each group's mask of zero elements
    scales: Parts
    masks: Masks


def fused_kernel(unit: FusedDot, plan: Plan, a: Operand, b: Operand) -> Kernel:
    scale_bits = number_format(unit.scale).mantissa_bits if unit.scale else 0
    mantissa_bits = [fmt.mantissa_bits + scale_bits for fmt in unit.input_formats]

    def prepare(x: Operand, fmt: Format) -> _Factors:
        parts = operands.parts(x.values, fmt)
        if x.scales is not None and unit.scale:
            scales = operands.parts(x.scales, number_format(unit.scale))
            exponent = jnp.maximum(parts.exponent + scales.exponent, NO_EXPONENT)
            parts = Parts(parts.significand * scales.significand, exponent)
        masks = operands.masks(x.values, unit.length, x.scales)
        return _Factors(operands.parts_by_step(parts, unit.length, plan.unrolled), masks)

    def advance(step: Step, a: _Factors, b: _Factors) -> Array:
        terms = alignment.products(a.parts, b.parts, mantissa_bits, 4 if scale_bits else 2)
        return _add_terms(unit, plan, step, terms, a.masks, b.masks, _any_zero(a.masks, b.masks))

    return Kernel(*map(prepare, (a, b), unit.input_formats), advance)


def grouped_kernel(unit: GroupedDot, plan: Plan, a: Operand, b: Operand) -> Kernel:
    scale = number_format(str(unit.scale))
    groups = unit.length // unit.group
    largest = unit.group * math.prod(fmt.max_value for fmt in unit.input_formats)
    integer_bits = int(largest).bit_length() + (2 if scale.mantissa_bits else 0)
    fraction_bits = sum(
        fmt.mantissa_bits - fmt.min_exponent + scale.mantissa_bits for fmt in unit.input_formats
    )
    all_zero = jnp.uint32(2**unit.group - 1).astype(jnp.int32)

    def prepare(x: Operand, fmt: Format) -> _Groups:
        assert x.scales is not None
        counts = (x.values / fmt.min_subnormal).reshape(-1, unit.group, *x.values.shape[1:])
        zeros = operands.masks(x.values, unit.group).zero[:, 0]
        scales = operands.parts(x.scales[:: unit.group], scale)
        return _Groups(
            operands.by_step(counts, groups, plan.unrolled),
            operands.by_step(zeros, groups, plan.unrolled),
            operands.parts_by_step(scales, groups, plan.unrolled),
            operands.masks(x.values, unit.length, x.scales),
        )

    def advance(step: Step, a: _Groups, b: _Groups) -> Array:
        lanes = []
        for lane, (x, y, exponent) in enumerate(alignment.products(a.scales, b.scales, [0]).lanes):
            # Small whole numbers, which float32 multiplies and adds exactly.
            products = [a.counts[lane, :, k] * b.counts[lane, :, k] for k in range(unit.group)]
            total = reduce(operator.add, products).astype(jnp.int32)
            vanishes = (a.zeros[lane] | b.zeros[lane]) == all_zero
            lanes.append(Lane(total, x * y, jnp.where(vanishes, NO_EXPONENT, exponent)))
        terms = Terms(lanes, integer_bits, fraction_bits, factor_bits=24)
        zeros = sum((lane.exponent < NO_EXPONENT // 2).sum(axis=0, keepdims=True) for lane in lanes)
        any_zero = jnp.asarray(zeros > terms.count - groups)  # beyond those that fill the lanes
        return _add_terms(unit, plan, step, terms, a.masks, b.masks, any_zero)

    return Kernel(*map(prepare, (a, b), unit.input_formats), advance)


def lowered_kernel(unit: LoweredDot, plan: Plan, a: Operand, b: Operand) -> Kernel:
    fp16, half = number_format("fp16"), unit.length // 2

    def prepare(x: Operand) -> list[_Factors]:
        quads = x.values.reshape(-1, 2, 2, *x.values.shape[1:])
        halves = [quads[:, which].reshape(-1, *x.values.shape[1:]) for which in range(2)]
        return [
            _Factors(
                operands.parts_by_step(operands.parts(values, fp16), half, plan.unrolled),
                operands.masks(values, half),
            )
            for values in halves
        ]

    def advance(step: Step, a: list[_Factors], b: list[_Factors]) -> Array:
        partial = jnp.zeros_like(step.c)
        for which, (x, y) in enumerate(zip(a, b, strict=True)):
            terms = alignment.products(x.parts, y.parts, [fp16.mantissa_bits] * 2)
            inner = Step(partial, step.c_min_exponent, fork(step.noise, which))
            any_zero = _any_zero(x.masks, y.masks)
            partial = _add_terms(unit, plan, inner, terms, x.masks, y.masks, any_zero)
            partial = jax.lax.optimization_barrier(partial)
        one = jnp.ones((), jnp.float32)
        return floats.fused_multiply_add(partial, one, step.c, unit.output_format)

    return Kernel(prepare(a), prepare(b), advance)


def _any_zero(a: Masks, b: Masks) -> Array:
    return ((a.zero | b.zero) != 0).any(axis=0, keepdims=True)


def _add_terms(
    unit: AlignedDot, plan: Plan, step: Step, terms: Terms, a: Masks, b: Masks, any_zero: Array
) -> Array:
    """Aligns the terms and c to their largest exponent, adds them, and rounds."""
    c = floats.exact(step.c)
    zero_exponent = NO_EXPONENT if unit.zero_exponent is None else unit.zero_exponent
    c_exponent = floats.exponent_in(step.c, step.c_min_exponent)
    c_exponent = jnp.where(c.limbs[0] == 0, zero_exponent, c_exponent)
    largest = jnp.maximum(alignment.largest_exponent(terms), c_exponent)
    if zero_exponent > unit.output_format.min_exponent:  # otherwise c is never below a zero
        largest = jnp.where(any_zero, jnp.maximum(largest, zero_exponent), largest)

    term_bits = plan.most_frac_bits + max(terms.integer_bits, 1)
    grid = wide.grid_for(largest - unit.frac_bits, term_bits, terms.count + 1)
    mode = unit.align_rounding
    products = alignment.sum_on_grid(terms, grid, plan.most_frac_bits, mode, fork(step.noise, 0))
    total = wide.total([products, wide.place(c, grid, mode, fork(step.noise, 1))], grid)

    magnitude = floats.rounded_word(
        total, unit.output_format, unit.output_rounding, fork(step.noise, 2), unit.output_bits
    )
    finite = floats.with_sign(magnitude, total.negative & (magnitude != 0))
    return (operands.product_infinities(a, b) | floats.infinities(step.c)).override(finite)
