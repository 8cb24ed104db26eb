"""The one step of either pipeline whose FP32 products are inexact."""

import jax
import jax.numpy as jnp

import arith


def weighted_sum(weights: jax.Array, terms: jax.Array) -> jax.Array:
    """`total += weight * term` along the last axis, each step one fused multiply-add.

    A GPU's compiler fuses that line. XLA may or may not, so an emulated FMA chain does it here.
    """
    return arith.dot(arith.FmaChain("fp32"), *jnp.broadcast_arrays(weights, terms))
