"""Black boxes for the probe, and a check of its answer on inputs that it did not make."""

import numpy as np

import arith
from tests.arith.reference import assert_same_bits

MODES = ["rz", "rne", "rd", "ru"]
INPUTS = ["fp16", "bf16", "tf32", "e4m3", "e5m2", ("e4m3", "e5m2")]


def box_of(unit):
    return lambda a, b, c: np.asarray(arith.matmul(unit, a, b, c))


def probe_unit(unit, k, **options):
    return arith.probe(box_of(unit), inputs=unit.inputs, output=unit.output, k=k, **options)


def random_design(seed):
    """A FusedDot and its k."""
    rng = np.random.default_rng(seed)
    output = "fp16" if rng.random() < 0.3 else "fp32"
    most = arith.number_format(output).mantissa_bits
    zero_exponent = rng.integers(-140, -126) if output == "fp32" else rng.integers(-26, -14)
    unit = arith.FusedDot(
        INPUTS[rng.integers(len(INPUTS))],
        length=rng.choice([1, 2, 3, 4, 6, 8, 12, 16, 32]),
        frac_bits=rng.integers(3, 41),
        align_rounding=rng.choice(MODES),
        output=output,
        output_bits=most if rng.random() < 0.5 else rng.integers(3, most),
        output_rounding=rng.choice(MODES),
        zero_exponent=zero_exponent if rng.random() < 0.3 else None,
    )
    return unit, unit.length * int(rng.choice([1, 1, 2, 4] if unit.length < 16 else [1, 2]))


def stress_values(rng, fmt, shape, exponents):
    """Off-grid values, which the units round alike, with zeros and a few specials."""
    significands = rng.choice([1, 1.5, 2 - 2.0**-fmt.mantissa_bits, 0, 0], shape)
    significands = np.where(significands, significands, rng.uniform(1, 2, shape))
    signs = np.where(rng.random(shape) < rng.choice([0, 0.5, 0.5]), -1, 1)
    values = signs * np.ldexp(significands, np.minimum(exponents, fmt.max_exponent))
    values *= rng.random(shape) < rng.choice([1, 1, 0.6, 0.25])
    if fmt.has_infinity and rng.random() < 0.1:
        values.flat[rng.integers(values.size, size=3)] = np.inf, -np.inf, np.nan
    return values.astype(np.float32)


def assert_same_arithmetic(found, truth, k, rounds=60):
    """Compare at the probe's own shape, so that nothing more compiles."""
    rng = np.random.default_rng(12345)
    out = truth.output_format
    for _ in range(rounds):
        operands = []
        end = rng.choice([0, out.min_exponent - 8, out.max_exponent - 4, rng.integers(-40, 40)])
        for fmt in truth.input_formats:
            centre = np.clip(end // 2, fmt.min_exponent, fmt.max_exponent)
            exponents = centre + rng.integers(-3, 3, (32, 1))
            exponents = exponents - rng.integers(rng.choice([1, 3, 10, 30]), size=(32, k))
            operands.append(stress_values(rng, fmt, (32, k), exponents))
        a, b = operands[0], operands[1].T.copy()
        if k > 1 and rng.random() < 0.4:
            a[:, 1], b[1] = -a[:, 0], b[0]
        with np.errstate(all="ignore"):
            exact = np.nan_to_num(a.astype(np.float64) @ b)
            exponents = np.frexp(exact)[1] + rng.integers(-45, 25, (32, 32))
            c = stress_values(rng, out, (32, 32), exponents)
            c = np.where(rng.random((32, 32)) < 0.2, -exact.astype(np.float32), c)
        assert_same_bits(arith.matmul(found, a, b, c), arith.matmul(truth, a, b, c))
