"""Pretrained decoders in JAX, with their matrix products on any unit."""
