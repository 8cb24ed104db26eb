"""The number formats of a workload's tensors."""

from __future__ import annotations

from dataclasses import dataclass

from explorer.hardware.peaks import operand_bits, widest


@dataclass(frozen=True, kw_only=True)
class Formats:
    """Format names, each chosen apart from the others."""

    weights: str = "bf16"
    activations: str = "bf16"  # as a product with weights reads them
    intermediate: str = "bf16"  # as operations write them
    kv: str = "bf16"
    attention: str = "bf16"  # what attention multiplies in

    @classmethod
    def of_inputs(cls, inputs: str, **chosen: str | None) -> Formats:
        """Activations and weights in a design's `inputs`, and the rest in bf16, unless chosen."""
        parts = inputs.split("*")
        names = {"activations": parts[0], "weights": parts[-1]}
        names |= {key: name for key, name in chosen.items() if name}
        if operand_bits(names["activations"]) >= 16:
            names.setdefault("intermediate", names["activations"])
        return cls(**names)

    @property
    def matrix(self) -> str:
        """What products with weights run in: the narrower operand is widened to the other."""
        return widest(f"{self.activations}*{self.weights}")

    @property
    def quantizes(self) -> bool:
        """Whether activations are narrowed on their way into a product with weights."""
        return operand_bits(self.activations) < operand_bits(self.intermediate)

    @property
    def widens_weights(self) -> bool:
        return operand_bits(self.weights) < operand_bits(self.activations)
