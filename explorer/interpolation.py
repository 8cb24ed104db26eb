"""Reading a table of measurements between its whole numbers of bits."""

import jax
import jax.numpy as jnp

_FLOOR = 1e-12  # an exact unit's error of 0 has no logarithm
_CEILING = 1e12  # nor has an overflowed one's a finite one


def interpolate(knots: jax.Array, values: jax.Array, x: jax.Array, logarithmic: bool) -> jax.Array:
    """`values` [knots, ...] at the scalar x, piecewise linear in the value or its logarithm.

    At a knot the result is the very value measured, whatever its neighbours hold, and its
    derivative is the mean of the two slopes that meet there. Outside the knots it is NaN.
    """
    if len(knots) == 1:
        return values[0]
    nearest = jnp.argmin(jnp.abs(knots - x))
    around = jnp.clip(nearest + jnp.arange(-1, 2), 0, len(knots) - 1)
    heights = values[around]
    if logarithmic:
        heights = jnp.log(jnp.clip(heights, _FLOOR, _CEILING))
    heights = jnp.where(jnp.isfinite(heights), heights, 0.0)
    offset = x - knots[nearest]
    low, high = around[0], around[2]
    from_low, to_high = offset <= 0, offset >= 0
    rise = jnp.where(to_high, heights[2], heights[1]) - jnp.where(from_low, heights[0], heights[1])
    run = knots[jnp.where(to_high, high, nearest)] - knots[jnp.where(from_low, low, nearest)]
    change = offset * rise / jnp.maximum(run, 1.0)
    value = values[nearest]
    if logarithmic:
        change = jnp.clip(jnp.nan_to_num(value), _FLOOR, _CEILING) * jnp.expm1(change)
    return jnp.where((x < knots[0]) | (x > knots[-1]), jnp.nan, value + change)
