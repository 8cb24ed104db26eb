"""A study's `[confirm]` table: its best designs, and the base chip, on a whole model."""

from collections.abc import Mapping

from explorer.confirm import confirm
from explorer.kinds.base import Arithmetic
from explorer.results import Row, to_plain
from explorer.study.case import Point
from explorer.study.groups import frac_column
from explorer.study.sections import ConfirmSection
from explorer.study.study import Study
from explorer.tensors import ROLES


def confirm_designs(
    study: Study, section: ConfirmSection, designs: Mapping[str, Point]
) -> list[Row]:
    folder = study.path(section.model)
    rows = confirm(
        {name: _arithmetic(study, point) for name, point in designs.items()},
        model=folder if folder.is_dir() else section.model,
        text=study.path(section.text) if section.text else None,
        tokens=section.tokens,
        scaling=study.accuracy.scaling,
        seed=study.accuracy.seed,
    )
    return to_plain(rows)


def _arithmetic(study: Study, point: Point) -> Arithmetic | dict[str, Arithmetic]:
    """Layers differ between models, so each role runs at the smallest F of any of its layers."""
    case, output_bits = point.case, point.numbers["output_bits"]
    if study.frac_bits_per == "unit":
        return case.arithmetic_at(point.numbers["frac_bits"], output_bits)
    bits = [
        (matmul.role, point.numbers[frac_column(matmul, study.frac_bits_per)])
        for job in case.scenario.jobs
        for matmul in job.workload.matmuls()
    ]
    fewest = min(frac for _, frac in bits)
    return {
        role: case.arithmetic_at(
            min((f for own, f in bits if own == role), default=fewest), output_bits
        )
        for role in ROLES
    }
