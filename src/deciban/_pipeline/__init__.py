"""The path that every tool takes: study, reduce, stats, store."""

from .runner import run

__all__ = ["run"]
