"""One interface to every container that an AnnData can hold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

from .._messages import with_progress
from .._threads import ahead, in_threads, spans, thread_count
from .._types import Bools, Floats, Ints
from .blocks import jobs
from .libraries import libraries_of
from .plan import Plan
from .sums import Libraries, Sums
from .tiles import dense_values, is_csc

FILE_BLOCK = 1 << 27  # bytes read from a file at a time
PEEK = 16  # rows or columns

Window = tuple[slice, slice]


def in_memory(block: Any) -> Any:
    """A block as a plain ndarray, CSR or CSC."""
    if sparse.issparse(block):
        return block if block.format in ("csr", "csc") else block.tocsr()
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.filled(block.astype(np.float64), np.nan)
    return np.asarray(block)


class Matrix:
    """Observations by genes, in memory or in a file, read a block at a time."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.shape: tuple[int, int] = data.shape
        self.size = self.shape[0] * self.shape[1]

    @staticmethod
    def of(data: Any) -> "Matrix":
        if hasattr(data, "__dask_graph__"):
            from .dask import DaskMatrix

            return DaskMatrix(data)
        return Matrix(data)

    def windows(self) -> list[Window]:
        """The rows and columns of each block."""
        rows, columns = (slice(0, length) for length in self.shape)
        if self._is_loaded:
            return [(rows, columns)]
        packed = isinstance(self.data, CSRDataset | CSCDataset)
        parts = [self.data.group[name] for name in ("data", "indices")] if packed else [self.data]
        share = FILE_BLOCK / max(sum(part.size * part.dtype.itemsize for part in parts), 1)
        if is_csc(self.data):
            return [(rows, run) for run in spans(columns.stop, columns.stop * share)]
        return [(run, columns) for run in spans(rows.stop, rows.stop * share)]

    def looks_like_counts(self) -> bool:
        """A guess from the first few values, which a full pass then confirms or corrects."""
        return first_are_counts(self.data)

    def centre(self) -> Floats | None:
        """A rough mean of the genes that lie far from zero, where plain sums would lose digits."""
        if sparse.issparse(self.data) or isinstance(self.data, CSRDataset | CSCDataset):
            return None
        first = in_memory(self.data[:4]).astype(np.float64)
        low, high = np.fmin.reduce(first), np.fmax.reduce(first)
        return np.where(np.abs(low) > 2 * (high - low), low, 0.0)[None]

    def scan(self, plan: Plan) -> tuple[Sums, Libraries]:
        """One pass, or two if totals are needed first and no block holds whole observations."""
        everything = slice(0, self.shape[1])
        if plan.normalise is None or all(columns == everything for _, columns in self.windows()):
            return self._scan(plan)
        _, libraries = self._scan(replace(plan, genes=plan.genes[:0], normalise=None))
        sums, _ = self._scan(replace(plan.scaled_by(libraries.totals), libraries=False))
        return sums, libraries

    def dense(self, rows: Ints, columns: Ints) -> Floats:
        """Some rows, in any order, and ascending columns, as float64."""
        values, order = np.empty((len(rows), len(columns))), np.argsort(rows, kind="stable")
        wanted = np.zeros(self.shape[0], dtype=bool)
        wanted[rows] = True
        windows = self._needed(wanted, columns)
        places = [(_run(rows[order], w[0]), _run(columns, w[1])) for w in windows]
        readers = [
            partial(dense_values, rows=rows[order[r]] - w[0].start, columns=columns[c] - w[1].start)
            for w, (r, c) in zip(windows, places, strict=True)
        ]
        for (r, c), part in zip(places, self._map(readers, windows), strict=True):
            values[order[r], c] = part
        return values

    @property
    def _is_loaded(self) -> bool:
        return isinstance(self.data, np.ndarray) or sparse.issparse(self.data)

    def _needed(self, rows: Bools, columns: Ints | None) -> list[Window]:
        return [
            window
            for window in self.windows()
            if rows[window[0]].any() and (columns is None or len(columns[_run(columns, window[1])]))
        ]

    def _windows_of(self, plan: Plan) -> list[Window]:
        return self._needed(plan.stratum >= 0, None if plan.libraries else plan.genes)

    def _totals_for(self, plan: Plan) -> tuple[Sums, Libraries]:
        strata, levels = np.arange(len(plan.level)), np.arange(plan.level[-1] + 1)
        sums = Sums.empty(strata, levels, slice(0, len(plan.genes)), plan.n_sums)
        return sums, Libraries.empty(slice(0, self.shape[0]))

    def _read(self, window: Window) -> Any:
        if self._is_loaded:
            return in_memory(self.data)
        return in_memory(self.data[:, window[1]] if is_csc(self.data) else self.data[window[0]])

    def _blocks(self, windows: list[Window]) -> Iterator[Any]:
        if len(windows) > 1 and thread_count() > 1:
            return ahead(self._read, windows, threads=1, lead=1)  # read while the last is summed
        return map(self._read, windows)

    def _map(self, work: Sequence[Callable[[Any], Any]], windows: list[Window]) -> Iterator[Any]:
        return (job(block) for job, block in zip(work, self._blocks(windows), strict=True))

    def _scan(self, plan: Plan) -> tuple[Sums, Libraries]:
        total, all_libraries = self._totals_for(plan)
        windows = self._windows_of(plan)
        threads = thread_count()
        blocks = with_progress(self._blocks(windows), len(windows))
        for window, block in zip(windows, blocks, strict=True):
            parts, libraries = block_sums(
                block, plan.within(*window), window[0], self.size, threads, show=self._is_loaded
            )
            for part in parts:
                total.add(part)
            if libraries is not None:
                all_libraries.add(libraries)
        return total, all_libraries


def block_sums(
    block: Any, plan: Plan, rows: slice, matrix_size: int, threads: int, *, show: bool = False
) -> tuple[Iterator[Sums], Libraries | None]:
    """The sums of each tile of a block, and its libraries if the plan asks for them."""
    libraries = None
    if plan.libraries:
        libraries = libraries_of(block, plan.stratum >= 0, rows, threads)
        plan = plan.scaled_by(libraries.totals)
    work, tiles = jobs(block, plan, matrix_size)
    parts = in_threads(work, tiles, threads)
    return iter(with_progress(parts, len(tiles)) if show else parts), libraries


def first_are_counts(data: Any) -> bool:
    first = in_memory(data[:, :PEEK] if is_csc(data) else data[:PEEK])
    if sparse.issparse(first):
        first = first.copy()
        first.sum_duplicates()
        first = first.data
    first = first.reshape(1, -1)[:, : 1 << 14]
    return not first.size or libraries_of(first, np.ones(1, bool), slice(0, 1)).are_counts


def _run(ascending: Ints, span: slice) -> slice:
    """Where the values that lie in `span` are."""
    return slice(*np.searchsorted(ascending, [span.start, span.stop]).tolist())
