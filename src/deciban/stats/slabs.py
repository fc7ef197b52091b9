"""Fitting all genes: at once where they share a design, and in slabs where they do not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._threads import in_threads, spans
from .._types import Floats, Ints
from .design import Design
from .linear import LinearFit
from .moments import Moments, of_genes

SLAB = 1 << 19  # elements in the stacked matrices of one slab of genes
READ_SLAB = 1 << 24  # elements read from the matrix at a time

Work = Callable[[LinearFit, Ints], dict[str, Floats]]


@dataclass(frozen=True)
class Observed:
    """The genes of one analysis: their moments, and their values for the fits that need them."""

    moments: Moments
    read: Callable[[Ints], Floats]
    """Takes genes to observations by genes, less the moments' offset."""
    weights: Callable[[Ints], Floats] | None = None
    """Takes genes to their precision weights, as observations by genes."""


def for_each_gene(
    design: Design,
    observed: Observed,
    work: Work,
    *,
    per_gene: int = 0,
) -> dict[str, Floats]:
    """Fit every gene, call `work` with each fit and its genes, and join the results by gene.

    Genes with no holes or weights of their own share one fit, unless `work` makes matrices of
    `per_gene` elements for each.
    """
    n_genes = len(observed.moments.offset)
    joined: dict[str, Floats] = {}
    for genes, part in _parts(design, observed, work, per_gene):
        if len(genes) == n_genes:
            return part
        for name, values in part.items():
            if name not in joined:
                joined[name] = np.full((*values.shape[:-1], n_genes), np.nan)
            joined[name][..., genes] = values
    return joined


def for_each_column(design: Design, values: Floats, work: Work) -> dict[str, Floats]:
    """`for_each_gene` on observations by genes, with a row of the fit for each observation."""
    moments = Moments.of_single(values, np.zeros(values.shape[1]))
    return for_each_gene(design.uncompressed, Observed(moments, lambda g: values[:, g]), work)


def _parts(
    design: Design,
    observed: Observed,
    work: Work,
    per_gene: int,
) -> Iterator[tuple[Ints, dict[str, Floats]]]:
    moments = observed.moments
    genes = np.arange(len(moments.offset))
    holed = np.broadcast_to((moments.n != design.sizes[:, None]).any(axis=0), genes.shape)
    own = holed | (observed.weights is not None)

    def fit_slab(
        design: Design, moments: Moments, weights: Floats | None, genes: Ints, slab: slice
    ) -> tuple[Ints, dict[str, Floats]]:
        chosen = np.arange(slab.start, slab.stop)
        moments = moments if len(chosen) == len(genes) else moments.select(chosen)
        fit = LinearFit.of(design, moments, None if weights is None else of_genes(weights, slab))
        return genes[slab], work(fit, genes[slab])

    def fit_all(
        design: Design, moments: Moments, weights: Floats | None, genes: Ints, shared: bool
    ) -> Iterator[tuple[Ints, dict[str, Floats]]]:
        size = max(per_gene, 0 if shared else design.basis.q.size)
        width = SLAB / size if size else len(genes)
        return in_threads(
            partial(fit_slab, design, moments, weights, genes), spans(len(genes), width)
        )

    if not own.all():
        complete = moments.select(genes[~own]) if own.any() else moments
        shared = replace(complete, n=design.sizes[:, None])
        yield from fit_all(design, shared, None, genes[~own], True)
    if not own.any():
        return
    if observed.weights is None and design.features is None:
        yield from fit_all(design, moments.select(genes[own]), None, genes[own], False)
        return
    for run in spans(int(own.sum()), READ_SLAB / len(design.stratum)):
        chosen = genes[own][run]
        values = observed.read(chosen)
        weights = None if observed.weights is None else observed.weights(chosen)
        if weights is not None and not (weights > 0).all():  # no weight is the same as no value
            values, weights = np.where(weights > 0, values, np.nan), np.fmax(weights, 0)
        single = Moments.of_single(values, moments.offset[chosen])
        single = replace(single, mostly_zero=moments.mostly_zero[chosen])
        shared_weights = weights is not None and weights.shape[1] == 1 and bool(single.n.all())
        yield from fit_all(design.uncompressed, single, weights, chosen, shared_weights)
