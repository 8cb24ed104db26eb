"""Cross-checks that need the `peers` extra. Run them with `pytest -m 'slow or models'`."""

import numpy as np
import pytest

import workloads
from tests.workloads.transformer.test_model import CONFIGS
from tests.workloads.transformer.tiny import LLAMA, TOKENS, write_model

SCALED = {"factor": 8.0, "original_max_position_embeddings": 16}
ROPES = {
    "linear": {"rope_type": "linear", "factor": 4.0},
    "llama3": SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "yarn": SCALED | {"rope_type": "yarn"},
    "yarn_mscale": SCALED | {"rope_type": "yarn", "mscale": 2.0, "mscale_all_dim": 1.0},
}
TINY = CONFIGS | {name: LLAMA | {"rope_scaling": rope} for name, rope in ROPES.items()}
TINY["qwen2_window"] = CONFIGS["qwen2"] | {
    "use_sliding_window": True,
    "sliding_window": 5,
    "max_window_layers": 1,
}


def difference_over_range(name, tokens):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        expected = peer(torch.tensor(tokens).long()[None]).logits[0].numpy()
    logits = workloads.load_transformer(name).logits(tokens)
    return np.abs(logits - expected).max() / np.ptp(expected)


@pytest.mark.slow
@pytest.mark.parametrize("config", TINY.values(), ids=TINY)
def test_tiny_models(tmp_path, config):
    write_model(tmp_path, config)
    assert difference_over_range(tmp_path, TOKENS) < 1e-5


@pytest.mark.models
@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M", "ibm-granite/granite-3.1-1b-a400m-instruct"]
)
def test_real_models(name):
    difference = difference_over_range(name, workloads.load_transformer(name).tokenize()[:256])
    print(f"{name}: {difference:.1e} of the logits' range")
    assert difference < 1e-3
