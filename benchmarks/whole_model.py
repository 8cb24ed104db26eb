"""A 512-token pass of SmolLM2-135M on Hopper's FP8 unit, beside one large `arith.matmul`.

Needs the `models` extra, and downloads the model. Exits 1 if the pass has less than half the
matmul's rate, or if the process takes 4 GB.
"""

import resource
import sys

import jax
import numpy as np
from _timing import finish, measure

import arith
import workloads

MODEL = "HuggingFaceTB/SmolLM2-135M"
TOKENS = 512
M, N, K = 512, 512, 1024
LEAST_SHARE = 0.5
MOST_BYTES = 4e9


def main() -> None:
    unit = arith.unit("hopper", "e4m3")
    random = np.random.default_rng(0)
    a, b = (arith.quantize(random.normal(size=shape), "e4m3") for shape in ((M, K), (K, N)))
    model = workloads.load_transformer(MODEL)
    tokens = model.tokenize()[:TOKENS]
    macs = []

    def count(role: str, layer: int | None, x: jax.Array, weight: jax.Array) -> None:
        macs.append(len(x) * weight.size)

    model.logits(tokens, observe=count)
    fp32 = measure(lambda: model.logits(tokens), repeats=1)
    emulated = measure(lambda: model.logits(tokens, unit), repeats=1)
    matmul = measure(lambda: arith.matmul(unit, a, b), repeats=20)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes *= 1 if sys.platform == "darwin" else 1024

    pass_rate, matmul_rate = sum(macs) / emulated.best_s, M * N * K / matmul.best_s
    print(f"FP32 pass              {fp32.best_s:.1f} s")
    print(f"emulated pass          {emulated.best_s:.1f} s, {pass_rate / 1e9:.1f} G MAC/s")
    print(f"compilation            {emulated.compile_s:.1f} s")
    print(f"matmul {M}x{N}x{K}    {matmul_rate / 1e9:.1f} G MAC/s")
    print(f"pass over matmul       {pass_rate / matmul_rate:.0%}")
    print(f"peak memory            {peak_bytes / 1e9:.1f} GB")
    finish(
        {
            "at least half the matmul's rate": pass_rate >= LEAST_SHARE * matmul_rate,
            "under 4 GB": peak_bytes < MOST_BYTES,
        }
    )


if __name__ == "__main__":
    main()
