from collections.abc import Hashable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Literal

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._docs import documented
from .._pipeline import run, scoring
from .._study.curve_model import plan_curves


@documented
def area_between_curves(
    adata: AnnData,
    groupby: str,
    *,
    x: str,
    groups: Sequence[Hashable] | None = None,
    reference: Hashable | None = None,
    split_by: str | None = None,
    sample_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    n_bins: int | None = None,
    x_scale: Literal["linear", "log", "rank", "unit"] = "linear",
    baseline: Any = None,
    rng: int | np.random.Generator | None = 0,
    counts: bool | None = None,
    trend: bool | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Measure and test how far apart the groups' curves are, over time, dose or pseudotime.

    Parameters
    ----------
    {groups}
    x
        The `.obs` column of the horizontal axis: numbers, labels such as "24h", or times.
    n_bins
        How many segments a continuous `x` gets. None uses the observed values as knots if there
        are 50 or fewer, and otherwise chooses.
    x_scale
        "log" (base 10) for doses, with a zero dose one step below the lowest. "rank" for even
        spacing, which also takes an ordered categorical. "unit" stretches each group to 0..1.
    baseline
        A value of `x`. Curves become changes from there: within each sample if there is a
        `sample_key`, and otherwise within each group. With "unit" it is a place on 0..1, unless
        it is the value at which every group starts.
    rng
        Seeds the null distribution.
    {matrix}

    Returns
    -------
    None, or the copy. `.var` gets `area_total`, `area_signed`, `area_mean_gap`, `area_pvalue`,
    `area_padj` and `area_log10_pvalue`, and `.varm` the curves.

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.area_between_curves(adata, "condition", x="time")
    >>> db.get.results(adata, "area").columns.tolist()[:6]
    ['gene', 'group', 'reference', 'total', 'signed', 'mean_gap']
    """
    arguments = dict(locals())
    if x is None:
        raise TypeError(
            "x must name the .obs column of the horizontal axis: time, dose or pseudotime."
        )
    generator = np.random.default_rng(deepcopy(rng))
    seed = int(rng if isinstance(rng, int | np.integer) else generator.integers(1 << 31))
    return run(
        "area_between_curves", arguments | {"rng": seed}, plan_curves, partial(scoring.area, seed)
    )
