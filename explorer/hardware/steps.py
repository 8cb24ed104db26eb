"""Pricing whole forward steps: the SRAM split and the schedule place every operation's operands."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from explorer.hardware.formats import Formats
from explorer.hardware.kernels import KernelModel, kernel_model
from explorer.hardware.machine import Machine
from explorer.hardware.metrics import breakdown_rows
from explorer.hardware.roofline import Cost, Work, price
from explorer.hardware.smooth import smooth_max
from explorer.hardware.traffic import Placement
from workloads.operations import Operation

Schedule = Literal["layer", "packet"]


@dataclass(frozen=True, kw_only=True)
class Step:
    """One forward pass on one chip."""

    operations: Sequence[Operation]
    weight_bytes: float
    live_bytes: float  # the activations that would stay on chip if the step were one packet
    cache_bytes: float = 0.0
    repeats: float = 1.0  # how often the workload's totals count it


@dataclass(frozen=True)
class PricedSteps:
    """The kernels of all the steps, and each step's time."""

    cost: Cost
    step_times_s: jax.Array
    names: tuple[str, ...]  # of the kernels, in the order in which they run

    def rows(self, machine: Machine, *, chips: int = 1) -> list[dict[str, Any]]:
        """The breakdown, in the order in which the kernels run."""
        rows = breakdown_rows(machine, self.cost, chips=chips)
        return sorted(rows, key=lambda row: self.names.index(row["name"]))


def price_steps(
    machine: Machine, steps: Sequence[Step], formats: Formats, schedule: Schedule
) -> PricedSteps:
    """Each kernel model is traced once, however many steps and operations there are."""
    groups: dict[KernelModel, list[tuple[int, int]]] = defaultdict(list)
    for number, step in enumerate(steps):
        for position, operation in enumerate(step.operations):
            groups[kernel_model(operation)].append((number, position))

    works: list[Work] = []
    places: list[tuple[int, int]] = []
    for model, members in groups.items():
        operations = [steps[number].operations[position] for number, position in members]
        placement = _placement(
            machine, [steps[number] for number, _ in members], operations, schedule
        )
        for work in model(machine, operations, formats, placement):
            works.append(work)
            places += members

    cost = price(machine, works)
    numbers, positions = np.array(places).T
    runs = np.asarray(cost.work.count)
    times_s = [jnp.sum(cost.time_s * (runs * (numbers == n))) for n in range(len(steps))]
    repeats = np.array([step.repeats for step in steps])[numbers]
    cost = replace(cost, work=replace(cost.work, count=runs * repeats))
    names = tuple(cost.work.names[index] for index in np.lexsort((positions, numbers)))
    return PricedSteps(cost, jnp.stack(times_s), names)


def _placement(
    machine: Machine, steps: Sequence[Step], operations: Sequence[Operation], schedule: Schedule
) -> Placement:
    """Each part of the split holds as much of its tensors as it has room for."""
    design, room_bytes = machine.design, machine.activation_sram_bytes

    def resident(share: ArrayLike, stored_bytes: list[float]) -> jax.Array:
        ratio = jnp.multiply(design.sram_bytes, share) / np.maximum(stored_bytes, 1.0)
        return ratio / smooth_max(ratio, 1.0)

    def runs_at(end: int) -> np.ndarray:
        pairs = zip(steps, operations, strict=True)
        return np.array([(each is step.operations[end]) / each.count for step, each in pairs])

    packets = None
    if schedule == "packet":
        packets = smooth_max(np.array([step.live_bytes for step in steps], float) / room_bytes, 1.0)
    return Placement(
        activation_room_bytes=room_bytes,
        weights=resident(design.sram_weight_share, [step.weight_bytes for step in steps]),
        cache=resident(design.sram_kv_share, [step.cache_bytes for step in steps]),
        packets=packets,
        loads_input=runs_at(0),
        stores_output=runs_at(-1),
    )
