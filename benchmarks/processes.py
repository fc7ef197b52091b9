"""Measurements that each need a fresh process: first calls, and peak memory (on Linux)."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
from simulate import atlas_counts, make, random_labels

PRELUDE = """
import time, warnings
import anndata as ad, numpy as np, scipy.sparse
warnings.simplefilter("ignore")
def timed(code):
    start = time.perf_counter()
    exec(code, globals())
    print(time.perf_counter() - start)
def megabytes(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) / 1000
"""


def fresh(code, **environment):
    """The numbers that some code prints in a new process."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **environment}
    command = [sys.executable, "-c", PRELUDE + code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return [float(number) for number in done.stdout.split()]


def first_calls():
    code = """
timed("import deciban as db")
adata = db.datasets.simulate_time_course(20_000, n_replicates=1)
adata.X = {}
timed("db.tl.rvm_test(adata, 'condition')")
"""
    fresh("import deciban")  # pip writes the bytecode that this does
    with tempfile.TemporaryDirectory() as cache:
        imported, small = fresh(code.format("adata.X"), NUMBA_CACHE_DIR=cache)
        sparse = code.format("scipy.sparse.csr_matrix(adata.X)")
        (_, compiled), (_, cached) = (fresh(sparse, NUMBA_CACHE_DIR=cache) for _ in range(2))
    print("\n| in a fresh process | ms |\n| --- | --- |")
    for name, time in {
        "`import deciban`, after `import anndata`": imported,
        "first `rvm_test`, dense 12 x 20,000, just installed": small,
        "first `rvm_test`, sparse, just installed (compiles a kernel)": compiled,
        "first `rvm_test`, sparse, in later processes": cached,
    }.items():
        print(f"| {name} | {1000 * time:,.0f} |")


def write_atlas(path, n_cells, n_genes, per_cell, n_groups):
    """A logged CSR file, written 100,000 cells at a time."""
    rng = np.random.default_rng(0)
    block = atlas_counts(rng, 100_000, n_genes, per_cell).log1p()
    block.indptr = block.indptr.astype(np.int64)
    frame = make(np.empty((n_cells, 0)), group=random_labels(rng, n_cells, n_groups)).obs
    ad.AnnData(obs=frame, var=make(block[:1]).var).write_h5ad(path)
    with h5py.File(path, "a") as file:
        ad.io.write_elem(file, "X", block)
        for _ in range(n_cells // 100_000 - 1):
            ad.io.sparse_dataset(file["X"]).append(block)


def memory():
    print("\n| input | seconds | memory |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.h5ad"
        write_atlas(path, 100_000, 20_000, 1300, 2)
        time, extra, matrix = fresh(f"""
import deciban as db
adata = ad.read_h5ad({str(path)!r})
db.tl.rvm_test(adata[:100].copy(), "group")
open("/proc/self/clear_refs", "w").write("5")
before = megabytes("VmRSS")
timed("db.tl.rvm_test(adata, 'group')")
print(megabytes("VmHWM") - before, (adata.X.data.nbytes + adata.X.indices.nbytes) / 1e6)
""")
        print(
            f"| 100,000 cells in memory | {time:.2f} | {extra:.0f} MB beside a matrix of "
            f"{matrix:,.0f} MB |"
        )

        for n_cells in (100_000, 1_000_000):
            write_atlas(path, n_cells, 20_000, 520, 2)
            time, peak = fresh(f"""
import deciban as db
adata = ad.read_h5ad({str(path)!r}, backed="r")
db.tl.rvm_test(adata, "group")
timed("db.tl.rvm_test(adata, 'group')")
print(megabytes("VmHWM"))
""")
            print(
                f"| {n_cells:,} cells, backed, 520 non-zeros each | {time:.2f} | {peak:,.0f} MB "
                "at peak |"
            )

        for n_groups, n_genes in ((2001, 8000), (5001, 10_000)):
            write_atlas(path, 100_000, n_genes, 1000, n_groups)
            time, peak = fresh(f"""
import deciban as db
adata = ad.read_h5ad({str(path)!r})
timed("db.tl.rvm_test(adata, 'group', reference='g0')")
adata.write_h5ad({str(path)!r})
del adata
db.get.results(ad.read_h5ad({str(path)!r}), "rvm", group="g1")
print(megabytes("VmHWM"))
""")
            name = f"{n_groups - 1:,} groups against a control, {n_genes:,} genes"
            print(f"| {name} | {time:.2f} | {peak:,.0f} MB at peak, with saving and reloading |")
