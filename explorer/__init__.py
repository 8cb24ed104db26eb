"""Studies of accuracy against cost: evaluate, sweep and search designs, and open the results."""

from explorer.plots.style import figure
from explorer.results import Result, load_result

__all__ = [
    "Result",
    "figure",
    "load_result",
]
