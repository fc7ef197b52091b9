import mpmath
import numpy as np
import pytest
from scipy import stats

import deciban as db
from deciban.stats.tails import log_f_pvalues


@pytest.mark.parametrize(("rank", "df"), [(1, 1), (1, 9.3), (2, 40), (5, 3e3), (40, 1e4), (1, 1e5)])
def test_log_pvalues_hold_far_beyond_underflow(rank, df):
    f = np.array([0, 1e-6, 0.5, 1, 2, 9, 150, 3e3, 1e6, 1e15])

    def expected(f):
        with mpmath.workdps(40):
            x = mpmath.mpf(df) / (df + rank * mpmath.mpf(f))
            if stats.f.sf(f, rank, df) > 1e-200:
                return stats.f.logsf(f, rank, df)
            return float(mpmath.log(mpmath.betainc(df / 2, rank / 2, 0, x, regularized=True)))

    for width in (1, len(f)):  # through the table, and gene by gene
        found = log_f_pvalues(f, rank, np.full(width, df))
        np.testing.assert_allclose(found, [expected(x) for x in f], rtol=1e-9, atol=1e-9)


def test_benjamini_hochberg_skips_nan(rng):
    pvalues = rng.random((3, 200)).round(2) ** 3
    pvalues[1, ::3] = np.nan
    for row, adjusted in zip(pvalues, db.stats.benjamini_hochberg(pvalues), strict=True):
        known = ~np.isnan(row)
        np.testing.assert_allclose(adjusted[known], stats.false_discovery_control(row[known]))
        assert np.isnan(adjusted[~known]).all()


def test_without_a_prior_the_test_is_the_analysis_of_variance(rng):
    groups = [rng.normal(size=(n, 7)) for n in (3, 5, 4)]
    found, expected = db.stats.rvm_test(*groups), stats.f_oneway(*groups)
    np.testing.assert_allclose([found.statistic, found.pvalue], expected)
    assert found.effect is None


@pytest.mark.parametrize("groups", [[[1, 2]], [[1, 2], []], [[[1, 2]], [[1, 2, 3]]]])
def test_groups_must_be_alike(groups):
    with pytest.raises(ValueError, match="two or more groups"):
        db.stats.rvm_test(*groups)
