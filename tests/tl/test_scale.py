"""The scale of the values is recognised from the rows and genes in use."""

import logging

import numpy as np
import pytest
from helpers import TOOLS, each_tool, untested_genes_expected
from scipy import sparse
from simulate import labels, make, noise, real

import deciban as db

pytestmark = untested_genes_expected


def draw(rng, mean, dispersion=0.3):
    return rng.poisson(rng.gamma(1 / dispersion, dispersion * mean))


def uneven_cells(rng, n=600, n_genes=700, total=1000):
    """Nothing differs but depth: the second half has half as much."""
    share, depth = rng.lognormal(0, 1.6, n_genes), rng.lognormal(0, 0.3, n)
    depth[n // 2 :] /= 2
    return draw(rng, np.outer(depth, share * total / share.sum()))


def uneven_samples(rng, n=16, n_genes=1000):
    return draw(rng, np.outer(np.repeat([1, 1.8], n // 2), rng.lognormal(4, 1.7, n_genes)), 0.04)


def normalised(counts, total=1e4):
    return counts / counts.sum(axis=1, keepdims=True) * total


def halves(values, **obs):
    n = values.shape[0]
    return make(values, group=labels(n // 2, n // 2), x=np.arange(n) % 4, **obs)


def recorded(values, base=None):
    adata = halves(values)
    adata.uns["log1p"] = {"base": base}
    return adata


def assert_null(adata, key="rvm", genes=slice(None), most=0.085, **options):
    TOOLS[key](adata, "group", **options)
    if key == "bayes":
        assert (adata.var["bayes_decibans"][genes].dropna() > 10).mean() < most / 3
    else:
        assert 0.005 < (adata.var[f"{key}_pvalue"][genes].dropna() < 0.05).mean() < most


CELLS = {
    "counts": (lambda counts: halves(sparse.csr_matrix(counts)), "abundance"),
    "normalised": (lambda counts: halves(normalised(counts)), "abundance"),
    "log1p": (lambda counts: recorded(sparse.csr_array(np.log1p(normalised(counts)))), "log1p"),
    "unrecorded log1p in single precision": (
        lambda counts: halves(sparse.csc_matrix(np.log1p(normalised(counts)), dtype="f4")),
        "log1p",
    ),
    "base 2": (lambda counts: recorded(np.log2(1 + normalised(counts)), 2), "log1p"),
    "unrecorded base 2": (lambda counts: halves(np.log2(1 + normalised(counts, 1e6))), "log1p"),
    "log1p without normalising": (lambda counts: recorded(np.log1p(counts)), "log1p"),
    "log1p, then genes subset": (
        lambda counts: recorded(np.log1p(normalised(counts))[:, ::2]),
        "log1p",
    ),
    "counts beside a record of another matrix's log": (recorded, "abundance"),
    "ambient correction": (
        lambda counts: halves(counts * np.random.default_rng(1).uniform(0.85, 1, counts.shape)),
        "abundance",
    ),
}


@each_tool
@pytest.mark.parametrize("form", CELLS)
def test_the_depth_of_cells_is_no_difference(rng, key, form):
    convert, scale = CELLS[form]
    adata = convert(uneven_cells(rng))
    assert_null(adata, key)
    assert adata.uns[key]["scale"] == scale


@each_tool
def test_the_depth_of_logged_cells_is_no_difference_between_their_donors(rng, key):
    adata = halves(np.log1p(normalised(uneven_cells(rng, 960))), donor=np.arange(960) // 120)
    assert_null(adata, key, sample_key="donor")


SAMPLES = {
    "estimated counts": lambda counts, rng: counts * rng.uniform(0.96, 1.04, counts.shape),
    "TPM": lambda counts, rng: normalised(counts / rng.lognormal(0, 0.7, counts.shape[1]), 1e6),
    "intensities": lambda counts, rng: (counts + 1) * rng.lognormal(12, 0.1, counts.shape),
}


@each_tool
@pytest.mark.parametrize("form", SAMPLES)
def test_unlogged_values_need_not_be_whole(rng, key, form):
    adata = halves(SAMPLES[form](uneven_samples(rng, 24), rng))
    assert_null(adata, key)
    assert adata.uns[key]["scale"] == "abundance"


@pytest.mark.filterwarnings("ignore:Fewer than .* genes vary")
@each_tool
@pytest.mark.parametrize("n_genes", [30, 80])
def test_a_small_panel_is_normalised(rng, key, n_genes):
    adata = halves(uneven_cells(rng, n_genes=n_genes, total=300))
    TOOLS[key](adata, "group")
    assert adata.uns[key]["scale"] == "abundance"
    assert len(db.get.results(adata, key, max_padj=0.05)) == 0


def scaled(rng):
    logged = np.log1p(normalised(uneven_samples(rng)))
    return recorded((logged - logged.mean(axis=0)) / (logged.std(axis=0) + 1e-9))


ADDITIVE = {
    "logged arrays": lambda rng: halves(rng.uniform(4, 14, 300) + noise(rng, 16, 300)),
    "methylation shares": lambda rng: halves(rng.beta(*rng.uniform(1, 9, (2, 300)), (16, 300))),
    "scaled after a recorded log": scaled,
    "a few whole scores": lambda rng: halves(rng.integers(1, 8, (16, 70))),
}


@pytest.mark.parametrize("form", ADDITIVE)
def test_other_values_are_taken_as_given(rng, form):
    adata = ADDITIVE[form](rng)
    db.tl.rvm_test(adata, "group")
    assert adata.uns["rvm"]["scale"] == "additive"
    expected = adata.X[8:].mean(axis=0) - adata.X[:8].mean(axis=0)
    varies = np.ptp(adata.X, axis=0) > 0
    np.testing.assert_allclose(adata.var["rvm_effect"][varies], expected[varies], atol=1e-10)


def test_counts_false_takes_logged_cells_as_given(rng):
    values = np.log1p(normalised(uneven_cells(rng, n_genes=100)))
    adata = recorded(sparse.csr_matrix(values))
    db.tl.rvm_test(adata, "group", counts=False)
    np.testing.assert_allclose(adata.var["rvm_effect"], values[300:].mean(0) - values[:300].mean(0))


def test_negative_values_cannot_be_declared_counts(rng):
    with pytest.raises(ValueError, match="negative"):
        db.tl.rvm_test(halves(noise(rng, 8, 100)), "group", counts=True)


def test_the_scale_is_logged(rng, caplog):
    with caplog.at_level(logging.INFO, "deciban"):
        db.tl.rvm_test(CELLS["unrecorded base 2"][0](uneven_cells(rng)), "group")
    assert "log1p to base 2" in caplog.text


@each_tool
@pytest.mark.parametrize("draws", [uneven_cells, uneven_samples])
def test_masked_antibodies_stay_out_of_the_size_factors(rng, key, draws):
    rna = draws(rng)
    antibodies = draw(rng, np.outer(np.repeat([1e3, 2e4], len(rna) // 2), np.ones(20)))
    both, alone = halves(np.c_[rna, antibodies]), halves(rna)
    TOOLS[key](both, "group", mask_var=np.arange(both.n_vars) < alone.n_vars)
    TOOLS[key](alone, "group")
    np.testing.assert_allclose(both.var[: alone.n_vars], alone.var, 1e-6, 1e-8)


@pytest.mark.parametrize("size_factors", [None, "total"])
@pytest.mark.parametrize(
    "names", [["__no_feature", "__ambiguous"], ["N_unmapped", "N_multimapping"]], ids=str
)
def test_a_counters_summary_rows_stay_out_of_the_size_factors(rng, names, size_factors):
    genes = uneven_samples(rng)
    summary = draw(rng, np.outer(np.repeat([1e5, 3e6], 8), [1, 0.5]))
    both, alone = halves(np.c_[genes, summary]), halves(genes)
    both.var_names = [*alone.var_names, *names]
    for adata in (both, alone):
        db.tl.rvm_test(adata, "group", size_factors=size_factors)
    np.testing.assert_allclose(both.var["rvm_effect"][:-2], alone.var["rvm_effect"], atol=2e-3)


@each_tool
@pytest.mark.parametrize("draws", [uneven_cells, uneven_samples])
def test_genes_that_some_observations_lack_stay_out_of_the_size_factors(rng, key, draws):
    values = draws(rng).astype(float)
    values[: len(values) // 2, -200:] = np.nan
    values[:, -200:] *= 5
    assert_null(halves(values), key, genes=slice(-200))


@pytest.mark.parametrize("draws", [uneven_cells, uneven_samples])
def test_given_size_factors_outlast_a_subset_of_changed_genes(rng, draws):
    counts = draws(rng)
    half, chosen = len(counts) // 2, counts[:, np.argsort(counts.sum(axis=0))[-150:]]
    chosen[half:] = rng.binomial(chosen[half:], 0.25)
    adata = halves(chosen, library=counts.sum(axis=1))
    db.tl.rvm_test(adata, "group", size_factors="library")
    assert adata.var["rvm_effect"].median() == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize("key", ["rvm", "bayes"])
def test_a_zero_among_intensities_is_not_detected(rng, key):
    logged = rng.normal(24, 2, 1000) + rng.normal(0, 0.15, (10, 1000))
    logged[5:, :60] -= 1.5
    values = 2**logged
    values[rng.integers(0, 10, 60), np.arange(60)] = 0
    values[:5, 60] = 0
    adata = halves(values)
    TOOLS[key](adata, "group")
    effect = adata.var[f"{key}_effect"].to_numpy()
    assert np.quantile(abs(effect[:60] + 1.5), 0.8) < 0.25
    assert 0 < effect[60] < 15
    assert "g60" in set(db.get.results(adata, key, max_padj=0.05)["gene"])


def test_real_protein_intensities_get_plausible_effects():
    adata = real("ubilength")
    db.tl.rvm_test(adata, "condition", comparisons="pairwise")
    assert db.get.results(adata, "rvm")["effect"].abs().max() < 16


@each_tool
def test_masked_rows_have_no_say_in_the_scale(rng, key):
    counts = uneven_samples(rng)
    alone = halves(counts)
    obs = {name: np.tile(column, 2) for name, column in alone.obs.items()}
    both = make(np.r_[counts, noise(rng, *counts.shape)], **obs)
    TOOLS[key](both, "group", mask_obs=np.arange(32) < 16)
    TOOLS[key](alone, "group")
    assert both.uns[key]["scale"] == "abundance"
    np.testing.assert_allclose(both.var, alone.var, 1e-6, 1e-8)


@pytest.mark.parametrize("form", ["counts", "log1p", "base 2"])
def test_the_export_gives_log2_ratios_on_every_scale(rng, form):
    counts = uneven_cells(rng)
    chosen = np.argsort(counts.sum(axis=0))[-100:-80]
    counts[300:, chosen] = rng.binomial(counts[300:, chosen], 0.25)
    adata = CELLS[form][0](counts)
    db.tl.rvm_test(adata, "group")
    db.tl.to_rank_genes_groups(adata, "rvm")
    ranks = adata.uns["rank_genes_groups"]
    changes = ranks["logfoldchanges"]["b"][np.isin(ranks["names"]["b"], adata.var_names[chosen])]
    assert np.median(changes) == pytest.approx(-2, abs=0.2)
