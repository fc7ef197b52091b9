"""Arrays with the genes last. An axis of length 1 there means that all genes share the value."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import partial, reduce
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._types import Bools, Floats, Ints
from .elementwise import is_compiling
from .threads import each_thread, in_threads, spans

SLAB = 1 << 18  # elements in one array of a slab of genes: with fewer, threads queue for the GIL
_NARROWEST = 64  # genes, below which loops are mostly overhead
_LARGEST_SLAB = 64  # times SLAB, the most memory that is spent to reach `_NARROWEST`
_VECTOR = 16  # genes that a compiled loop takes at once
_LIGHT_WORK = 1 / 8  # of a formula's time for each element, that a mere copy or sum takes


def of_genes[Kind: np.generic](array: NDArray[Kind], genes: slice | Ints | Bools) -> NDArray[Kind]:
    """Return some genes of an array, or the array itself if all genes share its values."""
    if array.shape[-1] == 1:
        return array
    if isinstance(genes, slice):
        return array[..., genes]
    return array.compress(genes, -1) if genes.dtype == bool else array.take(genes, -1)


def _slab() -> float:
    """Return the elements in one array of a slab.

    Compiled loops make few calls, so they can afford half. A slab's arrays are then few enough
    megabytes for the allocator to reuse, where it would return them to the system each time.
    """
    return SLAB / 2 if is_compiling() else SLAB


def slabs(length: int, per_item: float) -> list[slice]:
    """Cut `length` items, of `per_item` elements each, into runs of at most a slab.

    Their number is even, so that two threads end together, unless there is too little to share.
    """
    if length * per_item < _slab() / 2:
        return [slice(0, length)]
    return spans(length, -(-length // (2 * np.ceil(length * per_item / _slab() / 2))))


def widened(values: Floats, genes: Bools, out: Floats | None = None) -> Floats:
    """Spread the values of the marked `genes` over all genes. The others get NaN."""
    if out is None and genes.all() and values.shape[-1] > 1:
        return values
    out = np.empty((*values.shape[:-1], len(genes))) if out is None else out
    absent = np.flatnonzero(~genes)
    source = np.cumsum(genes) - 1 if len(absent) and values.shape[-1] > 1 else None
    rows, wide = np.atleast_2d(values.astype(float, copy=False), out)

    def fill(run: slice) -> None:
        if source is not None:  # gathering is several times as fast as scattering
            rows[run].take(source, axis=1, out=wide[run], mode="clip")
        else:
            wide[run] = rows[run]
        wide[run, absent] = np.nan

    each_thread(fill, slabs(len(rows), len(genes) * _LIGHT_WORK))
    return out


def joined[Record](
    work: Callable[[slice], Record], runs: list[slice],
    whole: Callable[[Floats], Floats], put: Callable[[slice, Floats, Floats], Any],
) -> Record:  # fmt: skip
    """Call `work` on all cores. Each array that it finds is `put` into an array made by `whole`."""
    records: list[Record] = []
    lock = Lock()

    def fill(run: slice) -> None:
        part = work(run)
        with lock:
            if not records:
                records.append(_map(whole, part))
        _map(partial(put, run), records[0], part)

    each_thread(fill, runs)
    return records[0]


def in_slabs[Record](work: Callable[[slice], Record], n_genes: int, per_gene: float) -> Record:
    """Call `work` on runs of genes, on all cores, and join the arrays or dataclasses of arrays."""
    width = max(_slab() / per_gene, min(_NARROWEST, _LARGEST_SLAB * SLAB / per_gene))
    unit = _VECTOR if width >= _VECTOR else 1
    runs = slabs(-(-n_genes // unit), _slab() * unit / width)
    if len(runs) == 1:
        return work(slice(0, n_genes))
    return joined(
        work,
        [slice(run.start * unit, min(run.stop * unit, n_genes)) for run in runs],
        lambda part: np.empty((*part.shape[:-1], n_genes), part.dtype),
        lambda slab, whole, part: np.copyto(whole[..., slab], part),
    )


def sliced[Record](record: Record, genes: slice | Ints | Bools) -> Record:
    """Return a dataclass with only some genes in each of its arrays."""
    return _map(lambda array: of_genes(array, genes), record)


def compacted[Record](record: Record, genes: Bools) -> Record:
    """Do as `sliced` does, but overwrite the arrays, so that they need not fit in memory twice."""
    kept = np.flatnonzero(genes)

    def compact(array: Floats) -> Floats:
        if array.ndim != 2 or array.shape[1] == 1:
            return of_genes(array, kept)

        def move(rows: slice) -> None:
            array[rows, : len(kept)] = array[rows].take(kept, axis=1, mode="clip")

        each_thread(move, slabs(*array.shape))
        return array[:, : len(kept)]

    return _map(compact, record)


def _map(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply a function to the matching arrays of tuples, dicts or dataclasses, however nested."""
    if isinstance(first, np.ndarray):
        return function(first, *others)
    if isinstance(first, tuple):
        return tuple(_map(function, *parts) for parts in zip(first, *others, strict=True))
    if isinstance(first, dict):
        return {key: _map(function, *(part[key] for part in (first, *others))) for key in first}
    if not is_dataclass(first) or isinstance(first, type):
        return first
    names = [field.name for field in fields(first)]
    parts = {name: [getattr(record, name) for record in (first, *others)] for name in names}
    return replace(first, **{name: _map(function, *part) for name, part in parts.items()})


def shared_if_equal[Kind: np.generic](array: NDArray[Kind]) -> NDArray[Kind]:
    """Keep one gene's values if all genes have the same."""
    return array[..., :1] if (array == array[..., :1]).all() else array


def weighted_sum(weights: Floats, values: Floats) -> Floats:
    """Return the sum of `weights * values` over their rows."""
    if weights.shape[1] == 1:
        return weights[:, 0] @ values
    return np.einsum("sg,sg->g", weights, np.broadcast_to(values, weights.shape))


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """Multiply each gene's vector by its matrix. `matrices` has the genes first, or just one."""
    if len(matrices) == 1:
        return matrices[0] @ vectors
    return (matrices @ vectors.T[..., None])[..., 0].T


def column_sums(rows: Floats, term: Callable[[Floats], Floats] = lambda rows: rows) -> Floats:
    """Compute `term(rows).sum(axis=0)` on all cores, and without large temporary arrays."""
    runs = slabs(len(rows), rows.shape[1] * _LIGHT_WORK)
    return reduce(np.add, in_threads(lambda run: term(rows[run]).sum(axis=0), runs))
