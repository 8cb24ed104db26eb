"""The cost model: chips as data, the chip that a design makes, and the price of its kernels."""

from explorer.hardware.chip import Chip
from explorer.hardware.chip_files import CHIP_NAMES, chip_paths, load_chip
from explorer.hardware.machine import Design, Machine, base_design, build
from explorer.hardware.metrics import breakdown_rows, common_metrics
from explorer.hardware.peaks import base_unit
from explorer.hardware.roofline import BOUNDS, Cost, Work, price

__all__ = [
    "BOUNDS",
    "CHIP_NAMES",
    "Chip",
    "Cost",
    "Design",
    "Machine",
    "Work",
    "base_design",
    "base_unit",
    "breakdown_rows",
    "build",
    "chip_paths",
    "common_metrics",
    "load_chip",
    "price",
]
