import jax
import numpy as np
import pytest

import workloads
from arith.errors import InputError
from workloads.moe.router import expert_shares


@pytest.mark.parametrize("skew", [0.0, 1.2])
def test_drawn_loads_match_the_expected_shares(skew):
    ids, weights = workloads.random_routing(4000, 32, 4, skew=skew, key=jax.random.key(0))
    assert all(len(set(row)) == 4 for row in np.asarray(ids))
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-6)
    shares = expert_shares(32, 4, skew)
    assert shares.sum() == pytest.approx(4)
    np.testing.assert_allclose(np.bincount(np.ravel(ids), minlength=32) / 4000, shares, atol=0.04)


def test_shares_at_the_edges():
    np.testing.assert_allclose(expert_shares(128, 8, 0.0), 1 / 16)
    np.testing.assert_allclose(expert_shares(8, 8, 2.0), 1)


def test_bad_routing_is_named():
    with pytest.raises(InputError, match="k = 5"):
        workloads.route(np.zeros((2, 4)), 5)
    with pytest.raises(InputError, match="skew"):
        expert_shares(8, 2, -1.0)
