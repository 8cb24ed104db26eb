"""The search: the best design and, with several objectives, the front between them."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from explorer.measurements import Measurements
from explorer.progress import Progress
from explorer.search.archive import Archive
from explorer.search.descent import Start, terms_of
from explorer.search.solver import Solver
from explorer.search.space import Space
from explorer.study.case import Point
from explorer.study.goal import Constraint, Goal
from explorer.study.study import Study
from explorer.sweep.pareto import undominated

_MOST_PATHS_KEPT = 32


@dataclass(frozen=True)
class SearchOutcome:
    contenders: list[Point]  # the winner first; it misses the goal if nothing found meets it
    best_is_undominated: bool  # among the feasible designs that were evaluated
    front: list[Point]
    paths: list[dict[str, Any]]
    evaluations: int  # a gradient counts as three
    emulator_runs: int
    seconds: float


def search(measurements: Measurements, progress: Progress) -> SearchOutcome:
    began = time.perf_counter()
    study, archive = measurements.study, Archive(measurements)
    goal, space = study.goal, Space.of(study)
    solver = Solver(archive, space, np.random.default_rng(study.seed))
    others = len(goal.objectives) - 1
    levels = math.ceil(study.search.front_points ** (1 / others) - 1e-9) if others else 0
    advance = progress.stage("Searching", 1 + (others + levels**others if others else 0))

    solution = solver.solve(goal, study.search.starts)
    advance()
    front = _trace_front(solver, solution.contenders[0], levels, advance) if others else []
    contenders = solution.contenders
    if front and (best := archive.best([contenders[0], *front], goal)) is not contenders[0]:
        contenders = [best, *contenders]
    return SearchOutcome(
        contenders=contenders,
        best_is_undominated=_is_undominated(archive, contenders[0]),
        front=front,
        paths=[
            _path(study, space, start)
            for start in solution.starts[:_MOST_PATHS_KEPT]
            if start.positions
        ],
        evaluations=archive.evaluations,
        emulator_runs=len(measurements.values),
        seconds=time.perf_counter() - began,
    )


def _is_undominated(archive: Archive, point: Point) -> bool:
    columns = archive.columns([point, *archive.points])
    feasible = Goal(()).met(columns)
    costs = archive.measurements.study.goal.costs(columns)
    return bool(feasible[0] and undominated(costs[feasible])[0])


def _trace_front(
    solver: Solver, first: Point, levels: int, advance: Callable[[], None]
) -> list[Point]:
    """Optimise each objective alone, then the first under a grid of limits on the others.

    Unlike weighted sums, such limits also reach the parts of a front that bend inward.
    """
    archive, study = solver.archive, solver.study
    goal, ends = study.goal, [first]
    for objective in goal.objectives[1:]:
        alone = Goal((objective,), goal.constraints)
        ends.append(solver.solve(alone, study.search.starts).contenders[0])
        advance()
    columns = archive.columns(ends)
    grids = [
        [
            Constraint(objective.metric, "<=" if objective.sign > 0 else ">=", limit)
            for limit in _between(columns[objective.metric], objective.sign, levels)
        ]
        for objective in goal.objectives[1:]
    ]
    for limits in itertools.product(*grids):
        if goal.met(columns).any():
            limited = Goal(goal.objectives[:1], goal.constraints + limits)
            solver.solve(limited, starts=1, most_polished=2)
        advance()

    columns = archive.columns(archive.points)
    met = np.flatnonzero(goal.met(columns))
    costs = goal.costs(columns, objectives_only=True)[met]
    costs, distinct = np.unique(costs, axis=0, return_index=True)
    return [archive.points[index] for index in met[distinct][undominated(costs)]]


def _between(values: np.ndarray, sign: int, count: int) -> list[float]:
    """Limits from an objective's best value toward its worst among the front's ends."""
    best, worst = (values.min(), values.max())[::sign]
    if not np.isfinite(worst):
        worst = max(1.0, best) if sign > 0 else best
    spaced = np.geomspace if best * worst > 0 else np.linspace
    return spaced(best + 1e-3 * sign * abs(best), worst, count, endpoint=False).tolist()


def _path(study: Study, space: Space, start: Start) -> dict[str, Any]:
    """A start's axes and the goal's metrics at each step, on the relaxed model."""
    steps = len(start.positions)
    choices = {axis.name: [start.case.choices[axis.name]] * steps for axis in study.choice_axes}
    numbers = {name: np.full(steps, value) for name, value in start.case.numbers.items()}
    numbers |= space.numbers(np.array(start.positions))
    numbers["frac_bits"] = np.max([numbers[column] for column in study.frac_columns], axis=0)
    metrics = zip(terms_of(study.goal), np.transpose(start.term_values), strict=True)
    return (
        choices
        | numbers
        | {name: values for (name, _), values in metrics if name in study.goal.metrics}
    )
