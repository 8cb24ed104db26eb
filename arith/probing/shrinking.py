"""Step 5: cut a failing case down to the fewest terms and bits that still fail."""

import math
from collections.abc import Iterator

import numpy as np

from arith.explaining.rationals import same_bits
from arith.formats import Format
from arith.probing.box import TILE, Box, Case, Interface, Observation
from arith.probing.random_tiles import on_grid
from arith.probing.steadiness import UnsteadyError, check_repeats
from arith.units import Unit


def shrink(box: Box, unit: Unit, failure: Observation) -> Observation:
    """A failure that no single simplification keeps. Raises UnsteadyError if it does not repeat."""
    _check_reproduces(box, failure)
    while True:
        simpler = {size(case): case for case in _simplified(box.interface, failure.case)}
        cases = [simpler[key] for key in sorted(simpler) if key < size(failure.case)]
        batches = (box.observe(cases[at : at + TILE]) for at in range(0, len(cases), TILE))
        failing = (seen for batch in batches for seen in batch if not seen.explained_by(unit))
        if (smaller := next(failing, None)) is None:
            _check_reproduces(box, failure)
            return failure
        failure = smaller


def size(case: Case) -> tuple[int, int, int, tuple[str, ...]]:
    """Orders cases: by operands that are not +0, set bits, distance from 1, and then somehow."""
    operands = [*case.a, *case.b, case.c]
    used = [x for x in operands if not same_bits(x, 0.0)]
    finite = [x for x in used if x and math.isfinite(x)]
    bits = sum(x.as_integer_ratio()[0].bit_count() + (x < 0) for x in finite)
    distance = sum(abs(math.frexp(x)[1] - 1) for x in finite)
    return (
        len(used),
        bits + 2 * (len(used) - len(finite)),
        distance,
        tuple(map(float.hex, operands)),
    )


def _check_reproduces(box: Box, failure: Observation) -> None:
    tile = box.diagonal([failure.case])
    answer = box.run(tile)
    if not same_bits(answer[0, 0], failure.result):
        check_repeats(box, tile, answer)
        raise UnsteadyError(None, failure.result, answer[0, 0])


def _simplified(interface: Interface, case: Case) -> Iterator[Case]:
    fmt_a, fmt_b = interface.inputs
    used = [
        i
        for i in range(interface.k)
        if not same_bits(case.a[i], 0.0) or not same_bits(case.b[i], 0.0)
    ]
    idle = [i for i in used if case.a[i] * case.b[i] == 0]
    for dropped in [idle, used[::2], used[1::2], *([i] for i in used)]:
        zeros = dict.fromkeys(dropped, 0.0)
        yield Case(_with(case.a, zeros), _with(case.b, zeros), case.c)
    for c in _plainer(case.c, interface.output):
        yield case._replace(c=c)
    for i in used:
        yield from (case._replace(a=_with(case.a, {i: x})) for x in _plainer(case.a[i], fmt_a))
        yield from (case._replace(b=_with(case.b, {i: x})) for x in _plainer(case.b[i], fmt_b))
    for factor in (2.0**-8, 0.5, 2.0, 2.0**8, -1.0):
        c = _scaled((case.c,), factor, interface.output)[0]
        yield Case(_scaled(case.a, factor, fmt_a), case.b, c)
        yield Case(case.a, _scaled(case.b, factor, fmt_b), c)


def _plainer(x: float, fmt: Format) -> Iterator[float]:
    yield 0.0
    if not x:
        return
    yield 1.0
    if math.isfinite(x):
        numerator, denominator = abs(x).as_integer_ratio()
        top = numerator.bit_length() - 1
        yield math.copysign((1 << top) / denominator, x)
        for bit in range(max(top - fmt.mantissa_bits, 0), top):
            yield math.copysign((numerator & ~(1 << bit)) / denominator, x)
        yield from (_scaled((x,), factor, fmt)[0] for factor in (0.5, 2.0, -1.0))


def _with(values: tuple[float, ...], changes: dict[int, float]) -> tuple[float, ...]:
    return tuple(changes.get(i, x) for i, x in enumerate(values))


def _scaled(values: tuple[float, ...], factor: float, fmt: Format) -> tuple[float, ...]:
    x = np.array(values)
    return tuple(np.where(np.isfinite(x) & (x != 0), on_grid(x * factor, fmt), x).tolist())
