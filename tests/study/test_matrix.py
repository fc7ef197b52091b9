import anndata as ad
import numpy as np
import pytest
from conftest import untidy
from helpers import TOOLS, assert_same, each_tool, run, study, untested_genes_expected
from numpy.testing import assert_allclose
from scipy import sparse
from simulate import bulk_counts, labels, make, noise

import deciban as db

UNITLESS = {"rvm": "rvm_statistic", "bayes": "bayes_decibans", "area": "area_log10_pvalue"}
layouts = pytest.mark.parametrize("layout", [np.array, sparse.csr_array, sparse.csc_array])


@each_tool
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_untidy_sparse_input_is_unchanged(key, layout):
    adata = study()
    adata.X = untidy(layout, adata.X)
    arrays = adata.X.data, adata.X.indices, adata.X.indptr
    before = [array.tobytes() for array in arrays]
    run(key, adata)
    assert [array.tobytes() for array in (adata.X.data, adata.X.indices, adata.X.indptr)] == before


@each_tool
@layouts
@pytest.mark.parametrize("options", [{}, {"covariates": "age"}, {"sample_key": "subject"}])
@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1e-3), (0, 1e-9), (0, 1e9), (-7, 1)])
def test_location_and_scale_do_not_matter(key, layout, options, shift, scale):
    adata, standard = study(), study()
    moved = adata.X * scale + shift
    adata.X, standard.X = layout(moved), (moved - shift) / scale
    run(key, adata, **options), run(key, standard, **options)
    assert_allclose(adata.var[UNITLESS[key]], standard.var[UNITLESS[key]], 1e-6, 1e-6)


def test_effects_of_scaled_data_are_differences_of_means():
    adata = study()
    adata.X -= 5
    run("rvm", adata)
    assert_allclose(adata.var["rvm_effect"], adata.X[12:].mean(axis=0) - adata.X[:12].mean(axis=0))


@each_tool
def test_a_hole_concerns_its_gene_only(key):
    adata = study()
    options = {"bayes": {"prior": "flat"}, "rvm": {"prior": (3, 3)}, "area": {}}[key]
    whole, without = (run(key, data, **options) for data in (adata, adata[1:].copy()))
    adata.X[0, 0] = np.nan
    found = run(key, adata, **options)
    columns = whole.columns.intersection(
        ["decibans", "pvalue", "df"] if key != "area" else ["total"]
    )
    assert_same(found[columns][:1], without[columns][:1])
    assert_same(found[columns][1:], whole[columns][1:])


@each_tool
@pytest.mark.parametrize("covariates", [None, "batch"])
def test_a_gene_without_its_reference_is_nan(key, covariates):
    adata = study(n_groups=3)
    adata.X[:12, 0] = np.nan
    with pytest.warns(UserWarning, match="1 gene cannot be tested.*missing values"):
        table = run(key, adata, reference="a", covariates=covariates)
    assert (
        table.query("gene == 'g0'")
        .filter(["decibans", "pvalue", "effect", "total"])
        .isna()
        .all(axis=None)
    )


@each_tool
@layouts
def test_the_log_of_zero_is_named(key, layout):
    adata = study()
    adata.X[3, 7] = -np.inf
    adata.X = layout(adata.X)
    with pytest.raises(ValueError, match=r"infinite values \(in columns 7\), as the log of zero"):
        run(key, adata)


@each_tool
@layouts
@pytest.mark.parametrize("counts", [False, True])
def test_constant_genes_get_nan_and_change_nothing(rng, key, layout, counts):
    adata = study(n_genes=120)
    if counts:
        adata.X = bulk_counts(rng, 12, n_genes=120, typical=500).X
    noisy = np.full(24, 7) if counts else np.where(rng.random(24) < 0.5, 0.3, 0.1 + 0.2)
    padded = make(
        layout(np.c_[adata.X, np.zeros((24, 9)), np.full(24, 5), noisy]),
        **adata.obs.to_dict("list"),
    )
    with pytest.warns(UserWarning, match="11 genes cannot be tested.*11 constant") as caught:
        table = run(key, padded)
    assert len(caught) == 1
    assert caught[0].filename.endswith("helpers.py")
    assert_same(table[table["gene"].isin(adata.var_names)], run(key, adata))
    constant = padded.var[120:]
    assert (constant.filter(regex="total|signed|mean_gap") == 0).all(axis=None)
    assert constant.filter(regex="^(?!.*(total|signed|mean_gap))").isna().all(axis=None)


@each_tool
@pytest.mark.filterwarnings("ignore:Fewer than 50 genes")
@pytest.mark.parametrize("n_genes", [20, 200])
@pytest.mark.parametrize("first", [0, 2])
def test_a_gene_that_is_off_in_one_group_and_on_in_the_other_comes_first(key, n_genes, first):
    adata = study(n_genes=n_genes)[: 24 - first].copy()
    adata.X[:, -1] = 5 * (adata.obs["group"] == "b")
    run(key, adata)
    best = db.get.results(adata, key).iloc[0]
    assert best["gene"] == adata.var_names[-1]
    assert np.isfinite(best.filter(["decibans", "statistic", "log10_pvalue"]).astype(float)).all()


@pytest.mark.parametrize("key", ["rvm", "area"])
def test_effects_beyond_underflow_keep_their_order(key):
    adata = study(replicates=60)
    adata.X[:, :4] = adata.X[:, [20]] + np.outer(adata.obs["group"] == "b", [1e2, 1e4, 1e3, 1e5])
    run(key, adata, counts=False)
    top = db.get.results(adata, key)[:4]
    assert list(top["gene"]) == ["g3", "g1", "g2", "g0"]
    assert (top["pvalue"] == 0).all()
    assert (np.diff(top["log10_pvalue"]) > 1).all()


@each_tool
def test_few_genes_get_no_prior_and_a_warning(key):
    adata = study(n_genes=30)
    with pytest.warns(UserWarning, match="Fewer than 50 genes"):
        run(key, adata)
    assert adata.uns[key]["prior"]["a"] == 0


@each_tool
@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_duplicate_gene_names_keep_a_row_each(key):
    adata, unique = study(), study()
    adata.var_names = ["twin", "twin", *adata.var_names[2:]]
    assert len(run(key, adata)) == 80
    run(key, unique)
    assert_allclose(adata.var, unique.var)
    with pytest.raises(ValueError, match="'twin' is ambiguous"):
        (db.pl.curves if key == "area" else db.pl.distributions)(adata, "twin", key=key)


@each_tool
def test_raw_gives_only_the_genes_in_var_and_is_never_used_unasked(rng, key):
    adata, kept = study(n_genes=100), rng.permutation(100)[:70]
    expected = run(key, adata[:, kept].copy())
    adata.raw = adata.copy()
    adata = adata[:, kept].copy()
    adata.X = noise(rng, 24, 70)
    assert_same(run(key, adata, use_raw=True), expected)
    assert_same(run(key, adata), run(key, ad.AnnData(adata.X, obs=adata.obs, var=adata.var[[]])))


@untested_genes_expected
def test_raw_counts_keep_the_library_sizes_of_all_genes(rng):
    adata = bulk_counts(rng, 4, n_genes=300)
    adata.raw = adata.copy()
    expected = run("rvm", adata.copy(), mask_var=np.arange(300) >= 200).dropna()
    assert_same(run("rvm", adata[:, :199:-1].copy(), use_raw=True).dropna(), expected)


def test_text_in_the_matrix_is_named():
    adata = make(np.full((4, 3), "1", dtype=object), group=labels(2, 2))
    adata.X[2, 1] = "#VALUE!"
    with pytest.raises(
        TypeError, match="not real numbers, such as '#VALUE!' in row 2 and column 1"
    ):
        db.tl.rvm_test(adata, "group")


@each_tool
def test_what_a_backed_object_cannot_do_is_refused_first(key, tmp_path):
    study().write_h5ad(tmp_path / "data.h5ad")
    backed = ad.read_h5ad(tmp_path / "data.h5ad", backed="r")
    with pytest.raises(ValueError, match="cannot be copied"):
        TOOLS[key](backed, "no such column", copy=True)
    with pytest.raises(ValueError, match="mask_obs"):
        TOOLS[key](backed[:20], "no such column")
    backed.file.close()
