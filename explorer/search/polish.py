"""From a relaxed optimum to a legal design that no neighbour beats, by exact evaluations."""

import numpy as np
import scipy.optimize

from explorer.search.archive import Archive, loss
from explorer.search.descent import PENALTY
from explorer.search.space import Space, moved
from explorer.study.case import Case, Point
from explorer.study.goal import BUILDABLE, Goal

_DIFFERENCE = 1e-3  # of a coordinate's range; well above float32's noise
_MARGIN = 2e-5  # keeps a design on a limit inside it after rounding
_MOST_ITERATIONS = 25
_SMALLEST_GAIN = 1e-6


def polish(archive: Archive, space: Space, goal: Goal, case: Case, position: np.ndarray) -> Point:
    corners = space.roundings(case, position)
    point = archive.best(corners, goal)
    point = _tune(archive, space, goal, point)
    rivals = corners
    while True:
        steps = list(space.steps(point))
        neighbours = [moved(point, step) for step in steps]
        current, *merits = archive.merits([point, *neighbours], goal)
        # Many axes may each gain a little, so their best steps are also taken all at once.
        gains = sorted(zip(merits, range(len(steps)), strict=True), reverse=True)
        together = {k: v for merit, i in gains if merit < current for k, v in steps[i].items()}
        rivals = [*rivals, *neighbours, moved(point, together)]
        finalists = [archive.best(rivals, goal), _most_promising(archive, goal, rivals)]
        better = archive.best(
            [
                _tune(archive, space, goal, each) if each.numbers != point.numbers else each
                for each in finalists
            ],
            goal,
        )
        shortfall, objective = archive.merits([better], goal)[0]
        if (shortfall, objective + _SMALLEST_GAIN) >= current:
            return point
        point, rivals = better, []


def _most_promising(archive: Archive, goal: Goal, points: list[Point]) -> Point:
    """A design just past a limit may win once its continuous axes have made room."""
    columns = archive.columns(points)
    excesses = np.maximum([limit.excess(columns) for limit in goal.constraints + BUILDABLE], 0)
    return points[int(np.argmin(loss(columns, goal) + PENALTY / 2 * (excesses**2).sum(axis=0)))]


def _tune(archive: Archive, space: Space, goal: Goal, point: Point) -> Point:
    """The best setting of the continuous axes. SLSQP slides along a limit that couples them."""
    coordinates, limits, seen = space.continuous, goal.constraints + BUILDABLE, [point]
    if not coordinates:
        return point

    def values(positions: np.ndarray) -> np.ndarray:
        """[positions, 1 + limits]: the loss, then the room left under each limit."""
        points = [
            moved(
                point,
                {each.name: each.around(at)[0] for each, at in zip(coordinates, row, strict=True)},
            )
            for row in positions
        ]
        seen.extend(points)
        columns = archive.columns(points)
        room = [-limit.excess(columns) - _MARGIN * (limit in goal.constraints) for limit in limits]
        return np.column_stack([loss(columns, goal), *room])

    def slopes(position: np.ndarray) -> np.ndarray:
        steps = np.where(position + _DIFFERENCE > 1, -_DIFFERENCE, _DIFFERENCE)
        table = values(np.vstack([position, position + np.diag(steps)]))
        return (table[1:] - table[0]).T / steps

    start = np.array([each.position(point.numbers[each.name]) for each in coordinates])
    # Limits that these axes cannot move would only make the subproblems unsolvable.
    movable = 1 + np.flatnonzero(slopes(start)[1:].any(axis=1))
    scipy.optimize.minimize(
        lambda position: values(position[None])[0, 0],
        start,
        jac=lambda position: slopes(position)[0],
        method="SLSQP",
        bounds=[(0, 1)] * len(start),
        constraints={
            "type": "ineq",
            "fun": lambda position: values(position[None])[0, movable],
            "jac": lambda position: slopes(position)[movable],
        },
        options={"maxiter": _MOST_ITERATIONS, "ftol": 1e-5},
    )
    return archive.best(seen, goal)
