"""A 512-token pass of SmolLM2-135M on Hopper's FP8 unit, beside one large `arith.matmul`.

Needs the `models` extra, and downloads the model. Exits 1 if the pass has less than half the
matmul's rate, or if the process takes 4 GB.
"""

import resource
import sys
import time
from collections.abc import Callable

import jax
import numpy as np

import arith
import workloads

MODEL = "HuggingFaceTB/SmolLM2-135M"
TOKENS = 512
M, N, K = 512, 512, 1024
LEAST_SHARE = 0.5
MOST_BYTES = 4e9


def seconds(function: Callable[[], jax.Array]) -> float:
    start = time.perf_counter()
    function().block_until_ready()
    return time.perf_counter() - start


def main() -> int:
    unit = arith.unit("hopper", "e4m3")
    random = np.random.default_rng(0)
    a, b = (arith.quantize(random.normal(size=shape), "e4m3") for shape in ((M, K), (K, N)))
    model = workloads.load_transformer(MODEL)
    tokens = model.tokenize()[:TOKENS]
    macs = []

    def count(role: str, layer: int | None, x: jax.Array, weight: jax.Array) -> None:
        macs.append(len(x) * weight.size)

    first_s = seconds(lambda: model.logits(tokens, unit, observe=count))
    pass_s = min(seconds(lambda: model.logits(tokens, unit)) for _ in range(2))
    matmul_s = min(seconds(lambda: arith.matmul(unit, a, b)) for _ in range(20))
    fp32_s = min(seconds(lambda: model.logits(tokens)) for _ in range(2))
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes *= 1 if sys.platform == "darwin" else 1024

    pass_rate, matmul_rate = sum(macs) / pass_s, M * N * K / matmul_s
    print(f"matmul {M}x{N}x{K}: {matmul_rate / 1e9:.2f} G MAC/s")
    print(
        f"emulated pass: {pass_s:.1f} s ({first_s:.1f} s the first), {pass_rate / 1e9:.2f} G MAC/s"
    )
    print(f"share of the matmul's rate: {pass_rate / matmul_rate:.0%} (target {LEAST_SHARE:.0%})")
    print(f"FP32 pass: {fp32_s:.1f} s")
    print(f"peak memory: {peak_bytes / 1e9:.2f} GB (limit {MOST_BYTES / 1e9:.0f})")
    return int(pass_rate < LEAST_SHARE * matmul_rate or peak_bytes >= MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
