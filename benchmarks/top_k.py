"""`workloads.top_k` beside `lax.top_k` and `torch.topk`. Exits 1 below twice their speed."""

import statistics
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch

import workloads

K = 40
TARGET = 2.0
ROUNDS = 7
CALLS_A_ROUND = 5
CASES = [  # the target is set on the first
    (64, 128256, "float32"),
    (64, 50257, "float32"),
    (1, 128256, "float32"),
    (64, 128256, "bfloat16"),
]


def median_ms(calls: list[Callable[[], object]]) -> list[float]:
    """Rounds take turns, so that a busy spell falls on every contender."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, seen in zip(calls, times, strict=True):
            call()  # compiles, and outlasts the spinning threads of the previous library
            for _ in range(CALLS_A_ROUND):
                start = time.perf_counter()
                call()
                seen.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(seen) for seen in times]


def measure(batch: int, vocabulary: int, dtype: str) -> list[float]:
    values = np.random.default_rng(0).standard_normal((batch, vocabulary), dtype=np.float32)
    logits = jnp.asarray(values, dtype)
    tensor = torch.from_numpy(values).to(getattr(torch, dtype))
    expected = np.argsort(-np.asarray(logits, np.float32), axis=1, kind="stable")[:, :K]
    np.testing.assert_array_equal(workloads.top_k(logits, K)[1], expected)
    # On bfloat16 itself lax.top_k sorts whole rows, so it is given float32, its best case.
    peer = jax.jit(lambda rows: jax.lax.top_k(rows.astype(jnp.float32), K))
    return median_ms(
        [
            lambda: jax.block_until_ready(workloads.top_k(logits, K)),
            lambda: jax.block_until_ready(peer(logits)),
            lambda: torch.topk(tensor, K),
        ]
    )


def main() -> int:
    print(f"| logits, k = {K} | `top_k` | `lax.top_k` | `torch.topk` |\n|---|---|---|---|")
    gains = []
    for batch, vocabulary, dtype in CASES:
        ours, *peers = measure(batch, vocabulary, dtype)
        cells = " | ".join(f"{peer:.2f} ms ({peer / ours:.1f}×)" for peer in peers)
        print(f"| {dtype} [{batch}, {vocabulary}] | {ours:.2f} ms | {cells} |")
        gains.append(min(peers) / ours)
    print(f"\nFirst row: {gains[0]:.1f} times the faster peer; the target is {TARGET:g}.")
    return int(gains[0] < TARGET)


if __name__ == "__main__":
    sys.exit(main())
