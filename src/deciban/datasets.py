"""Simulated data with known answers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from .stats import area_between_curves

__all__ = ["simulate_time_course"]


def simulate_time_course(
    n_genes: int = 2000,
    *,
    times: Sequence[float] = (0, 2, 4, 8, 16, 24),
    n_replicates: int = 4,
    share_changed: float = 0.1,
    effect: float = 1.5,
    subject_sd: float = 0,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate a time course of log2 expression, in a control and a treated group.

    The genes' variances follow the random variance model, with a = 3 and b = 3.

    Parameters
    ----------
    n_genes
        How many genes.
    times
        When each subject is measured.
    n_replicates
        How many subjects each group has.
    share_changed
        The share of genes whose curves differ: in turn sustained, transient and crossing.
    effect
        The typical largest gap between a changed gene's curves.
    subject_sd
        The standard deviation of each subject's constant offset. Above 0, the analysis needs
        `sample_key="subject"`.
    rng
        The seed.

    Returns
    -------
    `.obs` has `condition`, `time` and `subject`. `.var` has the truth: `is_de`, `pattern`,
    `true_total` and `true_signed`, the last two being areas of treated minus control.

    Examples
    --------
    >>> db.datasets.simulate_time_course(500).shape
    (48, 500)
    """
    x = np.unique(times)
    if n_genes < 1 or n_replicates < 1 or len(x) < 2 or not 0 <= share_changed <= 1:
        raise ValueError(
            "This needs a gene, a replicate, two times, and share_changed from 0 to 1."
        )
    rng, along = np.random.default_rng(rng), np.linspace(0, 1, len(x))
    shapes = {
        "none": 0 * along,
        "sustained": np.minimum(2 * along, 1),
        "transient": np.exp(-(((along - 0.4) / 0.2) ** 2)),
        "crossing": np.sin(1.5 * np.pi * along),
    }
    pattern = np.zeros(n_genes, dtype=int)
    changed = rng.permutation(n_genes)[: round(share_changed * n_genes)]
    pattern[changed] = 1 + np.arange(len(changed)) % 3
    sizes = effect * rng.uniform(0.5, 1.5, n_genes) * rng.choice([-1, 1], n_genes)
    gap = np.array(list(shapes.values()))[pattern].T * sizes
    control = rng.normal(8, 1.5, n_genes) + np.outer(
        np.sin(np.pi * along), rng.normal(0, 0.5, n_genes)
    )

    subject, time = np.divmod(np.arange(2 * n_replicates * len(x)), len(x))
    treated = subject // n_replicates
    values = control[time] + treated[:, None] * gap[time]
    values += rng.standard_normal(values.shape) / np.sqrt(rng.gamma(3, 3, n_genes))
    values += rng.normal(0, subject_sd, (2 * n_replicates, n_genes))[subject]

    obs = {
        "condition": pd.Categorical.from_codes(treated, ["control", "treated"]),
        "time": x[time],
        "subject": pd.Categorical([f"subject_{i + 1:02d}" for i in subject]),
    }
    truth = area_between_curves(x, 0 * gap, x, gap)
    var = {
        "is_de": pattern > 0,
        "pattern": pd.Categorical.from_codes(pattern, list(shapes)),
        "true_total": truth.total,
        "true_signed": truth.signed,
    }
    return AnnData(
        values,
        obs=pd.DataFrame(obs, index=[f"sample_{i + 1:03d}" for i in range(len(values))]),
        var=pd.DataFrame(var, index=[f"gene_{i + 1:04d}" for i in range(n_genes)]),
    )
