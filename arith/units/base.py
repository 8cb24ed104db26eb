"""What all units share: validation, design keys, and being a pytree."""

import dataclasses
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np

from arith.errors import InputError, suggest
from arith.formats import BLOCK_FORMATS, FP32, BlockFormat, Format, canonical, number_format
from arith.modes import rounding_mode

MAX_FRAC_BITS = 48
MAX_LENGTH = 65536

# A number of bits: an int, a float for a gradient, or a JAX scalar under jit, vmap and grad.
Bits = Any
# A format, a block format, or one for each operand: ("e4m3", "e5m2") or "e4m3*e5m2".
Inputs = Any

_LEAVES = ("frac_bits", "output_bits")


@dataclass(frozen=True)
class Unit:
    """The rule by which an MMA unit computes d = c + sum(a[k] * b[k]).

    Units are frozen pytrees. Their leaves are `frac_bits` and `output_bits`, so one compilation
    serves every value of those. With plain numbers there, a unit is hashable.

    Attributes:
        inputs: the element formats of a and b.
        output: the format of c and d.
        length: how many products one step takes; a step's result is the next one's c.
        block: how many products share a pair of scales, or None for a unit without scales.
        scale: the format of those scales.
    """

    inputs: Inputs

    design_keys: ClassVar[tuple[str, ...]] = ()

    if TYPE_CHECKING:  # each is a field in some families and a constant in the others
        length: int = dataclasses.field(init=False)
        output: str = dataclasses.field(init=False)
        block: int | None = dataclasses.field(init=False)
        scale: str | None = dataclasses.field(init=False)
    else:
        block = scale = None

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __post_init__(self) -> None:
        names = input_names(self.inputs)
        blocks = block_format(names)
        if blocks is not None:
            self._take_scales(blocks)
        elements = (BLOCK_FORMATS[name].element if blocks else name for name in names)
        self._set(inputs=tuple(number_format(name).name for name in elements))
        for fmt in self.input_formats:
            self._check_input(fmt)
        if "length" in self.design_keys:
            self._set(length=whole_number("length", self.length, 1, MAX_LENGTH))
        if "output" in self.design_keys:
            self._set(output=accumulator_format("output", self.output).name)
        for key, value in self.parameters().items():
            if key.endswith("_rounding"):
                self._set(**{key: rounding_mode(value, key)})
            elif key == "frac_bits":
                self._set(frac_bits=_bits(key, value, MAX_FRAC_BITS))
            elif key == "output_bits":
                most = self.output_format.mantissa_bits
                self._set(output_bits=_bits(key, most if value is None else value, most))

    @property
    def family(self) -> str:
        """The family's name in the literature, such as "T-FDPA"."""
        raise NotImplementedError

    @property
    def input_formats(self) -> tuple[Format, Format]:
        return number_format(self.inputs[0]), number_format(self.inputs[1])

    @property
    def output_format(self) -> Format:
        return number_format(self.output)

    @property
    def scale_format(self) -> Format | None:
        return number_format(self.scale) if self.scale else None

    @property
    def stochastic(self) -> bool:
        """Whether `dot` and `matmul` need a `key`."""
        parameters = self.parameters()
        return "sr" in (parameters.get("align_rounding"), parameters.get("output_rounding"))

    def parameters(self) -> dict[str, Any]:
        """The design keys that apply to this family, with their values."""
        return {key: getattr(self, key) for key in self.design_keys}

    def replace(self, **changes: Any) -> Self:
        """A what-if variant. A new `output` brings its own `output_bits` unless they are given.

        >>> import arith
        >>> arith.unit("cdna3", "fp16").replace(align_rounding="rz").align_rounding
        'rz'
        """
        fields = [field.name for field in dataclasses.fields(self)]
        for key in changes:
            if key not in fields:
                raise InputError(
                    f"{key!r} does not apply to {self.family} units. {suggest(key, fields)}"
                )
        if canonical(changes.get("output", self.output)) != self.output:
            changes.setdefault("output_bits", None)
        return dataclasses.replace(self, **changes)

    def _check_input(self, fmt: Format) -> None:
        if fmt.name == "fp64":
            raise InputError(f"{self.family} units take no fp64 inputs. Use FmaChain('fp64').")

    def _take_scales(self, blocks: BlockFormat) -> None:
        raise InputError(
            f"{self.family} units take no block scales, so no {blocks.name} inputs. Use "
            f"{blocks.element!r} and pass the scales with promote_every, or use a FusedDot."
        )

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _flatten(self) -> tuple[list[Bits], tuple[tuple[str, Any], ...]]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        leaves = [values.pop(name) for name in _LEAVES if name in values]
        return leaves, tuple(values.items())

    @classmethod
    def _unflatten(cls, static: tuple[tuple[str, Any], ...], leaves: Sequence[Bits]) -> Self:
        # JAX puts placeholders and tangents in the leaves, so this must not validate.
        unit = object.__new__(cls)
        names = [name for name in _LEAVES if name in cls.design_keys]
        unit._set(**dict(static), **dict(zip(names, leaves, strict=True)))
        return unit


def check_unit(unit: object) -> None:
    if not isinstance(unit, Unit):
        raise InputError(f"Expected a unit, such as arith.unit('hopper', 'e4m3'); got {unit!r}.")


def addend_format(unit: Unit, *, promotes: bool = False) -> Format:
    """The format of the c that a call starts from."""
    if promotes and unit.output != "fp64":
        return FP32
    return number_format(getattr(unit, "addend", None) or unit.output)


def input_names(inputs: Inputs) -> tuple[str, str]:
    """The canonical format names of a and b."""
    names = inputs.split("*") if isinstance(inputs, str) else inputs
    if not isinstance(names, Sequence) or len(names) not in (1, 2):
        raise InputError(f"inputs must be a format's name or a pair of them; got {inputs!r}.")
    return canonical(names[0]), canonical(names[-1])


def block_format(names: tuple[str, str]) -> BlockFormat | None:
    """The first input's block format, once both are known to be scaled alike."""
    first, second = (BLOCK_FORMATS.get(name) for name in names)
    if first is None and second is None:
        return None
    if first is None or second is None or first.scale != second.scale:
        raise InputError(
            f"{names[0]} and {names[1]} are not scaled alike. "
            "Use two MX formats, nvfp4 for both, or two formats without scales."
        )
    return first


def accumulator_format(key: str, name: str) -> Format:
    fmt = number_format(name)
    if not fmt.has_infinity or fmt.name == "fp64":
        raise InputError(
            f"{key} must be a format with infinities that float32 holds, such as fp32, fp16 or "
            f"bf16; got {name!r}."
        )
    return fmt


def whole_number(key: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{key} cannot be traced. Loop over its values in Python.")
    number = _plain_number(value)
    if number is None or not low <= number <= high or number != int(number):
        raise InputError(f"{key} must be a whole number from {low} to {high}; got {value!r}.")
    return int(number)


def _bits(key: str, value: Bits, most: int) -> Bits:
    if isinstance(value, jax.core.Tracer) and value.ndim == 0:
        return value
    number = _plain_number(value)
    if number is None or not 0 <= number <= most:
        remedy = " Use jax.vmap for several values." if np.ndim(value) else ""
        raise InputError(f"{key} must be a number from 0 to {most}; got {value!r}.{remedy}")
    return int(number) if number == int(number) else number


def _plain_number(value: Any) -> float | None:
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return float(value) if is_number else None
