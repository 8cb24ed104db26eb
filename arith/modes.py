"""The rounding modes."""

from arith.errors import InputError, suggest

# Toward zero, nearest with ties to even, toward -inf, toward +inf, stochastic.
ROUNDINGS = ("rz", "rne", "rd", "ru", "sr")


def rounding_mode(name: str, option: str = "rounding") -> str:
    """The mode's one spelling. `option` names the keyword in the message for a bad one."""
    plain = str(name).strip().lower()
    plain = {"stochastic": "sr"}.get(plain, plain)
    if plain not in ROUNDINGS:
        raise InputError(f"Unknown {option} {name!r}. {suggest(plain, ROUNDINGS)}")
    return plain
