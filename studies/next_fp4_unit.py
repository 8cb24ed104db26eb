"""The next FP4 unit: F, L, rounding and promotion against area and energy, beside real units."""

from pathlib import Path

from studies._next_unit import compare

CHIP = {"base": "b200", "inputs": "nvfp4"}
SPACE = {
    "length": [32, 64, 128],
    "frac_bits": [3, 4, 5, 6, 11, 12, 13, 14, 20, 35],
    "align_rounding": ["rz", "rne"],
    "promote_every": [0, 1],
}
REAL_UNITS = {"Blackwell": {"unit": "blackwell"}}


def run(out: Path) -> None:
    compare(out, CHIP, SPACE, REAL_UNITS, drawn_length=64)
