"""Studies of accuracy against cost: evaluate, sweep and search designs, and open the results."""

from arith.errors import InputError
from explorer.evaluation import breakdown, evaluate
from explorer.hardware import BOUNDS
from explorer.metrics import REASONS
from explorer.plots.style import figure
from explorer.results import Result, load_result
from explorer.running import run
from explorer.study.loading import load_study
from explorer.study.study import Study

__all__ = [
    "BOUNDS",
    "REASONS",
    "InputError",
    "Result",
    "Study",
    "breakdown",
    "evaluate",
    "figure",
    "load_result",
    "load_study",
    "run",
]
