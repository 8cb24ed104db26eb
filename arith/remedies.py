"""Software remedies for a unit's losses, which work on any unit."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from arith.engine import floats, wide
from arith.errors import InputError
from arith.formats import FP32, Format
from arith.products import matmul
from arith.rounding import round_operand
from arith.units.base import Unit, whole_number
from arith.values import Values, as_values, exact_value, is_finite, straight_through

_MOST_BINADES = 60  # clears any format's subnormals, and two such factors still fit in float32


def scaled_matmul(unit: Unit, a: Any, b: Any, c: Any = None, **options: Any) -> Array:
    """a @ b + c, with the inputs scaled up and out of the subnormal range.

    Each row of a and column of b is multiplied by the largest power of two at which neither it
    nor the sum can overflow. The result is scaled back, and c is added in FP32. `options` are
    those of `matmul`.

    >>> import arith
    >>> cdna2, a, b = arith.unit("cdna2", "fp16"), [[2.0**-15]], [[1024.0]]
    >>> matmul(cdna2, a, b).item(), scaled_matmul(cdna2, a, b).item()
    (0.0, 0.03125)
    """
    if unit.output == "fp64":  # flushes nothing, and has no wider format to scale back in
        return matmul(unit, a, b, c, **options)
    a, b = as_values(a, "a"), as_values(b, "b")
    if min(len(a.shape), len(b.shape)) < 2:
        raise InputError(f"Expected a [M, K] and b [K, N]; got {a.shape} and {b.shape}.")
    top = (unit.output_format.max_exponent - a.shape[-1].bit_length() - 2) // 2
    if options.get("scale_a") is not None:
        top //= 2  # leaves half of the range to the scales
    a, a_binades = _lifted(a, unit.input_formats[0], top, axis=-1)
    b, b_binades = _lifted(b, unit.input_formats[1], top, axis=-2)
    lifted = matmul(unit, a, b, **options)
    addend = round_operand(as_values(0.0 if c is None else c, "c"), FP32)
    if addend.ndim > lifted.ndim or any(
        size not in (1, wanted)
        for size, wanted in zip(addend.shape[::-1], lifted.shape[::-1], strict=False)
    ):
        raise InputError(f"c must have the product's shape {lifted.shape}; got {addend.shape}.")
    return _lowered(lifted, a_binades + b_binades, addend)


def promoted_matmul(
    unit: Unit, a: Any, b: Any, c: Any = None, *, every: int = 1, **options: Any
) -> Array:
    """a @ b + c, with the running sum kept outside the unit: `matmul` with `promote_every`.

    The unit starts from zero for `every` products, by default one step's, and each result is
    added by RNE in FP32. This removes CDNA3's bias and the stalling of a narrow accumulator.

    >>> import arith
    >>> hopper, ones = arith.unit("hopper", "e4m3"), jnp.ones((1, 32768))
    >>> promoted_matmul(hopper, ones, ones.T, every=128).item()
    32768.0
    """
    return matmul(unit, a, b, c, promote_every=whole_number("every", every, 1, 2**30), **options)


@partial(jax.jit, static_argnames=("fmt", "top", "axis"))
def _lifted(x: Values, fmt: Format, top: int, axis: int) -> tuple[Array, Array]:
    """x with each line's largest exponent raised to `top` or near the format's, and by how much."""
    value = exact_value(x)
    exponents = jnp.where(is_finite(x), wide.top_exponent(value), wide.NO_EXPONENT)
    largest = exponents.max(axis=axis, keepdims=True, initial=wide.NO_EXPONENT)
    binades = jnp.clip(min(top, fmt.max_exponent - 1) - largest, 0, _MOST_BINADES)
    # Rounded to odd, a float64 still rounds to a narrower format as it would have directly.
    mode = "rne" if fmt == FP32 else "odd"
    finite = floats.rounded(value._replace(exponent=value.exponent + binades), FP32, mode)
    result = jnp.where(is_finite(x), finite, x.floats.astype(jnp.float32))
    return straight_through(result, x.floats * _power_of_two(binades)), binades


@jax.jit
def _lowered(lifted: Array, binades: Array, c: Array) -> Array:
    factor = _power_of_two(-binades)
    result = floats.fused_multiply_add(lifted, factor, c, FP32)
    return straight_through(result, lifted * factor + c)


def _power_of_two(exponent: Array) -> Array:
    return floats.from_word((exponent + FP32.bias) << FP32.mantissa_bits)
