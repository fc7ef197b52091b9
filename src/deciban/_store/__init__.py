"""Results in an AnnData: the only code that knows stored names and the format version."""

from .layout import FORMAT, RANKED_BY, STATISTICS
from .reading import Stored
from .writing import Result, claim, write

__all__ = ["FORMAT", "RANKED_BY", "STATISTICS", "Result", "Stored", "claim", "write"]
