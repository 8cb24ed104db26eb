"""Choosing a token from logits: exact top-k, samplers, and the ways in which hardware selects."""
