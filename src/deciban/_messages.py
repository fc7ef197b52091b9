"""How deciban speaks to the user: the log, warnings, progress bars and lists of names."""

import difflib
import logging
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, SupportsInt

from ._settings import settings

_PATIENCE = 2  # seconds before a progress bar appears
_FEWEST_STEPS = 4  # with fewer, a bar says too little to be worth importing tqdm

logger = logging.getLogger("deciban")


def log(message: str) -> None:
    """Tell the user what a call has done, in a record of level INFO.

    Python hides such records by default. This one is shown wherever a warning would be, unless
    the logger "deciban" has been given a level. No level is set and no handler is added here, so
    the program's own configuration always wins.
    """
    if logger.level == logging.NOTSET:
        is_wanted = logger.isEnabledFor(logging.WARNING) and logger.manager.disable < logging.INFO
    else:
        is_wanted = logger.isEnabledFor(logging.INFO)
    if not is_wanted:
        return
    if logger.hasHandlers():
        file, line, function, _ = logger.findCaller(stacklevel=2)
        record = logger.makeRecord(
            logger.name, logging.INFO, file, line, message, (), None, function
        )
        logger.handle(record)
    else:  # the program has not set up logging, as in most notebooks
        print(message, file=sys.stderr)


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
    """Quote the first `most` names, and say how many more there are."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def counted(number: SupportsInt, noun: str) -> str:
    """Join a number and a regular noun, as in "1 gene" and "2,000 genes"."""
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"


def not_found(
    what: str, name: object, place: str, known: Iterable[object], advice: str = ""
) -> NameNotFoundError:
    """Make the error for a misspelt name, which lists the nearest ones."""
    by_folded = {str(option).casefold(): option for option in known}
    near = difflib.get_close_matches(str(name).casefold(), by_folded, n=3, cutoff=0.5)
    if near:
        hint = f"Did you mean {listed(by_folded[option] for option in near)}?"
    else:
        hint = f"Choose from {listed(by_folded.values(), 12)}." if by_folded else "There are none."
    return NameNotFoundError(f"{what} {name!r} is not in {place}. {hint} {advice}".strip())


def progress_options() -> dict[str, Any]:
    """Return the options of tqdm that every progress bar uses."""
    return {"desc": "deciban", "delay": _PATIENCE, "leave": False, "disable": not settings.progress}


def with_progress[Item](items: Iterable[Item], total: int, unit: str = "block") -> Iterable[Item]:
    """Show a progress bar while `total` items are taken, if that proves slow."""
    if total < _FEWEST_STEPS:
        return items
    from tqdm import tqdm

    return tqdm(items, total=total, unit=unit, **progress_options())
