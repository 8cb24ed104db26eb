"""Arguments that the commands for pretrained models share."""

from pathlib import Path
from typing import Annotated

import typer

from arith.errors import InputError

ModelArgument = Annotated[
    str, typer.Argument(help="A Hub name, or a folder with config.json and safetensors weights.")
]
TextOption = Annotated[
    Path | None, typer.Option(help="A text file. By default built-in English prose.")
]


def words(text: str, option: str) -> list[str]:
    """The items of a list such as "qkv, ffn_up"."""
    items = text.lower().replace(",", " ").split()
    if not items:
        raise InputError(f"{option} is empty; give at least one value, or leave the option out")
    return items


def whole_numbers(text: str, option: str) -> list[int]:
    items = words(text, option)
    if not all(item.isdecimal() for item in items):
        raise InputError(f"{option} {text}: give whole numbers with commas between, such as 7,13")
    return [int(item) for item in items]
