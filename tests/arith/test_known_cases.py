"""Results that are published, or that people have run into."""

import numpy as np
import pytest

import arith
from tests.arith import cases, reference
from tests.arith.reference import assert_same_bits

HOPPER_FP8 = arith.unit("hopper", "e4m3")


@pytest.mark.parametrize(
    ("arch", "inputs", "answer"),
    [
        ("volta", "fp16", 0),
        ("cdna2", "fp16", 0),
        ("cdna3", "fp16", -0.5),
        ("ampere", "fp16", -0.5),
        ("hopper", "fp16", -0.75),
        ("cdna1", "fp16", -0.875),
        ("cdna3", "e5m2", -1),
    ],
)
def test_the_six_answers(arch, inputs, answer):
    a, b = [-(2.0**13), -0.5, -0.25, -0.125], [2.0**10, 1, 1, 1]
    assert arith.dot(arith.unit(arch, inputs), a, b, 2.0**23) == answer


def test_the_sixth_answer_comes_from_a_tree_of_two():
    unit = arith.instruction("cdna2", "mfma.f32_32x32x4bf16")
    assert arith.dot(unit, [-(2.0**13), -0.5, -0.25, -0.125], [2.0**10, 1, 1, 1], 2.0**23) == -0.375


def test_hopper_fp8_stalls_without_promotion():
    ones = np.ones(32768)
    assert arith.dot(HOPPER_FP8, ones, ones) == 16384
    assert arith.dot(HOPPER_FP8, ones, ones, promote_every=128) == 32768


def test_hopper_fp8_cuts_c_with_zero_operands():
    c = np.uint32(0x40403017).view(np.float32)
    d = arith.dot(HOPPER_FP8, np.zeros(32), np.zeros(32), c)
    assert np.asarray(d).view(np.uint32) == 0x40403000


def test_cdna2_flushes_fp16_subnormals_and_cdna3_does_not():
    cdna2, cdna3 = arith.unit("cdna2", "fp16"), arith.unit("cdna3", "fp16")
    assert arith.dot(cdna2, [2.0**-15], [1024]) == 0
    assert arith.dot(cdna3, [2.0**-15], [1024]) == 0.03125
    assert arith.dot(cdna2.replace(flush_subnormals=False), [2.0**-15], [1024]) == 0.03125


def test_scaling_removes_the_flush_error():
    unit = arith.unit("cdna2", "fp16")
    a = np.asarray(arith.quantize(1e-4 * cases.gaussian(8, 64), "fp16"), np.float64)
    b, c = np.asarray(arith.quantize(cases.gaussian(64, 8), "fp16")), 1e-4 * cases.gaussian(8, 8)
    plain, scaled = (
        np.abs(f(unit, a, b, c) - (a @ b + c)).max() for f in (arith.matmul, arith.scaled_matmul)
    )
    assert scaled < 1e-9 < 1e-5 < plain


def test_scaling_leaves_room_for_an_fp16_sum():
    unit = arith.instruction("ampere", "mma.m16n8k16.f16.f16.f16.f16")
    small = np.full((1, 64), 2.0**-20)
    assert arith.scaled_matmul(unit, small, small.T) == 2.0**-34


def test_promotion_removes_the_bias_of_cdna3():
    unit = arith.unit("cdna3", "fp16")
    a, b = (np.float16(x).astype(float) for x in (cases.gaussian(64, 8), cases.gaussian(8, 64)))
    c = 1e-3 * cases.gaussian(64, 64)
    promoted = arith.promoted_matmul(unit, a, b, c)
    assert_same_bits(promoted[0], reference.dot(unit, a[0], b.T, c[0], promote_every=1))
    plain_bias, promoted_bias = (
        np.mean(np.asarray(d) - (a @ b + c)) for d in (arith.matmul(unit, a, b, c), promoted)
    )
    assert plain_bias < -5 * abs(promoted_bias)
