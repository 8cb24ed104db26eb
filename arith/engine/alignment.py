"""Cutting a step's products to a common last place and adding them: the engine's inner loop."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from arith.engine import wide
from arith.engine.noise import Noise, fork
from arith.engine.operands import Parts
from arith.engine.wide import Grid, Wide

_WORD_BITS = 31  # of an int32's magnitude


class Lane(NamedTuple):
    """Terms x * y * 2^(exponent - fraction_bits), along a first axis of any depth."""

    x: Array
    y: Array
    exponent: Array


class Terms(NamedTuple):
    """A step's products. Each is less than 2^(its exponent + integer_bits)."""

    lanes: Sequence[Lane]
    integer_bits: int
    fraction_bits: int
    factor_bits: int  # of the wider factor

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.lanes) * len(self.lanes[0].exponent)

    def values(self) -> list[Wide]:
        fits = self.integer_bits + self.fraction_bits <= _WORD_BITS
        return [
            wide.from_integer(x * y, exponent - self.fraction_bits)
            if fits
            else wide.product(x, y, exponent - self.fraction_bits, self.factor_bits)
            for x, y, exponent in self.lanes
        ]


def products(a: Parts, b: Parts, mantissa_bits: Sequence[int], integer_bits: int = 2) -> Terms:
    """The products of two operands' [lanes, depth, ...] parts."""
    lanes = [
        Lane(x, y, x_exponent + y_exponent)
        for x, x_exponent, y, y_exponent in zip(*a, *b, strict=True)
    ]
    return Terms(lanes, integer_bits, sum(mantissa_bits), max(mantissa_bits) + integer_bits // 2)


def largest_exponent(terms: Terms) -> Array:
    return reduce(jnp.maximum, [lane.exponent for lane in terms.lanes]).max(axis=0, keepdims=True)


def sum_on_grid(terms: Terms, grid: Grid, most_bits: int, mode: str, noise: Noise) -> list[Array]:
    """The terms, each rounded to the grid, added. None has over `most_bits` fraction bits there."""
    fits_a_word = max(most_bits + 1, terms.fraction_bits) + terms.integer_bits < _WORD_BITS
    if fits_a_word and mode != "sr":
        placed = _sum_in_words(terms, grid, most_bits, mode)
    else:
        placed = [
            wide.place(value, grid, mode, _lane_noise(noise, terms, index))
            for index, value in enumerate(terms.values())
        ]
    return [limb.sum(axis=0, keepdims=True, dtype=limb.dtype) for limb in wide.add_limbs(placed)]


def _sum_in_words(terms: Terms, grid: Grid, most_bits: int, mode: str) -> list[list[Array]]:
    """The fast case: a term is one multiply and one right shift, and many share a word."""
    fraction_bits = max(most_bits + 1, terms.fraction_bits)
    level = grid.exponent + fraction_bits
    cut = [
        _shift_right((x << (fraction_bits - terms.fraction_bits)) * y, level - exponent, mode)
        for x, y, exponent in terms.lanes
    ]
    batch = 2 ** (_WORD_BITS - terms.integer_bits - max(most_bits, terms.fraction_bits))
    sums = [reduce(operator.add, cut[start : start + batch]) for start in range(0, len(cut), batch)]
    return [_split(word, grid) for word in sums]


def _shift_right(value: Array, count: Array, mode: str) -> Array:
    """value / 2^count rounded to an integer, for a count of 1 or more."""
    if mode == "rd":
        return value >> count
    if mode == "ru":
        return -(-value >> count)
    if mode == "rz":
        magnitude = lax.shift_right_logical(*jnp.broadcast_arrays(jnp.abs(value), count))
        return jnp.where(value < 0, -magnitude, magnitude)
    count = jnp.minimum(count, _WORD_BITS)
    under_half = (2**_WORD_BITS - 1) >> (_WORD_BITS + 1 - count)
    return (value + under_half + ((value >> count) & 1)) >> count


def _split(word: Array, grid: Grid) -> list[Array]:
    limbs = [word >> (index * grid.width) for index in range(grid.limbs)]
    return [limb & (2**grid.width - 1) for limb in limbs[:-1]] + limbs[-1:]


def _lane_noise(noise: Noise, terms: Terms, lane: int) -> Noise:
    """Bits that depend on a term's place in the step, however the lanes were laid out."""
    if noise is None:
        return None
    depth = len(terms.lanes[0].exponent)
    rows = lax.broadcasted_iota(jnp.int32, (depth, *[1] * (noise.ndim - 1)), 0)
    return fork(noise, rows * len(terms.lanes) + lane)
