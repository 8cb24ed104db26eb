"""A study's `[confirm]` table: its best designs, and the base chip, on a whole model."""

from collections.abc import Mapping
from pathlib import Path

from explorer.kinds.base import Arithmetic
from explorer.model_text import first_tokens, read_model_text
from explorer.results import Row, to_plain
from explorer.study.case import Point
from explorer.study.groups import frac_column
from explorer.study.sections import ConfirmSection
from explorer.study.study import Study
from explorer.tensors import ROLES
from workloads.transformer.compare import compare_units
from workloads.transformer.model import load_transformer
from workloads.transformer.roles import Units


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


def confirm(
    arithmetics: Mapping[str, Arithmetic | Mapping[str, Arithmetic]],
    *,
    model: str | Path,
    text: Path | None,
    tokens: int,
    scaling: str,
    seed: int,
) -> list[Row]:
    """The rows of `workloads.compare_units` for designs that have one arithmetic, or one a role."""

    def units(design: Arithmetic | Mapping[str, Arithmetic]) -> Units:
        if isinstance(design, Arithmetic):
            return design.recipe(scaling)
        return {role: arithmetic.recipe(scaling) for role, arithmetic in design.items()}

    prose = read_model_text(text)
    transformer = load_transformer(model)
    designs = {name: units(design) for name, design in arithmetics.items()}
    return compare_units(transformer, first_tokens(transformer, prose, tokens), designs, seed=seed)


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
