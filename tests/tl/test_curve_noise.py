"""Curves when genes share noise, and when a knot has few counts."""

from unittest import mock

import numpy as np
import pytest
from helpers import TOOLS, assert_same, each_tool, run, untested_genes_expected
from shapes import cohort, dealt, judged, parting, planted, share_found
from simulate import labels, make, noise, real

import deciban as db
from deciban.stats.covariance.blocks import Blocks
from deciban.stats.covariance.sandwich import Clusters

pytestmark = [untested_genes_expected, pytest.mark.filterwarnings("ignore:Curves are compared on")]


def with_a_factor(rng, form, n_genes=1000):
    """A null course in which every gene follows one factor, and the arguments that it needs."""
    replicates = 12 if form == "cells" else 3
    group, x, replicate = np.indices((2, 16, replicates)).reshape(3, -1)
    subject, loadings = group * replicates + replicate, rng.normal(size=n_genes)
    values = rng.normal(size=(len(x), n_genes)) + np.outer(rng.normal(size=len(x)), loadings)
    if form == "subjects":
        values += (rng.normal(size=(6, n_genes)) + np.outer(rng.normal(size=6), loadings))[subject]
    elif form == "holes":
        values[rng.random(values.shape) < 0.05] = np.nan
    elif form in ("counts", "cells"):
        values = rng.poisson(np.exp(values * 0.3 + (5 if form == "counts" else 1)))
    group = group + 2 * (replicate == 0) * (form == "three groups")
    adata = make(values, group=group.clip(max=2), x=x, subject=subject, age=rng.random(len(x)))
    return adata, {
        "subjects": {"sample_key": "subject"},
        "covariate": {"covariates": "age"},
        "one curve": {"groupby": None},
        "cells": {"counts": "cells"},
    }.get(form, {})


@pytest.mark.parametrize(
    "form",
    ["plain", "counts", "cells", "subjects", "covariate", "holes", "three groups", "one curve"],
)
def test_a_factor_of_the_noise_is_not_learnt_as_a_shape(rng, form):
    studies = [with_a_factor(rng, form) for _ in range(3)]
    tables = [run("bayes", adata, x="x", **options) for adata, options in studies]
    assert np.mean([(table["decibans"] >= 20).mean() for table in tables]) < 0.005
    assert not any((table["fdr"] < 0.05).any() for table in tables)


def test_a_real_effect_along_a_factor_is_kept(rng):
    group, x, _ = np.indices((2, 12, 3)).reshape(3, -1)
    loadings = rng.normal(size=1000) * (np.arange(1000) < 300)
    factor = rng.normal(size=72) + 5 * group * (x >= 6)
    adata = make(rng.normal(size=(72, 1000)) + np.outer(factor, loadings), group=group, x=x)
    db.tl.bayes_factors(adata, "group", x="x")
    strong = adata.var[np.abs(loadings) > 0.7]
    assert (strong["bayes_decibans"] > 20).mean() > 0.95
    assert (strong["bayes_fdr"] < 0.05).mean() > 0.95
    assert (adata.var["bayes_fdr"][300:] < 0.05).mean() < 0.04


@pytest.mark.parametrize(("name", "times"), [("leukemias", 15), ("pickrell", 11)])
def test_real_cohorts_keep_the_bound_the_gain_and_their_bands(rng, name, times):
    values = cohort(name)[:, ::2]
    draws = [judged(rng, values, times, 3, logged=name == "leukemias") for _ in range(4)]
    mean = {figure: np.mean([draw[figure] for draw in draws]) for figure in draws[0]}
    assert mean["null"] < 0.01
    assert mean["false"] < 0.1 * mean["called"]
    assert mean["bayes"] > 1.5 * mean["rvm"]
    assert mean["covered"] > 0.9


def test_influenzas_response_is_believed_though_its_genes_share_noise():
    adata = real("flu_challenge_small")
    db.tl.bayes_factors(adata, "condition", x="hour", sample_key="subject", baseline=0)
    decisive = adata.var[adata.var["bayes_decibans"] >= 20]
    assert len(decisive) > 150
    assert (decisive["bayes_fdr"] < 0.05).all()
    assert (db.get.intervals(adata, decisive.index, "bayes")["start"] < 12).mean() < 0.1


def test_residuals_that_are_read_again_are_those_of_the_fit(rng, monkeypatch):
    adata, _ = parting(rng, ["sustained"], n_genes=600, size=6)
    from_sums = run("bayes", adata, x="x")
    monkeypatch.setattr("deciban._pipeline.reading._MANY", 10_000)
    assert_same(run("bayes", adata, x="x"), from_sums, rtol=1e-4)


def test_the_sample_of_cells_ignores_their_order(rng):
    adata, options = with_a_factor(rng, "cells", 300)
    shuffled = adata[rng.permutation(adata.n_obs)].copy()
    assert_same(*(run("bayes", each, x="x", **options) for each in (adata, shuffled)), rtol=1e-3)


def test_weak_shapes_are_learnt_in_shared_noise(rng):
    gains = []
    for _ in range(3):
        values = rng.normal(size=(96, 2000)) + rng.normal(size=(96, 8)) @ rng.normal(
            0, 0.4, (8, 2000)
        )
        adata, gaps = planted(rng, dealt(rng, values, 16, 3), logged=True, size=3)
        for key in ("bayes", "rvm"):
            TOOLS[key](adata, "group", x="x")
        scores = adata.var["bayes_decibans"], -adata.var["rvm_log10_pvalue"]
        gains.append([share_found(score, gaps.any(axis=1)) for score in scores])
    assert np.divide(*np.mean(gains, axis=0)) > 2


@each_tool
def test_real_cells_dealt_to_donors_give_no_discoveries(rng, key):
    cells = real("worm_neurons")
    cells = cells[cells.obs["cell_type"].isin(["ADL", "ADL_parent"])].copy()
    for _ in range(2):
        donor = rng.integers(0, 8, cells.n_obs)
        adata = make(
            cells.X[:, ::8], group=donor < 4, donor=donor, x=cells.obs["minute"].to_numpy()
        )
        TOOLS[key](adata, "group", x="x", sample_key="donor")
        assert db.get.results(adata, key, max_padj=0.05).empty
        curves = db.get.curves(adata, key=key)
        assert (curves["mean"] + curves["se"]).max() < np.log2(1e6)


def test_genes_seen_in_few_cells_are_drawn_near_their_level(rng):
    mean = np.tile(rng.lognormal(-1, 1, 600), (600, 1))
    mean[:, :100] = 8 * (rng.random((600, 100)) < 0.03) + 0.005
    adata = make(rng.poisson(mean), x=rng.beta(1.2, 2, 600))
    db.tl.rvm_test(adata, x="x")
    curves = db.get.curves(adata, adata.var_names[:100])
    tops = curves.groupby("gene", observed=True)["mean"].max()
    assert tops.quantile(0.9) < np.log2(0.245 / mean.sum(axis=1).mean() * 1e6) + 2
    assert (curves["mean"] + 2 * curves["se"]).max() < np.log2(1e6)


@pytest.mark.parametrize("estimator", ["cells", "samples"])
def test_leaning_on_neighbours_leaves_well_counted_genes_as_they_are(rng, estimator):
    x = rng.random(400)
    mean = np.full((400, 300), 30.0)
    mean[:, 0] = 20 * np.exp2(3 * np.abs(x - 0.5))
    adata = make(rng.poisson(mean), x=x, size=np.ones(400))
    db.tl.rvm_test(adata, x="x", counts=estimator, size_factors="size", n_bins=8)
    curve = db.get.curves(adata, "g0")
    departures = curve["mean"] - 3 * np.abs(curve["x"] - 0.5)
    assert np.ptp(departures) < 0.25


@pytest.mark.parametrize("key", ["rvm", "area"])
def test_leaning_does_not_make_the_p_values_of_sparse_cells_too_large(rng, key):
    counts = rng.poisson(rng.gamma(1, 0.25, (1000, 800)))
    adata = make(counts, group=np.arange(1000) % 2, x=rng.random(1000))
    assert 0.01 < (run(key, adata, x="x")["pvalue"] < 0.05).mean() < 0.08


def test_knots_without_counts_do_not_make_one_count_decisive(rng):
    group, x, _ = np.indices((2, 24, 2)).reshape(3, -1)
    counts = rng.poisson(rng.lognormal(3, 1, 600) * rng.gamma(2, 0.5, (96, 600)))
    counts[:, :96] = np.eye(96) * rng.integers(1, 4, 96)
    assert run("bayes", adata := make(counts, group=group, x=x), x="x")["decibans"].notna().all()
    assert adata.var["bayes_decibans"][:96].max() < 10


@pytest.mark.parametrize("replicates", [2, 10])
def test_a_line_of_zeros_meets_its_points(rng, replicates):
    x = np.tile(np.repeat(np.arange(4), replicates), 2)
    counts = rng.poisson(rng.lognormal(2, 1, 300), (len(x), 300))
    counts[: len(x) // 2, 0] = 0
    adata = make(counts, group=labels(len(x) // 2, len(x) // 2), x=x)
    db.tl.rvm_test(adata, "group", x="x")
    points = db.get.samples(adata, "rvm").X[: len(x) // 2 : replicates, 0]
    np.testing.assert_allclose(db.get.curves(adata, "g0")["mean"][:4], points, atol=0.01)


@pytest.mark.parametrize("key", ["rvm", "area"])
def test_a_comparison_needs_only_the_subjects_of_its_groups(rng, monkeypatch, key):
    group, subject, x = np.indices((4, 3, 4)).reshape(3, -1)
    subject += 3 * group
    values = noise(rng, 48, 100) + noise(rng, 12, 100)[subject]
    adata = make(values, group=group, subject=subject, x=x)[1:].copy()
    by_blocks = run(key, adata, x="x", sample_key="subject")
    monkeypatch.setattr(
        "deciban.stats.covariance.subjects.block_of_columns", lambda _: np.zeros(28, dtype=int)
    )
    assert_same(run(key, adata, x="x", sample_key="subject"), by_blocks)


@pytest.mark.parametrize("options", [{"reference": "rest"}, {"covariates": "z"}])
def test_comparisons_share_the_equations_of_their_subjects(rng, monkeypatch, options):
    group, subject, x = np.indices((5, 3, 4)).reshape(3, -1)
    subject += 3 * group
    values = noise(rng, 60, 100) + noise(rng, 15, 100)[subject]
    adata = make(values, group=group, subject=subject, x=x, z=rng.normal(size=60))[1:].copy()
    options = {"x": "x", "sample_key": "subject", "reference": "0"} | options
    monkeypatch.setattr(db.settings, "n_threads", 1)
    with mock.patch.object(Clusters, "equations", autospec=True, side_effect=Clusters.equations):
        shared = run("rvm", adata, **options)
        assert Clusters.equations.call_count == 2
    monkeypatch.setattr(Blocks, "is_reused", property(lambda _: False, lambda *_: None))
    assert_same(run("rvm", adata, **options), shared)


@pytest.mark.filterwarnings("ignore:Fewer than 50 genes")
@pytest.mark.parametrize(("key", "column"), [("rvm", "pvalue"), ("bayes", "decibans")])
def test_a_lone_gene_is_scored_as_it_is_beside_a_copy(rng, key, column):
    """Subjects who drift leave a fraction of a dimension, which must not be rounded down."""
    subject, x = np.divmod(np.arange(48), 6)
    values = rng.normal(size=(8, 6)).cumsum(axis=1).reshape(-1, 1)
    found = []
    for n_copies in (1, 2):
        adata = make(np.tile(values, n_copies), group=subject % 2, subject=subject, x=x)
        found.append(run(key, adata, x="x", sample_key="subject")[column])
    np.testing.assert_allclose(found[1], found[0].item(), rtol=1e-6)
