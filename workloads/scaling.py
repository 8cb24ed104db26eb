"""Scaling operands into a format's range, and multiplying them on a unit.

Quantising depends only on the formats, so one `scale_operands` serves many `multiply` calls.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

import arith
from arith.errors import InputError, suggest
from arith.formats import BLOCK_FORMATS
from arith.units.base import input_names

Scaling = Literal["none", "tensor", "row", "block"]
SCALINGS: tuple[str, ...] = get_args(Scaling)
BLOCK = 128  # values along K that share a scale under "block", as in DeepSeek-V3
_SMALLEST_SCALE = 2.0**-126  # JAX may flush anything below it
_FP32_EXPONENT_BITS = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Operand:
    """A quantised matrix with K along its last axis, padded with zeros to whole blocks."""

    elements: jax.Array  # [rows, K], on the grid of the unit's input format
    block_scales: jax.Array | None  # [rows, blocks]; these go into the unit
    row_scales: jax.Array  # [rows, 1]; these multiply its result

    def values(self, dtype: DTypeLike = jnp.float32) -> jax.Array:
        """What the operand stands for."""
        values = self.elements.astype(dtype)
        if self.block_scales is not None:
            blocks = values.reshape(*self.block_scales.shape, -1)
            values = (blocks * self.block_scales.astype(dtype)[..., None]).reshape(values.shape)
        return values * self.row_scales.astype(dtype)


class Operands(NamedTuple):
    """The two sides of a product. `b` is held transposed, as a layer's weights are."""

    a: Operand
    b: Operand

    def exact(self) -> np.ndarray:
        """The float64 product of the quantised operands. Not for use under jit."""
        with jax.enable_x64(True):
            a, b = (np.asarray(_float64_values(operand)) for operand in self)
        k = min(a.shape[1], b.shape[1])  # the rest is padding
        return a[:, :k] @ b[:, :k].T


def scale_operands(
    a: ArrayLike, b: ArrayLike, inputs: str, scaling: str, *, output: str = "fp32"
) -> Operands:
    """Quantise `a` [M, K] and `b` [K, N] to `inputs`: a format, or a pair such as "e4m3*e5m2".

    >>> operands = scale_operands(np.array([[1e4, 5e3]]), np.ones((2, 1)), "e4m3", "row")
    >>> round(operands.exact().item())
    15000
    """
    a_format, b_format = input_names(inputs)
    return Operands(
        scale_operand(a, a_format, scaling, output=output),
        scale_operand(jnp.asarray(b).T, b_format, scaling, output=output),
    )


@partial(jax.jit, static_argnames=("fmt", "scaling", "output"))
def scale_operand(x: ArrayLike, fmt: str, scaling: str, *, output: str = "fp32") -> Operand:
    """Quantise `x` [rows, K], with one scale for it all, for each row or for each block.

    A scale takes the largest magnitude to the format's largest value, or less far where the
    unit's `output` format could then overflow. Values beyond the range saturate. A block format
    brings its own scales, and a format with FP32's range needs none.
    """
    check_scaling(scaling)
    x = jnp.asarray(x, jnp.result_type(float) if fmt == "fp64" else jnp.float32)
    ones = jnp.ones((len(x), 1), x.dtype)
    if block := block_length(fmt, scaling):
        x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % block)))
    if fmt in BLOCK_FORMATS:
        row_scales = ones * _outer_scales(x, fmt, scaling)
        return Operand(*arith.quantize_blocks(x / row_scales, fmt), row_scales)
    if block:
        blocks = x.reshape(len(x), -1, block)
        scales = _scales(blocks, fmt, output)
        elements = arith.quantize(blocks / scales, fmt, saturate=True).reshape(x.shape)
        return Operand(elements, scales[..., 0], ones)
    row_scales = ones if scaling == "none" or _is_wide(fmt) else _scales(x, fmt, output)
    if scaling == "tensor":
        row_scales = ones * row_scales.max()
    return Operand(arith.quantize(x / row_scales, fmt, saturate=True), None, row_scales)


def multiply(
    unit: arith.Unit, operands: Operands, *, promote_every: int = 0, key: jax.Array | None = None
) -> jax.Array:
    """The product [M, N] as the unit computes it, with the row scales applied after, in FP32."""
    a, b = operands
    a_elements, b_elements, scale_a, scale_b = _laid_out(a, b)
    sums = arith.matmul(
        unit,
        a_elements,
        b_elements,
        scale_a=scale_a,
        scale_b=scale_b,
        promote_every=promote_every,
        key=key,
    )
    return _rescaled(sums, a.row_scales, b.row_scales)


def conflict(unit: arith.Unit, inputs: str, scaling: str, promote_every: int) -> str | None:
    """Why the unit cannot apply these block scales, with the remedy; None when it can."""
    a_block, b_block = (block_length(fmt, scaling) for fmt in input_names(inputs))
    if a_block and b_block and a_block != b_block:
        return f"{inputs} has blocks of {a_block} and {b_block}; use formats with equal blocks"
    block = a_block or b_block
    if block == unit.block:
        return None
    if unit.block:
        return f"the unit has a scale for every {unit.block} values; give it such a block format"
    assert block is not None
    interval = math.ceil(promote_every / unit.length) * unit.length
    if interval and block % interval == 0:
        return None
    return (
        f"a scale for every {block} values needs a block-scaled unit, or promotion at least that "
        f"often: set promote_every = {block}, with a length that divides it"
    )


def check_scaling(scaling: str) -> None:
    if scaling not in SCALINGS:
        raise InputError(f"unknown scaling {scaling!r}. {suggest(scaling, SCALINGS)}")


def unit_formats(unit: arith.Unit, inputs: str) -> tuple[str, str]:
    """The formats that `inputs` means on this unit: CDNA3's e4m3 is its own e4m3fnuz."""
    a_format, b_format = (
        own if own == f"{name}fnuz" else name
        for name, own in zip(input_names(inputs), unit.inputs, strict=True)
    )
    return a_format, b_format


def block_length(fmt: str, scaling: str) -> int | None:
    """How many values along K share a scale, where that is fewer than a whole row."""
    if fmt in BLOCK_FORMATS:
        return BLOCK_FORMATS[fmt].block
    return BLOCK if scaling == "block" and not _is_wide(fmt) else None


def _is_wide(fmt: str) -> bool:
    return arith.number_format(fmt).exponent_bits >= _FP32_EXPONENT_BITS


def _scales(x: jax.Array, fmt: str, output: str) -> jax.Array:
    """The divisor that takes each row into the format's range."""
    element = arith.number_format(fmt)
    largest = jnp.maximum(jnp.abs(x).max(axis=-1, keepdims=True), _SMALLEST_SCALE)
    scales = largest / element.max_value
    largest_sum = arith.number_format(output).max_value / 2  # the rest is room for rounding
    if x.shape[-1] * element.max_value**2 > largest_sum:
        # No partial sum passes the product of two rows' norms.
        norm = largest * jnp.linalg.norm(x / largest, axis=-1, keepdims=True)
        scales = jnp.maximum(scales, norm / math.sqrt(largest_sum))
    scales = jnp.maximum(scales, _SMALLEST_SCALE)
    # A power of two leaves values that the format already holds as they are.
    return _next_power_of_two(scales) if element.bits > 8 else scales


def _outer_scales(x: jax.Array, fmt: str, scaling: str) -> jax.Array | float:
    """NVFP4's block scales have a short range, so a second scale brings the values into it."""
    block_format = BLOCK_FORMATS[fmt]
    if scaling == "none" or _is_wide(block_format.scale):
        return 1.0
    element, scale = map(arith.number_format, (block_format.element, block_format.scale))
    largest = jnp.abs(x).max(axis=-1 if scaling == "row" else None, keepdims=True)
    return jnp.maximum(largest / (element.max_value * scale.max_value), _SMALLEST_SCALE)


def _next_power_of_two(x: jax.Array) -> jax.Array:
    bits = jax.lax.bitcast_convert_type(x, jnp.int32)
    return jax.lax.bitcast_convert_type((bits + 0x7FFFFF) & 0x7F800000, jnp.float32)


@jax.jit
def _laid_out(
    a: Operand, b: Operand
) -> tuple[jax.Array, jax.Array, jax.Array | None, jax.Array | None]:
    """The arguments of `arith.matmul`. A side without block scales gets ones if the other has."""
    k = max(a.elements.shape[1], b.elements.shape[1])
    blocks = max(0 if x.block_scales is None else x.block_scales.shape[1] for x in (a, b))
    a_elements, b_elements = (
        jnp.pad(x.elements, ((0, 0), (0, k - x.elements.shape[1]))) for x in (a, b)
    )
    if not blocks:
        return a_elements, b_elements.T, None, None
    scale_a, scale_b = (
        jnp.ones((len(x.elements), blocks), jnp.float32)
        if x.block_scales is None
        else x.block_scales
        for x in (a, b)
    )
    return a_elements, b_elements.T, scale_a, scale_b.T


@jax.jit
def _rescaled(sums: jax.Array, a_scales: jax.Array, b_scales: jax.Array) -> jax.Array:
    return sums * a_scales * b_scales.T


@jax.jit
def _float64_values(operand: Operand) -> jax.Array:
    return operand.values(jnp.float64)
