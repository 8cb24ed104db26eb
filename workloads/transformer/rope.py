"""Rotary position embeddings, with the ways in which models stretch them to long contexts."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt


class Rope(BaseModel):
    """A config's rope fields. "dynamic" changes nothing within the model's stated context."""

    model_config = ConfigDict(frozen=True)

    rope_type: Literal["default", "dynamic", "linear", "llama3", "yarn"] = Field(
        "default", validation_alias=AliasChoices("rope_type", "type")
    )
    rope_theta: PositiveFloat = 10_000.0
    partial_rotary_factor: float = Field(1.0, ge=1, le=1)
    original_max_position_embeddings: PositiveInt
    factor: PositiveFloat = 1.0
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    beta_fast: PositiveFloat = 32.0
    beta_slow: PositiveFloat = 1.0
    truncate: bool = True
    attention_factor: PositiveFloat | None = None
    mscale: float = 0.0
    mscale_all_dim: float = 0.0

    def tables(self, positions: int, head_dim: int) -> tuple[jax.Array, jax.Array]:
        """The cosines and sines, each [positions, head_dim / 2]."""
        frequencies = self.rope_theta ** (-np.arange(0, head_dim, 2) / head_dim)
        slowed = self._share_slowed(frequencies)
        frequencies = frequencies * (1 - slowed + slowed / self.factor)
        angles = np.outer(np.arange(positions), frequencies)
        cos, sin = self._gain() * np.cos(angles), self._gain() * np.sin(angles)
        return jnp.asarray(cos, jnp.float32), jnp.asarray(sin, jnp.float32)

    def _share_slowed(self, frequencies: np.ndarray) -> np.ndarray:
        """How far each frequency is divided by `factor`, from 0 to 1."""
        turns = self.original_max_position_embeddings * frequencies / (2 * math.pi)
        if self.rope_type == "llama3":
            return np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [1, 0])
        if self.rope_type == "yarn":
            # The ramp runs between the pairs that make beta_fast and beta_slow turns.
            pairs = len(frequencies)
            first, last = (
                pairs * math.log(turns[0] / beta, self.rope_theta)
                for beta in (self.beta_fast, self.beta_slow)
            )
            if self.truncate:
                first, last = math.floor(first), math.ceil(last)
            first, last = max(first, 0), min(last, 2 * pairs - 1)
            return np.clip((np.arange(pairs) - first) / max(last - first, 1e-3), 0, 1)
        return np.full_like(frequencies, self.rope_type == "linear")

    def _gain(self) -> float:
        if self.rope_type != "yarn":
            return 1.0
        if self.attention_factor is not None:
            return self.attention_factor
        growth = 0.1 * math.log(max(self.factor, 1.0))
        if self.mscale and self.mscale_all_dim:
            return (1 + growth * self.mscale) / (1 + growth * self.mscale_all_dim)
        return 1 + growth


def rotate(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    """Turn each pair (i, i + head_dim / 2) of `x` [..., positions, head_dim] by its angle."""
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
