"""Running a unit's steps along K, with or without promotion."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from arith.engine import exact, floats, fused, mul_add, two_stage
from arith.engine.noise import draw, fork
from arith.engine.plan import Kernel, Operand, Plan, Step
from arith.formats import FP32, Format, number_format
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

_LINE_WORDS = 16  # in a 64-byte cache line

_KERNELS: dict[type[Unit], Callable[[Any, Plan, Operand, Operand], Kernel]] = {
    FusedDot: fused.fused_kernel,
    GroupedDot: fused.grouped_kernel,
    LoweredDot: fused.lowered_kernel,
    TwoStageDot: two_stage.two_stage_kernel,
    ExactDot: exact.exact_kernel,
    FmaChain: exact.fma_kernel,
    MulAddTree: mul_add.mul_add_kernel,
}


class Problem(NamedTuple):
    """Values that are on their formats' grids. a, b and the scales have K as their first axis."""

    a: Array
    b: Array
    c: Array  # with the result's shape
    scale_a: Array | None
    scale_b: Array | None


class Schedule(NamedTuple):
    """What varies between calls without a new compilation, and has no gradient."""

    steps_per_promotion: Array | int | None
    key: Array | None


def addend_format(unit: Unit, promotes: bool) -> Format:
    """The format of the c that a call starts from."""
    if promotes and unit.output != "fp64":
        return FP32
    return number_format(getattr(unit, "addend", None) or unit.output)


def accumulate(
    plan: Plan, block: int | None, unit: Unit, problem: Problem, schedule: Schedule
) -> Array:
    """c + sum(a * b) as the unit computes it. Each scale covers `block` products."""
    steps = -(-len(problem.a) // unit.length)
    a = _operand(problem.a, problem.scale_a, unit, steps)
    b = _operand(problem.b, problem.scale_b, unit, steps)
    kernel = _KERNELS[type(unit)](unit, plan, a, b)
    prepared = kernel.a, kernel.b
    spaced = jax.tree.map(_spaced, prepared) if plan.unrolled else prepared
    first_c = problem.c[None]
    noise = draw(schedule.key, first_c.shape)
    interval = schedule.steps_per_promotion
    first_min_exponent = addend_format(unit, promotes=False).min_exponent

    def advance(index: Array, c: Array) -> Array:
        min_exponent: Array | int = unit.output_format.min_exponent
        if min_exponent != first_min_exponent:
            min_exponent = jnp.where(index == 0, first_min_exponent, min_exponent).astype(jnp.int32)
        slices = jax.tree.map(lambda x, like: _at(x, index, like), spaced, prepared)
        return kernel.advance(Step(c, min_exponent, fork(noise, index)), *slices)

    if interval is None:
        flushes = isinstance(unit, MulAddTree) and unit.flush_subnormals
        c = mul_add.flush_input(first_c, FP32) if flushes else first_c
        return lax.fori_loop(0, steps, advance, c)[0]

    def promote(index: Array, total: Array) -> Array:
        start = index * interval
        stop = jnp.minimum(start + interval, steps)
        partial = lax.fori_loop(start, stop, advance, jnp.zeros_like(total))
        if block and not unit.block:
            which = start * unit.length // block
            scales = (_at(x, which, x) for x in (problem.scale_a, problem.scale_b))
            partial = floats.multiply(partial, floats.multiply(*scales))
        return floats.add(total, partial)

    return lax.fori_loop(0, -(-steps // interval), promote, first_c)[0]


def _operand(values: Array, scales: Array | None, unit: Unit, steps: int) -> Operand:
    padded = _pad(values, steps * unit.length, 0)
    if scales is None or unit.block is None:
        return Operand(padded)
    each = jnp.repeat(scales, unit.block, axis=0)[: len(padded)]
    return Operand(*jnp.broadcast_arrays(padded, _pad(each, len(padded), 1)))


def _pad(x: Array, size: int, fill: float) -> Array:
    return jnp.pad(x, [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1), constant_values=fill)


def _spaced(x: Array) -> Array:
    """Rows an odd number of cache lines apart. At a power of two, a step's rows evict each other."""
    axis = max((axis for axis in range(2, x.ndim) if x.shape[axis] > 1), default=0)
    if axis == 0 or x.shape[axis] % (8 * _LINE_WORDS):
        return x
    return jnp.pad(x, [(0, _LINE_WORDS * (other == axis)) for other in range(x.ndim)])


def _at(x: Any, index: Array, like: Any) -> Array:
    """x[index], without any padding beyond the shape of `like`."""
    row = lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)
    return lax.slice(row, [0] * row.ndim, like.shape[1:])
