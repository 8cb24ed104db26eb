"""Step 1: a model needs each output to be a function of its own operands alone."""

import numpy as np

from arith.explaining.wording import written
from arith.probing.box import TILE, Box, Tile, differing
from arith.probing.random_tiles import stress_tile

_TILES = 4
_NOISY = "The box is noisy, not deterministic: the same call"
_MOVED = "the same operands, at another place in D or beside other rows and columns,"


class UnsteadyError(Exception):
    """The box has no one answer for a case. `deterministic` is None where the cause is open."""

    def __init__(self, deterministic: bool | None, first: float, second: float) -> None:
        cause, self.features = {
            False: (_NOISY, {"deterministic": False}),
            True: (
                f"The box is position-dependent: {_MOVED}",
                {"deterministic": True, "same_at_every_position": False},
            ),
            None: (f"The box is noisy or position-dependent: {_MOVED}", {}),
        }[deterministic]
        super().__init__(f"{cause} gave {written(float(first))} and {written(float(second))}.")


def check_steady(box: Box, rng: np.random.Generator) -> None:
    tiles = [stress_tile(rng, box.interface, index) for index in range(_TILES)]
    answers = [box.run(tile) for tile in tiles]
    for tile, answer in zip(tiles, answers, strict=True):
        check_repeats(box, tile, answer)
    for index, (tile, answer) in enumerate(zip(tiles, answers, strict=True)):
        _check_moved(box, tile, answer, tiles[index - 1], rng)


def check_repeats(box: Box, tile: Tile, answer: np.ndarray) -> None:
    _compare(answer, box.run(tile), deterministic=False)


def _check_moved(
    box: Box, tile: Tile, answer: np.ndarray, other: Tile, rng: np.random.Generator
) -> None:
    """Move most rows and columns to other places, in a tile of other values."""
    rows, columns, new_rows, new_columns = (rng.permutation(TILE)[: TILE - 4] for _ in range(4))
    places, new_places = np.ix_(rows, columns), np.ix_(new_rows, new_columns)
    moved = Tile(*(x.copy() for x in other))
    moved.a[new_rows] = tile.a[rows]
    moved.b[:, new_columns] = tile.b[:, columns]
    moved.c[new_places] = tile.c[places]
    moved_answer = box.run(moved)
    check_repeats(box, moved, moved_answer)
    _compare(answer[places], moved_answer[new_places], deterministic=True)


def _compare(first: np.ndarray, second: np.ndarray, deterministic: bool) -> None:
    if len(wrong := differing(first, second)):
        place = tuple(wrong[0])
        raise UnsteadyError(deterministic, first[place], second[place])
