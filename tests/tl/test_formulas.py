"""Formulas, contrasts, chosen comparisons and labels, as people write them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import TOOLS, assert_same, each_tool, run, study
from scipy import interpolate, stats
from simulate import labels, make, noise

import deciban as db

DOSES = np.repeat([0, 0.5, 1, 2, 4, 6, 9, 10], 3)
PRIOR = (3, 3)
each_test = pytest.mark.parametrize("key", ["rvm", "bayes"])


def by_gene(adata, key, statistic="effect", **choice):
    return db.get.results(adata, key, **choice).set_index("gene")[statistic][adata.var_names]


def textbook_pvalues(values, full, null):
    """The random variance model's test under `PRIOR`, from two least squares fits."""
    ss, ss_null = (
        np.sum((values - own @ np.linalg.lstsq(own, values)[0]) ** 2, axis=0)
        for own in (full, null)
    )
    (a, b), rank = PRIOR, np.linalg.matrix_rank(full)
    tested, df = rank - np.linalg.matrix_rank(null), len(values) - rank + 2 * a
    return stats.f.sf((ss_null - ss) / tested / ((ss + 2 / b) / df), tested, df)


@each_test
def test_without_groups_a_number_is_a_slope(rng, key):
    adata = make(noise(rng, 24, 100), dose=DOSES)
    TOOLS[key](adata, None, design="~ dose")
    np.testing.assert_allclose(by_gene(adata, key), np.polyfit(DOSES, adata.X, 1)[0])


def test_a_slope_of_counts_is_in_log2_for_each_unit(rng):
    slopes = np.where(np.arange(500) < 40, 0.2, 0)
    adata = make(rng.poisson(2 ** (rng.normal(10, 1, 500) + np.outer(DOSES, slopes))), dose=DOSES)
    db.tl.rvm_test(adata, None, design="~ dose")
    np.testing.assert_allclose(adata.var["rvm_effect"], slopes, atol=0.03)


@pytest.mark.parametrize("term", ["bs(dose)", "bs(dose, df=3)", "poly(dose, 3)"])
def test_a_b_spline_without_inner_knots_is_a_cubic(rng, term):
    adata = make(noise(rng, 24, 100), dose=DOSES)
    db.tl.rvm_test(adata, None, design=f"~ {term}", prior=PRIOR)
    expected = textbook_pvalues(adata.X, np.vander(DOSES, 4), np.ones((24, 1)))
    np.testing.assert_allclose(adata.var["rvm_pvalue"], expected, 1e-6)


def test_a_natural_spline_equals_scipys(rng):
    adata = make(noise(rng, 24, 100), dose=DOSES, group=["a", "b"] * 12)
    design = "~ group + cr(dose, knots=[2, 6])"
    db.tl.rvm_test(adata, "group", design=design, reduced="~ group", prior=PRIOR)
    spline = interpolate.CubicSpline([0, 2, 6, 10], np.eye(4), bc_type="natural")(DOSES)
    groups = np.tile(np.eye(2), (12, 1))
    expected = textbook_pvalues(adata.X, np.c_[groups, spline], groups)
    np.testing.assert_allclose(adata.var["rvm_pvalue"], expected, 1e-6)


@pytest.mark.parametrize("term", ["cr(dose)", "cr(dose, df=4)", "bs(dose)", "bs(dose, df=5)"])
@pytest.mark.parametrize("design", ["~ {}", "~ group * {}"])
def test_splines_hold_the_level_and_find_a_bend(rng, term, design):
    dose = np.tile(DOSES, 2)
    adata = make(noise(rng, 48, 1500), dose=dose, group=labels(24, 24))
    bends = dose if "group" not in design else np.r_[np.full(24, 5), DOSES]
    adata.X[:, :30] += ((bends[:, None] - 5) / 2.5) ** 2
    db.tl.rvm_test(adata, "group" if "group" in design else None, design=design.format(term))
    assert 0.03 < (adata.var["rvm_pvalue"][30:] < 0.05).mean() < 0.07
    assert (adata.var["rvm_pvalue"][:30] < 0.05).mean() > 0.9


def cells_of_donors(rng):
    """The oldest donors have by far the most cells, and every cell equals its donor."""
    donors = make(noise(rng, 12, 100), age=np.sort(rng.uniform(20, 80, 12)), unit=np.arange(12))
    rows = np.repeat(np.arange(12), [10] * 9 + [200] * 3)
    return donors, make(donors.X[rows], age=donors.obs["age"].to_numpy()[rows], unit=rows)


def test_scale_learns_from_the_pooled_samples(rng):
    _, cells = cells_of_donors(rng)
    db.tl.rvm_test(cells, None, design="~ age", sample_key="unit", key_added="plain")
    db.tl.rvm_test(cells, None, design="~ scale(age)", sample_key="unit")
    spread = np.std(cells.obs["age"].unique(), ddof=1)
    np.testing.assert_allclose(cells.var["rvm_effect"], cells.var["plain_effect"] * spread)


def test_splines_take_their_knots_from_the_pooled_samples(rng):
    donors, cells = cells_of_donors(rng)
    options = {"sample_key": "unit", "prior": PRIOR}
    db.tl.rvm_test(cells, None, design="~ bs(age, df=4)", **options)
    median = float(donors.obs["age"].median())
    db.tl.rvm_test(cells, None, design=f"~ bs(age, knots=[{median}])", key_added="fixed", **options)
    np.testing.assert_allclose(cells.var["rvm_pvalue"], cells.var["fixed_pvalue"], 1e-6)


def three_groups(rng):
    adata = make(8 + noise(rng, 12, 100), group=labels(4, 4, 4))
    return adata, dict(zip("abc", adata.X.reshape(3, 4, -1).mean(axis=1), strict=True))


@each_test
def test_named_contrasts_are_comparisons_of_one_fit(rng, key):
    adata, mean = three_groups(rng)
    contrasts = {"step": "group[c] - group[b]", "treated": [-1, 0.5, 0.5]}
    TOOLS[key](adata, "group", design="~ 0 + group", contrast=contrasts)
    expected = {"step": mean["c"] - mean["b"], "treated": (mean["b"] + mean["c"]) / 2 - mean["a"]}
    evidence = "pvalue" if key == "rvm" else "decibans"
    for name, contrast in contrasts.items():
        np.testing.assert_allclose(by_gene(adata, key, group=name), expected[name])
        TOOLS[key](adata, "group", design="~ 0 + group", contrast=contrast, key_added="alone")
        np.testing.assert_allclose(
            by_gene(adata, key, evidence, group=name), by_gene(adata, "alone", evidence), 1e-6
        )


@pytest.mark.parametrize(
    "contrast",
    [
        {"group[T.b]": 1},
        {"group[T.b]": 1, "group[T.c]": 0},
        pd.Series({"group[T.b]": 1.0}),
        ["group[T.b]"],
        [0, 1, 0],
    ],
    ids=["one weight", "two weights", "series", "names", "vector"],
)
def test_a_contrast_is_never_read_as_equal_to_one(rng, contrast):
    adata, mean = three_groups(rng)
    db.tl.rvm_test(adata, "group", design="~ group", contrast=contrast)
    np.testing.assert_allclose(adata.var["rvm_effect"], mean["b"] - mean["a"])
    assert (adata.var["rvm_pvalue"] < 0.05).mean() < 0.15


def test_a_contrast_equals_a_value_only_if_it_says_so(rng):
    adata, _ = three_groups(rng)
    expected = run("rvm", adata, design="~ group", contrast="group[T.b]")
    adata.X[4:8] += 1
    found = run("rvm", adata, design="~ group", contrast="group[T.b] = 1")
    np.testing.assert_allclose(found["pvalue"], expected["pvalue"], 1e-6)
    with pytest.raises(ValueError, match="bare number"):
        db.tl.rvm_test(adata, "group", design="~ group", contrast="group[T.b] - 1")


@each_tool
def test_pairwise_and_chosen_comparisons_equal_those_with_a_reference(key):
    adata, size = study(n_groups=3), "signed" if key == "area" else "effect"
    TOOLS[key](adata, "group", comparisons="pairwise", key_added="every")
    TOOLS[key](adata, "group", comparisons=[("a", "c"), ("c", "b")], key_added="chosen")
    TOOLS[key](adata, "group", reference="b")
    made = db.get.results(adata, "every")[["group", "reference"]].drop_duplicates()
    assert sorted(map(tuple, made.to_numpy())) == [("b", "a"), ("c", "a"), ("c", "b")]
    for name in (size, "decibans" if key == "bayes" else "pvalue"):
        expected = by_gene(adata, key, name, group="c")
        for other in ("every", "chosen"):
            found = by_gene(adata, other, name, group="c", reference="b")
            np.testing.assert_allclose(found, expected, 1e-6)
    np.testing.assert_allclose(
        by_gene(adata, "chosen", size, group="a"),
        -by_gene(adata, "every", size, group="c", reference="a"),
    )


@each_tool
@pytest.mark.parametrize(("first", "dtype"), [(0, int), (1, int), (1, float)])
def test_numbered_batches_are_categories(rng, key, first, dtype):
    adata, batch = study(), rng.permutation(24) % 3
    adata.X += noise(rng, 3, 80)[batch]
    adata.obs["numbered"] = (batch + first).astype(dtype)
    adata.obs["named"] = np.array(list("pqr"))[batch]
    assert_same(run(key, adata, covariates="numbered"), run(key, adata, covariates="named"), 1e-6)


def test_a_formula_keeps_a_numbered_column_a_slope(rng):
    batch = rng.permutation(24) % 3 + 1
    adata = make(noise(rng, 24, 100), group=labels(12, 12), batch=batch)
    db.tl.rvm_test(adata, "group", design="~ group + batch", prior=PRIOR)
    null = np.c_[np.ones(24), batch]
    expected = textbook_pvalues(adata.X, np.c_[null, np.arange(24) < 12], null)
    np.testing.assert_allclose(adata.var["rvm_pvalue"], expected, 1e-6)


@each_tool
@pytest.mark.parametrize("names", [("D2", "D10"), ("9 h", "12 h"), ("c1_5", "c1_40")], ids=str)
def test_labels_are_in_natural_order_before_and_after_saving(tmp_path, key, names):
    adata = study()
    expected = run(key, adata.copy())
    adata.obs["group"] = np.repeat(names, 12).astype(object)
    assert_same(run(key, adata.copy()), expected)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    assert_same(run(key, ad.read_h5ad(tmp_path / "saved.h5ad")), expected)


@each_tool
@pytest.mark.parametrize("text", ["nan", "<NA>", ""])
@pytest.mark.parametrize("column", ["group", "batch"])
def test_missing_labels_as_text_are_left_out(key, text, column):
    adata, kept = study(replicates=4), np.arange(32) % 11 > 0
    expected = run(key, adata[kept].copy(), covariates="batch")
    adata.obs[column] = adata.obs[column].where(kept, text)
    assert_same(run(key, adata, covariates="batch"), expected)


@pytest.mark.parametrize("name", ["NA", "None"])
def test_labels_that_only_look_missing_are_groups(rng, name):
    adata = make(noise(rng, 8, 100), group=np.repeat([name, "treated"], 4))
    db.tl.rvm_test(adata, "group", reference=name)
    np.testing.assert_allclose(adata.var["rvm_effect"], adata.X[4:].mean(0) - adata.X[:4].mean(0))


@each_tool
def test_ranks_follow_the_declared_order_of_stages(key):
    adata = study()
    adata.obs["x"] = step = adata.obs["x"].rank(method="dense").astype(int) - 1
    expected = run(key, adata, x="x")
    adata.obs["x"] = pd.Categorical.from_codes(
        step, ["E18", "P0", "P7", "adult 1"][::-1], ordered=True
    )
    assert_same(run(key, adata, x="x", x_scale="rank"), expected, 1e-6)
