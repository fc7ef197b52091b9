"""Measures what learnt shapes gain, and that K stays honest, as Markdown tables.

DECIBAN_DATA=folder python benchmarks/shapes.py [--draws 20] [table ...]
"""

import numpy as np
from discoveries import print_tables
from simulate import make, real

import deciban as db

EVEN = np.linspace(0, 1, 16)
UNEVEN = np.array([0, 0.5, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48]) / 48
# The times are a column, and u, which is uniform, moves each gene's shape a little.
FAMILIES = {
    "sustained": lambda t, u: 1 / (1 + np.exp(-15 * (t - 0.3 - 0.3 * u))),
    "transient": lambda t, u: np.exp(-(((t - 0.25 - 0.1 * u) / 0.08) ** 2)),
    "crossing": lambda t, u: np.sin(2 * np.pi * (t + 0.1 * u)),
    "fading": lambda t, u: np.exp(-t / (0.1 + 0.1 * u)),
    "late pulse": lambda t, u: np.exp(-(((t - 0.7 - 0.1 * u) / 0.12) ** 2)),
}
MIXES = {
    **{f"one: {name}": [name] for name in list(FAMILIES)[:3]},
    "two": list(FAMILIES)[:2],
    "five": list(FAMILIES),
    "a random shape for each gene": ["random"],
}
COURSES = {  # the columns of the groups, of the axis and of the subjects
    "flu_challenge": ("condition", "hour", "subject"),
    "endotoxin": ("treatment", "hour", "subject"),
    "fission": ("strain", "minute", None),
}


def parting(rng, families, times=EVEN, n_genes=4000, size=4.0):
    """Two groups of three replicates. Every tenth gene has a gap, from one of the families.

    `size` is a gap's length over the knots, in standard errors of a typical gene.
    """
    group, time, replicate = np.indices((2, len(times), 3)).reshape(3, -1)
    values = rng.normal(size=(len(time), n_genes)) / np.sqrt(rng.gamma(5, 0.2, n_genes))
    changed, families = np.arange(n_genes) % 10 == 0, list(families)
    gaps = rng.normal(size=(len(times), changed.sum()))
    for place, name in enumerate(families):
        if name != "random":
            own = gaps[:, place :: len(families)]
            own[:] = FAMILIES[name](times[:, None], rng.random(own.shape[1]))
    gaps *= (
        size * np.sqrt(2 / 3) / np.linalg.norm(gaps, axis=0) * rng.choice([-1, 1], gaps.shape[1])
    )
    values[:, changed] += group[:, None] * gaps[time]
    obs = {"group": np.array(["a", "b"])[group], "x": times[time], "subject": 3 * group + replicate}
    return make(values, **obs), changed


def share_found(score, changed):
    """The share of the changed genes that score above all but 1% of the others."""
    score = np.asarray(score)
    return np.mean(score[changed] > np.nanquantile(score[~changed], 0.99))


def gains(draws):
    """Changed genes found, of 600 in 6,000, at the score that 1% of the null genes reach"""
    yield "families", "times", "learnt shapes", "F-test", "area test", "over F", "over the area"
    for mix, families in MIXES.items():
        for spacing, times in {"even": EVEN, "uneven": UNEVEN}.items():
            rng, found = np.random.default_rng(2027), []
            for _ in range(draws):
                adata, changed = parting(rng, families, times, 6000)
                for tool in (db.tl.bayes_factors, db.tl.rvm_test, db.tl.area_between_curves):
                    tool(adata, "group", x="x")
                scores = adata.var[["bayes_decibans", "rvm_log10_pvalue", "area_log10_pvalue"]]
                found.append([share_found(own, changed) for own in (scores * [1, -1, -1]).T.values])
            shares = np.mean(found, axis=0)
            ratios = (f"{ratio:.2f}" for ratio in shares[0] / shares[1:])
            yield mix, spacing, *(f"{share:.0%}" for share in shares), *ratios


def null_genes(draws):
    """Null genes that reach K, which at most 1 in K may"""
    levels = np.array([3, 10, 100, 1000])
    yield "the other genes", *(f"K = {k:,} (at most {1 / k:.1%})" for k in levels)
    settings = {
        "none changed": (FAMILIES, 0),
        "a tenth changed, one family": (["sustained"], 4),
        "a tenth changed, five families": (FAMILIES, 4),
        "a tenth changed strongly, five families": (FAMILIES, 12),
        "a tenth changed, random shapes": (["random"], 4),
    }
    for name, (families, size) in settings.items():
        rng, rates = np.random.default_rng(2027), []
        for _ in range(draws):
            adata, changed = parting(rng, families, n_genes=6000, size=size)
            db.tl.bayes_factors(adata, "group", x="x")
            log10 = adata.var["bayes_log10"].to_numpy()[~changed, None]
            rates.append(np.mean(log10 >= np.log10(levels), axis=0))
        yield name, *(f"{rate:.3%}" for rate in np.mean(rates, axis=0))


def shuffled(rng, obs, groupby, x, subject):
    """The labels dealt again: to whole subjects, or else among the samples of each time."""
    groups = obs[groupby].astype(str)
    if subject is None:
        return groups.groupby(obs[x], observed=True).transform(rng.permutation)
    of_subject = groups.groupby(obs[subject].astype(str)).first()
    of_subject[:] = rng.permutation(of_subject.to_numpy())
    return obs[subject].astype(str).map(of_subject)


def shuffles(draws):
    """Real courses with shuffled labels: the mean share of genes (the largest in one shuffle)"""
    tests = "p < 0.05, interaction", "p < 0.05, whole course", "p < 0.05, area"
    yield "data", "20 dB or more", *tests, "20 dB or more with the real labels"
    for name, (groupby, x, subject) in COURSES.items():
        adata, rng, rates = real(name), np.random.default_rng(2027), []
        db.tl.bayes_factors(adata, groupby, x=x, sample_key=subject)
        truly = (adata.var["bayes_decibans"].dropna() >= 20).mean()
        for _ in range(draws):
            adata.obs["arm"] = shuffled(rng, adata.obs, groupby, x, subject)
            db.tl.bayes_factors(adata, "arm", x=x, sample_key=subject)
            db.tl.area_between_curves(adata, "arm", x=x, sample_key=subject)
            for key, reduced in {"interaction": f"~ arm + C({x})", "whole": f"~ C({x})"}.items():
                formulas = {"design": f"~ arm * C({x})", "reduced": reduced}
                db.tl.rvm_test(adata, "arm", sample_key=subject, key_added=key, **formulas)
            pvalues = (
                adata.var[f"{key}_pvalue"].dropna() for key in ("interaction", "whole", "area")
            )
            decisive = (adata.var["bayes_decibans"].dropna() >= 20).mean()
            rates.append([decisive, *((own < 0.05).mean() for own in pvalues)])
        cells = (f"{own.mean():.2%} ({own.max():.1%})" for own in np.transpose(rates))
        yield name, *cells, f"{truly:.1%}"


if __name__ == "__main__":
    print_tables([gains, null_genes, shuffles], __doc__, draws=20)
