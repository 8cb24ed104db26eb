"""What `dot` and `matmul` take, and how they behave under JAX's transformations."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import arith
from tests.arith import cases, reference
from tests.arith.reference import assert_same_bits

UNIT = arith.FusedDot("e4m3", length=8, frac_bits=6)
A, B = cases.gaussian(6, 40), cases.gaussian(40, 5)
QUANTIZED_A, QUANTIZED_B = (x.astype(ml_dtypes.float8_e4m3fn).astype(np.float32) for x in (A, B))


def at(frac_bits):
    return arith.matmul(dataclasses.replace(UNIT, frac_bits=frac_bits), A, B)


def log_error(frac_bits):
    return jnp.log(jnp.linalg.norm(at(frac_bits) - QUANTIZED_A @ QUANTIZED_B))


def test_one_compilation_serves_every_f_and_an_illegal_one_gives_nan():
    *swept, illegal = jax.vmap(at)(jnp.array([3, 13, 35, 49]))
    for frac_bits, result in zip((3, 13, 35), swept, strict=True):
        assert_same_bits(result, reference.matmul(UNIT.replace(frac_bits=frac_bits), A, B))
    assert np.isnan(illegal).all()


def test_float_f_is_exact_at_integers_and_halves_the_residual_between():
    whole, half, exact = jax.vmap(at)(jnp.array([6.0, 6.5, 48.0]))
    assert_same_bits(whole, reference.matmul(UNIT, A, B))
    np.testing.assert_allclose(half - exact, (whole - exact) / math.sqrt(2), atol=1e-5)


def test_error_falls_by_half_for_each_bit():
    slope = jax.grad(log_error)(6.0)
    assert slope == pytest.approx(-math.log(2), rel=1e-3)
    assert slope == pytest.approx((log_error(8) - log_error(4)) / 4, rel=0.5)


def test_operands_get_the_exact_products_gradient():
    scale_a, scale_b = np.full((6, 1), 2, np.float32), np.full((1, 5), 3, np.float32)

    def total(a, c, scale_b):
        return arith.matmul(UNIT, a, B, c, scale_a=scale_a, scale_b=scale_b, promote_every=8).sum()

    da, dc, dscale = jax.jit(jax.grad(total, (0, 1, 2)))(A, np.zeros((6, 5), np.float32), scale_b)
    np.testing.assert_allclose(da, np.tile(6 * QUANTIZED_B.sum(axis=1), (6, 1)), rtol=1e-5)
    np.testing.assert_array_equal(dc, 1)
    np.testing.assert_allclose(dscale[0], 2 * (QUANTIZED_A @ QUANTIZED_B).sum(axis=0), rtol=1e-5)


def test_batches_by_vmap_and_by_leading_axes():
    batch = np.stack([A, -2 * A])
    expected = np.stack([reference.matmul(UNIT, a, B) for a in batch])
    assert_same_bits(jax.jit(jax.vmap(lambda a: arith.matmul(UNIT, a, B)))(batch), expected)
    assert_same_bits(arith.matmul(UNIT, batch, B), expected)


@pytest.mark.parametrize("promote_every", [1, 9, 16])
def test_scales_multiply_promoted_sums_and_the_last_block_may_be_short(promote_every):
    given = {"scale_a": cases.gaussian(6, 3), "scale_b": cases.gaussian(3, 5)}
    given |= {"c": cases.gaussian(6, 5), "promote_every": promote_every}
    expected = reference.matmul(UNIT, A, B, **given, block=16)
    assert_same_bits(arith.matmul(UNIT, A, B, **given), expected)


def test_operands_of_any_dtype_are_rounded_once():
    unit = arith.unit("cdna3", "bf16")
    just_past_a_tie = 1 + 2.0**-8 + 2.0**-40
    assert arith.dot(unit, np.array([just_past_a_tie]), [1]) == 1 + 2.0**-7
    subnormal = np.array([2.0**-130], ml_dtypes.bfloat16)
    for a in (subnormal, jnp.asarray(subnormal)):
        assert arith.dot(unit, a, np.array([2.0**100])) == 2.0**-30


def test_stochastic_rounding_is_seeded_and_unbiased():
    unit = arith.FusedDot("fp16", length=4, frac_bits=3, align_rounding="sr", output_bits=1)
    unit = unit.replace(output_rounding="sr")
    a, b = np.tile([1, 0.03, -0.2, 2.0**-14], (40_000, 1)), np.ones(4)
    first, again, other = (arith.dot(unit, a, b, 0.3, key=jax.random.key(n)) for n in (0, 0, 1))
    assert_same_bits(first, again)
    assert (first != other).any()
    assert float(first.mean()) == pytest.approx(1.13, abs=0.005)


@pytest.mark.parametrize("promote_every", [0, 1])
def test_a_constant_zero_c_keeps_its_effect_on_the_sign_of_zero(promote_every):
    def negative_zeros(a):
        return arith.dot(arith.unit("cdna2", "fp16"), a, -jnp.ones(4), promote_every=promote_every)

    assert_same_bits(jax.jit(negative_zeros)(jnp.zeros((3, 4))), np.zeros(3, np.float32))


def test_empty_products():
    assert_same_bits(arith.matmul(UNIT, A[:, :0], B[:0], 2), np.full((6, 5), 2, np.float32))
    assert arith.matmul(UNIT, A[:0], B).shape == (0, 5)


MX = arith.unit("blackwell", "mxfp8")
SCALES = {"scale_a": np.ones((6, 5)), "scale_b": np.ones((5, 5))}


@pytest.mark.parametrize(
    ("unit", "changes", "message"),
    [
        ("hopper", {}, "Expected a unit"),
        (UNIT, {"b": B[:39]}, r"a \[6, 40\], b \[39, 5\]"),
        (UNIT, {"b": B[:, 0]}, "shapes do not fit"),
        (UNIT, {"c": np.ones((5, 6))}, "shapes do not fit"),
        (UNIT, {"a": A * 1j}, "real numbers"),
        (UNIT, {"promote_every": -1}, "promote_every must be a whole number"),
        (UNIT, SCALES, "Pass promote_every"),
        (UNIT, SCALES | {"promote_every": 16}, "do not line up"),
        (UNIT, {"scale_a": np.ones((6, 1))}, "both scale_a and scale_b"),
        (MX, {}, "needs scale_a and scale_b"),
        (MX, SCALES, "needs 2 scales"),
        (UNIT.replace(align_rounding="sr"), {}, "needs a key"),
        (arith.FmaChain("fp64"), {}, "enable_x64"),
    ],
)
def test_bad_arguments_name_their_cause(unit, changes, message):
    with jax.enable_x64(False), pytest.raises(arith.InputError, match=message):
        arith.matmul(unit, **{"a": A, "b": B} | changes)
