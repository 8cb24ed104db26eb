"""A case's accuracy and MAC cost at whole numbers of bits, as arrays that JAX can read between."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jax.typing import ArrayLike

from explorer.interpolation import interpolate

ERROR_METRICS = ("error", "total_error")
TENSOR_METRICS = (*ERROR_METRICS, "bias", "gain_error")

Reading = dict[str, jax.Array]  # one workload's accuracy metrics, each a value per sample


class MacRatios(NamedTuple):
    """A MAC's arithmetic relative to the base chip's."""

    area: jax.Array
    energy: jax.Array  # [workloads]


@register_dataclass
@dataclass(frozen=True)
class Curves:
    """One metric on each of a workload's samples."""

    values: ArrayLike  # [samples, F, output bits]
    groups: ArrayLike  # [samples]: whose F each sample follows
    logarithmic: bool = field(metadata={"static": True})


@register_dataclass
@dataclass(frozen=True)
class ArithmeticTable:
    frac_knots: ArrayLike
    output_knots: ArrayLike
    mac_area: ArrayLike  # [F, output bits]
    mac_energy: ArrayLike  # [F, output bits]
    mac_shares: ArrayLike  # [workloads, groups]: the part of its MACs that run at each group's F
    accuracy: tuple[dict[str, Curves], ...]  # one for each workload

    def read(self, frac_bits: jax.Array, output_bits: jax.Array) -> tuple[MacRatios, list[Reading]]:
        """The table at each group's F. Area follows the largest F, and energy each one's own."""

        def at(values: ArrayLike, bits: jax.Array, logarithmic: bool = False) -> jax.Array:
            along = interpolate(
                jnp.asarray(self.frac_knots), jnp.asarray(values), bits, logarithmic
            )
            return interpolate(jnp.asarray(self.output_knots), along, output_bits, logarithmic)

        def read_curves(curves: Curves) -> jax.Array:
            each = jax.vmap(lambda values, bits: at(values, bits, curves.logarithmic))
            return each(curves.values, frac_bits[curves.groups])

        energies = jax.vmap(lambda bits: at(self.mac_energy, bits))(frac_bits)
        mac = MacRatios(
            at(self.mac_area, frac_bits.max()), (energies * self.mac_shares).sum(axis=1)
        )
        readings = [
            {name: read_curves(curves) for name, curves in metrics.items()}
            for metrics in self.accuracy
        ]
        return mac, readings
