"""What a batch asks of a layer's experts, on average over the router's choices."""

from dataclasses import dataclass

import numpy as np

from workloads.moe.router import expert_shares


@dataclass(frozen=True)
class Load:
    routed_rows: float  # (token, expert) pairs
    padded_rows: float  # the same, with each expert's list filled up to whole tiles
    touched_experts: float  # those that get a token at all


def expected_load(batch: int, experts: int, k: int, *, skew: float, pad_to: int) -> Load:
    """The means over `random_routing`, where each expert's number of tokens is binomial.

    >>> load = expected_load(1, 128, 8, skew=0.0, pad_to=16)
    >>> round(load.touched_experts), round(load.padded_rows)
    (8, 128)
    """
    shares = expert_shares(experts, k, skew)
    # The chance of each remainder is the Fourier transform of the binomial's generating function.
    roots = np.exp(2j * np.pi * np.arange(pad_to) / pad_to)
    generating = (1 + shares[:, None] * (roots - 1)) ** batch
    remainders = np.fft.fft(generating.sum(axis=0)).real / pad_to
    padding = remainders @ (-np.arange(pad_to) % pad_to)
    return Load(
        routed_rows=float(batch * k),
        padded_rows=float(batch * k + padding),
        touched_experts=float(np.sum(1 - (1 - shares) ** batch)),
    )
