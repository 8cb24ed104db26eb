"""Gradient search for the best design, and the explanation of an answer."""
