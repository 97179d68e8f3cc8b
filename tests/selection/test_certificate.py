import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from ssl_lightning.selection.certificate import certified_count, hypergeometric_tail

POOL = 5_000
ERROR_RATES = {
    "just too high everywhere": lambda share: 0 * share + 0.052,
    "rising": lambda share: 0.2 * share**2,
    "confident mistakes first": lambda share: np.where(share < 0.1, 0.3, 0.025),
}


@pytest.mark.parametrize("audit_size", [250, 1000])
@pytest.mark.parametrize("shape", ERROR_RATES)
def test_the_bound_breaks_no_more_often_than_allowed(shape, audit_size):
    wrong = np.diff(np.floor(ERROR_RATES[shape](np.arange(POOL) / POOL).cumsum()), prepend=0) > 0
    rng, broken = np.random.default_rng(0), 0
    for _ in range(200):
        ranks = rng.choice(POOL, audit_size, replace=False)
        count = certified_count(POOL, ranks, wrong[ranks], 0.05, 0.9, coin=rng.random())
        broken += wrong[:count].sum() > 0.05 * count
    assert broken <= 27  # the 95th percentile of Binomial(200, 0.1)


def test_a_clean_audit_needs_as_many_rows_as_the_binomial_formula_says():
    needed = math.ceil(math.log(0.1) / math.log(0.95))  # 45, if all the risk went to one test

    def count(rows):
        return certified_count(
            10**6, np.linspace(0, 10**6 - 1, rows).astype(int), np.zeros(rows, bool), 0.05, 0.9
        )

    assert count(needed - 1) == 0
    assert count(3 * needed) == 10**6


@given(st.lists(st.booleans(), min_size=1, max_size=300), st.sampled_from([0.05, 0.3, 0.6]))
def test_an_audit_of_the_whole_pool_never_breaks_the_bound(wrong, max_error):
    wrong = np.array(wrong)
    count = certified_count(len(wrong), np.arange(len(wrong)), wrong, max_error, 0.9)
    assert wrong[:count].sum() <= max_error * count
    assert count == len(wrong) or wrong.sum() > max_error * len(wrong)


@given(st.data())
def test_the_tail_is_scipys(data):
    size = data.draw(st.integers(1, 30) | st.integers(1, 10**6))
    errors = data.draw(st.integers(1, size))
    drawn = data.draw(st.integers(0, min(size, 2_000)))
    usual = drawn * errors // size
    found = data.draw(st.just(usual) | st.integers(0, drawn))
    fewer, as_many = hypergeometric_tail(*np.array([[found], [size], [errors], [drawn]]))
    null = (size, errors, drawn)
    assert fewer.item() == pytest.approx(hypergeom.cdf(found - 1, *null), abs=1e-7)
    assert as_many.item() == pytest.approx(hypergeom.pmf(found, *null), abs=1e-7)
