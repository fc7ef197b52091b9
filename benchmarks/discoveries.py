"""Counts true and false discoveries beside edgeR, voom and lmerTest, as Markdown tables.

    DECIBAN_DATA=folder python benchmarks/discoveries.py [--draws 20] [table ...]

deciban gets the raw table and its default call. The peers get their usual filter. A discovery has
an adjusted p-value under 0.05, and a false share is the mean of each draw's.
"""

import argparse
import logging
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from scipy import sparse, stats
from simulate import NoDataError, labels, make, planted, real, thinned_in_one_group

import deciban as db

SIZES = [(3, 3), (6, 6), (4, 10)]
PEERS = [peers.quasi_likelihood, peers.voom]
REFERENCE = Path(__file__).parents[1] / "tests" / "reference"


def dense(matrix):
    return (matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)).astype(int)


def null_pools(name):
    """Tables of real samples among which nothing is known to differ. The draws take turns."""
    adata = real(name)
    if name == "yeast_snf2":
        adata = adata[~adata.obs["flagged"].to_numpy(dtype=bool)]
    if (by := {"yeast_snf2": "strain", "kuppe_mi": "cell_type"}.get(name)) is None:
        return [dense(adata.X)]
    return [dense(adata[adata.obs[by] == level].X) for level in adata.obs[by].unique()]


def adjusted(adata, groupby="group", **options):
    db.tl.rvm_test(adata, groupby, **options)
    return adata.var["rvm_padj"].to_numpy()


def tally(padj, changed):
    calls = np.asarray(padj) < 0.05
    return calls[changed].sum(), calls[~changed].sum() / max(calls.sum(), 1)


def cell(true, false_share):
    return f"{true:.1f} ({false_share:.1%})"


def trials(pools, sizes, draws, methods):
    """Methods by (true discoveries, false share). Every table sees the same draws."""
    rng, found = np.random.default_rng(2027), []
    for draw in range(draws):
        counts, effect = planted(rng, pools[draw % len(pools)], sizes)
        found.append([tally(method(counts, sizes), effect != 0) for method in methods])
    return np.mean(found, axis=0)


def ours(**options):
    return lambda counts, sizes: adjusted(make(counts, group=labels(*sizes)), **options)


def theirs(peer):
    return lambda counts, sizes: peer(counts, np.repeat([[1.0, 0], [1, 1]], sizes, axis=0), [1])


def planted_changes(draws):
    """Planted changes: true discoveries (false share)"""
    yield "data", "samples", "deciban", "edgeR QL", "voom", "deciban over the better"
    for name in ("yeast_snf2", "pickrell", "kuppe_mi"):
        pools = null_pools(name)
        for sizes in SIZES:
            found = trials(pools, sizes, draws, [ours(), *map(theirs, PEERS)])
            ratio = f"{found[0, 0] / found[1:, 0].max():.2f}"
            yield name, "{} against {}".format(*sizes), *(cell(*own) for own in found), ratio


def with_references(name):
    """Return a function that draws a study's pool of samples, and a reference's counts."""
    if name.startswith("pickrell"):
        (people,) = null_pools("pickrell")
        return lambda rng, n: np.split(rng.permutation(people), [n, n + 12])[:2]
    if name == "yeast_snf2, 12 of the other strain":
        first, second = null_pools("yeast_snf2")
        return lambda rng, n: (rng.permutation(first)[:n], rng.permutation(second)[:12])
    pools = real("covid_tnk")
    pools = pools[np.argsort(pools.obs["donor"].to_numpy(), kind="stable")]
    naive, effector = (
        dense(pools[pools.obs["cell_type"] == kind].X)
        for kind in ("Naive CD4+ T", "Effector CD8+ T")
    )

    def draw(rng, n):
        ours, others = np.split(rng.permutation(len(naive)), [n])
        return naive[ours], effector[ours if "same donors" in name else others]

    return draw


REFERENCES = {  # and the samples in each group
    "pickrell, 12 other people, all genes": (3,),
    "pickrell, 12 other people": (2, 3, 6),
    "yeast_snf2, 12 of the other strain": (3,),
    "naive T cells, effector cells of other donors": (3,),
    "naive T cells, effector cells of the same donors": (3,),
}


def references(draws):
    """With noise_from, in 5,000 random genes or in all: true discoveries (false share)"""
    yield "data, reference", "samples", "with it", "without", "edgeR QL", "voom", "over the better"
    for name, group_sizes in REFERENCES.items():
        draw = with_references(name)
        for n in group_sizes:
            rng, found = np.random.default_rng(2027), []
            for _ in range(draws):
                pool, others = draw(rng, 2 * n)
                if "all genes" not in name:  # voom takes seconds for a whole table
                    genes = rng.choice(pool.shape[1], 5000, replace=False)
                    pool, others = pool[:, genes], others[:, genes]
                # The reference has the study's grouping, which makes shared donors most harmful.
                counts, effect = thinned_in_one_group(rng, pool, (n, n))
                adjusted(reference := make(others, group=labels(*[len(others) // 2] * 2)))
                methods = [ours(noise_from=reference), ours(), *map(theirs, PEERS)]
                found.append([tally(method(counts, (n, n)), effect != 0) for method in methods])
            means = np.mean(found, axis=0)
            ratio = f"{means[0, 0] / means[2:, 0].max():.2f}"
            yield name, f"{n} against {n}", *(cell(*each) for each in means), ratio


def strains(rng, pools, sizes):
    """Some replicates of both yeast strains, and the log2 fold changes in all the others."""
    shuffled = [rng.permutation(pool) for pool in pools]
    used, others = zip(*map(np.split, shuffled, np.transpose([sizes]), strict=False), strict=True)
    first, second = ((rows / rows.sum(axis=1, keepdims=True)).mean(axis=0) for rows in others)
    effect = np.log2(second / first)
    return np.vstack(used), effect - np.median(effect)


EFFECTS = [
    ("pickrell", "planted", 3),
    ("pickrell", "planted", 6),
    ("yeast_snf2", "planted", 3),
    ("yeast_snf2", "between strains", 3),
]


def shrunk_effects(draws):
    """Mean squared error of log2 fold changes, in 2,000 random genes a draw"""
    yield "data", "samples", "effect", "effect_shrunk", "PyDESeq2 lfc_shrink", "ours over theirs"
    for name, changes, n in EFFECTS:
        rng, pools, errors = np.random.default_rng(2027), null_pools(name), []
        expressed = np.flatnonzero(np.min([pool.mean(axis=0) for pool in pools], axis=0) > 1)
        for draw in range(draws):
            genes = rng.choice(expressed, 2000, replace=False)
            if changes == "planted":
                counts, truth = planted(rng, pools[draw % len(pools)][:, genes], (n, n))
            else:
                counts, truth = strains(rng, [pool[:, genes] for pool in pools], (n, n))
            adjusted(adata := make(counts, group=labels(n, n)))
            found = adata.var[["rvm_effect", "rvm_effect_shrunk"]].copy()
            found["peer"] = peers.shrunk_effects(counts, np.arange(2 * n) >= n)
            errors.append((found.sub(truth, axis=0).dropna() ** 2).mean())
        means = np.mean(errors, axis=0)
        cells = (f"{each:.4f}" for each in means)
        yield f"{name}, {changes}", f"{n} against {n}", *cells, f"{means[1] / means[2]:.2f}"


def false_share_by_decibans(draws):
    """Genes with a Bayes factor's fdr under 0.05: true discoveries (false share)"""
    yield "data", "samples", "fdr", "padj of rvm_test", "with nothing planted: draws with any"

    def fdr(counts, sizes):
        db.tl.bayes_factors(adata := make(counts, group=labels(*sizes)), "group")
        return adata.var["bayes_fdr"].to_numpy()

    for name in ("yeast_snf2", "pickrell", "kuppe_mi"):
        pools, rng = null_pools(name), np.random.default_rng(2027)
        for sizes in SIZES:
            found = trials(pools, sizes, draws, [fdr, ours()])
            nulls = (rng.permutation(pools[i % len(pools)])[: sum(sizes)] for i in range(draws))
            alarms = sum((fdr(counts, sizes) < 0.05).any() for counts in nulls)
            cells = (cell(*each) for each in found)
            yield name, "{} against {}".format(*sizes), *cells, f"{alarms} of {draws}"


def indicators(column):
    return pd.get_dummies(column, drop_first=True).to_numpy(dtype=float)


def real_contrasts(_):
    """Real contrasts: discoveries"""
    yield "contrast", "deciban", "edgeR QL", "voom", "deciban over the better", "edgeR's found too"
    kidney, fission = real("kidney_pce_dose"), real("fission")
    dose, strain, minute = (
        indicators(own)
        for own in (kidney.obs["dose"], fission.obs["strain"], fission.obs["minute"])
    )
    ends = kidney[kidney.obs["dose"].isin(np.unique(kidney.obs["dose"])[[0, -1]])].copy()
    highest = indicators(ends.obs["dose"].to_numpy())
    full, additive = "~ strain * C(minute)", "~ strain + C(minute)"
    contrasts = {  # the data, our arguments, and the peers' untested and tested columns
        "kidney_pce_dose, any dose": (kidney, {"groupby": "dose"}, [], [dose]),
        "kidney_pce_dose, highest against none": (ends, {"groupby": "dose"}, [], [highest]),
        "fission, strain": (fission, {"design": additive}, [minute], [strain]),
        "fission, minute": (
            fission, {"design": additive, "reduced": "~ strain"}, [strain], [minute],
        ),
        "fission, strain by minute": (
            fission, {"design": full, "reduced": additive}, [strain, minute], [strain * minute],
        ),
    }  # fmt: skip
    for name, (adata, options, kept, tested) in contrasts.items():
        design = np.hstack([np.ones((adata.n_obs, 1)), *kept, *tested])
        columns = list(range(design.shape[1]))[-tested[0].shape[1] :]
        found = [adjusted(adata, **{"groupby": "strain"} | options)]
        found += [peer(dense(adata.X), design, columns) for peer in PEERS]
        calls = np.array(found) < 0.05
        counts = calls.sum(axis=1)
        ratio, shared = counts[0] / counts[1:].max(), calls[0, calls[1]].mean()
        yield name, *counts, f"{ratio:.2f}", f"{shared:.0%}"


def hidden_factors(draws):
    """Hidden factors in pickrell, with planted changes: true discoveries (false share)"""
    yield "samples", "default", 'hidden_factors="auto"', "gain"
    pools = null_pools("pickrell")
    for n in (3, 6, 10, 20):
        found = trials(pools, (n, n), draws, [ours(), ours(hidden_factors="auto")])
        yield f"{n} against {n}", *(cell(*own) for own in found), f"{found[1, 0] / found[0, 0]:.2f}"


def mixed_models(_):
    """Random intercepts with dropouts, 40 changes in 200 genes: true discoveries (false share)"""
    yield "contrast", "deciban", "lmerTest", "largest difference of effects, in standard errors"
    data = pd.read_csv(REFERENCE / "random_intercepts_data.csv")
    fits = pd.read_csv(REFERENCE / "random_intercepts_lmertest.csv", index_col=0)
    adata = make(data[fits.index].to_numpy(), **data.iloc[:, :3].to_dict("list"))
    for block, (name, term) in enumerate({"between": "", "within": ":visit"}.items()):
        options = {"design": "~ group * visit", "contrast": f"group[T.b]{term}"}
        found = adjusted(adata, sample_key="subject", **options)
        expected = stats.false_discovery_control(fits[f"{name}_pvalue"])
        changed = np.arange(adata.n_vars) // 40 == block
        apart = abs(adata.var["rvm_effect"] - fits[f"{name}_effect"]) / fits[f"{name}_se"]
        cells = (cell(*tally(padj, changed)) for padj in (found, expected))
        yield f"{name} subjects", *cells, f"{apart.max():.2f}"


def print_tables(tables, description, draws):
    """Each table yields its header and then its rows, and its docstring is its title."""
    by_name = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(by_name)} (default: all)")
    parser.add_argument("--draws", type=int, default=draws, help="for each row")
    arguments = parser.parse_args()
    if arguments.draws < 1 or not by_name.keys() >= set(arguments.tables):
        parser.error(f"make at least one draw, and choose tables from {', '.join(by_name)}")
    logging.getLogger("deciban").setLevel(logging.WARNING)
    warnings.simplefilter("ignore")
    for name in arguments.tables or by_name:
        print(f"\n{by_name[name].__doc__}\n")
        try:
            for number, row in enumerate(by_name[name](arguments.draws)):
                print(f"| {' | '.join(map(str, row))} |", flush=True)
                if not number:
                    print(f"|{' --- |' * len(row)}")
        except NoDataError:
            print("\nThis table needs DECIBAN_DATA.")


if __name__ == "__main__":
    tables = [planted_changes, real_contrasts, hidden_factors, mixed_models]
    print_tables([*tables, references, shrunk_effects, false_share_by_decibans], __doc__, draws=20)
