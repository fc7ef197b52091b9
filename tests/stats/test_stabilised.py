"""The stabilised scale of counts, and the fit on it, against exact sums and SciPy."""

import numpy as np
import pytest
from scipy import optimize, sparse, stats

from deciban.stats.design import Design
from deciban.stats.families import SampleCounts
from deciban.stats.families.transform import link, stabilise, thinned
from deciban.stats.hypotheses import Constraint, among
from deciban.stats.ratios import Ratio
from deciban.stats.regression import Regression

COUNTS = np.arange(6000.0)


def anscombe(count, dispersion):
    return 2 * np.arcsinh(np.sqrt(dispersion * (count + 3 / 8))) / np.sqrt(dispersion)


@pytest.mark.parametrize("dispersion", [1e-4, 0.2, 5])
def test_the_transform_is_anscombes(dispersion):
    np.testing.assert_allclose(stabilise(COUNTS, dispersion), anscombe(COUNTS, dispersion))


@pytest.mark.parametrize("dispersion", [0.01, 0.2, 5])
@pytest.mark.parametrize("share", [0.05, 0.3, 0.8, 1])
def test_thinning_is_nearly_the_mean_of_binomial_thinning(dispersion, share):
    """The noise on this scale is 1."""
    for count in (0, 1, 2, 5, 20, 100, 3000):
        exact = stats.binom.pmf(COUNTS, count, share) @ anscombe(COUNTS, dispersion)
        found = anscombe(thinned(count, share, dispersion), dispersion)
        assert found == pytest.approx(exact, abs=0.05)


def test_the_link_has_the_mean_and_the_variance_of_stabilised_poisson_counts():
    means = np.geomspace(0.001, 1000, 25)
    exact = stats.poisson.pmf(COUNTS, means[:, None]) @ anscombe(COUNTS, 1e-4)
    variance = stats.poisson.pmf(COUNTS, means[:, None]) @ anscombe(COUNTS, 1e-4) ** 2 - exact**2
    found, slope, precision = link(np.log(means), 1e-4)
    np.testing.assert_allclose(1 / precision, variance, rtol=0.15)
    np.testing.assert_allclose(found, exact, atol=0.05)
    np.testing.assert_allclose(slope, (link(np.log(means) + 1e-6, 1e-4)[0] - found) / 1e-6, 1e-4)


@pytest.fixture
def study(rng):
    group, sizes = np.arange(24) % 2, rng.lognormal(0, 0.7, (24, 1))
    matrix = np.c_[np.eye(2)[group], rng.normal(size=24), np.arange(24) < 10]
    mean = np.exp(matrix @ rng.normal(0, 0.5, (4, 8))) * sizes * np.geomspace(2, 1e4, 8)
    counts, ones = rng.poisson(rng.gamma(5, mean / 5)).astype(float), np.ones((24, 1))
    values = SampleCounts(
        counts, ones, sizes, ones, dispersion=np.full(8, 0.2), added=np.ones(1) / 24
    )
    return values, matrix, group


def reweighted_least_squares(values, matrix, gene):
    """Return the coefficients, the fitted values and their weights, by SciPy's least squares."""
    scale, coefficients = values.stabilised, np.ones(matrix.shape[1])

    def fitted(coefficients):
        return link(matrix @ coefficients + scale.log_depth, 0.2)

    for _ in range(25):
        weights = scale.weights[:, gene] * fitted(coefficients)[2]
        coefficients = optimize.least_squares(
            lambda b, w=weights: (scale.values[:, gene] - fitted(b)[0]) * np.sqrt(w),
            coefficients,
            xtol=1e-12,
            ftol=1e-12,
        ).x
    return coefficients, fitted(coefficients)[0], weights


@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 3], [0, 1, 2, 3]])
def test_the_fit_and_its_extra_sum_of_squares_equal_scipys(study, columns):
    values, matrix, group = study
    matrix = matrix[:, columns]
    null = np.c_[np.ones(24), matrix[:, 2:]]
    with np.errstate(all="ignore"):
        regression = Regression.of(Design(sparse.csr_array(matrix), group), values)
        exact = Constraint.all_equal(2, len(columns)).contrast(regression, pooled=True).explained[0]
        quick = among(2, len(columns)).contrast(regression, pooled=True).explained[0]
    for gene in range(0, 8, 2):
        coefficients, full, weights = reweighted_least_squares(values, matrix, gene)
        _, smaller, null_weights = reweighted_least_squares(values, null, gene)
        np.testing.assert_allclose(
            regression.solution.coefficients[:, gene], coefficients, atol=3e-3
        )
        ss = weights @ (values.stabilised.values[:, gene] - full) ** 2
        assert regression.residual_summary.ss[gene] == pytest.approx(ss, rel=1e-3)
        assert exact[gene] == pytest.approx(null_weights @ (full - smaller) ** 2, rel=0.01)
    # Differences of groups need no second fit. That is exact without covariates.
    np.testing.assert_allclose(quick, exact, rtol=1e-6 if len(columns) == 2 else 0.1)


@pytest.mark.parametrize("counts", [(1, 500), (6, 6000), (40, 55), (300, 3), (2, 2)])
def test_the_limits_of_a_ratio_are_near_those_of_the_profile_likelihood(counts):
    """Given their total, the first of two Poisson counts is binomial."""
    first, total = counts[0], sum(counts)

    def deviance(log_ratio):
        shares = first / total, 1 / (1 + np.exp(-log_ratio))
        return -2 * np.diff(stats.binom.logpmf(first, total, shares))[0] - 1.96**2

    centre = np.log(first / counts[1])
    ratio = Ratio(*np.array([*counts, 0.0, 0.0]))
    for found, end in zip(ratio.limits(np.array(1.96), np.ones(1)), (-15, 15), strict=True):
        exact = optimize.brentq(deviance, centre, centre + end)
        assert found[0] * np.log(2) - centre == pytest.approx(exact - centre, rel=0.16)
