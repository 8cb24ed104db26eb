"""Confirming a study's designs on a whole pretrained model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from explorer.kinds.base import Arithmetic
from explorer.model_text import first_tokens, read_model_text
from workloads.recipe import Recipe
from workloads.transformer.compare import compare_units
from workloads.transformer.model import load_transformer
from workloads.transformer.roles import Units


def confirm(
    arithmetics: Mapping[str, Arithmetic | Mapping[str, Arithmetic]],
    *,
    model: str | Path,
    text: Path | None,
    tokens: int,
    scaling: str,
    seed: int,
    attention: bool = False,
    moe: str = "grouped",
    progress: Callable[[int, int], None] | None = None,
) -> list[dict[str, Any]]:
    """The rows of `workloads.compare_units` for designs that have one arithmetic, or one a role.

    With `attention`, a single arithmetic also runs the two attention products.
    """

    def recipe(arithmetic: Arithmetic) -> Recipe:
        return Recipe(
            arithmetic.unit,
            inputs=arithmetic.inputs,
            scaling=scaling,
            promote_every=arithmetic.promote_every,
        )

    def units(design: Arithmetic | Mapping[str, Arithmetic]) -> Units:
        if isinstance(design, Arithmetic):
            return {"linear": recipe(design), "attention": recipe(design) if attention else None}
        return {role: recipe(arithmetic) for role, arithmetic in design.items()}

    prose = read_model_text(text)
    transformer = load_transformer(model)
    return compare_units(
        transformer,
        first_tokens(transformer, prose, tokens),
        {name: units(design) for name, design in arithmetics.items()},
        moe=moe,
        seed=seed,
        progress=progress,
    )
