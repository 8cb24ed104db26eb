"""Elementwise passes and sums over chips. No table measures them: they borrow GEMM's constants."""

from collections.abc import Sequence
from dataclasses import replace

from explorer.hardware.formats import Formats
from explorer.hardware.kernels.common import MICROSECOND, Shapes, dispatches, stage, streaming
from explorer.hardware.machine import Machine
from explorer.hardware.roofline import Work
from explorer.hardware.traffic import Placement
from workloads.operations import AllReduce, Operation
from workloads.storage import bytes_per_element


def vector_work(
    machine: Machine, operations: Sequence[Operation], formats: Formats, placement: Placement
) -> list[Work]:
    """Norms, activations and the like, which more MACs do not shorten."""
    chip, shape = machine.chip, Shapes(operations)
    elements = shape.input_elements + shape.output_elements
    moved_bytes = elements * bytes_per_element(formats.intermediate)
    traffic = streaming(placement, moved_bytes, chip["gemm_launch_us"] * MICROSECOND)
    return [stage(chip, "gemm", operations, vector_flops=shape.vector_flops, **traffic)]


def all_reduce_work(
    machine: Machine, operations: Sequence[AllReduce], formats: Formats, placement: Placement
) -> list[Work]:
    """A ring all-reduce, which overlaps no other kernel."""
    [local] = vector_work(machine, operations, formats, placement)
    link_bytes = Shapes(operations).link_elements * bytes_per_element(formats.intermediate)
    latency_s = machine.chip["link_latency_us"] * MICROSECOND
    return [replace(local, link_bytes=link_bytes, overhead_s=latency_s * dispatches(placement))]
