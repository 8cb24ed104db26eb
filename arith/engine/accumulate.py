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
    noise = draw(schedule.key, problem.c.shape)
    interval = schedule.steps_per_promotion
    first_min_exponent = addend_format(unit, promotes=False).min_exponent

    def advance(index: Array, c: Array) -> Array:
        min_exponent: Array | int = unit.output_format.min_exponent
        if min_exponent != first_min_exponent:
            min_exponent = jnp.where(index == 0, first_min_exponent, min_exponent).astype(jnp.int32)
        slices = jax.tree.map(lambda x: _at(x, index), (kernel.a, kernel.b))
        return kernel.advance(Step(c, min_exponent, fork(noise, index)), *slices)

    if interval is None:
        flushes = isinstance(unit, MulAddTree) and unit.flush_subnormals
        c = mul_add.flush_input(problem.c, FP32) if flushes else problem.c
        return lax.fori_loop(0, steps, advance, c)

    def promote(index: Array, total: Array) -> Array:
        start = index * interval
        stop = jnp.minimum(start + interval, steps)
        partial = lax.fori_loop(start, stop, advance, jnp.zeros_like(total))
        if block and not unit.block:
            which = start * unit.length // block
            scale = floats.multiply(_at(problem.scale_a, which), _at(problem.scale_b, which))
            partial = floats.multiply(partial, scale)
        return floats.add(total, partial)

    return lax.fori_loop(0, -(-steps // interval), promote, problem.c)


def _operand(values: Array, scales: Array | None, unit: Unit, steps: int) -> Operand:
    padded = _pad(values, steps * unit.length, 0)
    if scales is None or unit.block is None:
        return Operand(padded)
    each = jnp.repeat(scales, unit.block, axis=0)[: len(padded)]
    return Operand(*jnp.broadcast_arrays(padded, _pad(each, len(padded), 1)))


def _pad(x: Array, size: int, fill: float) -> Array:
    return jnp.pad(x, [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1), constant_values=fill)


def _at(x: Any, index: Array) -> Array:
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)
