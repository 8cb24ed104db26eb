"""Llama-3.1-8B designs priced a second, beside llm-analysis, on one H100-like chip each.

Both price a request of 8 prompts of 4,096 tokens and 256 output tokens, at each design's bandwidth.
"""

import logging
from dataclasses import replace

import jax
import numpy as np
from _timing import finish, measure
from llm_analysis.analysis import LLMAnalysis
from llm_analysis.config import ModelConfig, get_dtype_config_by_name, get_gpu_config_by_name

from explorer.hardware import Design, base_design, build, load_chip
from explorer.kinds.llm import LlmWorkload
from explorer.kinds.scheduled import ScheduleOptions

BATCH, CONTEXT, OUTPUT_TOKENS = 8, 4096, 256
DESIGNS, CHUNK, PEER_DESIGNS = 2**18, 2**11, 500
TARGET = 200


def random_designs(base: Design) -> Design:
    random = np.random.default_rng(0)
    designs = replace(
        jax.tree.map(lambda value: np.full(DESIGNS, value), base),
        sram_bytes=2 ** random.uniform(20, 28, DESIGNS),
        bandwidth_bytes_per_s=random.uniform(1e12, 4.8e12, DESIGNS),
        mac_area_ratio=random.uniform(0.7, 1.5, DESIGNS),
        mac_energy_ratio=random.uniform(0.7, 1.5, DESIGNS),
    )
    return jax.tree.map(lambda values: values.astype(np.float32), designs)


def our_rate(phase: str) -> float:
    chip = load_chip("h100")
    workload = LlmWorkload(
        model="llama-3.1-8b", phase=phase, batch=BATCH, context=CONTEXT, output_tokens=OUTPUT_TOKENS
    )

    def cost(chip, design):
        return workload.cost(build(chip, design, "e4m3"), "e4m3", ScheduleOptions())

    designs = random_designs(base_design(chip))
    chunks = [
        jax.tree.map(lambda values, start=start: values[start : start + CHUNK], designs)
        for start in range(0, DESIGNS, CHUNK)
    ]
    compiled, on_device = jax.jit(jax.vmap(cost, (None, 0))), jax.device_put(chip)
    timing = measure(lambda: [compiled(on_device, chunk) for chunk in chunks], repeats=3)
    rate = DESIGNS / timing.best_s
    print(f"ours, {phase:8} {rate:12,.0f} designs/s (compiled in {timing.compile_s:.1f} s)")
    return rate


def peer_rate() -> float:
    logging.disable(logging.CRITICAL)  # its log would slow it down
    model = ModelConfig(
        name="llama-3.1-8b",
        num_layers=32,
        n_head=32,
        hidden_dim=4096,
        vocab_size=128256,
        max_seq_len=131072,
        num_key_value_heads=8,
        ffn_embed_dim=16384,  # it refuses 14,336, which is no multiple of the hidden size
        model_type="llama",
    )
    h100, formats = get_gpu_config_by_name("h100-sxm-80gb"), get_dtype_config_by_name("w8a8e16")

    def price_all() -> None:
        for bandwidth in np.linspace(1000, 4800, PEER_DESIGNS).tolist():
            gpu = replace(h100, hbm_bandwidth_in_GB_per_sec=bandwidth)
            LLMAnalysis(model, gpu, formats).inference(BATCH, CONTEXT, OUTPUT_TOKENS)

    rate = PEER_DESIGNS / measure(price_all, repeats=3).best_s
    print(f"llm-analysis   {rate:12,.0f} designs/s")
    return rate


if __name__ == "__main__":
    peer = peer_rate()
    ratios = {phase: our_rate(phase) / peer for phase in ("prefill", "decode", "request")}
    finish(
        {
            f"{phase}: {ratio:,.0f} times llm-analysis, against {TARGET}": ratio >= TARGET
            for phase, ratio in ratios.items()
        }
    )
