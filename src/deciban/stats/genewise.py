"""Arrays with the genes last. An axis of length 1 there means that all genes share the value."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from .._threads import in_threads, spans
from .._types import Bools, Floats, Ints

Record = TypeVar("Record")

SLAB = 1 << 17  # elements in one array of a slab of genes: with fewer, threads queue for the GIL
_NARROWEST = 64  # genes, below which loops are mostly overhead
_VECTOR = 16  # genes that a compiled loop takes at once


def of_genes(array: Floats, genes: slice | Ints | Bools) -> Floats:
    if array.shape[-1] == 1:
        return array
    if isinstance(genes, slice):
        return array[..., genes]
    return array.compress(genes, -1) if genes.dtype == bool else array.take(genes, -1)


def in_slabs(work: Callable[[slice], Record], n_genes: int, per_gene: float) -> Record:
    """Call `work` on runs of genes, on all cores, and join the arrays or dataclasses of arrays."""
    width = max(SLAB / per_gene, min(_NARROWEST, 64 * SLAB / per_gene))
    slabs = spans(n_genes, width, multiple=_VECTOR if width >= _VECTOR else 1)
    if len(slabs) == 1:
        return work(slabs[0])
    joined: list[Any] = []
    lock = Lock()

    def fill(slab: slice) -> None:
        part = work(slab)
        with lock:
            if not joined:
                joined.append(
                    _map(lambda own: np.empty((*own.shape[:-1], n_genes), own.dtype), part)
                )
        _map(lambda whole, own: np.copyto(whole[..., slab], own), joined[0], part)

    list(in_threads(fill, slabs))
    return joined[0]


def sliced(record: Record, genes: slice | Ints | Bools) -> Record:
    """Some genes of every array in a dataclass."""
    return _map(lambda array: of_genes(array, genes), record)


def compacted(record: Record, genes: Bools) -> Record:
    """`sliced`, but large arrays are overwritten, so that they need not fit in memory twice."""
    kept = np.flatnonzero(genes)

    def compact(array: Floats) -> Floats:
        if array.size < 64 * SLAB or array.ndim != 2 or array.shape[1] == 1:
            return of_genes(array, kept)
        for rows in spans(len(array), SLAB / array.shape[1]):
            array[rows, : len(kept)] = array[rows].take(kept, axis=1)
        return array[:, : len(kept)]

    return _map(compact, record)


def _map(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    if isinstance(first, np.ndarray):
        return function(first, *others)
    if isinstance(first, tuple):
        return tuple(_map(function, *parts) for parts in zip(first, *others, strict=True))
    if not is_dataclass(first) or isinstance(first, type):
        return first
    names = [field.name for field in fields(first)]
    parts = {name: [getattr(record, name) for record in (first, *others)] for name in names}
    return replace(first, **{name: _map(function, *own) for name, own in parts.items()})


def shared_if_equal(array: Floats) -> Floats:
    return array[..., :1] if (array == array[..., :1]).all() else array


def weighted_sum(weights: Floats, values: Floats) -> Floats:
    """The sum over the first axis of `weights * values`."""
    if weights.shape[1] == 1:
        return weights[:, 0] @ values
    return np.einsum("sg,sg->g", weights, np.broadcast_to(values, weights.shape))


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """Each gene's matrix times its vector. `matrices` has the genes first, or is one for all."""
    if len(matrices) == 1:
        return matrices[0] @ vectors
    return (matrices @ vectors.T[..., None])[..., 0].T
