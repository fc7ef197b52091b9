from collections.abc import Hashable, Sequence
from functools import partial

from anndata import AnnData
from numpy.typing import ArrayLike

from .._docs import documented
from .._pipeline import run, scoring
from .._study.group_model import plan_groups
from ..stats import VariancePrior


@documented
def rvm_test(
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
    contrast: str | ArrayLike | None = None,
    prior: tuple[float, float] | None = None,
    min_effect: float = 0,
    robust: bool = False,
    weights: str | None = None,
    counts: bool | None = None,
    trend: bool | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test each gene for a difference between groups, with the random variance model's F-test.

    Genes lend each other strength in estimating their variances, as in limma, so that a few
    replicates are enough.

    Parameters
    ----------
    {groups}
    {formulas}
    contrast
        Linear constraints on the design's coefficients: a string such as
        `"dose[T.high] - dose[T.low]"`, or a matrix with a row for each constraint.
    prior
        `(a, b)` of the variance prior. None fits them by maximum likelihood.
    min_effect
        Tests whether the effect is larger than this, in either direction.
    robust
        Whether to keep genes with outlying variances from distorting the prior.
    weights
        Precision weights: an `.obs` column, a layer, or "voom" for counts of samples.
    {matrix}

    Returns
    -------
    None, or the copy. `.var` gets `rvm_statistic`, `rvm_pvalue`, `rvm_padj`, `rvm_log10_pvalue`,
    `rvm_variance`, `rvm_residual_variance`, `rvm_prior_variance` and `rvm_df`. With one degree
    of freedom it also gets `rvm_effect`, `rvm_effect_low` and `rvm_effect_high`.

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.rvm_test(adata, "condition", mask_obs=adata.obs["time"] == 24)
    >>> db.tl.rvm_test(
    ...     adata, "condition", design="~ condition * C(time)", reduced="~ condition + C(time)"
    ... )
    >>> top = db.get.results(adata, "rvm").head(10)
    >>> bool(adata.var.loc[top["gene"], "is_de"].all())
    True
    """
    arguments = dict(locals())
    fixed = None if prior is None else VariancePrior.checked(prior)
    if fixed is not None:
        if trend or robust:
            raise ValueError(
                "trend and robust say how to fit the prior, but it is given. Leave one out."
            )
        arguments |= {"prior": (fixed.a, fixed.b), "trend": False}
    return run("rvm_test", arguments, plan_groups, partial(scoring.rvm, fixed))
