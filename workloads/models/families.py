"""The architectures that are read: what each one fixes, and what its configs may leave out.

Both follow the model and configuration classes of transformers 5.27.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

# Which layers are not full attention, where a config has no `layer_types`.
Pattern = Literal[
    "full",  # none
    "sliding",  # all slide, if there is a window
    "periodic",  # all but every `sliding_window_pattern`-th slide
    "late",  # those from `max_window_layers` on slide
    "early_alternate",  # every other one before `max_window_layers` slides
    "hybrid",  # all but every `full_attention_interval`-th are Gated DeltaNet
]


@dataclass(frozen=True, kw_only=True)
class Family:
    """A trait is fixed (a bool) or is the name of the config's key that sets it."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    # Sizes that a wrapper's `text_config` omits when they equal these; elsewhere they are needed.
    nested_defaults: Mapping[str, int] = field(default_factory=dict)
    pattern: Pattern = "full"
    qkv_bias: bool | str = "attention_bias"
    output_bias: bool | str = "attention_bias"
    mlp_bias: bool | str = False
    qk_norm: bool | str = False
    sinks: bool = False
    output_gate: bool = False
    latent: bool = False
    norms_per_part: int = 1
    gpt2_style: bool = False  # learnt positions, norms with a bias, an MLP with no gate
    expert_width: str | None = None  # the key of a routed expert's width; None in a dense family
    shared_width: str | None = None  # the key of the shared expert's width
    shared_gate: bool = False

    def but(self, defaults: Mapping[str, Any] | None = None, **traits: Any) -> Family:
        """A relative, with more defaults and other traits."""
        traits.setdefault("nested_defaults", {})
        return replace(self, defaults={**self.defaults, **(defaults or {})}, **traits)


def _sizes(layers: int, hidden: int, heads: int, intermediate: int, vocabulary: int) -> dict:
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "intermediate_size": intermediate,
        "vocab_size": vocabulary,
    }


_KV_HEADS, _CONTEXT, _TIED = "num_key_value_heads", "max_position_embeddings", "tie_word_embeddings"
_NARROW_EXPERTS = "moe_intermediate_size"
_QWEN_SHARED = {"shared_width": "shared_expert_intermediate_size", "shared_gate": True}

_PLAIN = Family(defaults={_CONTEXT: 2048})
_LLAMA = _PLAIN.but(mlp_bias="mlp_bias", nested_defaults=_sizes(32, 4096, 32, 11008, 32000))
_PHI3 = _PLAIN.but({_CONTEXT: 4096}, pattern="sliding", qkv_bias=False, output_bias=False)
_MISTRAL = _PHI3.but(
    {_KV_HEADS: 8, _CONTEXT: 131072, "sliding_window": 4096},
    nested_defaults=_sizes(32, 4096, 32, 14336, 32000),
)
_QWEN = _PLAIN.but(
    {
        _KV_HEADS: 32,
        _CONTEXT: 32768,
        "use_sliding_window": False,
        "sliding_window": 4096,
        "max_window_layers": 28,
    },
    pattern="late",
)
_QWEN2 = _QWEN.but(
    qkv_bias=True, output_bias=False, nested_defaults=_sizes(32, 4096, 32, 22016, 151936)
)
_QWEN3_5 = _QWEN.but(
    {
        _KV_HEADS: 4,
        "head_dim": 256,
        "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
    },
    pattern="hybrid",
    qk_norm=True,
    output_gate=True,
)
_QWEN3_NEXT = _QWEN3_5.but({_KV_HEADS: 2}, expert_width=_NARROW_EXPERTS, **_QWEN_SHARED)
_GEMMA = _PLAIN.but(
    {_KV_HEADS: 16, _CONTEXT: 8192, _TIED: True, "head_dim": 256},
    nested_defaults=_sizes(28, 3072, 16, 24576, 256000),
)
_GEMMA2 = _GEMMA.but(
    {_KV_HEADS: 4, "sliding_window": 4096, "sliding_window_pattern": 2},
    pattern="periodic",
    norms_per_part=2,
    nested_defaults=_sizes(26, 2304, 8, 9216, 256000),
)
_GRANITE_MOE = _PLAIN.but(expert_width="intermediate_size")
_DEEPSEEK_V2 = _PLAIN.but(
    {"q_lora_rank": 1536, "n_shared_experts": 2}, latent=True, expert_width=_NARROW_EXPERTS
)

FAMILIES: dict[str, Family] = {
    "deepseek_v2": _DEEPSEEK_V2.but(mlp_bias="mlp_bias"),
    "deepseek_v3": _DEEPSEEK_V2.but(
        {_CONTEXT: 4096, "n_shared_experts": 1, "first_k_dense_replace": 3}
    ),
    "gemma": _GEMMA,
    "gemma2": _GEMMA2,
    "gemma3": _GEMMA2.but(
        {_CONTEXT: 131072, "sliding_window_pattern": 6},
        qk_norm=True,
        nested_defaults=_sizes(26, 2304, 8, 9216, 262208),
    ),
    "glm4_moe": _PLAIN.but(
        {_KV_HEADS: 8, _CONTEXT: 131072, "n_shared_experts": 1, "first_k_dense_replace": 1},
        output_bias=False,
        qk_norm="use_qk_norm",
        expert_width=_NARROW_EXPERTS,
    ),
    "gpt2": _PLAIN.but(
        {_CONTEXT: 1024, _TIED: True},
        qkv_bias=True,
        output_bias=True,
        mlp_bias=True,
        gpt2_style=True,
    ),
    "gpt_oss": _PLAIN.but(
        {
            _KV_HEADS: 8,
            _CONTEXT: 131072,
            "head_dim": 64,
            "attention_bias": True,
            "sliding_window": 128,
            "sliding_window_pattern": 2,
        },
        pattern="periodic",
        mlp_bias=True,
        sinks=True,
        expert_width="intermediate_size",
    ),
    "granite": _LLAMA,
    "granitemoe": _GRANITE_MOE,
    "granitemoeshared": _GRANITE_MOE.but(
        {"shared_intermediate_size": 0}, shared_width="shared_intermediate_size"
    ),
    "llama": _LLAMA,
    "ministral": _MISTRAL,
    "ministral3": _MISTRAL.but({_CONTEXT: 262144, "head_dim": 128, "sliding_window": None}),
    "mistral": _MISTRAL,
    "mixtral": _MISTRAL.but({"sliding_window": None}, expert_width="intermediate_size"),
    "phi3": _PHI3,
    "qwen2": _QWEN2,
    "qwen2_moe": _QWEN2.but(
        {_KV_HEADS: 16, "qkv_bias": True},
        pattern="early_alternate",
        qkv_bias="qkv_bias",
        expert_width=_NARROW_EXPERTS,
        **_QWEN_SHARED,
    ),
    "qwen3": _QWEN.but({"head_dim": 128}, qk_norm=True),
    "qwen3_5": _QWEN3_5,
    "qwen3_5_moe": _QWEN3_NEXT,
    "qwen3_moe": _QWEN.but(
        {_KV_HEADS: 4}, pattern="sliding", qk_norm=True, expert_width=_NARROW_EXPERTS
    ),
    "qwen3_next": _QWEN3_NEXT,
}
FAMILIES |= {
    "kimi_k2": FAMILIES["deepseek_v3"],
    "qwen2_vl": _QWEN2.but({_KV_HEADS: 8, "max_window_layers": 80}),
    "qwen2_5_vl": _QWEN2.but({_KV_HEADS: 8, "max_window_layers": 80}),
    "qwen3_vl": FAMILIES["qwen3"].but({_CONTEXT: 128000}),
    "qwen3_vl_moe": FAMILIES["qwen3_moe"].but({_KV_HEADS: 16, _CONTEXT: 128000}),
}
