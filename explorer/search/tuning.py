"""The best setting of a design's continuous axes. SLSQP slides along a limit that couples them."""

from contextlib import suppress

import numpy as np
import scipy.optimize

from explorer.search.archive import Archive, loss
from explorer.search.space import Space, moved
from explorer.study.case import Point
from explorer.study.goal import BUILDABLE, Goal

_DIFFERENCE = 1e-3  # of a coordinate's range; well above float32's noise
_MARGIN = 1e-4  # keeps a design inside a limit that the iterates approach from outside
_MOST_TRIALS = 24  # line searches thrash where the limits cannot all be met


class _SettledError(Exception):
    """The trials are spent, or now lie closer than the differences behind the slopes."""


def tune(archive: Archive, space: Space, goal: Goal, point: Point) -> Point:
    coordinates, limits, seen = space.continuous, goal.constraints + BUILDABLE, [point]
    if not coordinates:
        return point

    def values(positions: np.ndarray) -> np.ndarray:
        """[positions, 1 + limits]: the loss, then the room left under each limit."""
        points = []
        for position in positions:
            pairs = zip(coordinates, position, strict=True)
            points.append(moved(point, {each.name: each.nearest(at) for each, at in pairs}))
        seen.extend(points)
        columns = archive.columns(points)
        room = [-limit.excess(columns) - _MARGIN * (limit in goal.constraints) for limit in limits]
        return np.column_stack([loss(columns, goal), *room])

    def slopes(position: np.ndarray) -> np.ndarray:
        steps = np.where(position + _DIFFERENCE > 1, -_DIFFERENCE, _DIFFERENCE)
        table = values(np.vstack([position, position + np.diag(steps)]))
        return (table[1:] - table[0]).T / steps

    start = np.array([each.position(point.numbers[each.name]) for each in coordinates])
    trials: list[np.ndarray] = []

    def objective(position: np.ndarray) -> float:
        value = values(position[None])[0, 0]
        trials.append(position.copy())
        close = len(trials) > 3 and np.ptp(trials[-4:], axis=0).max() < _DIFFERENCE
        if close or len(trials) > _MOST_TRIALS:
            raise _SettledError
        return value

    # Limits that these axes cannot move would only make the subproblems unsolvable.
    movable = 1 + np.flatnonzero(slopes(start)[1:].any(axis=1))
    with suppress(_SettledError):
        scipy.optimize.minimize(
            objective,
            start,
            jac=lambda position: slopes(position)[0],
            method="SLSQP",
            bounds=[(0, 1)] * len(start),
            constraints={
                "type": "ineq",
                "fun": lambda position: values(position[None])[0, movable],
                "jac": lambda position: slopes(position)[movable],
            },
            options={"ftol": 1e-5},
        )
    return archive.best(seen, goal)
