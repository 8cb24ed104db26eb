"""A study that is quick to emulate. Tests share its shapes, and so its compilations."""

import json

import numpy as np

WORKLOAD = {"model": "llama-3.1-8b", "phase": "prefill", "batch": 8, "context": 4096}
DESIGN = {
    "base": "h100",
    "inputs": "e4m3",
    "output_bits": 23,
    "frac_bits": {"from": 8, "to": 16},
    "align_rounding": ["rz", "rne"],
    "sram": {"from": "4 MiB", "to": "256 MiB", "steps": 4},
    "bandwidth": {"from": "1 TB/s", "to": "4.8 TB/s", "steps": 3},
}
GOAL = {"maximize": "tokens_per_s", "subject_to": ["error <= 1e-3"]}


def operands(seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(16, 512)).astype("f4"), rng.normal(size=(512, 16)).astype("f4")


def write_study(folder, *, design=None, name="study.toml", **tables):
    """Write the study and its tensors. Keys under `design` are added; other tables replace."""
    if not (folder / "pair.npz").exists():
        a, b = operands()
        np.savez(folder / "pair.npz", a=a, b=b)
    merged = {key: value for key, value in (DESIGN | (design or {})).items() if value is not None}
    study = {"accuracy": {"tensors": "pair.npz"}, "workload": WORKLOAD, "goal": GOAL} | tables
    lines = [f"{key} = {_toml(value)}" for key, value in (study | {"design": merged}).items()]
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


def _toml(value):
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value)
