"""One thread at a time changes an AnnData's results."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LOCK = threading.RLock()


@contextmanager
def one_writer() -> Iterator[None]:
    """A write replaces `.var` or `.uns` whole, so of two at once one would be lost.

    Readers wait too, because anndata walks through `.varm` whenever it is asked for.
    """
    with _LOCK:
        yield
