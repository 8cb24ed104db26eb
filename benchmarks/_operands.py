"""Gaussian operands on a unit's input grid."""

import numpy as np

import arith

_BLOCK_FORMATS = {
    ("e4m3", "ue8m0"): "mxfp8",
    ("e2m1", "ue8m0"): "mxfp4",
    ("e2m1", "ue4m3"): "nvfp4",
}


def gaussian_operands(unit: arith.Unit, m: int, n: int, k: int) -> dict[str, np.ndarray]:
    """The arguments of `arith.matmul`."""
    rng = np.random.default_rng(0)
    operands = {}
    for name, shape, axis, fmt in zip("ab", [(m, k), (k, n)], [1, 0], unit.inputs, strict=True):
        values = rng.standard_normal(shape, np.float64 if fmt == "fp64" else np.float32)
        if unit.scale:
            blocks = arith.quantize_blocks(values, _BLOCK_FORMATS[fmt, unit.scale], axis=axis)
            operands[name], operands[f"scale_{name}"] = map(np.asarray, blocks)
        else:
            operands[name] = np.asarray(arith.quantize(values, fmt))
    return operands
