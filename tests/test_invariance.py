"""What must not change a result, for each kind of values and of observations."""

import numpy as np
import pytest
from helpers import assert_same, each_tool, run, untested_genes_expected
from scipy import sparse
from simulate import make, noise

pytestmark = untested_genes_expected

N_GENES = 150
KINDS = ["additive", "samples", "subjects", "cells", "logged cells", "pooled cells"]
each_kind = pytest.mark.parametrize("kind", KINDS)


def experiment(kind):
    """Eight donors in two groups at three places, and the options that they need."""
    rng, of_cells = np.random.default_rng(KINDS.index(kind)), "cells" in kind
    donor, x, _ = np.indices((8, 3, 12 if of_cells else 1)).reshape(3, -1)
    changes = np.outer(donor >= 4, rng.normal(0, 0.8, N_GENES) * (np.arange(N_GENES) < 20))
    pooled = kind in ("subjects", "pooled cells")
    changes += pooled * rng.normal(0, 0.2, (8, N_GENES))[donor]
    if kind == "additive":
        values = 6 + changes + noise(rng, len(x), N_GENES)
    else:
        level = rng.normal(-0.3 if of_cells else 4, 1.3, N_GENES)
        mean = np.exp(level + changes + rng.normal(0, 0.3, (len(x), 1)))
        shape = 3 if of_cells else 20
        values = rng.poisson(rng.gamma(shape, mean / shape)).astype(float)
    values = logged(values) if kind == "logged cells" else values
    adata = make(values, group=np.where(donor < 4, "a", "b"), x=x, unit=donor, one=1.0)
    return adata, {"sample_key": "unit"} if pooled else {}


def logged(counts):
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)


def holding(values, adata, rows=slice(None)):
    return make(values, **{name: column.to_numpy()[rows] for name, column in adata.obs.items()})


@each_tool
@each_kind
def test_empty_genes_change_nothing(key, kind):
    adata, options = experiment(kind)
    expected = run(key, adata, **options)
    found = run(key, holding(np.pad(adata.X, ((0, 0), (0, 2000))), adata), **options)
    found = found[found["gene"].isin(adata.var_names)].reset_index(drop=True)
    assert_same(found, expected, 1e-6)


@each_tool
@each_kind
@pytest.mark.parametrize("way", ["mask_obs", "groups", "missing labels"])
def test_rows_that_are_left_out_change_nothing(rng, key, kind, way):
    adata, options = experiment(kind)
    rows = np.tile(np.arange(adata.n_obs), 2)
    used = np.arange(len(rows)) >= adata.n_obs
    padded = holding(np.r_[1e3 * rng.normal(size=adata.shape), adata.X], adata, rows)
    if way != "mask_obs":
        padded.obs["group"] = padded.obs["group"].where(used, "c" if way == "groups" else None)
    choice = {"mask_obs": {"mask_obs": used}, "groups": {"groups": ["a", "b"]}}.get(way, {})
    assert_same(run(key, padded, **options, **choice), run(key, adata, **options), 1e-6)


@each_tool
@each_kind
def test_the_order_of_rows_changes_nothing(rng, key, kind):
    adata, options = experiment(kind)
    order = rng.permutation(adata.n_obs)
    shuffled = holding(adata.X[order], adata, order)
    assert_same(run(key, shuffled, **options), run(key, adata, **options), 1e-5)


@each_tool
@each_kind
@pytest.mark.parametrize("idle", [{"weights": "one"}, {"covariates": []}], ids=str)
def test_idle_arguments_change_nothing(key, kind, idle):
    adata, options = experiment(kind)
    assert_same(run(key, adata, **options, **idle), run(key, adata, **options), 1e-6)


@pytest.mark.parametrize("kind", ["samples", "logged cells", "pooled cells"])
def test_the_container_changes_nothing(container, kind):
    adata, options = experiment(kind)
    assert_same(run("rvm", container(adata), **options), run("rvm", adata, **options), 1e-6)


@each_tool
@pytest.mark.parametrize("kind", ["samples", "subjects", "cells", "pooled cells"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_counts_and_their_logged_normalised_form_agree(key, kind, dtype):
    """To 0.001 in log2 effects and areas, and in the log10 of p and of K.

    That needs a count of 1 in each row, as whole transcriptomes have: it shows the row's depth.
    """
    adata, options = experiment(kind)
    adata.X[:, -1] = np.random.default_rng(0).integers(1, 3, adata.n_obs)
    adata.X[:, -2] = 3 - adata.X[:, -1]
    other = holding(sparse.csr_matrix(logged(adata.X), dtype=dtype), adata)
    other.uns["log1p"] = {"base": None}
    found, expected = run(key, other, **options), run(key, adata, **options)
    size = "signed" if key == "area" else "effect"
    evidence = "log10" if key == "bayes" else "log10_pvalue"
    np.testing.assert_allclose(found[size], expected[size], atol=1e-3)
    np.testing.assert_allclose(found[evidence], expected[evidence], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", ["samples", "subjects"])
def test_they_agree_roughly_where_the_depths_are_lost(kind):
    """In a table without weak genes: to 0.1 in log2 and 0.3 in log10 p, for nine genes in ten."""
    adata, options = experiment(kind)
    adata = holding(adata.X[:, adata.X.min(axis=0) > 3], adata)
    other = holding(logged(adata.X), adata)
    other.uns["log1p"] = {"base": None}  # without it, values so far from zero pass for an array's
    found, expected = run("rvm", other, **options), run("rvm", adata, **options)
    assert abs(found["effect"] - expected["effect"]).quantile(0.9) < 0.1
    assert abs(found["log10_pvalue"] - expected["log10_pvalue"]).quantile(0.9) < 0.3
