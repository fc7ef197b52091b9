from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from .._docs import documented
from .._store import Stored
from .._threads import in_threads, spans
from ._genes import best_first, gene_names


@documented
def results(
    adata: AnnData,
    key: str,
    *,
    group: Hashable | Sequence[Hashable] | None = None,
    split: Hashable | Sequence[Hashable] | None = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """A result as a table: a row for each gene and comparison, best first within each.

    Parameters
    ----------
    adata
        Holds the result.
    key
        The result's key: "bayes", "rvm", "area" or a `key_added`.
    {comparison}
    {gene_symbols}

    Returns
    -------
    The columns `gene`, `group`, `reference`, `split` (with `split_by`), and the statistics.

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.bayes_factors(adata, "condition", covariates="time")
    >>> db.get.results(adata, "bayes").loc[0, ["group", "reference"]].tolist()
    ['treated', 'control']
    """
    stored, n_genes = Stored(adata, key), adata.n_vars
    chosen, names = stored.choose(group, split), gene_names(adata, gene_symbols)
    order = np.empty((len(chosen), n_genes), dtype=np.intp)
    values = np.empty((len(stored.names), *order.shape))

    def fill(batch: slice) -> None:
        order[batch] = best_first(stored.strength(chosen[batch]))
        for out, name in zip(values, stored.names, strict=True):
            out[batch] = np.take_along_axis(stored.statistic(name, chosen[batch]), order[batch], 1)

    list(in_threads(fill, spans(len(chosen), (1 << 17) / max(n_genes, 1))))
    table = pd.DataFrame(values.reshape(len(values), -1).T, columns=stored.names, copy=False)
    labels = stored.comparisons.iloc[chosen].filter(["group", "reference", "split"])
    table.insert(0, "gene", names.take(order.ravel()))
    for place, name in enumerate(labels.columns, 1):
        table.insert(place, name, pd.Index(labels[name]).repeat(n_genes))
    return table
