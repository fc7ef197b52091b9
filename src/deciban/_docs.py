"""Argument descriptions that several functions share."""

import inspect
from collections.abc import Callable
from typing import Any

_SHARED = {
    "groups": """\
adata
    Observations by genes: in memory, backed, lazy or on dask.
groupby
    The `.obs` column whose groups are compared. None tests the terms of `design`, or one curve
    along `x` against a flat line.
groups
    The groups to use. None means all. A named `reference` is always included, and with
    `reference="rest"` the other groups still make up the rest.
reference
    A label compares each other group with that one, and "rest" each group with all others.
    None compares all groups at once (two groups: second minus first), or for curves each later
    group with the first.
comparisons
    A list of `(group, reference)`, or "pairwise".
split_by
    An `.obs` column, usually the cell type. The analysis runs within each of its levels.
sample_key
    The `.obs` column that names the independent unit: donor, subject or mouse. Its cells are
    pooled, and its visits are correlated, each gene in its own way. Visits stay apart if they
    differ in the group, a categorical term, a number in `design`, or `x`. False takes cells as
    replicates on purpose.
covariates
    `.obs` columns to adjust for. Numbers are slopes, unless they count up from 0 or 1 in a few
    repeated levels, as batches do. Anything else is categories.
hidden_factors
    How many unnamed sources of variation to find and adjust for, or "auto". For samples.""",
    "formulas": """\
design
    A formula over `.obs`, such as `"~ strain * C(minute)"`. Alone, it tests every term that
    involves `groupby`.
reduced
    The design without the terms to test.
contrast
    Linear constraints on the design's coefficients: a string such as
    `"dose[T.high] - dose[T.low]"`, or a matrix with a row for each constraint. A dict of those by
    name tests each as a comparison of its own.""",
    "axis": """\
x
    The `.obs` column along which curves are compared: numbers, labels such as "24h", or times.
n_bins
    How many segments a curve gets. With None, a planned course has a knot at each value of `x`,
    and any other axis as many as its observations support.
x_scale
    "log" (base 10) for doses, with a zero dose one step below the lowest. "rank" for even
    spacing, which also takes an ordered categorical. "unit" stretches each group to 0..1,
    which suits lineages of different length. It makes equal conditions seem to differ.
baseline
    A value of `x`. Curves become changes from there. With "unit" it is a place on 0..1, unless
    it is the value at which every group starts. One curve is by default measured from its start,
    and with "mean" from its mean.""",
    "matrix": """\
counts
    Whether the values are abundances (counts, TPM, intensities), under `log1p` or not. They are
    normalised, and compared as ratios. None recognises them, and False takes the values as given.
    "samples" and "cells" also name the estimator, which True leaves to the depth of the counts.
log_base
    Declares that the values are log(1 + abundance) to this base, such as 2 for log2(FPKM + 1).
size_factors
    None finds ones that resist composition. Or an `.obs` column of them, which includes the depth;
    "total" for plain totals; a boolean `.var` column of control genes, such as spike-ins; or
    "median". The last two also centre additive values, such as arrays.
weights
    Precision weights: an `.obs` column, a layer, or "voom" for counts of samples.
equal_var
    True is the textbook test, as in limma. None allows for unequal noise and for any correlation
    within subjects, unless the variance prior is given.
trend
    Whether the variance prior varies with mean expression. None means yes for abundances. The
    name of a numeric `.var` column, such as the number of peptides, makes it follow that as well.
noise_from
    Other samples, as an AnnData on which a tool has run, or as `(adata, key)`. Their genes' noise,
    matched by name, informs the variance prior, which gives a small study much more power. With
    `split_by`, each level uses the reference's level of the same name, or else all of them.
layer
    The layer to use in place of `.X`.
use_raw
    Whether to use `.raw`, for the genes in `.var`.
mask_obs
    The observations to use: a boolean array or the name of a column.
mask_var
    The genes to test, likewise. The others get NaN.
key_added
    The key in `.uns`, and the prefix in `.var` and `.varm`.
copy
    Whether to return a changed copy and leave `adata` alone.""",
    "genes": """\
genes
    Names from `.var_names`, or from the column `gene_symbols`.""",
    "gene_symbols": """\
gene_symbols
    The `.var` column that names genes, in place of `.var_names`.""",
    "comparison": """\
group
    With several comparisons, the group whose comparison to use.
split
    With `split_by`, the level to use.""",
    "shrunk": """\
shrunk
    Whether to draw `effect_shrunk`, in which noisy estimates have moved towards zero.""",
    "figure": """\
ax
    The Axes to draw into, one for each panel. None makes a new figure.
show
    Whether to show the figure. If not, the Axes are returned. None follows
    `scanpy.settings.autoshow`, unless `ax` is given.""",
}


def documented[Function: Callable[..., Any]](function: Function) -> Function:
    """Fill the `{placeholders}` that stand alone on a line of the docstring."""
    lines = inspect.cleandoc(function.__doc__ or "").splitlines()
    function.__doc__ = "\n".join(
        _SHARED.get(line[1:-1], line) if line[:1] == "{" else line for line in lines
    )
    return function
