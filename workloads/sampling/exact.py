"""Exact top-k in one pass over the logits.

The k largest values lie in the k chunks with the largest maxima. That holds under ties too,
if chunks are contiguous and the earlier one wins. So the search narrows chunk by chunk.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from workloads.checks import whole_number
from workloads.sampling.order import as_logits, largest_keys, order_keys

_CHUNKS = (128, 16)
_WIDEST_FUSED_REDUCTION = 32  # XLA's CPU backend splits a longer one, and is then 15 times slower
_LOWEST_KEY = -(2**31 - 1)


def top_k(logits: ArrayLike, k: int) -> tuple[jax.Array, jax.Array]:
    """The `k` largest logits along the last axis, largest first, and their indices.

    The result is a stable sort's: the lower index wins a tie, and -0 ties with +0. NaN ranks
    below -inf. A `k` above the vocabulary gives every token. Under `jax.jit`, `k` is static.

    >>> values, indices = top_k([[1.0, 3.0, float("nan"), 3.0]], 3)
    >>> values.tolist(), indices.tolist()
    ([[3.0, 3.0, 1.0]], [[1, 3, 0]])
    """
    logits = as_logits(logits)
    return _top_k(logits, min(whole_number("k", k, least=0), logits.shape[-1]))


@functools.partial(jax.jit, static_argnames="k")
def _top_k(logits: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    *batch, vocabulary = logits.shape
    rows = lax.stop_gradient(logits).reshape(math.prod(batch), vocabulary)
    if k == 0 or rows.size == 0:
        indices = jnp.zeros((len(rows), k), jnp.int32)
    elif jnp.issubdtype(rows.dtype, jnp.integer):
        indices = lax.top_k(rows, k)[1]
    elif rows.dtype == jnp.float64:
        indices = lax.top_k(order_keys(rows), k)[1]
    else:
        indices = _narrow(rows, k, _CHUNKS, _LOWEST_KEY)
    indices = indices.reshape(*batch, k)
    return jnp.take_along_axis(logits, indices, axis=-1), indices


def _narrow(rows: jax.Array, k: int, chunks: tuple[int, ...], floor: ArrayLike) -> jax.Array:
    """The indices of each row's k largest, none of which has a key below `floor`."""

    def choose(keys: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Levelling the hopeless keys keeps them out of the selection's heap.
        return largest_keys(jnp.where(keys < floor, _LOWEST_KEY, keys), k)

    if not chunks:
        return choose(_keys(rows))[1]
    size, count = chunks[0], rows.shape[1] // chunks[0]
    if count < 2 * k:
        return _narrow(rows, k, chunks[1:], floor)

    maxima, chosen = choose(_chunk_maxima(rows, size))
    starts = jnp.sort(chosen) * size
    take_chunks = jax.vmap(lambda row, start: lax.dynamic_slice(row, [start], [size]), (None, 0))
    candidates = jax.vmap(take_chunks)(rows, starts).reshape(len(rows), k * size)
    # What is left after the last whole chunk always goes through, as if it were one more.
    candidates = jnp.concatenate([candidates, rows[:, count * size :]], axis=1)
    starts = jnp.pad(starts, [(0, 0), (0, 1)], constant_values=count * size)

    places = _narrow(candidates, k, chunks[1:], maxima[:, -1:])
    return jnp.take_along_axis(starts, places // size, axis=1) + places % size


def _chunk_maxima(rows: jax.Array, size: int) -> jax.Array:
    count, lanes = rows.shape[1] // size, min(size, _WIDEST_FUSED_REDUCTION)
    chunks = rows[:, : count * size].reshape(len(rows), count, size // lanes, lanes)
    pieces = [_keys(chunks[:, :, piece]) for piece in range(size // lanes)]
    return functools.reduce(jnp.maximum, pieces).max(axis=-1)


def _keys(values: jax.Array) -> jax.Array:
    return order_keys(values.astype(jnp.float32))
