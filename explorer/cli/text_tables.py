"""Tables for the terminal that are never wrapped or cut, so that names can be copied or grepped."""

from collections.abc import Sequence


def print_table(rows: Sequence[Sequence[object]], *, indent: str = "") -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())
