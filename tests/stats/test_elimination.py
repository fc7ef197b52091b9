"""The sparse normal equations, against dense linear algebra for each gene."""

import numpy as np
import pytest
from scipy import sparse

from deciban._numerics import elimination, products
from deciban._numerics.elimination import Elimination, Factored, TooDenseError

N_ROWS, N_GENES = 60, 5
ROWS = np.arange(N_ROWS)


def indicators(codes):
    return np.eye(codes.max() + 1)[codes]


def hats(rng):
    x, knots = np.linspace(0, 7, N_ROWS), np.arange(8)
    return np.c_[np.maximum(1 - abs(x[:, None] - knots), 0), rng.normal(size=N_ROWS)]


FULL_RANK = {
    "one column": lambda rng: np.ones((N_ROWS, 1)),
    "groups": lambda rng: indicators(ROWS % 6),
    "dense": lambda rng: rng.normal(size=(N_ROWS, 9)),
    "subjects and visits": lambda rng: np.c_[indicators(ROWS // 4), indicators(ROWS % 4)[:, 1:]],
    "knots and a slope": hats,
    "scattered": lambda rng: (
        np.eye(N_ROWS, 20) + rng.normal(size=(N_ROWS, 20)) * (rng.random((N_ROWS, 20)) < 0.12)
    ),
}
DEFICIENT = {
    "two full factors": lambda rng: np.c_[indicators(ROWS // 4), indicators(ROWS % 4)],
    "nested factors": lambda rng: np.c_[indicators(ROWS // 30), indicators(ROWS // 5)],
    "an empty column": lambda rng: np.c_[np.zeros(N_ROWS), hats(rng)],
    "a multiple": lambda rng: rng.normal(size=(N_ROWS, 3))[:, [0, 1, 2, 1]] * [1, 1, 1, 1e3],
}


@pytest.fixture(params=["numpy", "row by row", "compiled"], autouse=True)
def _path(request, monkeypatch):
    for module in (elimination, products):
        monkeypatch.setattr(module, "_COMPILE_ABOVE", -1 if request.param == "compiled" else np.inf)
    monkeypatch.setattr(products, "_LONG_ROW", 0 if request.param == "row by row" else np.inf)


def factored(matrix, weights):
    return Factored.of(Elimination(matrix), weights)


def grams(matrix, weights):
    return np.einsum("ri,rg,rj->gij", matrix, weights, matrix)


@pytest.mark.parametrize("name", FULL_RANK)
@pytest.mark.parametrize("n_weights", [1, N_GENES], ids=["shared weights", "own weights"])
@pytest.mark.parametrize("sides", [(), (3,)], ids=["one side", "three sides"])
def test_solutions_equal_numpys(rng, name, n_weights, sides):
    matrix, weights = FULL_RANK[name](rng), rng.lognormal(0, 1, (N_ROWS, n_weights))
    right = rng.normal(size=(matrix.shape[1], *sides, N_GENES))
    before = right.copy()
    inverses = np.linalg.inv(grams(matrix, weights * np.ones(N_GENES)))
    expected = np.einsum("gij,j...g->i...g", inverses, right)
    np.testing.assert_allclose(factored(matrix, weights).solve(right), expected, 1e-8, 1e-11)
    np.testing.assert_array_equal(right, before)


@pytest.mark.parametrize("name", FULL_RANK)
def test_the_inverse_equals_numpys(rng, name):
    matrix, weights = FULL_RANK[name](rng), rng.lognormal(0, 1, (N_ROWS, N_GENES))
    found, expected = factored(matrix, weights), np.linalg.inv(grams(matrix, weights))
    a, b = np.nonzero(abs(matrix).T @ abs(matrix))
    np.testing.assert_allclose(
        found.inverse[found.plan._entry(a, b)], expected[:, a, b].T, 1e-8, 1e-12
    )
    whole = found.solve(np.eye(matrix.shape[1])[..., None])
    np.testing.assert_allclose(whole.T, expected, 1e-8, 1e-12)


@pytest.mark.parametrize("name", FULL_RANK | DEFICIENT)
@pytest.mark.parametrize("missing", [0, 0.5])
def test_rank_leverage_and_fit_equal_the_pseudoinverses(rng, name, missing):
    matrix = (FULL_RANK | DEFICIENT)[name](rng)
    weights = rng.lognormal(0, 1, (N_ROWS, N_GENES)) * (rng.random((N_ROWS, N_GENES)) >= missing)
    values, found = rng.normal(size=weights.shape), factored(matrix, weights)
    fitted = matrix @ found.solve(matrix.T @ (weights * values))
    for gene, root in enumerate(np.sqrt(weights).T):
        rows = matrix * root[:, None]
        hat = rows @ np.linalg.pinv(rows, 1e-10)
        assert found.rank[gene] == np.linalg.matrix_rank(rows)
        np.testing.assert_allclose(found.leverage(weights)[:, gene], np.diag(hat), atol=1e-7)
        np.testing.assert_allclose(
            root * fitted[:, gene], hat @ (root * values[:, gene]), atol=1e-7
        )


def test_the_units_of_columns_do_not_change_the_rank(rng):
    matrix = rng.normal(size=(N_ROWS, 4)) * [1e-9, 1, 1e9, 1e3]
    assert (factored(matrix, np.ones((N_ROWS, 2))).rank == 4).all()


def test_the_work_is_linear_in_the_subjects():
    def plan(n_subjects):
        subjects = sparse.kron(sparse.eye(n_subjects), np.ones((4, 1)))
        return Elimination(sparse.hstack([np.tile(np.eye(4)[:, 1:], (n_subjects, 1)), subjects]))

    few, many = plan(50), plan(500)
    assert many.n_entries <= 10 * few.n_entries
    assert len(many.steps) == len(few.steps)


def test_a_design_that_is_too_dense_is_refused():
    with pytest.raises(TooDenseError):
        Elimination(np.ones((2, 600)))
