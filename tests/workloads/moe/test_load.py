import jax
import numpy as np
import pytest

import workloads
from workloads.moe.load import expected_load


def test_an_even_load_touches_the_textbook_number_of_experts():
    load = expected_load(32, 128, 8, skew=0.0, pad_to=1)
    assert load.touched_experts == pytest.approx(128 * (1 - (1 - 8 / 128) ** 32))
    assert load.padded_rows == pytest.approx(load.routed_rows) == 256


@pytest.mark.parametrize(("batch", "skew"), [(4, 0.0), (100, 0.0), (4, 1.2), (100, 1.2)])
def test_the_means_match_drawn_routes(batch, skew):
    ids, _ = workloads.random_routing(4000, 32, 4, skew=skew, key=jax.random.key(1))
    loads = np.array([np.bincount(row, minlength=32) for row in np.reshape(ids, (-1, 4 * batch))])
    load = expected_load(batch, 32, 4, skew=skew, pad_to=16)
    assert load.touched_experts == pytest.approx((loads > 0).sum(axis=1).mean(), rel=0.03)
    assert load.padded_rows == pytest.approx(16 * np.ceil(loads / 16).sum(axis=1).mean(), rel=0.03)
