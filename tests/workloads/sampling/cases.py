"""Rows that trip selection up, and the stable sort that says what is right."""

import numpy as np


def hard_rows(vocabulary, dtype=np.float32):
    rng = np.random.default_rng(vocabulary)

    def drawn_from(*values):
        return rng.choice(values, vocabulary)

    def mostly(value):
        row = np.full(vocabulary, value)
        row[rng.integers(vocabulary, size=3)] = [1.0, -2.0, -np.inf]
        return row

    rising = np.linspace(-5, 5, vocabulary)
    rows = [
        rng.standard_normal(vocabulary),
        np.round(2 * rng.standard_normal(vocabulary)),
        -np.abs(rng.standard_normal(vocabulary)),
        np.full(vocabulary, 1.5),
        np.full(vocabulary, -np.inf),
        np.full(vocabulary, np.nan),
        mostly(-np.inf),
        mostly(np.nan),
        rising,
        -rising,
        drawn_from(0.0, -0.0, -1.0),
        drawn_from(np.nan, -np.nan, np.inf, -np.inf, *range(200)),
        rng.integers(-50, 50, vocabulary) * 2.0**-133,  # subnormal in float32 and bfloat16
    ]
    return np.array(rows).astype(dtype)


def stable_top_k(logits, k):
    """NumPy sorts NaN last, which is the rule of `top_k`."""
    return np.argsort(-np.asarray(logits).astype(np.float64), axis=-1, kind="stable")[..., :k]
