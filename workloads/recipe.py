"""How a model's matrix product runs: on which unit, from which formats, with which scales."""

from dataclasses import KW_ONLY, dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

import arith
from arith.errors import InputError
from arith.formats import BLOCK_FORMATS
from workloads.scaling import (
    Operand,
    Operands,
    check_scaling,
    conflict,
    multiply,
    scale_operand,
    unit_formats,
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Recipe:
    """A unit, and how operands reach it.

    `inputs` is a format, a block format or a pair such as "e4m3*e5m2" (activations, then
    weights), by default the unit's own. `scaling` is "none", "tensor", "row" or "block". With
    `exact`, the operands are quantised alike but summed in float64.
    """

    unit: arith.Unit
    _: KW_ONLY
    inputs: str | None = field(default=None, metadata={"static": True})
    scaling: str = field(default="row", metadata={"static": True})
    promote_every: int = field(default=0, metadata={"static": True})
    exact: bool = field(default=False, metadata={"static": True})

    @property
    def formats(self) -> tuple[str, str]:
        """The formats of the activations and of the weights."""
        if self.inputs:
            return unit_formats(self.unit, self.inputs)
        block = self.unit.block
        named = {fmt.element: name for name, fmt in BLOCK_FORMATS.items() if fmt.block == block}
        a_format, b_format = (named.get(str(fmt), str(fmt)) for fmt in self.unit.inputs)
        return a_format, b_format


def check_recipe(recipe: Recipe) -> None:
    """Refuse a recipe whose unit would round its operands again, or cannot apply its scales."""
    check_scaling(recipe.scaling)
    for fmt, unit_format in zip(recipe.formats, recipe.unit.inputs, strict=True):
        if not holds(unit_format, fmt):
            raise InputError(f"a unit for {unit_format} cannot take {fmt}; change one of them")
    inputs = "*".join(recipe.formats)
    if reason := conflict(recipe.unit, inputs, recipe.scaling, recipe.promote_every):
        raise InputError(reason)


def holds(unit_format: str, fmt: str) -> bool:
    """Whether a unit's input format has every element value of `fmt`."""
    wide = arith.number_format(unit_format)
    narrow = arith.number_format(BLOCK_FORMATS[fmt].element if fmt in BLOCK_FORMATS else fmt)
    return (
        wide.mantissa_bits >= narrow.mantissa_bits
        and wide.max_value >= narrow.max_value
        and wide.min_exponent - wide.mantissa_bits <= narrow.min_exponent - narrow.mantissa_bits
    )


def quantise(recipe: Recipe | None, x: jax.Array | np.ndarray, *, weights: bool = False) -> Operand:
    """`x` [rows, K] as the recipe's unit takes it. No recipe means FP32."""
    if recipe is None:
        return Operand(jnp.asarray(x, jnp.float32), None, jnp.ones((len(x), 1), jnp.float32))
    return scale_operand(x, recipe.formats[weights], recipe.scaling, output=recipe.unit.output)


def product(recipe: Recipe | None, a: Operand, b: Operand, key: jax.Array | None) -> jax.Array:
    """`a @ b.T` in float32. An exact recipe needs `jax.enable_x64`."""
    if recipe is None:
        return _plain_product(a.elements, b.elements)
    if recipe.exact:
        return _exact_product(a, b)
    return multiply(recipe.unit, Operands(a, b), promote_every=recipe.promote_every, key=key)


def linear(
    recipe: Recipe | None, x: jax.Array, weight: jax.Array, key: jax.Array | None
) -> jax.Array:
    """`x @ weight.T` by the recipe."""
    return product(recipe, quantise(recipe, x), quantise(recipe, weight, weights=True), key)


def fold_key(key: jax.Array | None, index: int | jax.Array) -> jax.Array | None:
    """A key of its own for each product, where there is a key at all."""
    return None if key is None else jax.random.fold_in(key, index)


@jax.jit
def _plain_product(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.inner(a, b, precision="highest")


@jax.jit
def _exact_product(a: Operand, b: Operand) -> jax.Array:
    if not jax.enable_x64.value:
        raise InputError("exact sums need float64: call this within `jax.enable_x64(True)`")
    k = min(a.elements.shape[1], b.elements.shape[1])  # the rest is padding
    return jnp.inner(a.values(jnp.float64)[:, :k], b.values(jnp.float64)[:, :k]).astype(jnp.float32)
