"""Evaluating every design of a grid, in chunks that survive a crash."""
