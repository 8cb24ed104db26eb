"""A case: one value of every choice, so that only numbers are left to vary."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import arith
from explorer import hardware
from explorer.hardware.constants import Constant
from explorer.hardware.mac import MAC_CONSTANTS
from explorer.kinds.base import Arithmetic, Keys, Workload


@dataclass(frozen=True)
class Job:
    """One workload as it runs."""

    name: str | None  # the prefix of its own columns
    share: float  # of all the tokens
    workload: Workload
    options: Keys
    files_hash: str  # so that an edited file never meets code compiled for the old one


@dataclass(frozen=True)
class Scenario:
    """All that the cost model's compilation depends on."""

    jobs: tuple[Job, ...]
    inputs: str
    combine: str


@dataclass(frozen=True, eq=False)
class Case:
    choices: Mapping[str, Any]  # the value of every column that is not in `numbers`
    numbers: Mapping[str, float]  # each numeric column's default; NaN where it does not apply
    chip: hardware.Chip
    scenario: Scenario
    arithmetic: Arithmetic
    base_unit: arith.Unit
    base_promote_every: int = 0  # promotion that the base chip does in software, at no price

    def constants(self) -> dict[str, Constant]:
        """The chip's, the MAC formula's defaults, and the workloads' own."""
        constants = self.chip.constants() | MAC_CONSTANTS
        for job in self.scenario.jobs:
            constants |= job.workload.constants(self.chip)
        return constants

    def arithmetic_at(self, frac_bits: float, output_bits: float) -> Arithmetic:
        """The case's arithmetic at whole numbers of bits, as far as its unit has them."""
        unit = self.arithmetic.unit
        bits = {"frac_bits": frac_bits, "output_bits": output_bits}
        known = unit.parameters()
        unit = unit.replace(**{key: int(value) for key, value in bits.items() if key in known})
        return Arithmetic(unit, self.arithmetic.inputs, self.arithmetic.promote_every)


@dataclass(frozen=True, eq=False)
class Point:
    """One design: a case, and a value for each of its numeric columns."""

    case: Case
    numbers: Mapping[str, float]
