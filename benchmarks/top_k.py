"""`workloads.top_k` beside `lax.top_k` and `torch.topk`. Exits 1 below twice their speed."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch
from _timing import finish, measure

import workloads

K = 40
TARGET = 2.0
ROUNDS = 7
CASES = [  # the target is set on the first
    (64, 128256, "float32"),
    (64, 50257, "float32"),
    (1, 128256, "float32"),
    (64, 128256, "bfloat16"),
]


def best_ms(calls: list[Callable[[], object]]) -> list[float]:
    """Rounds take turns, so that a busy spell falls on every contender."""
    rounds = [[measure(call).best_s for call in calls] for _ in range(ROUNDS)]
    return (1e3 * np.min(rounds, axis=0)).tolist()


def compare(batch: int, vocabulary: int, dtype: str) -> list[float]:
    values = np.random.default_rng(0).standard_normal((batch, vocabulary), dtype=np.float32)
    logits = jnp.asarray(values, dtype)
    tensor = torch.from_numpy(values).to(getattr(torch, dtype))
    expected = np.argsort(-np.asarray(logits, np.float32), axis=1, kind="stable")[:, :K]
    np.testing.assert_array_equal(workloads.top_k(logits, K)[1], expected)
    # On bfloat16 itself lax.top_k sorts whole rows, so it is given float32, its best case.
    peer = jax.jit(lambda rows: jax.lax.top_k(rows.astype(jnp.float32), K))
    return best_ms(
        [
            lambda: workloads.top_k(logits, K),
            lambda: peer(logits),
            lambda: torch.topk(tensor, K),
        ]
    )


def main() -> None:
    print(f"| logits, k = {K} | `top_k` | `lax.top_k` | `torch.topk` |\n|---|---|---|---|")
    gains = []
    for batch, vocabulary, dtype in CASES:
        ours, *peers = compare(batch, vocabulary, dtype)
        cells = " | ".join(f"{peer:.2f} ms ({peer / ours:.1f}×)" for peer in peers)
        print(f"| {dtype} [{batch}, {vocabulary}] | {ours:.2f} ms | {cells} |")
        gains.append(min(peers) / ours)
    finish(
        {f"{TARGET:g} times the faster peer in the first row: {gains[0]:.1f}": gains[0] >= TARGET}
    )


if __name__ == "__main__":
    main()
