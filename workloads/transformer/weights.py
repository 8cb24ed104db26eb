"""A decoder's weights, by the matrix product that uses them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from workloads.transformer.checkpoint import Checkpoint
from workloads.transformer.config import Config

EMBEDDING = "model.embed_tokens.weight"
FINAL_NORM = "model.norm.weight"


class Linear(NamedTuple):
    """`x @ weight.T + bias`. The weight keeps the type in which it was saved."""

    weight: jax.Array
    bias: jax.Array | None = None


class DenseWeights(NamedTuple):
    gate_up: Linear
    down: Linear


class ExpertWeights(NamedTuple):
    router: jax.Array  # [experts, hidden]
    gate: jax.Array  # [experts, intermediate, hidden]
    up: jax.Array
    down: jax.Array  # [experts, hidden, intermediate]


class LayerWeights(NamedTuple):
    attention_norm: jax.Array
    qkv: Linear
    head_norms: tuple[jax.Array, ...]  # of the queries and the keys, where the model has them
    attention_out: Linear
    ffn_norm: jax.Array
    ffn: DenseWeights | ExpertWeights


def head_name(config: Config) -> str:
    return EMBEDDING if config.tie_word_embeddings else "lm_head.weight"


def expected_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """Every tensor that the model must have. Biases are used where they are found."""
    hidden, inner = config.hidden_size, config.intermediate_size
    queries, keys = (
        config.num_attention_heads * config.head_size,
        config.kv_heads * config.head_size,
    )
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
    }
    if config.model_type == "qwen3":
        layer |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), (config.head_size,))
    if config.has_experts:
        experts = config.num_local_experts
        layer["block_sparse_moe.router.layer"] = (experts, hidden)
        layer["block_sparse_moe.input_linear"] = (experts, 2 * inner, hidden)
        layer["block_sparse_moe.output_linear"] = (experts, hidden, inner)
    else:
        layer["mlp.gate_proj"] = layer["mlp.up_proj"] = (inner, hidden)
        layer["mlp.down_proj"] = (hidden, inner)
    shapes: dict[str, tuple[int, ...]] = {FINAL_NORM: (hidden,)}
    shapes[EMBEDDING] = shapes[head_name(config)] = (config.vocab_size, hidden)
    for index in range(config.num_hidden_layers):
        shapes |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    return shapes


def read_layer(checkpoint: Checkpoint, config: Config, index: int) -> LayerWeights:
    """One layer's weights. Products that share an input are joined, as serving engines do."""
    prefix = f"model.layers.{index}"

    def joined(*names: str, kind: str = "weight") -> jax.Array:
        parts = [checkpoint[f"{prefix}.{name}.{kind}"] for name in names]
        return to_jax(np.concatenate(parts) if len(parts) > 1 else parts[0])

    def linear(*names: str) -> Linear:
        biased = f"{prefix}.{names[0]}.bias" in checkpoint
        return Linear(joined(*names), joined(*names, kind="bias") if biased else None)

    ffn: DenseWeights | ExpertWeights
    if config.has_experts:
        gate, up = jnp.split(joined("block_sparse_moe.input_linear"), 2, axis=1)
        router = joined("block_sparse_moe.router.layer")
        ffn = ExpertWeights(router, gate, up, joined("block_sparse_moe.output_linear"))
    else:
        ffn = DenseWeights(linear("mlp.gate_proj", "mlp.up_proj"), linear("mlp.down_proj"))
    head_norms = ("self_attn.q_norm", "self_attn.k_norm") if config.model_type == "qwen3" else ()
    return LayerWeights(
        attention_norm=joined("input_layernorm"),
        qkv=linear("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        head_norms=tuple(joined(name) for name in head_norms),
        attention_out=linear("self_attn.o_proj"),
        ffn_norm=joined("post_attention_layernorm"),
        ffn=ffn,
    )


def to_jax(array: np.ndarray) -> jax.Array:
    return jnp.asarray(array, jnp.float32 if array.dtype == np.float64 else None)
