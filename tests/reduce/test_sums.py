"""Every way of summing a matrix, against sums that are written out."""

from dataclasses import replace

import numpy as np
import pytest
import zarr
from scipy import sparse

from deciban._numerics import elementwise
from deciban._reduce import (
    Matrix,
    Plan,
    containers,
    matrix,
    packing,
    reduce,
    reduction,
    summing,
    tiles,
)
from deciban._study.scale import Scale

N_ROWS, N_COLUMNS, N_STRATA = 203, 150, 12  # which leave rows over from fours, and bits from words

# Each way is a container, and the constants that are set to force a route.
KERNELS = {(elementwise, "COMPILE_ABOVE"): 0}
WAYS = {
    "numpy": (np.array, {}),
    "numpy in tiles": (np.array, {(tiles, "DENSE_ROWS"): 50, (tiles, "NARROWEST"): 1}),
    "dense": (np.array, KERNELS | {(packing, "_MOSTLY_ZERO"): 0}),
    "dense in tiles": (
        np.array, KERNELS | {(packing, "_MOSTLY_ZERO"): 0, (tiles, "DENSE_ROWS"): 50}
    ),
    "dense, copied": (np.asfortranarray, KERNELS | {(packing, "_MOSTLY_ZERO"): 0}),
    "dense, skipping zeros": (np.array, KERNELS | {(packing, "_MOSTLY_ZERO"): 1}),
    "dense, packed": (np.asfortranarray, KERNELS | {(packing, "_MOSTLY_ZERO"): 1}),
    "csr, sweeping slots": (sparse.csr_array, {(summing, "_LIGHT"): 0}),
    "csr, finding slots": (sparse.csr_array, {(summing, "_LIGHT"): np.inf}),
    "csr in tiles": (sparse.csr_array, {(tiles, "SPARSE_TILE"): 200}),
    "csc with copies": (sparse.csc_array, {(summing, "_FEW_STRATA"): N_STRATA}),
    "csc without copies": (sparse.csc_array, {(summing, "_FEW_STRATA"): 0}),
    "csc in tiles": (sparse.csc_array, {(tiles, "TILE_SUMS"): 100}),
}  # fmt: skip


def counts_and_plan(rng, order, log, masked):
    counts = rng.poisson(rng.lognormal(-1.5, 1, N_COLUMNS), (N_ROWS, N_COLUMNS)).astype(float)
    counts[:, 0] += 1
    stratum = rng.permutation(N_ROWS) % (N_STRATA + masked) - masked
    genes = np.flatnonzero(np.arange(N_COLUMNS) % 7 != 3) if masked else np.arange(N_COLUMNS)
    return counts, Plan(
        stratum,
        np.arange(N_STRATA) // 5,
        genes,
        order,
        Scale(abundances=order < 4, log=log),
        weights=rng.uniform(0.5, 2, N_ROWS),
        features=rng.normal(size=(N_ROWS, 3)) if masked else None,
        units=rng.uniform(0.5, 2, N_ROWS),
        sizes=rng.uniform(0.5, 2, N_ROWS),
    )


def written_out(counts, plan):
    """The powers and the sums by group that `Plan` describes."""
    x = counts[:, plan.genes] / plan.units[:, None]
    weight, size = plan.weights[:, None], plan.sizes[:, None]
    if plan.order == 3:
        x, size = x * weight, size * weight
        terms, normalised = [x, x**2, x * size], x / size
    else:
        terms, normalised = [weight * x ** (k + 1) for k in range(plan.order)], 0 * x
    terms += [x * plan.features[:, [k]] for k in range(plan.n_features)]
    in_stratum = plan.stratum == np.arange(N_STRATA)[:, None]
    in_group = (plan.group == np.unique(plan.group)[:, None]) @ in_stratum * 1.0
    return in_stratum @ np.array(terms), in_group @ np.array([normalised, x > 0])


@pytest.mark.parametrize("masked", [False, True], ids=["whole", "masked, with features"])
@pytest.mark.parametrize(("order", "log"), [(1, 0.0), (3, np.log(2)), (4, 0.0)])
@pytest.mark.parametrize("way", WAYS)
def test_each_way_gives_the_sums_that_the_plan_describes(rng, way, order, log, masked, monkeypatch):
    counts, plan = counts_and_plan(rng, order, log, masked)
    container, constants = WAYS[way]
    for (module, name), value in constants.items():
        monkeypatch.setattr(module, name, value)
    sums, _ = Matrix(container(np.log1p(counts) / log if log else counts)).scan(plan)
    powers, by_group = written_out(counts, plan)
    np.testing.assert_allclose(sums.powers, powers, rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(sums.by_group, by_group, rtol=1e-11)
    assert not sums.negative


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_array])
def test_a_line_may_have_far_more_entries_than_places(container):
    count = 300_000
    block = container((np.ones(count), np.arange(count) % 3, [0, count, count, count]), (3, 3))
    plan = Plan(np.arange(3), np.arange(3), np.arange(3), 1)
    np.testing.assert_array_equal(reduce(Matrix(block), plan).powers[0], block.toarray())


@pytest.mark.parametrize("compile_above", [np.inf, 0], ids=["SciPy", "kernel"])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("rows", [[40, 3, 17, 3], range(N_ROWS)[:2:-1]], ids=["few", "most"])
@pytest.mark.parametrize("step", [1, 7], ids=["all columns", "some columns"])
def test_values_of_a_sparse_block_are_the_same_however_they_are_cut(
    rng, compile_above, container, rows, step, monkeypatch
):
    values, rows = counts_and_plan(rng, 1, 0, False)[0], np.array(rows)
    monkeypatch.setattr(elementwise, "COMPILE_ABOVE", compile_above)
    found = containers.dense_values(container(values), rows, np.arange(0, N_COLUMNS, step))
    np.testing.assert_array_equal(found, values[rows, ::step])


@pytest.mark.parametrize("wider", [0.1, 100], ids=["blocks of genes", "whole rows"])
def test_a_chunked_file_gives_the_same_sums_however_it_is_cut(rng, wider, monkeypatch):
    counts, plan = counts_and_plan(rng, 3, 0.0, True)
    stored = zarr.create_array({}, shape=counts.shape, chunks=(50, 20), dtype="f8")
    stored[:] = counts
    monkeypatch.setattr(matrix, "FILE_BLOCK", 2000)
    monkeypatch.setattr(matrix, "_WIDER", wider)
    assert (Matrix(stored).windows[0][1].stop == N_COLUMNS) == (wider > 1)
    sums, _ = Matrix(stored).scan(plan)
    np.testing.assert_allclose(sums.powers, written_out(counts, plan)[0], atol=1e-11)


@pytest.mark.parametrize("resolved", [0, 1], ids=["one pass", "two passes"])
def test_central_moments_are_the_same_with_a_second_look(rng, resolved, monkeypatch):
    values = rng.normal(3, 1, (N_ROWS, N_COLUMNS))
    plan = replace(counts_and_plan(rng, 4, 0.0, False)[1], units=None, weights=None, sizes=None)
    monkeypatch.setattr(reduction, "_RESOLVED", resolved)
    found = reduce(Matrix(values), plan)
    for stratum in range(N_STRATA):
        rows = values[plan.stratum == stratum]
        moments = [((rows - rows.mean(axis=0)) ** k).sum(axis=0) for k in (2, 3, 4)]
        np.testing.assert_allclose(found.powers[0, stratum] + found.offset, rows.mean(axis=0))
        np.testing.assert_allclose(found.powers[1:, stratum], moments, atol=1e-10)
