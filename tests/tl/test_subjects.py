"""With `sample_key`, any hypothesis holds its level and uses every subject."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TOOLS, each_tool, untested_genes_expected
from scipy import stats
from simulate import followed, labels, make, noise, real

import deciban as db

REFERENCE = Path(__file__).parents[1] / "reference"
KINDS = ["independent", "offsets", "walk"]
HYPOTHESES = {
    "whole course": {"design": "~ group * C(x)", "reduced": "~ C(x)"},
    "interaction": {"design": "~ group * C(x)", "reduced": "~ group + C(x)"},
    "slopes": {"design": "~ group * x", "reduced": "~ group + x"},
    "between": {"design": "~ group + C(x)"},
    "within, without groups": {"groupby": None, "design": "~ x"},
    "curves": {"x": "x"},
}


def rvm(adata, groupby="group", **options):
    db.tl.rvm_test(adata, groupby, sample_key="subject", **options)
    return adata.var.filter(like="rvm_").rename(columns=lambda name: name[4:])


def rejected(pvalues):
    assert pvalues.notna().mean() > 0.95
    return (pvalues.dropna() < 0.05).mean()


def trial(rng, kind, n_genes=1500):
    return followed(rng, n_genes, kind, (6, 7), range(5))


@pytest.mark.parametrize("hypothesis", HYPOTHESES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_level_holds_whatever_the_correlation(rng, kind, hypothesis):
    assert 0.025 < rejected(rvm(trial(rng, kind), **HYPOTHESES[hypothesis])["pvalue"]) < 0.08


@untested_genes_expected
@pytest.mark.parametrize("hypothesis", ["whole course", "slopes"])
@pytest.mark.parametrize("kind", ["offsets", "walk"])
@pytest.mark.parametrize("form", ["dropouts", "holes", "weights", "counts"])
def test_the_level_holds_in_untidy_trials(rng, form, kind, hypothesis):
    adata, options = trial(rng, kind), HYPOTHESES[hypothesis]
    if form == "dropouts":
        adata = adata[adata.obs["x"] <= np.repeat(np.resize([4, 4, 2, 4, 1], 13), 5)].copy()
    elif form == "holes":
        adata.X[rng.random(adata.shape) < 0.1] = np.nan
    elif form == "weights":
        adata.obs["weight"], options = rng.uniform(0.5, 2, 65), options | {"weights": "weight"}
    else:
        adata.X = rng.poisson(np.exp(rng.normal(4, 1.3, adata.n_vars) + 0.4 * adata.X))
    assert 0.02 < rejected(rvm(adata, **options)["pvalue"]) < 0.085


@pytest.mark.parametrize("key", ["area", "rvm"])
def test_each_gene_has_its_own_correlation(rng, key):
    parts = [followed(rng, 4000, kind, (5, 5), range(8)) for kind in KINDS]
    adata = make(np.hstack([part.X for part in parts]), **parts[0].obs.to_dict("list"))
    TOOLS[key](adata, "group", x="x", sample_key="subject")
    rates = (adata.var[f"{key}_pvalue"].to_numpy() < 0.05).reshape(3, -1).mean(axis=1)
    assert ((rates > 0.02) & (rates < 0.08)).all(), rates


@pytest.mark.parametrize("options", [{"covariates": "x"}, {"x": "x"}], ids=str)
def test_replicate_numbers_may_be_reused_in_both_arms(rng, options):
    adata = trial(rng, "offsets")
    adata.obs["subject"] = adata.obs["subject"].str[1:]
    assert rejected(rvm(adata, **options)["pvalue"]) < 0.08


def test_dropouts_do_not_move_a_contrast_at_the_first_visit(rng):
    adata = trial(rng, "offsets", 200)
    adata = adata[(adata.obs["x"] == 0) | ~adata.obs["subject"].isin(["a0", "a1", "b3"])].copy()
    first = adata[adata.obs["x"] == 0].X
    found = rvm(adata, design="~ group * C(x)", contrast="group[T.b]")
    np.testing.assert_allclose(found["effect"], first[6:].mean(0) - first[:6].mean(0), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "contrast", "changed"),
    [("between", "group[T.b]", slice(40)), ("within", "group[T.b]:visit", slice(40, 80))],
)
def test_random_intercepts_agree_with_lmertest(name, contrast, changed):
    data = pd.read_csv(REFERENCE / "random_intercepts_data.csv")
    expected = pd.read_csv(REFERENCE / "random_intercepts_lmertest.csv", index_col=0)
    adata = make(data[expected.index].to_numpy(), **data.iloc[:, :3].to_dict("list"))
    found = rvm(adata, design="~ group * visit", contrast=contrast)
    errors = abs(found["effect"] - expected[f"{name}_effect"]) / expected[f"{name}_se"]
    assert errors.median() < 0.03
    assert errors.max() < 0.5
    theirs = stats.false_discovery_control(expected[f"{name}_pvalue"]) < 0.05
    assert (found["padj"][changed] < 0.05).sum() >= theirs[changed].sum() > 5
    assert (found["pvalue"][80:] < 0.05).mean() < 0.1


def pairs(rng, n, n_genes):
    subject = np.tile(np.arange(n), 2)
    values = noise(rng, 2 * n, n_genes) + 2 * noise(rng, n, n_genes)[subject]
    return make(values, group=labels(n, n), subject=subject)


def test_plain_pairs_find_as_much_as_blocks(rng):
    adata = pairs(rng, 5, 2000)
    adata.X[5:, :300] += 1
    found = (rvm(adata)["padj"][:300] < 0.05).sum()
    db.tl.rvm_test(adata, "group", design="~ group + C(subject)", equal_var=True)
    assert found >= 0.97 * (adata.var["rvm_padj"][:300] < 0.05).sum() > 50


@pytest.mark.parametrize("key", ["rvm", "bayes"])
def test_unpaired_donors_count_beside_a_few_pairs(rng, key):
    subject = np.r_[0:12, 0:2, 12:22]
    values = noise(rng, 24, 1000) + noise(rng, 22, 1000)[subject]
    values[12:, :100] += 1.2
    adata = make(values, group=labels(12, 12), subject=subject)
    TOOLS[key](adata, "group", sample_key="subject")
    calls = adata.var["rvm_padj"] < 0.05 if key == "rvm" else adata.var["bayes_decibans"] > 10
    assert calls[:100].mean() > 0.7
    assert calls[100:].mean() < 0.02


def test_thousands_of_pairs_give_the_paired_t_test(rng):
    adata = pairs(rng, 3000, 100)
    expected = stats.ttest_rel(adata.X[3000:], adata.X[:3000])
    found = rvm(adata)
    np.testing.assert_allclose(found["effect"], adata.X[3000:].mean(0) - adata.X[:3000].mean(0))
    np.testing.assert_allclose(found["pvalue"], expected.pvalue, atol=0.01)


@pytest.mark.parametrize("hypothesis", ["whole course", "between", "slopes", "curves"])
@pytest.mark.parametrize("tool", [db.tl.rvm_test, db.tl.bayes_factors])
def test_too_few_subjects_is_an_error_that_says_how_many_are_needed(rng, tool, hypothesis):
    adata = followed(rng, 100, "offsets", (1, 1))
    with pytest.raises(ValueError, match=r"at least (3|three) subjects"):
        tool(adata, "group", sample_key="subject", **HYPOTHESES[hypothesis])


@each_tool
def test_the_names_of_subjects_do_not_matter(rng, key):
    adata = trial(rng, "walk", 100)
    expected = TOOLS[key](adata, "group", x="x", sample_key="subject", copy=True).var
    adata.obs["subject"] = np.repeat(rng.permutation(13), 5)
    TOOLS[key](adata, "group", x="x", sample_key="subject")
    np.testing.assert_allclose(adata.var, expected, 1e-4, 1e-6)


@pytest.mark.parametrize("reduced", ["~ C(hour)", "~ group + C(hour)"])
def test_real_subjects_shuffled_hold_the_level(rng, reduced):
    adata, rates = real("endotoxin"), []
    subject = adata.obs["subject"].astype("category").cat.codes.to_numpy()
    treated = adata.obs["treatment"].groupby(subject).first().astype("category").cat.codes
    for _ in range(12):
        arms = np.zeros(8, dtype=bool)
        for own in (0, 1):  # half of each real arm, so that the treatment is noise
            arms[rng.permutation(np.flatnonzero(treated == own))[:2]] = True
        adata.obs["group"] = arms[subject]
        rates.append(rejected(rvm(adata, design="~ group * C(hour)", reduced=reduced)["pvalue"]))
    assert np.mean(rates) < 0.08


@pytest.mark.parametrize("reduced", ["~ C(hour)", "~ group + C(hour)"])
def test_real_subjects_shuffled_are_not_tested_too_timidly(rng, reduced):
    adata, rates = real("flu_challenge_small"), []
    for _ in range(20):
        adata.obs["group"] = (rng.permutation(17) % 2)[adata.obs["subject"].cat.codes]
        rates.append(rejected(rvm(adata, design="~ group * C(hour)", reduced=reduced)["pvalue"]))
    assert 0.025 < np.mean(rates) < 0.08


def test_a_real_cohort_keeps_the_patients_who_were_seen_once():
    adata = real("peac_synovium")
    db.tl.rvm_test(adata, "response", design="~ timepoint * response", sample_key="patient")
    assert adata.var["rvm_pvalue"].notna().all()
    known = adata.obs.dropna(subset="response")["patient"]
    assert db.get.samples(adata, "rvm").obs["patient"].nunique() == known.nunique()
