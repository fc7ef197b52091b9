import numpy as np
import pandas as pd
import pytest
from helpers import TOOLS, assert_same, each_tool, memory_below, run, study
from scipy import sparse, stats
from simulate import make

import deciban as db


@each_tool
@pytest.mark.parametrize("name", ["site", "subject", "dose"])
def test_a_confounded_covariate_is_named(key, name):
    adata = study(n_groups=3)
    adata.obs["site"], adata.obs["dose"] = adata.obs["group"] == "c", np.repeat([0.0, 1.5, 7], 12)
    with pytest.raises(ValueError, match=f"'group' is confounded with '{name}', so"):
        run(key, adata, covariates=["batch", "age", name])


@pytest.mark.parametrize(
    "options",
    [
        {"design": "~ site + group"},
        {"design": "~ site + group * C(x)"},
        {"design": "~ site + group", "reduced": "~ site"},
        {"design": "~ site + group", "contrast": "group[T.b]"},
    ],
)
def test_a_confounded_term_is_named(options):
    adata = study()
    adata.obs["site"] = adata.obs["group"].str.upper()
    with pytest.raises(ValueError, match="'group' is confounded with 'site'"):
        run("rvm", adata, **options)


@each_tool
def test_redundant_covariates_are_harmless(key):
    adata = study()
    adata.obs["lane"], adata.obs["lab"], adata.obs["year"] = adata.obs["batch"] + "1", "same", 2020
    found = run(key, adata, covariates=["batch", "lane", "lab", "year", "batch"])
    assert_same(found, run(key, adata, covariates="batch"))


@each_tool
@pytest.mark.parametrize(
    ("argument", "name"),
    [("covariates", "batch"), ("covariates", "age"), ("sample_key", "subject")],
)
def test_missing_covariates_and_samples_are_left_out(key, argument, name, caplog):
    adata = study(replicates=4)
    adata.obs.loc[["o0", "o31"], name] = np.nan
    assert_same(
        run(key, adata, **{argument: name}), run(key, adata[1:-1].copy(), **{argument: name})
    )
    assert "left out 2 observations without" in caplog.text


def test_numeric_covariates_as_people_hold_them():
    adata = study()
    expected, age = run("rvm", adata, covariates="age"), adata.obs["age"]
    for held in (
        age.astype(object),
        age.astype("Float64"),
        pd.Timestamp("2020") + pd.to_timedelta(age, "D"),
    ):
        adata.obs["age"] = held
        assert_same(run("rvm", adata, covariates="age"), expected)
    adata.obs["age"] = age.round().astype(str)
    with pytest.raises(ValueError, match=r"holds numbers as labels.*to_numeric"):
        run("rvm", adata, covariates="age")


@pytest.mark.parametrize(
    "term", ["poly(age, 3)", "bs(`age in years`, df=3)", "scale(center) + I(age**2) + I(age**3)"]
)
def test_columns_are_found_inside_transforms(term):
    adata = study()
    adata.obs["age in years"] = adata.obs["center"] = adata.obs["age"]
    expected = run("rvm", adata, design="~ age + I(age**2) + I(age**3)", reduced="~ 1")
    assert_same(run("rvm", adata, design=f"~ {term}", reduced="~ 1"), expected)


def test_contrasts_are_written_as_the_coefficients_are_listed():
    adata = study()
    adata.obs["group"] = np.repeat(["wild type", "mut-1"], 12)
    named = "group[T.wild type]:C(x)[T.2.0] - group[T.wild type]"
    found = run("rvm", adata, design="~ group * C(x)", contrast=named)
    assert_same(
        found, run("rvm", adata, design="~ group * C(x)", contrast=[0, -1, 0, 0, 0, 1, 0, 0])
    )
    assert set(found["group"]) == {named}
    with pytest.warns(UserWarning, match=r"- Intercept \+ group.*'~ 0 \+'"):
        run("rvm", adata, contrast=[-1, 1])


def test_a_measurement_as_groupby_of_a_formula_is_pointed_out():
    adata = study()
    adata.obs["age"] = np.arange(24) // 2
    with pytest.warns(UserWarning, match="its 12 values are categories"):
        run("rvm", adata, "age", design="~ batch + age")


def test_without_replicates_only_areas_are_computed():
    adata = study(replicates=1)
    for tool in (db.tl.rvm_test, db.tl.bayes_factors):
        for options in (
            {"design": "~ group * C(x)"},
            {"sample_key": "subject"},
            {"mask_obs": adata.obs["x"] == 0},
        ):
            with pytest.raises(ValueError, match="Replicates are needed"):
                tool(adata, "group", **options)
    for options in ({}, {"sample_key": "subject"}):
        with pytest.warns(UserWarning, match="Without replicates") as caught:
            run("area", adata, **options)
        table = db.get.results(adata, "area")
        assert len(caught) == 1
        assert table["total"].is_monotonic_decreasing
        assert table["pvalue"].isna().all()
        assert db.get.intervals(adata).empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "~ group +"}, "not a valid formula"),
        ({"design": "y ~ group"}, "left-hand side"),
        ({"design": "~ group + (1 | subject)"}, "pass the subject as sample_key"),
        ({"design": "~ group + I(x^2)"}, r"write \*\*"),
        ({"design": "~ group * factor(x)"}, r"use C\(column\)"),
        ({"design": "~ group * as.factor(x)"}, r"use C\(column\)"),
        ({"design": "~ ."}, "name the columns"),
        ({"contrast": 2}, "coefficients are"),
        ({"design": "~ group + bach"}, "Did you mean 'batch'"),
        ({"design": "~ batch"}, "nothing to test"),
        ({"design": "~ group", "reduced": "~ batch"}, "not nested"),
        ({"design": "~ group + batch", "reduced": "~ batch + group"}, "same model"),
        ({"design": "~ group", "reduced": "~ 1", "contrast": "group[T.b]"}, "only one"),
        ({"design": "~ group + log(x)"}, "infinite"),
        ({"contrast": "b - a"}, r"coefficients are 'Intercept', 'group\[T.b\]'"),
        ({"contrast": [1, 2, 3]}, "coefficients are"),
        ({"design": "~ group * C(x)", "min_effect": 1}, "several degrees of freedom"),
        ({"design": "~ group * C(x)", "reference": "rest"}, "tests something else"),
        ({"prior": (3, 3), "trend": True}, "it is given"),
        ({"weights": "group"}, "must hold numbers"),
    ],
)
def test_impossible_designs_say_why(options, message):
    with pytest.raises(ValueError, match=message):
        run("rvm", study(), **options)


@pytest.mark.parametrize(
    ("key", "n_genes", "options", "message"),
    [
        *[
            (key, 20_000, {"groupby": "barcode"}, "have one observation, as barcodes")
            for key in TOOLS
        ],
        *[
            (key, 60_000, {"groupby": "of5000", "reference": "rest"}, "comparisons times genes")
            for key in TOOLS
        ],
        *[(key, 100, {"split_by": "barcode"}, "levels of split_by") for key in TOOLS],
        ("rvm", 100, {"groupby": "of60000"}, "groups, and the limit is 50,000"),
        ("rvm", 100, {"design": "~ group * C(barcode)"}, "design columns"),
        ("rvm", 20_000, {"sample_key": "barcode"}, "sums, for 120,000 samples"),
        ("area", 100, {"n_bins": 5000}, "segments, and the limit is 200"),
    ],
)
def test_input_past_a_limit_is_refused_before_anything_large(rng, key, n_genes, options, message):
    cell = np.arange(120_000)
    obs = {
        "barcode": cell,
        "of5000": pd.Categorical(cell % 5000),
        "of60000": cell // 2,
        "x": rng.random(120_000),
    }
    adata = make(sparse.eye_array(120_000, n_genes, format="csr") / 2, group=cell >= 60_000, **obs)
    with memory_below(2e8), pytest.raises(ValueError, match=message):
        run(key, adata, **options)


def test_thousands_of_covariate_levels_give_the_paired_t_test(rng):
    values = rng.normal(size=(2, 3000, 5)) + rng.normal(0, 3, (3000, 5))
    group, pair = np.indices((2, 3000)).reshape(2, -1)
    adata = make(values.reshape(6000, 5), group=group, pair=pd.Categorical(pair))
    found = run("rvm", adata, covariates="pair", prior=(0, np.inf))
    np.testing.assert_allclose(found["pvalue"], stats.ttest_rel(*values).pvalue, 1e-6)
