"""Argument descriptions that several functions share."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED = {
    "groups": """\
adata
    Observations by genes: in memory, backed, lazy or on dask.
groupby
    The `.obs` column whose groups are compared.
groups
    The groups to use. None means all. A named `reference` is always included, and with
    `reference="rest"` the other groups still make up the rest.
reference
    A label compares each other group with that one, and "rest" each group with all others.
    None compares all groups at once (two groups: second minus first), or for curves each later
    group with the first.
split_by
    An `.obs` column, usually the cell type. The analysis runs within each of its levels.
sample_key
    The `.obs` column that names the independent unit: donor, subject or mouse. Its cells are
    pooled, and a comparison is paired if samples appear in several groups.
covariates
    `.obs` columns to adjust for: numbers as slopes, and anything else as categories.""",
    "formulas": """\
design
    A formula over `.obs`, such as `"~ strain * C(minute)"`. Alone, it tests every term that
    involves `groupby`.
reduced
    The design without the terms to test.""",
    "matrix": """\
counts
    Whether the matrix holds raw counts, to be normalised on the fly. None means yes when it has
    100 or more genes and only non-negative whole numbers.
trend
    Whether the variance prior varies with mean expression. None means yes for counts.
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
    "figure": """\
ax
    The Axes to draw into, one for each panel. None makes a new figure.
show
    Whether to show the figure. If not, the Axes are returned. None follows
    `scanpy.settings.autoshow`, unless `ax` is given.""",
}


def documented(function: Function) -> Function:
    """Fill the `{placeholders}` that stand alone on a line of the docstring."""
    lines = inspect.cleandoc(function.__doc__ or "").splitlines()
    function.__doc__ = "\n".join(
        _SHARED.get(line[1:-1], line) if line[:1] == "{" else line for line in lines
    )
    return function
