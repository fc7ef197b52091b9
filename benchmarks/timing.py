"""What the timed sections share: the clock, a row of a table, and the simulated cells."""

import time
from functools import cache, partial

import numpy as np
import scanpy as sc
from numba.core.event import install_recorder
from simulate import atlas_counts, make, random_labels

LONG = 3  # seconds


def once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def seconds(call):
    """The fastest warm call, of at least two and a second's worth. A long call is timed once."""
    with install_recorder("numba:compile") as compiled:
        first = once(call)
    times = [first] if first > LONG and not compiled.buffer else [once(call)]
    while min(times) < LONG and (len(times) < 2 or sum(times) < 1):
        times.append(once(call))
    return min(times)


def ms(time):
    return f"{1000 * time:,.{int(time < 0.1)}f}"


def scaled(number, size, least):
    return max(round(number * size), least)


@cache
def cells(size):
    """Counts of 100,000 cells by 20,000 genes at size 1, and their log-normalised form."""
    rng, n_cells, n_genes = np.random.default_rng(0), *shape(size)
    counts = make(atlas_counts(rng, n_cells, n_genes, 0.065 * n_genes), x=rng.random(n_cells))
    for count in (2, 20, 150, 200):
        counts.obs[f"of{count}"] = random_labels(rng, n_cells, count)
    counts.obs["donor"] = random_labels(rng, n_cells, 40)
    counts.obs["treated"] = (counts.obs["donor"].cat.codes % 2).astype(str).astype("category")
    counts.obs["batch"] = random_labels(rng, n_cells, 8)
    counts.obs["weight"] = rng.uniform(0.5, 2, n_cells)
    logged = counts.copy()
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    return counts, logged


def shape(size):
    return scaled(100_000, size, 10_000), scaled(20_000, size, 300)


def t_test(adata, groupby, **options):
    return partial(sc.tl.rank_genes_groups, adata, groupby, method="t-test", **options)


def read_chunks(matrix, count):
    by_column = getattr(matrix, "format", None) == "csc"
    length = matrix.shape[by_column]
    for start in range(0, length, step := -(-length // count)):
        _ = matrix[:, start : start + step] if by_column else matrix[start : start + step]
