"""Closed-loop feature probing: an executable model of an MMA unit, from a black box."""

from arith.probing.loop import probe
from arith.probing.result import Counterexample, ProbeResult

__all__ = ["Counterexample", "ProbeResult", "probe"]
