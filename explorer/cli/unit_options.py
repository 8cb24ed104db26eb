"""A unit named on the command line: "ARCH [INSTRUCTION] [KEY=VALUE ...]"."""

import arith
from arith.errors import InputError

UNIT_HELP = "An architecture, then maybe an instruction and what-if keys: 'cdna3 frac_bits=20'."
_WORDS = {"true": True, "false": False, "none": None}


def read_unit(text: str, inputs: str) -> arith.Unit:
    """An instruction brings its own formats; an architecture alone takes `inputs`."""
    words = text.replace(",", " ").split()
    names = [word for word in words if "=" not in word]
    changes = dict(word.lower().split("=", 1) for word in words if "=" in word)
    if len(names) not in (1, 2):
        raise InputError(f"Cannot read the unit {text!r}. {UNIT_HELP}")
    unit = arith.instruction(*names) if len(names) == 2 else arith.unit(names[0], inputs)
    return unit.replace(**{key: _value(value) for key, value in changes.items()})


def _value(text: str) -> object:
    try:
        return int(text)
    except ValueError:
        return _WORDS.get(text, text)
