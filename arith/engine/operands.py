"""Operands, taken apart once before the steps begin. Every array comes with K as its first axis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from arith.engine import floats
from arith.engine.floats import Infinities
from arith.engine.wide import NO_EXPONENT
from arith.formats import Format

_MOST_UNROLLED = 32  # terms a step; more would only lengthen the compilation
_MASK_BITS = 32


class Parts(NamedTuple):
    """Values as significand * 2^(exponent - the format's mantissa bits)."""

    significand: Array  # signed
    exponent: Array  # NO_EXPONENT for a zero


class Masks(NamedTuple):
    """One bit a product, so that a few operations find a whole step's infinities and NaNs."""

    infinite: Array  # or NaN
    zero: Array  # or NaN
    negative: Array


def parts(x: Array, fmt: Format) -> Parts:
    """Takes apart values that are on the format's grid."""
    value = floats.exact(x)
    exponent = floats.exponent_in(x, fmt.min_exponent)
    magnitude = value.limbs[0] >> (exponent - fmt.mantissa_bits - value.exponent)
    return Parts(
        jnp.where(value.negative, -magnitude, magnitude),
        jnp.where(magnitude == 0, NO_EXPONENT, exponent),
    )


def masks(x: Array, length: int, scale: Array | None = None) -> Masks:
    """The masks of each run of `length` values: [runs, words, ...]."""
    nan, zero = jnp.isnan(x), floats.magnitude_word(x) == 0
    if scale is not None:
        nan, zero = nan | ~jnp.isfinite(scale), zero | (floats.magnitude_word(scale) == 0)
    flags = Masks(jnp.isinf(x) | nan, zero | nan, floats.to_word(x) < 0)
    return Masks(*(_packed(flag, length) for flag in flags))


def product_infinities(a: Masks, b: Masks) -> Infinities:
    infinite = a.infinite | b.infinite
    zero, negative = a.zero | b.zero, a.negative ^ b.negative
    plus, minus = infinite & (zero | ~negative), infinite & (zero | negative)
    return Infinities((plus != 0).any(axis=0, keepdims=True), (minus != 0).any(axis=0, keepdims=True))


def by_step(x: Array, length: int, unrolled: bool, fill: float = 0) -> Array:
    """[steps * length, ...] as [steps, lanes, depth, ...]; a step's term k is in lane k % lanes.

    A step loops over lanes in Python, which XLA fuses into one fast kernel that is slow to
    compile, and over depth with a reduction, which is the reverse. `fill` completes the lanes.
    """
    depth = -(-length // _MOST_UNROLLED) if unrolled else length
    lanes = -(-length // depth)
    steps = _runs(x, length, lanes * depth, fill)
    return steps.reshape(len(steps), depth, lanes, *x.shape[1:]).swapaxes(1, 2)


def parts_by_step(x: Parts, length: int, unrolled: bool) -> Parts:
    return Parts(
        by_step(x.significand, length, unrolled),
        by_step(x.exponent, length, unrolled, NO_EXPONENT),
    )


def pick(tree: Parts | Masks, index: int) -> Parts | Masks:
    return jax.tree.map(lambda x: x[index], tree)


def _runs(x: Array, length: int, padded_length: int, fill: float) -> Array:
    runs = x.reshape(len(x) // length, length, *x.shape[1:])
    padding = [(0, 0), (0, padded_length - length)] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(runs, padding, constant_values=fill)


def _packed(flags: Array, length: int) -> Array:
    bits = min(length, _MASK_BITS)
    words = -(-length // bits)
    runs = _runs(flags.astype(jnp.int32), length, words * bits, 0)
    runs = runs.reshape(len(runs), words, bits, *flags.shape[1:])
    places = jax.lax.broadcasted_iota(jnp.int32, runs.shape, 2)
    return (runs << places).sum(axis=2, dtype=jnp.int32)
