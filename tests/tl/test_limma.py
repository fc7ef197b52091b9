"""Given limma's own prior, every number is limma's."""

import numpy as np
import pandas as pd
import pylimma
import pytest
from helpers import study, untested_genes_expected
from numpy.testing import assert_allclose
from simulate import real

import deciban as db


def dummies(*columns):
    """An intercept, then treatment-coded columns."""
    coded = [pd.get_dummies(c, drop_first=True) if c.dtype.kind != "f" else c for c in columns]
    return np.column_stack([np.ones(len(columns[0])), *coded]).astype(float)


def prior_of(fit):
    a = float(np.max(fit["df_prior"])) / 2
    return a, 1 / (a * float(np.max(fit["s2_prior"])))


def fitted(adata, design, contrasts=None, **options):
    fit = pylimma.lm_fit(adata.X.T.astype(float), design, **options)
    return pylimma.e_bayes(fit if contrasts is None else pylimma.contrasts_fit(fit, contrasts))


def assert_coefficient(var, fit, column, genes=slice(None)):
    table = pylimma.top_table(fit, coef=column, number=len(var), sort_by="none", confint=True)
    table.columns = [name.lower().replace(".", "_") for name in table.columns]
    for ours, theirs in {
        "statistic": fit["t"][:, column] ** 2,
        "pvalue": fit["p_value"][:, column],
        "effect": fit["coefficients"][:, column],
        "effect_low": table["ci_l"],
        "effect_high": table["ci_r"],
        "variance": fit["s2_post"],
    }.items():
        assert_allclose(
            var[f"rvm_{ours}"].to_numpy()[genes],
            np.asarray(theirs)[genes],
            1e-8,
            1e-13,
            err_msg=ours,
        )


def assert_f(var, fit):
    assert_allclose(var["rvm_statistic"], fit["F"], 1e-8)
    assert_allclose(var["rvm_pvalue"], fit["F_p_value"], 1e-8)
    assert "rvm_effect" not in var


@pytest.mark.parametrize(
    ("options", "terms"),
    [
        ({}, []),
        ({"covariates": "batch"}, ["batch"]),
        ({"covariates": ["age"]}, ["age"]),
        ({"covariates": ["batch", "age"]}, ["batch", "age"]),
        ({"design": "~ batch + age + group"}, ["batch", "age"]),
        ({"design": "~ 0 + group + batch", "contrast": "group[b] - group[a]"}, ["batch"]),
        ({"design": "~ group + age", "reduced": "~ age", "covariates": "batch"}, ["batch", "age"]),
    ],
)
def test_two_groups(options, terms):
    adata = study()
    fit = fitted(adata, dummies(*(adata.obs[name] for name in ["group", *terms])))
    db.tl.rvm_test(adata, "group", prior=prior_of(fit), **options)
    assert_coefficient(adata.var, fit, 1)


def test_real_two_groups():
    adata = real("golden_spike")
    fit = fitted(adata, dummies(adata.obs["group"]))
    db.tl.rvm_test(adata, "group", prior=prior_of(fit))
    assert_coefficient(adata.var, fit, 1)


def test_numeric_term():
    adata = study()
    fit = fitted(adata, dummies(adata.obs["group"], adata.obs["age"]))
    db.tl.rvm_test(adata, "group", design="~ group + age", reduced="~ group", prior=prior_of(fit))
    assert_coefficient(adata.var, fit, 2)


@pytest.mark.parametrize("dropped", [[], [0, 13]])
def test_pairs_also_when_incomplete(dropped):
    adata = study()
    adata.obs["pair"] += adata.obs["x"].astype(str)
    adata = adata[~np.isin(np.arange(24), dropped)].copy()
    fit = fitted(adata, dummies(adata.obs["group"], adata.obs["pair"]))
    db.tl.rvm_test(adata, "group", sample_key="pair", prior=prior_of(fit))
    assert_coefficient(adata.var, fit, 1)


def test_interaction():
    adata = study()
    main = dummies(adata.obs["group"], adata.obs["x"].astype(int))
    fit = fitted(adata, np.c_[main, main[:, [1]] * main[:, 2:]], np.eye(8)[:, 5:])
    db.tl.rvm_test(
        adata, "group", design="~ group * C(x)", reduced="~ group + C(x)", prior=prior_of(fit)
    )
    assert_f(adata.var, fit)


def test_interaction_within_subjects():
    adata = real("endotoxin")
    hours = dummies(adata.obs["hour"])[:, 1:]
    treated = (adata.obs["treatment"] == "endotoxin").to_numpy()[:, None]
    design = np.c_[dummies(adata.obs["subject"]), hours, treated * hours]
    fit = fitted(adata, design, np.eye(18)[:, 13:])
    formulas = {"design": "~ treatment * C(hour)", "reduced": "~ treatment + C(hour)"}
    db.tl.rvm_test(adata, "treatment", sample_key="subject", prior=prior_of(fit), **formulas)
    assert_f(adata.var, fit)


@pytest.mark.parametrize(
    "options",
    [
        {"covariates": "batch"},
        {"design": "~ group + batch", "contrast": "group[T.b] = 0, group[T.c] - group[T.b] = 0"},
        {"design": "~ group + batch", "contrast": [[0, 1, 0, 0], [0, 0, 1, 0], [0, -1, 1, 0]]},
    ],
)
def test_two_degrees_of_freedom(options):
    adata = study(n_groups=3)
    fit = fitted(adata, dummies(adata.obs["group"], adata.obs["batch"]), np.eye(4)[:, 1:3])
    db.tl.rvm_test(adata, "group", prior=prior_of(fit), **options)
    assert_f(adata.var, fit)


@pytest.mark.parametrize("covariates", [[], ["age"]])
@pytest.mark.parametrize(
    ("reference", "contrast"), [("a", [-1, 0, 1]), ("rest", [-10 / 22, -12 / 22, 1])]
)
def test_each_group_keeps_its_own_mean(reference, contrast, covariates):
    adata = study(n_groups=3)[2:].copy()
    design = np.c_[pd.get_dummies(adata.obs["group"]), adata.obs[covariates]].astype(float)
    fit = fitted(adata, design, np.r_[contrast, [0] * len(covariates)][:, None])
    db.tl.rvm_test(adata, "group", reference=reference, covariates=covariates, prior=prior_of(fit))
    table = db.get.results(adata, "rvm", group="c").set_index("gene").loc[adata.var_names]
    assert_coefficient(table.add_prefix("rvm_"), fit, 0)


@pytest.mark.parametrize("kind", ["column", "layer"])
def test_weights(rng, kind):
    adata = study()
    weights = rng.uniform(0.2, 5, adata.shape if kind == "layer" else (adata.n_obs, 1))
    if kind == "layer":
        adata.layers["w"] = weights
    else:
        adata.obs["w"] = weights
    design = dummies(adata.obs["group"], adata.obs["age"])
    fit = fitted(adata, design, weights=np.broadcast_to(weights, adata.shape).T.copy())
    db.tl.rvm_test(adata, "group", covariates="age", weights="w", prior=prior_of(fit))
    assert_coefficient(adata.var, fit, 1)


def test_min_effect():
    adata = study()
    fit = pylimma.treat(fitted(adata, dummies(adata.obs["group"])), lfc=0.2)
    db.tl.rvm_test(adata, "group", min_effect=0.2, prior=prior_of(fit))
    assert_allclose(adata.var["rvm_pvalue"], fit["p_value"][:, 1], 1e-8)
    assert_allclose(adata.var["rvm_statistic"], fit["t"][:, 1] ** 2, 1e-8)


@untested_genes_expected
@pytest.mark.filterwarnings(
    "ignore::UserWarning:pylimma", "ignore:Partial NA", "ignore:Mean of empty slice"
)
@pytest.mark.parametrize("covariate", [None, "time", "hour"])
def test_missing_values(covariate):
    adata = real("potato_abiotic")
    adata.obs["time"], adata.obs["hour"] = (
        adata.obs["hour"].astype(str),
        adata.obs["hour"].astype(float),
    )
    design = dummies(*(adata.obs[name] for name in ["treatment", covariate] if name))
    fit = fitted(adata, design)
    db.tl.rvm_test(
        adata, "treatment", reference="Control", covariates=covariate, prior=prior_of(fit)
    )
    table = db.get.results(adata, "rvm", group="Cold").set_index("gene").loc[adata.var_names]
    # limma drops a column where a gene's design loses rank, and so changes the contrast.
    full = (
        np.array([np.linalg.matrix_rank(design * ~np.isnan(y)[:, None]) for y in adata.X.T])
        == design.shape[1]
    )
    assert full.sum() > 900
    assert_coefficient(table.add_prefix("rvm_"), fit, 1, full)
    assert (
        table["pvalue"][np.isnan(adata.X[adata.obs["treatment"] == "Control"]).all(axis=0)]
        .isna()
        .all()
    )
