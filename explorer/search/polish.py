"""From a relaxed optimum to a legal design that no neighbour beats, by exact evaluations."""

import numpy as np

from explorer.search.archive import Archive, loss
from explorer.search.descent import PENALTY
from explorer.search.space import Space, moved
from explorer.search.tuning import tune
from explorer.study.case import Point
from explorer.study.goal import BUILDABLE, Goal

_SMALLEST_GAIN = 1e-6


def polish(archive: Archive, space: Space, goal: Goal, candidates: list[Point]) -> Point:
    """Improve the best of some designs of one case."""
    point = _best_when_tuned(archive, space, goal, candidates)
    while True:
        steps = list(space.steps(point))
        neighbours = [moved(point, step) for step in steps]
        current, *merits = archive.merits([point, *neighbours], goal)
        # Many axes may each gain a little, so their best steps are also taken all at once.
        together: dict[str, float] = {}
        for merit, index in sorted(zip(merits, range(len(steps)), strict=True)):
            if merit < current:
                together = steps[index] | together
        rivals = [point, *neighbours, moved(point, together)]
        better = _best_when_tuned(archive, space, goal, rivals, tuned=point)
        ((shortfall, objective),) = archive.merits([better], goal)
        if (shortfall, objective + _SMALLEST_GAIN) >= current:
            return point
        point = better


def _best_when_tuned(
    archive: Archive, space: Space, goal: Goal, points: list[Point], tuned: Point | None = None
) -> Point:
    """A design just past a limit may win once its continuous axes have made room."""
    columns = archive.columns(points)
    excesses = np.maximum([limit.excess(columns) for limit in goal.constraints + BUILDABLE], 0)
    penalised = loss(columns, goal) + PENALTY / 2 * (excesses**2).sum(axis=0)
    finalists = dict.fromkeys([archive.best(points, goal), points[int(np.argmin(penalised))]])
    return archive.best(
        [each if each is tuned else tune(archive, space, goal, each) for each in finalists], goal
    )
