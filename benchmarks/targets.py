"""Each speed that deciban aims at, as a ratio to a peer or to a simpler call in the same run."""

import tempfile
from functools import partial
from pathlib import Path

import anndata as ad
import numba
import numpy as np
import pylimma
import zarr
from peers import quasi_likelihood
from simulate import atlas_counts, bulk_counts, course, followed, make, random_labels
from timing import cells, ms, once, read_chunks, scaled, seconds, shape, t_test

import deciban as db

rvm, bayes, area = db.tl.rvm_test, db.tl.bayes_factors, db.tl.area_between_curves
LMERTEST = 0.044  # seconds a gene, measured in R on 12 subjects by 6 visits


def row(work, ours, beside, theirs, *, faster=None, within=None):
    """Either at least `faster` times as fast, or at most `within` times as long."""
    ours, theirs = (seconds(time) if callable(time) else time for time in (ours, theirs))
    ratio, unit = (theirs / ours, "fast") if faster else (ours / theirs, "long")
    met = ratio >= faster if faster else ratio <= within
    print(
        f"| {work} | {ms(ours)} | {beside} | {ms(theirs)} | {ratio:,.1f} times as {unit} "
        f"| {faster or within:,} | {'yes' if met else 'no'} |",
        flush=True,
    )


def deseq2(adata):
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    fit = DeseqDataSet(
        counts=adata.to_df(), metadata=adata.obs, design="~ batch + group", n_cpus=1, quiet=True
    )
    fit.deseq2()
    DeseqStats(fit, contrast=["group", "b", "a"], n_cpus=1, quiet=True).summary()


def bulk(size):
    import pydeseq2.ds  # noqa: F401 (so that its import is not timed)

    for n in (3, 30):
        adata = bulk_counts(np.random.default_rng(0), n, n_genes=shape(size)[1], fold=2)
        adata.obs["batch"] = np.tile(["p", "q"], n)
        design = np.c_[np.ones(2 * n), adata.obs["batch"] == "q", adata.obs["group"] == "b"]
        work = f"bulk counts with a batch, {2 * n} samples"
        ours = seconds(partial(rvm, adata, "group", covariates="batch"))
        peer = partial(quasi_likelihood, adata.X, design, [2])
        row(work, ours, "edgepython's quasi-likelihood test", peer, faster=10)
        tenth = 10 * once(partial(deseq2, adata[:, ::10].copy()))
        row(work, ours, "PyDESeq2, one core, scaled from a tenth of the genes", tenth, faster=100)


def markers(size):
    counts, logged = cells(size)
    peer = seconds(t_test(logged, "of20"))
    for name, adata, faster in (("raw counts", counts, 15), ("`log1p`", logged, 10)):
        ours = partial(rvm, adata, "of20", reference="rest")
        row(
            f"cells, {name}, 20 groups against the rest",
            ours,
            "scanpy's t-test",
            peer,
            faster=faster,
        )
    ours = partial(area, logged, "of20", x="x", reference="rest")
    row("cells, areas of 20 groups", ours, "scanpy's t-test", peer, faster=4)
    row(
        "cells, raw counts, 2 groups",
        partial(rvm, counts, "of2"),
        "reading the matrix",
        lambda: (counts.X.data.max(), counts.X.indices.max()),
        within=2.5,
    )


def screens(size):
    from illico import asymptotic_wilcoxon
    from loguru import logger

    logger.disable("illico")
    rng, n_cells, n_genes = np.random.default_rng(0), shape(size)[0], scaled(8000, size, 300)
    adata = make(atlas_counts(rng, n_cells, n_genes, n_genes / 8))
    adata.obs["batch"] = random_labels(rng, n_cells, 8)
    for count in (500, 2000):
        adata.obs[f"of{count}"] = random_labels(rng, n_cells, scaled(count, size, 20) + 1)
    plain = partial(rvm, adata, "of2000", reference="g0")
    ours = partial(plain, covariates="batch")
    row("a screen of 2,000 groups, with a batch", ours, "the plain call", plain, within=3)
    ours = partial(rvm, adata, "of500", reference="g0")
    peer = partial(
        asymptotic_wilcoxon,
        is_log1p=False,
        group_keys="of500",
        reference="g0",
        n_threads=db.settings.n_threads or numba.get_num_threads(),
    )
    peer(adata[:, :50].copy())  # compiles
    work = "a screen of 500 groups against a control"
    row(work, ours, "illico's Wilcoxon test", partial(peer, adata), faster=10)


def designs(size):
    counts, logged = cells(size)
    plain = partial(rvm, counts, "of150")
    ours = partial(plain, covariates="batch")
    row("cells, F-test of 150 groups with a batch", ours, "the plain call", plain, within=5)
    for name, adata in (("raw counts", counts), ("`log1p`", logged)):
        plain = partial(rvm, adata, "of2")
        ours = partial(plain, weights="weight")
        row(f"cells, {name}, a column of weights", ours, "the plain call", plain, within=2)
    many, few = (
        partial(area, counts, "treated", x="x", sample_key="donor", n_bins=scaled(count, size, 2))
        for count in (100, 10)
    )
    row("pseudotime with 40 donors, 100 segments", many, "10 segments", few, within=15)


def files(size):
    logged = cells(size)[1][:10_000]
    dense = ad.AnnData(logged.X.toarray(), obs=logged.obs[["of2"]].copy())
    with tempfile.TemporaryDirectory() as folder:
        dense.write_h5ad(path := Path(folder) / "data.h5ad")
        backed = ad.read_h5ad(path, backed="r")
        peer = min(seconds(partial(read_chunks, backed.X, count)) for count in (16, 64))
        work = "a dense backed file, 10,000 cells"
        row(work, partial(rvm, backed, "of2"), "reading it", peer, within=1.5)
        backed.file.close()

        array = zarr.create_array(
            Path(folder) / "data.zarr", shape=dense.shape, chunks=(dense.n_obs, 250), dtype="f4"
        )
        array[:] = dense.X

        def read():
            for start in range(0, dense.n_vars, 1000):
                _ = array[:, start : start + 1000]

        ours = partial(rvm, ad.AnnData(array, obs=dense.obs), "of2")
        row("the same as a zarr array chunked by genes", ours, "reading it", read, within=1.5)


def subjects(size):
    rng, n_genes = np.random.default_rng(0), shape(size)[1]
    few, many = (followed(rng, n_genes, "offsets", (n, n)) for n in (6, 60))
    test = partial(
        rvm, groupby="group", sample_key="subject", design="~ group * C(x)", reduced="~ C(x)"
    )
    work, ours = "12 subjects by 6 visits", seconds(partial(test, few))
    row(work, ours, "lmerTest, at 44 ms a gene", LMERTEST * n_genes, faster=1000)
    cell = np.unique(few.obs["group"] + few.obs["x"].astype(str), return_inverse=True)[1]
    part = few.X.T[: scaled(300, size, 20)]
    block = np.unique(few.obs["subject"], return_inverse=True)[1]
    peer = seconds(partial(pylimma.duplicate_correlation, part, np.eye(12)[cell], block=block))
    beside = f"pylimma's duplicate_correlation, scaled from {len(part)} genes"
    row(work, ours, beside, peer * n_genes / len(part), faster=20)
    row("120 subjects", partial(test, many), "12 subjects", ours, within=15)
    for adata in (few, many):
        adata.X[rng.random(adata.shape) < 0.1] = np.nan
    work = "120 subjects, 10% missing"
    row(work, partial(test, many), "12 subjects, 10% missing", partial(test, few), within=15)


def shapes(size):
    rng, times = np.random.default_rng(0), range(24)
    adata = course(rng, shape(size)[1], (3, 3), (times, times))
    second, changed = (adata.obs["group"] == "b").to_numpy(), adata.n_vars // 10
    bump = np.exp(-(((adata.obs[["x"]].to_numpy() - rng.choice([6, 12, 20], changed)) / 4) ** 2))
    adata.X[second, :changed] += bump[second] * rng.normal(0, 1, changed)
    ours, f_test = (partial(tool, adata, "group", x="x") for tool in (bayes, rvm))
    row("decibans for curves, 24 knots", ours, "the F-test of the curves", f_test, within=5)
    logged = cells(size)[1]
    ours = partial(bayes, logged, "of2", x="x")
    row("decibans for curves of cells", ours, "scanpy's t-test", t_test(logged, "of2"), faster=4)


def targets(size):
    print(f"\n| targets | ms | beside | ms | ratio | target | met |\n|{' --- |' * 7}")
    for part in (bulk, subjects, screens, markers, designs, files, shapes):
        part(size)
