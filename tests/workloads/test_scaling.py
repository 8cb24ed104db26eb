import ml_dtypes
import numpy as np
import pytest

import arith
from arith.errors import InputError
from workloads.recipe import Recipe, check_recipe
from workloads.scaling import conflict, multiply, scale_operand, scale_operands

RANDOM = np.random.default_rng(0)
# Rows of very different sizes, one of them zero, and a K that fills no whole block.
A = (RANDOM.normal(size=(4, 200)) * [[1e4], [1.0], [1e-4], [0.0]]).astype(np.float32)
B = RANDOM.normal(size=(200, 8)).astype(np.float32)
HOPPER = arith.unit("hopper", "e4m3")


def row_errors(result, exact):
    return (np.linalg.norm(result - exact, axis=1)[:3]) / np.linalg.norm(exact, axis=1)[:3]


@pytest.mark.parametrize(
    ("scaling", "rows_kept"),
    [("none", [1]), ("tensor", [0, 1]), ("row", [0, 1, 2]), ("block", [0, 1, 2])],
)
def test_finer_scales_keep_more_rows(scaling, rows_kept):
    exact = scale_operands(A, B, "e4m3", scaling).exact()
    assert np.flatnonzero(row_errors(exact, A @ B) < 0.1).tolist() == rows_kept
    assert not exact[3].any()


def test_row_scaling_equals_ml_dtypes():
    scales = np.abs(B.T).max(axis=1, keepdims=True) / np.float32(448)
    operand = scale_operand(B.T, "e4m3", "row")
    np.testing.assert_allclose(operand.row_scales, scales, rtol=2e-7)
    expected = (B.T / scales).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
    np.testing.assert_array_equal(operand.elements, expected)


@pytest.mark.parametrize(("fmt", "dtype"), [("bf16", ml_dtypes.bfloat16), ("fp16", np.float16)])
def test_values_that_a_16_bit_format_holds_stay_as_they_are(fmt, dtype):
    x = A[:2].astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(scale_operand(x, fmt, "row").values(), x)


@pytest.mark.parametrize(
    ("unit", "inputs", "scaling", "promote_every", "most"),
    [
        (HOPPER, "e4m3", "block", 128, 1e-3),
        (arith.unit("blackwell", "nvfp4"), "nvfp4", "row", 0, 1e-6),
        (arith.unit("hopper", "bf16"), "bf16*mxfp4", "row", 32, 1e-6),
        (HOPPER.replace(output="fp16"), "e4m3", "row", 0, 3e-3),  # 448 × 448 would overflow
    ],
    ids=["promoted blocks", "two-level scales", "weights only", "fp16 sums"],
)
def test_the_unit_s_product_is_near_the_exact_one(unit, inputs, scaling, promote_every, most):
    operands = scale_operands(A, B, inputs, scaling, output=unit.output)
    assert conflict(unit, inputs, scaling, promote_every) is None
    result = np.asarray(multiply(unit, operands, promote_every=promote_every))
    assert row_errors(result, operands.exact()).max() < most
    assert row_errors(operands.exact(), A @ B).max() < 0.3


def test_scales_that_the_unit_cannot_apply_are_named():
    assert "promote_every = 128" in conflict(HOPPER, "e4m3", "block", 0)
    assert "promote_every = 32" in conflict(HOPPER, "mxfp8", "row", 64)
    assert conflict(HOPPER, "e4m3", "block", 1) is None
    assert "every 32 values" in conflict(arith.unit("blackwell", "mxfp8"), "e4m3", "row", 0)
    with pytest.raises(InputError, match="Did you mean 'row'"):
        scale_operands(A, B, "e4m3", "rows")


def test_a_recipe_takes_its_unit_s_formats():
    assert Recipe(arith.unit("blackwell", "nvfp4")).formats == ("nvfp4", "nvfp4")
    assert Recipe(arith.unit("blackwell", "mxfp4")).formats == ("mxfp4", "mxfp4")
    assert Recipe(arith.unit("cdna3", "e4m3"), inputs="FP8").formats == ("e4m3fnuz", "e4m3fnuz")
    with pytest.raises(InputError, match="e4m3 cannot take e5m2"):
        check_recipe(Recipe(HOPPER, inputs="e5m2"))
