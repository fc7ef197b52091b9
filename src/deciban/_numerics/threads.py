"""Work spread over threads.

Each call makes its own pool, and the kernels are serial and release the GIL. That is safe in
forked workers and inside dask's threads, which numba's own thread pool is not.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

from .._settings import settings

# Work that is already one of several threads may only start its share of further threads.
_share: ContextVar[int | None] = ContextVar("share", default=None)


def thread_count() -> int:
    """Return how many threads the caller may use, by `settings.n_threads`."""
    if (share := _share.get()) is not None:
        return share
    limit = settings.n_threads
    if limit is None:
        cores = getattr(os, "sched_getaffinity", None)  # Linux only; respects a job's allocation
        return len(cores(0)) if cores else os.cpu_count() or 1
    if not isinstance(limit, int) or limit < 1:
        raise ValueError(f"settings.n_threads is {limit!r}. Set it to None, or to 1 or more.")
    return limit


_blas_libraries = cache(ThreadpoolController)  # finding them takes milliseconds
_holding_blas = Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread, so that it does not compete with our own threads for the cores.

    A limit has to be lifted by the thread that set it: MKL's belongs to that thread, and from
    version 3.8 threadpoolctl lets no other thread change OpenBLAS's. So among calls that overlap,
    one sets the limit and lifts it when it ends. The others leave BLAS alone, because they would
    mistake that limit for the user's setting and restore it for good.
    """
    if not _holding_blas.acquire(blocking=False):
        yield
        return
    try:
        with _blas_libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _holding_blas.release()


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None
) -> Iterator[Result]:
    """Yield `work(item)` for each item in order, as `map` does, but from several threads.

    Only a few items are worked on ahead, which bounds the memory and the wait after Ctrl-C.
    """
    threads = min(threads or thread_count(), len(items))
    return map(work, items) if threads <= 1 else ahead(work, items, threads, lead=2 * threads)


def each_thread[Item](work: Callable[[Item], None], items: Sequence[Item]) -> None:
    """Call `work` on every item, in any order, for its side effects such as filling arrays.

    The calling thread takes part, because its caches are warm.
    """
    waiting, threads = iter(items), thread_count()
    n_helpers = max(min(threads, len(items)) - 1, 0)

    def take_turns() -> None:
        _share.set(threads // (n_helpers + 1))
        try:
            for item in waiting:
                work(item)
        finally:
            deque(waiting, maxlen=0)  # after an error or Ctrl-C, the others stop too

    with ThreadPoolExecutor(max(n_helpers, 1), thread_name_prefix="deciban") as pool:
        helpers = [pool.submit(copy_context().run, take_turns) for _ in range(n_helpers)]
        copy_context().run(take_turns)
    for helper in helpers:
        helper.result()


def ahead[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, lead: int
) -> Iterator[Result]:
    """Yield `work(item)` in order, while up to `lead` later items are being worked on."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="deciban")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))  # carries np.errstate
            if len(pending) > lead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def spans(length: int, most: float) -> list[slice]:
    """Cut `range(length)` into the fewest near-equal slices of at most `most` items."""
    count = -(-length // max(int(most), 1))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
