"""Kernel models: what each type of operation asks of the chip, for many operations at once."""

from collections.abc import Callable, Sequence
from typing import Any

from explorer.hardware.formats import Formats
from explorer.hardware.kernels.attention import (
    decode_attention_work,
    linear_attention_work,
    prefill_attention_work,
)
from explorer.hardware.kernels.experts import experts_work
from explorer.hardware.kernels.gemm import gemm_work
from explorer.hardware.kernels.vector import all_reduce_work, vector_work
from explorer.hardware.machine import Machine
from explorer.hardware.roofline import Work
from explorer.hardware.traffic import Placement
from workloads.operations import AllReduce, Attention, Experts, Gemm, LinearAttention, Operation

# A model gives a `Work` for each stage of its kernel, with an entry an operation.
KernelModel = Callable[[Machine, Sequence[Any], Formats, Placement], list[Work]]


def kernel_model(operation: Operation) -> KernelModel:
    """The model that prices this operation."""
    match operation:
        case Gemm():
            return gemm_work
        case Attention():
            return decode_attention_work if operation.queries == 1 else prefill_attention_work
        case LinearAttention():
            return linear_attention_work
        case Experts():
            return experts_work
        case AllReduce():
            return all_reduce_work
    return vector_work
