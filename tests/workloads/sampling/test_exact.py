import jax
import jax.numpy as jnp
import numpy as np
import pytest

from arith.errors import InputError
from tests.workloads.sampling.cases import hard_rows, stable_top_k
from workloads import top_k


@pytest.mark.parametrize(
    ("vocabulary", "k", "dtype"),
    [
        (50257, 40, np.float32),  # both rounds of chunks, each with a remainder
        (12800, 40, jnp.bfloat16),
        (1023, 1, np.float16),
        (1021, 20, np.float32),  # the small chunks alone
        (37, 37, np.float32),
    ],
)
def test_agrees_with_a_stable_sort(vocabulary, k, dtype):
    logits = hard_rows(vocabulary, dtype)
    values, indices = top_k(logits, k)
    expected = stable_top_k(logits, k)
    np.testing.assert_array_equal(indices, expected)
    assert values.dtype == dtype
    assert np.asarray(values).tobytes() == np.take_along_axis(logits, expected, 1).tobytes()


def test_float64_and_integers_are_not_rounded():
    with jax.enable_x64():
        assert top_k(np.array([1, np.nan, 1 + 2.0**-40]), 3)[1].tolist() == [2, 0, 1]
        logits = hard_rows(700)
        np.testing.assert_array_equal(top_k(logits, 2)[1], stable_top_k(logits, 2))
    assert top_k(np.array([2**30, 2**30 + 1], np.int32), 1)[1].tolist() == [1]


def test_any_batch_shape_and_any_k():
    logits = np.random.default_rng(0).standard_normal((2, 3, 5), np.float32)
    np.testing.assert_array_equal(top_k(logits, 9)[1], stable_top_k(logits, 5))
    assert top_k(logits, 0)[0].shape == (2, 3, 0)
    assert top_k(logits[:0], 2)[0].shape == (0, 3, 2)


def test_works_under_jit_vmap_and_grad():
    logits = np.random.default_rng(1).standard_normal((3, 300), np.float32)
    slopes = jax.jit(jax.vmap(jax.grad(lambda row: top_k(row, 4)[0].sum())))(logits)
    np.testing.assert_array_equal(slopes, logits >= np.sort(logits)[:, -4:-3])


@pytest.mark.parametrize(
    ("logits", "k", "cause"),
    [([1.0], -1, "k"), ([1.0], 1.5, "k"), (1.0, 1, "no tokens"), ([1j], 1, "no order")],
)
def test_bad_input_is_named(logits, k, cause):
    with pytest.raises(InputError, match=cause):
        top_k(logits, k)
