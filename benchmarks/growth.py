"""By how much each tool's time and memory grow when one side of a study grows tenfold."""

from functools import partial

import numpy as np
from simulate import atlas_counts, make, noise
from timing import Table, ms, peak_megabytes, scaled, seconds

import deciban as db

TOOLS = db.tl.rvm_test, db.tl.bayes_factors, db.tl.area_between_curves
N_GENES, N_CELLS = 2000, 30_000


def study(kind, size, *, n_groups=2, n_subjects=3, n_knots=4, n_levels=1, n_covariates=0):
    """Simulate each group's subjects at every knot and in every level, without differences.

    "values" and "counts" have one sample of each combination. "cells" are dealt among them, so
    their number does not grow, and lie anywhere between the knots.
    """
    rng, n_genes = np.random.default_rng(0), scaled(N_GENES, size, 100)
    combinations = np.indices((n_groups, n_subjects, n_knots, n_levels)).reshape(4, -1)
    n_obs = combinations.shape[1]
    if kind == "cells":
        n_obs, n_combinations = scaled(N_CELLS, size, 5000), n_obs
        combinations = combinations[:, rng.permutation(n_obs) % n_combinations]
    group, subject, knot, level = combinations
    if kind == "cells":
        matrix, x = atlas_counts(rng, n_obs, n_genes, n_genes / 5), rng.random(n_obs)
    else:
        matrix, x = rng.normal(6, 1.5, n_genes) + noise(rng, n_obs, n_genes), knot
        matrix = rng.poisson(2**matrix) if kind == "counts" else matrix
    return make(
        matrix,
        group=np.char.mod("g%d", group),
        subject=np.char.mod("s%d", group * n_subjects + subject),
        replicate=np.char.mod("r%d", subject),
        level=np.char.mod("l%d", level),
        x=x,
        **{f"z{k}": rng.normal(size=n_obs) for k in range(n_covariates)},
    )


def tenfold(side, fewest, analysis, size, kinds=("values", "counts", "cells")):
    """Yield a row for each kind of data. `analysis(kind, size, count)` gives data and options."""
    for kind in kinds:
        cases = [analysis(kind, size, count) for count in (fewest, 10 * fewest)]
        entries = []
        for tool in TOOLS:
            curves = {"x": "x"} if tool is db.tl.area_between_curves else {}
            calls = [partial(tool, adata, "group", **curves | options) for adata, options in cases]
            few, many = (seconds(call, at_least=0.2) for call in calls)
            little, much = map(peak_megabytes, calls)
            entries.append(f"{many / few:.1f}, {much / little:.1f} ({ms(many)} ms)")
        yield f"{fewest} to {10 * fewest} {side}", kind, *entries


def groups(size):
    def analysis(kind, size, count):
        return study(kind, size, n_groups=count), {"reference": "rest", "sample_key": False}

    return tenfold("groups", 4, analysis, size)


def curves(size):
    """These are the ways in which the errors of each comparison rest on the subjects of all."""
    ways = {
        "each against the rest": {"reference": "rest"},
        "with a covariate": {"covariates": "z0"},
        "in the same subjects": {"sample_key": "replicate"},
    }
    for way, options in ways.items():

        def analysis(kind, size, count, options=options):
            adata = study(kind, size, n_groups=count, n_covariates=1)
            return adata, {"x": "x", "sample_key": "subject", "reference": "g0"} | options

        yield from tenfold(f"curves of subjects, {way}", 8, analysis, size, kinds=["values"])


def subjects(size):
    def analysis(kind, size, count):
        return study(kind, size, n_subjects=count // 2), {"sample_key": "subject", "x": "x"}

    return tenfold("subjects", 8, analysis, size)


def knots(size):
    def analysis(kind, size, count):
        segments = {"n_bins": count - 1} if kind == "cells" else {}
        return study(kind, size, n_knots=count), {"sample_key": "subject", "x": "x", **segments}

    return tenfold("knots", 4, analysis, size)


def slopes(size):
    def analysis(kind, size, count):
        adata = study(kind, size, n_subjects=12, n_covariates=count)
        return adata, {"covariates": [f"z{k}" for k in range(count)], "sample_key": False}

    return tenfold("numeric covariates", 2, analysis, size)


def levels(size):
    def analysis(kind, size, count):
        return study(kind, size, n_levels=count), {"split_by": "level", "sample_key": False}

    return tenfold("levels", 2, analysis, size)


TABLE = Table.of(
    ["growth of time, and of memory", "data", *(f"`{tool.__name__}`" for tool in TOOLS)],
    *(groups, curves, subjects, knots, slopes, levels),
)
