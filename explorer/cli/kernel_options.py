"""The options that `predict` and `calibrate` share."""

from typing import Annotated, Literal

import typer

ChipOption = Annotated[
    str | None,
    typer.Option(help="A built-in chip or a chip file, in place of the gpu column's."),
]
GpuOption = Annotated[str | None, typer.Option(help="Keep only the rows with this gpu.")]
PhaseOption = Annotated[
    Literal["decode", "prefill"] | None,
    typer.Option(
        case_sensitive=False, help="For an attention table whose file name does not say which."
    ),
]
