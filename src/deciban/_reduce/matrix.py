"""One interface to every container that an AnnData can hold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

from .._messages import with_progress
from .._numerics.threads import ahead, spans, thread_count
from .._types import Bools, Floats, Ints
from .blocks import block_sums
from .containers import check_pointers, dense_values, in_memory, is_csc
from .packing import n_bytes, needs_packing, packed
from .plan import Plan
from .sums import Libraries, Sums

FILE_BLOCK = 3 << 22  # bytes read into one array: few enough to be summed from the cache
_KEPT = 1 << 29  # bytes of blocks that are kept, if they will be needed again
_WIDER = 4  # times FILE_BLOCK, where that keeps rows whole or spares looks at every observation
_CHUNKS_AT_ONCE = 5  # times FILE_BLOCK for chunked files, whose chunks are decompressed together

Window = tuple[slice, slice]


class Matrix:
    """Observations by genes, in memory or in a file, read a block at a time."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.shape: tuple[int, int] = data.shape
        self.size = self.shape[0] * self.shape[1]
        self._kept: dict[tuple[int, int], Any] = {}

    @cached_property
    def windows(self) -> list[Window]:
        """The rows and columns of each block."""
        rows, columns = (slice(0, length) for length in self.shape)
        if self.is_loaded and not needs_packing(self.data):
            return [(rows, columns)]
        if not isinstance(self.data, CSRDataset | CSCDataset):
            return self._chunk_windows()
        store: Any = self.data
        data, indices, indptr = (store.group[name] for name in ("data", "indices", "indptr"))
        check_pointers(indptr[:], self.shape[is_csc(self.data)], min(data.size, indices.size))
        share = FILE_BLOCK / max(data.size * data.dtype.itemsize, 1)
        if is_csc(self.data):  # each block costs a look at every observation
            return [(rows, run) for run in spans(columns.stop, columns.stop * share * _WIDER)]
        return [(run, columns) for run in spans(rows.stop, rows.stop * share)]

    def _chunk_windows(self) -> list[Window]:
        """Cut a dense matrix into blocks of whole chunks, so that none is decompressed twice."""
        (n_rows, n_columns), most = self.shape, FILE_BLOCK // self.data.dtype.itemsize
        tall, wide = (chunks := getattr(self.data, "chunks", None)) or (1, n_columns)
        if self.is_loaded and np.isfortran(self.data):
            tall, wide = n_rows, 1
        most *= _CHUNKS_AT_ONCE if chunks else 1
        whole_rows_fit = tall * n_columns <= _WIDER * most
        wide = n_columns if whole_rows_fit else wide * max(most // (tall * wide), 1)
        tall *= max(most // (tall * wide), 1)
        return [
            (slice(row, min(row + tall, n_rows)), slice(column, min(column + wide, n_columns)))
            for row in range(0, n_rows, tall)
            for column in range(0, n_columns, wide)
        ]

    @cached_property
    def _has_whole_rows(self) -> bool:
        return all(columns == slice(0, self.shape[1]) for _, columns in self.windows)

    def scan(self, plan: Plan) -> tuple[Sums, Libraries]:
        """Sum in one pass, or in two if totals are needed first and no block holds whole rows."""
        if plan.counted is None or self._has_whole_rows:
            return self._scan(plan)
        _, libraries = self._scan(replace(plan, genes=plan.genes[:0]))
        return self._scan(plan.knowing(libraries))[0], libraries

    def dense(self, rows: Ints, columns: Ints) -> Floats:
        """Return some rows, in any order, and ascending columns, as float64."""
        if self.is_loaded:
            return dense_values(in_memory(self.data), rows, columns).astype(np.float64, copy=False)
        values, order = np.empty((len(rows), len(columns))), np.argsort(rows, kind="stable")
        wanted = np.zeros(self.shape[0], dtype=bool)
        wanted[rows] = True
        windows = [self._narrowed(window, wanted) for window in self._needed(wanted, columns)]
        places = [(_run(rows[order], w[0]), _run(columns, w[1])) for w in windows]
        readers = [
            partial(dense_values, rows=rows[order[r]] - w[0].start, columns=columns[c] - w[1].start)
            for w, (r, c) in zip(windows, places, strict=True)
        ]
        for (r, c), part in zip(places, self._map(readers, windows), strict=True):
            values[order[r], c] = part
        return values

    def _narrowed(self, window: Window, wanted: Bools) -> Window:
        """Trim a window to the rows that are wanted, where the file can give just those."""
        rows = window[0].start + np.flatnonzero(wanted[window[0]])
        return (slice(rows[0], rows[-1] + 1), window[1]) if self._has_whole_rows else window

    @property
    def is_dense(self) -> bool:
        held = getattr(self.data, "_meta", self.data)  # dask's account of its blocks
        return not (sparse.issparse(held) or isinstance(held, CSRDataset | CSCDataset))

    @property
    def is_loaded(self) -> bool:
        return isinstance(self.data, np.ndarray) or sparse.issparse(self.data)

    def _needed(self, rows: Bools, columns: Ints | None) -> list[Window]:
        """Return the windows that hold any of these rows and columns."""
        return [
            window
            for window in self.windows
            if rows[window[0]].any() and (columns is None or len(columns[_run(columns, window[1])]))
        ]

    def _windows_of(self, plan: Plan) -> list[Window]:
        return self._needed(plan.stratum >= 0, plan.genes if plan.counted is None else None)

    def _totals_for(self, plan: Plan) -> tuple[Sums, Libraries]:
        strata, groups = np.arange(len(plan.group)), np.arange(plan.group.max() + 1)
        sums = Sums.empty(strata, groups, slice(0, len(plan.genes)), plan.n_sums)
        return sums, Libraries.empty(slice(0, self.shape[0]))

    def _read(self, window: Window) -> Any:
        if self.is_loaded and len(self.windows) == 1:
            return in_memory(self.data)
        kept = self._kept.get(_corner(window))
        return in_memory(self.data[window]) if kept is None else kept

    def _blocks(self, windows: list[Window]) -> Iterator[Any]:
        """Yield the blocks, reading the next while the last is in use."""
        blocks: Iterator[Any] = map(self._read, windows)
        if len(windows) > 1 and thread_count() > 1:
            blocks = ahead(self._read, windows, threads=1, lead=2)
        return blocks if self._has_whole_rows else map(self._keeping, windows, blocks, strict=True)

    def _keeping(self, window: Window, block: Any) -> Any:
        """Keep a block of columns, which is needed for the scale, the totals and the sums."""
        if sum(map(n_bytes, self._kept.values())) < _KEPT:
            block = self._kept[_corner(window)] = packed(block, self.size)
        return block

    def _map(self, work: Sequence[Callable[[Any], Any]], windows: list[Window]) -> Iterator[Any]:
        return (job(block) for job, block in zip(work, self._blocks(windows), strict=True))

    def _scan(self, plan: Plan) -> tuple[Sums, Libraries]:
        total, all_libraries = self._totals_for(plan)
        windows = self._windows_of(plan)
        threads = thread_count()
        blocks = with_progress(self._blocks(windows), len(windows))
        for window, block in zip(windows, blocks, strict=True):
            parts, n_parts, libraries = block_sums(
                block, plan.within(*window), self.size, threads, total
            )
            for part in with_progress(parts, n_parts) if len(windows) == 1 else parts:
                total.add(part)
            if libraries is not None:
                all_libraries.add(replace(libraries, rows=window[0]))
        return total, all_libraries


def _corner(window: Window) -> tuple[int, int]:
    return window[0].start, window[1].start


def _run(ascending: Ints, span: slice) -> slice:
    """Return the places of the values that lie in `span`."""
    return slice(*np.searchsorted(ascending, [span.start, span.stop]).tolist())
