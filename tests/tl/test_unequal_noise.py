"""A noisier side of a contrast raises its errors, and nothing lowers them."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import TOOLS, untested_genes_expected
from scipy import stats
from simulate import labels, make, noise

import deciban as db


def spread_out(rng, sizes, spreads, n_genes=3000):
    values = noise(rng, sum(sizes), n_genes) * np.repeat(spreads, sizes)[:, None]
    rows = np.arange(len(values))
    return make(values, group=labels(*sizes), batch=rows % 2 == 0, x=rows % 3, one=1.0)


def rvm(adata, groupby="group", group=None, **options):
    db.tl.rvm_test(adata, groupby, **options)
    return db.get.results(adata, "rvm", group=group).set_index("gene").loc[adata.var_names]


def rejected(table):
    return (table["pvalue"].dropna() < 0.05).mean()


@pytest.mark.parametrize("covariates", [None, "batch"])
@pytest.mark.parametrize("spread", [2, 3])
def test_errors_grow_by_the_ratio_of_sandwich_to_pooled_variances(rng, spread, covariates):
    adata = spread_out(rng, (20, 4), (1, spread), 600)
    matrix = np.c_[np.ones(24), adata.obs["group"] == "b", adata.obs["batch"]]
    fits = [sm.OLS(y, matrix[:, : 3 if covariates else 2]).fit() for y in adata.X.T]
    textbook = rvm(adata, covariates=covariates, equal_var=True)
    found = rvm(adata, covariates=covariates)
    sandwich, pooled = (
        np.mean([getattr(fit, error)[1] ** 2 for fit in fits] / textbook["variance"].to_numpy())
        for error in ("HC2_se", "bse")
    )
    widening = (found["effect_high"] - found["effect"]) / (
        textbook["effect_high"] - textbook["effect"]
    )
    assert np.median(widening**2) == pytest.approx(sandwich / pooled, rel=0.05)
    np.testing.assert_allclose(found[["statistic", "effect"]], textbook[["statistic", "effect"]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariates": "batch"},
        {"weights": "one"},
        {"reference": "rest", "group": "b"},
        {"groupby": "batch", "design": "~ batch + group", "reduced": "~ batch"},
        {"groupby": None, "design": "~ group"},
        {"design": "~ 0 + group", "contrast": "group[b] - group[a]"},
        {"x": "x"},
    ],
    ids=str,
)
def test_a_small_noisy_group_holds_the_level(rng, options):
    adata = spread_out(rng, (30, 6), (1, 2))
    assert 0.03 < rejected(rvm(adata, **options)) < 0.08
    assert rejected(rvm(adata, equal_var=True, **options)) > 0.15


@pytest.mark.parametrize("key", ["bayes", "area"])
def test_the_other_readings_of_a_curve_allow_for_it_too(rng, key):
    adata = spread_out(rng, (30, 6), (1, 2))
    TOOLS[key](adata, "group", x="x")
    assert len(db.get.results(adata, key, max_padj=0.05)) <= 2


@pytest.mark.parametrize("options", [{"reference": "a"}, {"comparisons": "pairwise"}], ids=str)
def test_a_quiet_third_group_does_not_flatter_the_others(rng, options):
    adata = spread_out(rng, (5, 5, 8), (1, 1, 0.25))
    assert 0.03 < rejected(rvm(adata, group="b", **options)) < 0.07


def test_errors_are_never_lowered(rng):
    adata = spread_out(rng, (20, 4), (2, 1))
    assert (rvm(adata)["pvalue"] >= rvm(adata, equal_var=True)["pvalue"] * (1 - 1e-9)).all()


def test_equal_noise_costs_next_to_nothing(rng):
    adata = spread_out(rng, (12, 4), (1, 1))
    adata.X[12:, :400] += 0.8
    found, textbook = ((rvm(adata, equal_var=own)["padj"] < 0.05).sum() for own in (None, True))
    assert found >= 0.97 * textbook > 100


def test_a_given_prior_means_the_textbook_test(rng):
    found = rvm(spread_out(rng, (20, 4), (1, 2), 200), prior=(3, 3))
    np.testing.assert_allclose(found["pvalue"], stats.f.sf(found["statistic"], 1, 22 + 6))


@untested_genes_expected
@pytest.mark.parametrize(
    "options",
    [
        {"groupby": "shallow"},
        {"groupby": "shallow", "weights": "voom"},
        {"design": "~ group + shallow", "reduced": "~ group"},
        {"design": "~ group * shallow", "reduced": "~ group + shallow"},
    ],
    ids=str,
)
def test_a_few_shallow_samples_hold_the_level(rng, options):
    shallow = np.arange(18) < 4
    mean = np.outer(np.where(shallow, 0.04, 1), rng.lognormal(3.5, 1.5, 2500))
    adata = make(rng.poisson(rng.gamma(30, mean / 30)), group=["a", "b"] * 9, shallow=shallow)
    assert 0.01 < rejected(rvm(adata, **options)) < 0.08
