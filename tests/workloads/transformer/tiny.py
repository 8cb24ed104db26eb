"""Tiny random models on disk, and a plain float64 forward pass written apart from the real one."""

import json

import ml_dtypes
import numpy as np
import safetensors.numpy

WORDS = ["the", "a", "of", "and", "to", "in", "it", "is", "that", "was"]
LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 64,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
}
GRANITE_MOE = LLAMA | {
    "model_type": "granitemoe",
    "tie_word_embeddings": True,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.25,
    "logits_scaling": 2.0,
}
TOKENS = np.random.default_rng(0).integers(64, size=32)


def write_model(folder, config, *, shards=1):
    """Write the model's files, and give its weights in float64."""
    random = np.random.default_rng(0)
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", hidden // config["num_attention_heads"])
    widths = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    widths = {name: heads * head for name, heads in (widths | {"v": widths["k"]}).items()}
    layer = {f"self_attn.{name}_proj.weight": (width, hidden) for name, width in widths.items()}
    layer["self_attn.o_proj.weight"] = (hidden, widths["q"])
    layer["input_layernorm.weight"] = layer["post_attention_layernorm.weight"] = (hidden,)
    if config["model_type"] == "qwen2":
        layer |= {f"self_attn.{name}_proj.bias": (width,) for name, width in widths.items()}
    if config["model_type"] == "qwen3":
        layer["self_attn.q_norm.weight"] = layer["self_attn.k_norm.weight"] = (head,)
    if experts := config.get("num_local_experts"):
        layer["block_sparse_moe.router.layer.weight"] = (experts, hidden)
        layer["block_sparse_moe.input_linear.weight"] = (experts, 2 * inner, hidden)
        layer["block_sparse_moe.output_linear.weight"] = (experts, hidden, inner)
    else:
        layer["mlp.gate_proj.weight"] = layer["mlp.up_proj.weight"] = (inner, hidden)
        layer["mlp.down_proj.weight"] = (hidden, inner)
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], hidden)}
    shapes["model.norm.weight"] = (hidden,)
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (config["vocab_size"], hidden)
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    weights = {
        name: random.normal("norm" in name, shape[-1] ** -0.5, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {word: index for index, word in enumerate(["?", *WORDS])}
    tokenizer = {
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:05}" if shards > 1 else "model"
        part = dict(list(weights.items())[shard::shards])
        safetensors.numpy.save_file(part, folder / f"{name}.safetensors", {"format": "pt"})
    return {name: weight.astype(np.float64) for name, weight in weights.items()}


def plain_logits(config, weights, tokens):
    """Token by token, with a KV cache, and rope as complex multiplication."""
    head = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    group = config["num_attention_heads"] // config["num_key_value_heads"]
    residual = config.get("residual_multiplier", 1)
    caches = [[] for _ in range(config["num_hidden_layers"])]

    def norm(x, name):
        scale = np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + config["rms_norm_eps"])
        return x / scale * weights[f"{name}.weight"]

    def linear(x, name):
        return weights[f"{name}.weight"] @ x + weights.get(f"{name}.bias", 0)

    def rotated(x, name, position):
        heads = linear(x, f"{name}_proj").reshape(-1, head)
        if f"{name}_norm.weight" in weights:
            heads = norm(heads, f"{name}_norm")
        turn = np.exp(1j * position / config["rope_theta"] ** (np.arange(0, head, 2) / head))
        return (heads[:, : head // 2] + 1j * heads[:, head // 2 :]) * turn

    def attention(x, name, cache):
        queries, keys = (rotated(x, f"{name}.{part}", len(cache)) for part in "qk")
        cache.append((keys, linear(x, f"{name}.v_proj").reshape(-1, head)))
        seen = cache[-config.get("sliding_window", len(cache)) :]
        mixed = []
        for index, query in enumerate(queries):
            scores = np.array([np.vdot(k[index // group], query).real for k, _ in seen])
            shares = softmax(scores * config.get("attention_multiplier", head**-0.5))
            mixed.append(shares @ np.array([v[index // group] for _, v in seen]))
        return linear(np.concatenate(mixed), f"{name}.o_proj")

    def feed_forward(x, name):
        if "num_local_experts" not in config:
            hidden = silu(linear(x, f"{name}.mlp.gate_proj")) * linear(x, f"{name}.mlp.up_proj")
            return linear(hidden, f"{name}.mlp.down_proj")
        scores = linear(x, f"{name}.block_sparse_moe.router.layer")
        best = np.argsort(-scores)[: config["num_experts_per_tok"]]
        gate, up = np.split(linear(x, f"{name}.block_sparse_moe.input_linear")[best], 2, axis=1)
        down = weights[f"{name}.block_sparse_moe.output_linear.weight"][best]
        return np.einsum("e,ehi,ei->h", softmax(scores[best]), down, silu(gate) * up)

    logits = []
    for token in tokens:
        x = weights["model.embed_tokens.weight"][token] * config.get("embedding_multiplier", 1)
        for index, cache in enumerate(caches):
            name = f"model.layers.{index}"
            normed = norm(x, f"{name}.input_layernorm")
            x = x + residual * attention(normed, f"{name}.self_attn", cache)
            x = x + residual * feed_forward(norm(x, f"{name}.post_attention_layernorm"), name)
        output = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
        logits.append(linear(norm(x, "model.norm"), output) / config.get("logits_scaling", 1))
    return np.array(logits)


def silu(x):
    return x / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()
