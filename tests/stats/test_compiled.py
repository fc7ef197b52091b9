"""Large analyses run the same formulas as small ones, but compiled."""

import inspect

import numpy as np
import pytest
from helpers import assert_same, run, study, untested_genes_expected
from scipy import sparse
from simulate import donor_cells

from deciban._numerics import elementwise, genewise, operator
from deciban._numerics.elementwise import compiling, exponentials
from deciban._numerics.operator import Operator
from deciban._pipeline import reading

ODD = [0.0, -1, 1, np.inf, -np.inf, np.nan, 1e-310, -745, 709.7, 710, 1e308]


def in_one_loop(formula, *arguments):
    from deciban._numerics.compiled.formulas import evaluate

    return np.array(evaluate(formula, arguments))


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_the_elementary_functions_equal_numpys(rng, name):
    from numba import njit

    from deciban._numerics.compiled import elementary

    function = getattr(elementary, name)
    sizes = np.exp(rng.uniform(-700, 700, 3000))
    x = np.r_[rng.uniform(-750, 750, 3000), rng.normal(size=3000), sizes, -sizes, 1 + sizes, ODD]
    x = x[~((x < -700) | ((x > 709) & (x < 710)))] if name == "expm1" else x
    found = njit(lambda x: np.array([function(value) for value in x]))(x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, getattr(np, name)(x), rtol=3e-13, atol=1e-320)


@pytest.mark.parametrize(
    "formula",
    [each for each in elementwise.FORMULAS if "bool" not in str(inspect.signature(each))],
    ids=lambda formula: formula.__name__,
)
def test_each_formula_gives_numpys_numbers_however_its_arguments_broadcast(rng, formula):
    count = len(inspect.signature(formula).parameters)
    whole = rng.lognormal(size=(count, 7, 90))
    whole[rng.random(whole.shape) < 0.02] = 0
    whole[rng.random(whole.shape) < 0.02] = np.nan
    forms = [np.s_[:, 3:40], np.s_[:, :1], np.s_[0, :37], np.s_[0, 0], np.s_[::-1, :74:2]]
    for shift in range(len(forms)):
        arguments = [array[forms[(k + shift) % len(forms)]] for k, array in enumerate(whole)]
        found = in_one_loop(formula, *arguments)
        with np.errstate(all="ignore"):
            expected = formula(*np.broadcast_arrays(*arguments))
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-11)


def test_empty_arrays_pass_through():
    with compiling(True):
        assert exponentials(np.empty((0, 5))).shape == (0, 5)
        assert exponentials(np.empty((5, 0))).shape == (5, 0)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dense_from", [0, 1], ids=["BLAS", "sparse product"])
@pytest.mark.parametrize("kind", ["sparse", "dense", "run", "shuffle"])
def test_an_operator_multiplies_as_its_matrix_does(rng, kind, dense_from, compiled, monkeypatch):
    for name in ("_DENSE", "_DENSE_IF_COMPILING"):
        monkeypatch.setattr(operator, name, dense_from)
    matrix = {
        "sparse": rng.normal(size=(60, 40)) * (rng.random((60, 40)) < 0.05),
        "dense": rng.normal(size=(6, 40)),
        "run": np.eye(40)[5:9],
        "shuffle": np.eye(40)[[5, 7, 6, 8]],
    }[kind]
    rows = rng.normal(size=(40, 50))[:, :21]
    with compiling(compiled):
        product = Operator(sparse.csr_array(matrix))
        np.testing.assert_allclose(product @ rows, matrix @ rows)
        for shape in [(1,), (21,), (len(matrix), 1), (len(matrix), 21)]:
            added = rng.normal(size=shape)
            np.testing.assert_allclose(product.affine(rows, added), matrix @ rows + added)


def test_an_operator_outlasts_the_sorting_of_its_matrix(rng):
    columns = np.argsort(rng.random((30, 40)))[:, :3].ravel()
    matrix = sparse.csr_array((rng.normal(size=90), columns, np.arange(0, 91, 3)), (30, 40))
    product, rows = Operator(matrix), rng.normal(size=(40, 5))
    with compiling(True):
        before = product @ rows
        matrix.sort_indices()
        np.testing.assert_allclose([before, product @ rows], [matrix @ rows] * 2)


def samples(kind):
    adata = study(n_groups=3, n_genes=150)
    if kind == "counts":
        adata.X = np.random.default_rng(0).poisson(2 ** adata.X.clip(0, 12)).astype(float)
    adata.X[:, [0, 70]], adata.X[:12, 20], adata.X[3, 30] = 0, np.nan, np.nan
    return adata


def cells(_):
    rng = np.random.default_rng(0)
    adata = donor_cells(rng, (60,) * 8, n_genes=150)
    adata.obs["x"], adata.obs["age"] = rng.random((2, adata.n_obs))
    adata.obs["group"], adata.obs["batch"] = rng.choice(list("abc"), (2, adata.n_obs))
    adata.obs["subject"] = rng.choice(list("12345"), adata.n_obs)
    return adata


@untested_genes_expected
@pytest.mark.filterwarnings("ignore:Curves are compared on the range")
@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("rvm", {"covariates": "batch"}),
        ("rvm", {"reference": "a", "covariates": "batch", "min_effect": 0.2}),
        ("bayes", {"reference": "rest"}),
        ("area", {"reference": "rest"}),
        ("rvm", {"x": "x", "covariates": ["age", "batch"]}),
        ("area", {"reference": "a", "sample_key": "subject"}),
    ],
)
@pytest.mark.parametrize(("make", "kind"), [(samples, "logged"), (samples, "counts"), (cells, "")])
def test_a_compiled_analysis_in_slabs_equals_numpys(make, kind, key, options, monkeypatch):
    expected = run(key, make(kind), **options)
    monkeypatch.setattr(elementwise, "COMPILE_ABOVE", 0)
    monkeypatch.setattr(reading, "_LARGE", 0)
    monkeypatch.setattr(genewise, "SLAB", 256)
    assert_same(run(key, make(kind), **options), expected, rtol=1e-7)
