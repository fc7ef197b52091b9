"""How deciban speaks to the user: the log, warnings, progress bars and lists of names."""

import difflib
import logging
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, SupportsInt, TypeVar

from ._settings import settings

Item = TypeVar("Item")

logger = logging.getLogger("deciban")
logger.setLevel(logging.INFO)


class _UntilConfigured(logging.Handler):
    """Shows the log in a notebook, and falls silent once the program sets up its own logging."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            print(self.format(record), file=sys.stderr)


logger.addHandler(_UntilConfigured())


class NameNotFoundError(KeyError, ValueError):
    """A column, label, layer, key or gene that does not exist."""

    __str__ = ValueError.__str__  # KeyError would print the message as a repr


def warn(message: str) -> None:
    """Warn, pointing at the user's call."""
    package, frame, level = str(Path(__file__).parent), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def listed(names: Iterable[object], most: int = 6) -> str:
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def counted(number: SupportsInt, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"


def not_found(
    what: str, name: object, place: str, known: Iterable[object], advice: str = ""
) -> NameNotFoundError:
    """The error for a misspelt name, which lists the nearest ones."""
    by_folded = {str(option).casefold(): option for option in known}
    near = difflib.get_close_matches(str(name).casefold(), by_folded, n=3, cutoff=0.5)
    if near:
        hint = f"Did you mean {listed(by_folded[option] for option in near)}?"
    else:
        hint = f"Choose from {listed(by_folded.values(), 12)}." if by_folded else "There are none."
    return NameNotFoundError(f"{what} {name!r} is not in {place}. {hint} {advice}".strip())


def progress_options() -> dict[str, Any]:
    return {"desc": "deciban", "delay": 2, "leave": False, "disable": not settings.progress}


def with_progress(items: Iterable[Item], total: int, unit: str = "block") -> Iterable[Item]:
    if total < 4:
        return items
    from tqdm import tqdm

    return tqdm(items, total=total, unit=unit, **progress_options())
