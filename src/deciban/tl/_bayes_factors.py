from collections.abc import Hashable, Sequence
from typing import Literal

from anndata import AnnData
from numpy.typing import ArrayLike

from .._docs import documented
from .._pipeline import run, scoring
from .._study.arguments import one_of
from .._study.group_model import plan_groups, plan_plain_groups


@documented
def bayes_factors(
    adata: AnnData,
    groupby: str,
    *,
    groups: Sequence[Hashable] | None = None,
    reference: Hashable | None = None,
    split_by: str | None = None,
    sample_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    design: str | None = None,
    reduced: str | None = None,
    prior: Literal["empirical", "flat"] = "empirical",
    counts: bool | None = None,
    trend: bool | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Weigh the evidence that each gene's groups come from different normal distributions.

    The Bayes factor K is given in decibans, 10 log10 K. Above 10 is strong and above 20
    decisive. Negative values are evidence that the groups are alike.

    Parameters
    ----------
    {groups}
    {formulas}
    prior
        "empirical" is learnt from all genes. "flat" is improper: its K depends on the units of
        the data, and it is defined only for plain groups.
    {matrix}

    Returns
    -------
    None, or the copy. `.var` gets `bayes_decibans`, `bayes_log10` and, with one degree of
    freedom, `bayes_effect`. The empirical prior adds `bayes_decibans_mean`,
    `bayes_decibans_variance` and `bayes_probability`.

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.bayes_factors(adata, "condition", mask_obs=adata.obs["time"] == 24)
    >>> decisive = adata.var["bayes_decibans"] > 20
    >>> bool(adata.var.loc[decisive, "is_de"].mean() > 0.9)
    True
    """
    arguments = dict(locals())
    one_of("prior", prior, ("empirical", "flat"))
    if prior == "flat":
        return run("bayes_factors", arguments, plan_plain_groups, scoring.flat_bayes)
    plain = covariates is None and design is None and reduced is None
    return run(
        "bayes_factors", arguments, plan_groups, scoring.empirical_bayes, order=4 if plain else 2
    )
