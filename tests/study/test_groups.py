import numpy as np
import pandas as pd
import pytest
from helpers import TOOLS, assert_same, each_tool, run, study

import deciban as db


@each_tool
@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (2, 10, int),
        (2, 10, "Int64"),
        (False, True, bool),
        (False, True, "boolean"),
        (0.5, 1.5, float),
        ("a", "b", object),
        ("a", "b", "string"),
        (b"a", b"b", object),
        (1, "x", object),
    ],
)
def test_labels_of_any_dtype(key, first, second, dtype):
    adata, expected = study(), study()
    adata.obs["group"] = pd.array([first] * 12 + [second] * 12, dtype=dtype)
    expected.obs["group"] = expected.obs["group"].astype("category")
    before = adata.obs.copy()
    assert_same(run(key, adata), run(key, expected))
    pd.testing.assert_frame_equal(adata.obs, before)


@each_tool
@pytest.mark.parametrize(
    ("held", "named"), [([0, 1], "1"), (["0", "1"], 1), ([0.0, 1.0], "1"), ([False, True], "True")]
)
def test_references_match_by_value_or_text(key, held, named):
    adata = study()
    adata.obs["group"] = np.repeat(held, 12)
    assert_same(run(key, adata, reference=named), run(key, study(), reference="b"))


@each_tool
def test_category_order_sets_the_sign_and_empty_categories_are_ignored(key):
    adata = study()
    adata.obs["group"] = pd.Categorical(adata.obs["group"], ["unused", "b", "z", "a"])
    assert_same(run(key, adata), run(key, study(), reference="b"))


@each_tool
@pytest.mark.parametrize(
    ("options", "nearest"),
    [
        ({"groupby": "Group"}, "group"),
        ({"reference": "treted"}, "treated"),
        ({"groups": ["control", "treted"]}, "treated"),
        ({"layer": "loged"}, "logged"),
        ({"covariates": ["bacth"]}, "batch"),
        ({"sample_key": "subjects"}, "subject"),
        ({"split_by": "bath"}, "batch"),
        ({"mask_obs": "pairs"}, "pair"),
    ],
)
def test_misspelt_names_list_the_nearest(key, options, nearest):
    adata = study()
    adata.obs["group"], adata.layers["logged"] = np.repeat(["control", "treated"], 12), adata.X
    with pytest.raises(KeyError, match=f"Did you mean '{nearest}'"):
        run(key, adata, **options)
    assert adata.var.empty
    assert not adata.uns


@each_tool
@pytest.mark.parametrize("missing", [np.nan, None, "", " "])
def test_missing_labels_are_left_out_even_of_the_rest(key, missing, caplog):
    adata = study(n_groups=3)
    adata.obs["group"] = pd.array([missing, *adata.obs["group"][1:-1], missing], dtype=object)
    assert_same(run(key, adata, reference="rest"), run(key, adata[1:-1].copy(), reference="rest"))
    assert "2 observations without a label in 'group'" in caplog.text


@each_tool
def test_lookalike_labels_are_refused_unless_named_apart(key):
    adata = study()
    adata.obs["group"] = np.repeat(["WT", "wt "], 12)
    with pytest.raises(
        ValueError, match="'WT' and 'wt ' in 'group' differ only in case or outer spaces"
    ):
        run(key, adata)
    assert_same(run(key, adata, groups=["WT", "wt "]), run(key, study()))


@pytest.mark.parametrize("argument", ["sample_key", "split_by", "covariates"])
def test_lookalikes_are_refused_in_other_columns(argument):
    adata = study()
    adata.obs["batch"] = ["P", *adata.obs["batch"][1:]]
    with pytest.raises(ValueError, match="'P' and 'p' in 'batch'"):
        run("rvm", adata, **{argument: "batch"})


@each_tool
@pytest.mark.parametrize("reference", ["a", "rest"])
def test_one_small_group_of_many_gets_nan_and_one_warning(key, reference):
    with pytest.warns(UserWarning, match="'c' are too small") as caught:
        table = run(key, study(n_groups=3)[:25].copy(), reference=reference)
    numbers = table.set_index("group").filter(["decibans", "pvalue", "effect", "total"])
    assert len(caught) == 1
    assert numbers.loc["c"].isna().all(axis=None)
    assert numbers.loc["b"].notna().all(axis=None)


@each_tool
def test_too_few_groups_and_a_group_named_rest(key):
    for adata, options in ((study(n_groups=1), {}), (study(), {"groups": ["a"]})):
        with pytest.raises(ValueError, match="at least two groups"):
            run(key, adata, **options)
    adata = study()
    adata.obs["group"] = np.repeat(["rest", "work"], 12)
    with pytest.raises(ValueError, match="has a group named 'rest'"):
        run(key, adata, reference="rest")
    assert_same(run(key, adata), run(key, study()))


@each_tool
def test_column_names_are_never_evaluated(key):
    adata = study()
    names = {
        "group": "cell-type (1/0)",
        "batch": "__import__('os').abort() `x`",
        "age": "age in years",
    }
    adata.obs = adata.obs.rename(columns=names)
    found = run(key, adata, names["group"], covariates=[names["batch"], names["age"]])
    assert_same(found, run(key, study(), covariates=["batch", "age"]))


def test_formulas_take_awkward_names_and_labels():
    adata = study()
    adata.obs["cell type"] = pd.array(np.repeat(["1/0", "exit()"], 12), dtype="string")
    found = run("rvm", adata, "cell type", design="~ `cell type` * C(x)")
    assert_same(found, run("rvm", study(), design="~ group * C(x)"))


def test_masks_are_matched_by_name():
    adata = study()
    mask = (adata.obs["pair"] != "p0").astype("boolean")
    expected = run("rvm", adata, mask_obs=mask.to_numpy(bool))
    assert_same(run("rvm", adata, mask_obs=mask.where(mask).iloc[::-1]), expected)
    with pytest.raises(ValueError, match=r"var_names\.isin"):
        run("rvm", adata, mask_var=["g1", "g2"])


@each_tool
def test_arguments_of_the_wrong_kind(key):
    adata = study()
    with pytest.raises(TypeError, match="must be an AnnData"):
        TOOLS[key](adata.to_df(), "group")
    with pytest.raises(TypeError, match="groupby must be one name"):
        TOOLS[key](adata, adata.obs["group"])
    with pytest.raises(TypeError, match="layer='counts'"):
        TOOLS[key](adata, "group", counts="counts")
    with pytest.raises(KeyError, match=r"adata\.T"):
        TOOLS[key](adata.T, "group")
    with pytest.raises(ValueError, match="0 observations"):
        TOOLS[key](adata[:0], "group")
    with pytest.raises(ValueError, match="positive, finite"):
        db.tl.rvm_test(adata, "group", prior=(3, -1))
