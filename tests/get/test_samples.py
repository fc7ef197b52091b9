import anndata as ad
import numpy as np
import pytest
from helpers import each_tool, run, study, untested_genes_expected
from numpy.testing import assert_allclose
from simulate import donor_cells

import deciban as db
from deciban.get import _samples


@each_tool
def test_unpooled_samples_are_the_observations_with_their_design(key):
    adata = study()
    run(key, adata, covariates=["age", "batch"], mask_obs=np.arange(24) != 1)
    found, expected = db.get.samples(adata, key), adata[np.arange(24) != 1]
    assert found.obs_names.equals(expected.obs_names)
    assert_allclose(found.X, expected.X)
    assert "counts" not in found.layers
    for name in ["group", "age", "batch", *["x"] * (key == "area")]:
        assert found.obs[name].tolist() == expected.obs[name].tolist()


@untested_genes_expected
def test_cells_are_summed_by_donor_within_each_level(rng, tmp_path):
    adata = donor_cells(rng, n_genes=200)
    adata.obs["type"] = rng.choice(["B", "T"], adata.n_obs)
    run("rvm", adata, sample_key="donor", split_by="type")
    db.get.samples(adata, "rvm").write_h5ad(tmp_path / "samples.h5ad")
    found = ad.read_h5ad(tmp_path / "samples.h5ad")
    assert found.n_obs == found.obs_names.nunique() == 16
    for row, counts in zip(found.obs.itertuples(), found.layers["counts"], strict=True):
        cells = adata[(adata.obs["donor"] == row.donor) & (adata.obs["type"] == row.type)]
        assert (row.n_cells, row.group) == (cells.n_obs, cells.obs["group"].iloc[0])
        assert_allclose(counts, cells.X.toarray().sum(axis=0))
    per_million = found.layers["counts"] / found.layers["counts"].sum(axis=1)[:, None] * 1e6
    deep = found.layers["counts"] > 50
    assert_allclose(found.X[deep], np.log2(per_million[deep]), atol=0.3)
    assert db.get.samples(adata, "rvm", split="T").obs_names.equals(found.obs_names[8:])


def test_x_is_given_in_its_own_units():
    adata = study()
    run("area", adata, x_scale="log")
    assert_allclose(db.get.samples(adata, "area").obs["x"], adata.obs["x"])


def test_hidden_factors_are_among_the_columns(rng):
    adata, hidden = study(n_genes=500), rng.normal(size=24)
    adata.X += np.outer(hidden, rng.normal(size=500))
    run("rvm", adata, hidden_factors=1)
    assert abs(np.corrcoef(db.get.samples(adata, "rvm").obs["hidden_1"], hidden)[0, 1]) > 0.95


def test_too_many_or_changed_observations_are_refused(monkeypatch):
    adata = study()
    run("rvm", adata)
    with pytest.raises(ValueError, match="rvm_test again"):
        db.get.samples(adata[::-1], "rvm")
    monkeypatch.setattr(_samples, "MOST_VALUES", 1000)
    with pytest.raises(ValueError, match=r"24 samples of 80 genes.*sample_key"):
        db.get.samples(adata, "rvm")
