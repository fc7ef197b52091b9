"""Changed data, damaged files and odd surroundings give an error or the right answer."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from helpers import TOOLS, each_tool, study
from scipy import sparse
from simulate import make
from threadpoolctl import threadpool_info, threadpool_limits

import deciban as db

OBSERVING = {
    "distributions": ({}, partial(db.pl.distributions, genes="g9", show=False)),
    "samples": ({}, partial(db.pl.samples, genes="g9", show=False)),
    "curves": ({"x": "x"}, partial(db.pl.curves, genes="g9", show=False)),
    "diagnostics": ({}, partial(db.pl.diagnostics, show=False)),
    "table": ({}, db.get.samples),
}


def analysed(form, options):
    adata, rng = study(), np.random.default_rng(0)
    if form != "additive":
        counts = rng.poisson(np.exp(adata.X + rng.normal(0, 1.5, 80) + rng.normal(0, 0.3, (24, 1))))
        adata.X = counts.astype(float)
    pooled = {"sample_key": "subject"} if form == "pooled" else {}
    db.tl.bayes_factors(adata, "group", **options, **pooled)
    return adata


def rescaled(adata):
    adata.X = adata.X * 2
    return adata


def logged(adata):
    adata.X = np.log1p(adata.X)
    return adata


def swapped(adata):
    adata.obs["group"] = adata.obs["group"].to_numpy()[::-1]
    return adata


def reordered(adata):
    """Within each group, so that neither the labels nor their means show it. The index is reset."""
    names, adata = adata.obs_names, adata[np.r_[11:-1:-1, 23:11:-1]].copy()
    adata.obs_names = names
    return adata


def drawn(axes):
    """The heights of all points and lines."""
    heights = [line.get_ydata() for ax in np.ravel(axes) for line in ax.lines]
    heights += [np.ravel(own.get_offsets()) for ax in np.ravel(axes) for own in ax.collections]
    return np.sort(np.concatenate(heights))


@pytest.mark.parametrize("change", [rescaled, logged, swapped, reordered])
@pytest.mark.parametrize("form", ["additive", "counts", "pooled"])
@pytest.mark.parametrize("reader", ["distributions", "samples", "table"])
def test_changed_data_are_never_shown_under_the_old_result(reader, form, change):
    """They are refused, unless what is shown is just what was analysed."""
    options, read = OBSERVING[reader]
    adata = analysed(form, options)
    shown = (lambda table: np.sort(table.X, axis=0)) if reader == "table" else drawn
    changed = change(adata.copy())
    try:
        found, refusal = read(changed, key="bayes"), None
    except ValueError as error:
        refusal = str(error)
    if refusal is None:
        np.testing.assert_allclose(shown(found), shown(read(adata, key="bayes")))
    else:
        assert "since 'bayes' was computed" in refusal


@pytest.mark.parametrize("change", [rescaled, logged, swapped, reordered])
@pytest.mark.parametrize("form", ["additive", "counts", "pooled"])
def test_curves_are_drawn_without_observations_that_have_changed(form, change):
    options, draw = OBSERVING["curves"]
    adata = analysed(form, options)
    bare = drawn(draw(adata, observations=False))
    assert len(drawn(draw(adata))) > len(bare)
    np.testing.assert_array_equal(drawn(draw(change(adata))), bare)


@pytest.mark.parametrize("change", [rescaled, swapped, reordered])
def test_diagnostics_leave_out_the_samples_that_have_changed(change):
    adata = analysed("counts", {})
    before = np.size(db.pl.diagnostics(adata, show=False))
    assert np.size(db.pl.diagnostics(change(adata), show=False)) == before - 2


@pytest.mark.parametrize("reader", OBSERVING)
def test_harmless_changes_are_accepted(reader):
    options, read = OBSERVING[reader]
    adata = analysed("counts", options)
    other = adata.copy()
    other.X = sparse.csr_matrix(other.X, dtype="f4")
    other.obs["note"] = "new"
    other.strings_to_categoricals()
    shown = (lambda table: table.X) if reader == "table" else drawn
    found, expected = (shown(read(own, key="bayes")) for own in (other, adata))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def python(code, *arguments, **environment):
    """What a fresh interpreter prints. A crash fails the test, and spares the others."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout[-500:] + done.stderr[-2000:]
    return done.stdout.splitlines()


DAMAGED = """
import itertools, pathlib, sys
import anndata as ad, h5py, numpy as np, scipy.sparse as sp, zarr
import deciban as db

folder, rng = pathlib.Path(sys.argv[1]), np.random.default_rng(0)
counts = rng.poisson(rng.lognormal(0, 1, 150), (300, 150)).astype(float)
obs = {"group": ["a", "b"] * 150, "x": np.arange(300) % 3, "pool": np.arange(300) % 10}
DAMAGE = {
    "decreasing indptr": ("indptr", 70, 0),
    "indptr past the end": ("indptr", 70, 2**30),
    "negative indptr": ("indptr", 70, -2**30),
    "index just too large": ("indices", 5000, 300),
    "huge index": ("indices", 5000, 2**30),
    "negative index": ("indices", 5000, -2**30),
}

def attempt(name, adata):
    for options in ({}, {"counts": False}, {"sample_key": "pool", "x": "x"}):
        print(name, options, end=": ", flush=True)
        try:
            db.tl.rvm_test(adata, "group", **options)
            print("accepted")
        except ValueError as error:
            print(error)

for layout, (name, (array, place, value)) in itertools.product(
    (sp.csr_matrix, sp.csc_matrix), DAMAGE.items()
):
    name, adata = f"{layout.__name__}, {name}", ad.AnnData(layout(counts), obs=obs)
    adata.write_h5ad(path := folder / f"{name}.h5ad")
    getattr(adata.X, array)[place] = value
    attempt(name, adata)
    with h5py.File(path, "r+") as file:
        file["X"][array][place] = value
    attempt(f"backed {name}", ad.read_h5ad(path, backed="r"))

for layout in (sp.csr_matrix, sp.csc_matrix):
    adata, path = ad.AnnData(layout(counts), obs=obs), folder / f"{layout.__name__}.zarr"
    adata.write_zarr(path)
    group = zarr.open_group(path / "X", mode="r+", use_consolidated=False)
    del group["indptr"]
    group.create_array("indptr", data=adata.X.indptr, chunks=(40,))
    zarr.consolidate_metadata(path)
    (chunk,) = (path / "X" / "indptr").rglob("2")
    chunk.unlink()
    attempt(f"lazy {layout.__name__} without a chunk", ad.experimental.read_lazy(path))
"""


def test_damaged_sparse_matrices_give_an_error_and_never_a_crash(tmp_path):
    lines = python(DAMAGED, tmp_path)
    assert len(lines) == 3 * (2 * 6 * 2 + 2)
    assert [line for line in lines if "is damaged" not in line] == []


SMALL = """
import anndata, numpy as np, scipy.sparse as sp
import deciban as db

values = np.random.default_rng(0).poisson(np.geomspace(0.3, 9, 110), (80, 110))
adata = anndata.AnnData(sp.csr_matrix(values, dtype=float), obs={"group": ["a", "b"] * 40})
db.tl.rvm_test(adata, "group")
print(*adata.var["rvm_pvalue"], sep="\\n")
"""


@pytest.mark.parametrize(
    "environment",
    [{"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}, {"NUMBA_DISABLE_JIT": "1"}],
    ids=["no place for numba's cache", "no compiler"],
)
def test_the_numbers_are_the_same_without_numbas_cache_or_compiler(environment):
    values = np.random.default_rng(0).poisson(np.geomspace(0.3, 9, 110), (80, 110))
    adata = make(values, group=["a", "b"] * 40)
    db.tl.rvm_test(adata, "group")
    found = np.array(python(SMALL, **environment), dtype=float)
    np.testing.assert_allclose(found, adata.var["rvm_pvalue"], 1e-6)


def test_blas_has_its_threads_back_after_calls_from_several_threads():
    def analyse(task):
        adata = study(task, n_genes=80 + 400 * (task % 3))
        if task % 4:
            TOOLS[list(TOOLS)[task % 3]](adata, "group")
        else:
            with pytest.raises(ValueError, match="voom"):
                db.tl.rvm_test(adata, "group", weights="voom")

    def threads():
        return [own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"]

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threads()
        for _ in range(3):
            list(pool.map(analyse, range(8)))
            assert threads() == before


@each_tool
def test_every_levels_reason_is_given_when_none_can_be_tested(key):
    adata = study(replicates=4)
    first, pair = adata.obs["group"] == "a", adata.obs["pair"]
    adata.obs["kind"] = np.select([pair > "p1", first], ["confounded", "only a"], "only b")
    adata.obs["batch"] = np.where(first, "p", "q")
    with pytest.raises(ValueError, match="No level of 'kind'") as raised:
        TOOLS[key](adata, "group", split_by="kind", covariates="batch")
    for word in ("'confounded'", "'only a'", "'only b'", "batch"):
        assert word in str(raised.value)
