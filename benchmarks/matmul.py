"""arith.matmul on Hopper beside mmasim, mmaemu and a float32 jnp.dot. Needs the `peers` extra."""

import resource
import subprocess
import sys
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from _operands import gaussian_operands
from _timing import finish, measure

import arith

M, N, K = 512, 512, 1024
LARGE = 4096
INSTRUCTIONS = {"fp16": "wgmma.m64n256k16.f32.f16.f16", "e4m3": "wgmma.m64n256k32.f32.e4m3.e4m3"}


def time_mmaemu(operands: dict[str, np.ndarray], expected: jax.Array) -> float:
    import mmaemu
    import torch

    a = torch.tensor(operands["a"]).to(torch.float8_e4m3fn)
    b = torch.tensor(operands["b"].T.copy()).to(torch.float8_e4m3fn).T
    one = torch.tensor(1.0)
    options = {"out_dtype": torch.float32, "use_fast_accum": True, "profile": "hopper", "splitk": 1}
    run = partial(mmaemu.scaled_mm, a, b, one, one, **options)
    results = []
    with warnings.catch_warnings(action="ignore"):
        seconds = measure(lambda: results.append(run().numpy()), repeats=1).best_s
    if not np.array_equal(results[0], expected):
        raise SystemExit("mmaemu and arith.matmul disagree.")
    return seconds


def large_product() -> None:
    unit = arith.unit("hopper", "e4m3")
    arith.matmul(unit, **gaussian_operands(unit, LARGE, LARGE, LARGE)).block_until_ready()


def peak_bytes_of_large_product() -> int:
    """In a process of its own, so that the peers' memory does not count."""
    subprocess.run([sys.executable, __file__, "--large"], check=True)
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit_bytes


def main() -> None:
    peak_bytes = peak_bytes_of_large_product()
    from _mmasim import seconds_per_product  # brings in torch, which the large run must not

    targets = {f"{LARGE}^3 takes under 2 GB": peak_bytes < 2e9}
    print(f"Hopper, {M}x{N}x{K}. mmasim's time is scaled from 64x256x256 of the same product.")
    print("| inputs | ours | compile | jnp.dot | ours / dot | mmasim | mmasim / ours |")
    for inputs, name in INSTRUCTIONS.items():
        unit = arith.instruction("hopper", name)
        operands = gaussian_operands(unit, M, N, K)
        a, b = jnp.asarray(operands["a"]), jnp.asarray(operands["b"])
        ours = measure(partial(arith.matmul, unit, a, b), repeats=10)
        dot_s = measure(partial(jnp.dot, a, b), repeats=30).best_s
        mmasim_s = seconds_per_product("hopper", name, operands, depth=256) * M * N * K
        print(
            f"| {inputs} | {ours.best_s * 1e3:.1f} ms | {ours.compile_s:.1f} s "
            f"| {dot_s * 1e3:.1f} ms | {ours.best_s / dot_s:.1f} "
            f"| {mmasim_s:.1f} s | {mmasim_s / ours.best_s:.0f} |"
        )
        targets[f"{inputs} is at least 200 times mmasim's speed"] = mmasim_s >= 200 * ours.best_s
        targets[f"{inputs} takes at most 20 float32 dots"] = ours.best_s <= 20 * dot_s
        if inputs == "e4m3":
            ratio = time_mmaemu(operands, arith.matmul(unit, a, b)) / ours.best_s
            print(f"mmaemu on e4m3: {ratio * ours.best_s:.1f} s, {ratio:.0f} times ours")
            targets["e4m3 is at least 10 times mmaemu's speed"] = ratio >= 10
    print(f"{LARGE}^3 in e4m3: peak memory {peak_bytes / 1e9:.2f} GB")
    finish(targets)


if __name__ == "__main__":
    large_product() if "--large" in sys.argv else main()
