"""Bayes factors, moderated F-tests and areas between curves, for every gene of an AnnData."""

from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from . import datasets, get, stats, tl
from ._settings import settings

if TYPE_CHECKING:
    from . import pl

__all__ = ["datasets", "get", "pl", "settings", "stats", "tl"]


def __getattr__(name: str) -> Any:
    if name == "pl":  # on first use, because it loads matplotlib and scanpy
        return import_module(".pl", __name__)
    if name == "__version__":
        return metadata.version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
