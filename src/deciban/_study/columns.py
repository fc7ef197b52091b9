"""Columns of `.obs` and `.var`, as people hold them, read into plain arrays."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from .._messages import listed, not_found
from .._types import Bools, Floats, Ints
from .composition import advice_on_mixed_column

NO_LABEL = ("", "nan", "<NA>")  # what `astype(str)` leaves of a missing label, and a blank
_MOST_NUMBERED = 50  # batches; numbers that count up further are more likely ages or days
_FEW_LABELS = 5  # so few numbers held as labels cost little as categories, and may be meant so


@dataclass(frozen=True)
class Factor:
    """Labels, as codes into their distinct values. A missing label has code -1."""

    name: str
    codes: Ints
    labels: list[str]
    values: list[Any]
    """The labels as the user holds them, which need not be text."""

    def take(self, rows: Ints | Bools | slice) -> Self:
        """Some rows, with only the labels that they have."""
        codes = self.codes[rows]
        present = np.flatnonzero(np.bincount(codes + 1, minlength=len(self.labels) + 1)[1:])
        if len(present) == len(self.labels):
            return type(self)(self.name, codes, self.labels, self.values)
        renumbered = np.full(len(self.labels) + 1, -1)
        renumbered[present] = np.arange(len(present))
        labels, values = ([items[i] for i in present] for items in (self.labels, self.values))
        return type(self)(self.name, renumbered[codes], labels, values)

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.labels) + 1)[1:]

    def text(self) -> Any:
        return np.array(self.labels, dtype=object)[self.codes]

    def refuse_lookalikes(self, advice: str = "") -> Self:
        """Raise if two labels differ only in case or in outer spaces."""
        first_seen: dict[str, str] = {}
        for label in self.labels:
            if (twin := first_seen.setdefault(label.strip().casefold(), label)) != label:
                raise ValueError(
                    f"The labels {twin!r} and {label!r} in {self.name!r} differ only in case or "
                    f"outer spaces. If they are one, use adata.obs[{self.name!r}].str.strip()"
                    f".str.lower(). If not, {advice or 'rename one'}."
                )
        return self


def find_labels(wanted: Sequence[Any], labels: Sequence[str], what: str, place: str) -> list[int]:
    """The positions of labels that a user named: by their text, or else by their numeric value."""
    by_text = {label: position for position, label in enumerate(labels)}
    found = []
    for item in wanted:
        position = by_text.get(str(item))
        if position is None and (number := _number(item)) is not None:
            same = [i for i, label in enumerate(labels) if _number(label) == number]
            position = same[0] if len(same) == 1 else None
        if position is None:
            raise not_found(what, item, place, labels)
        found.append(position)
    return found


def _number(item: Any) -> float | None:
    try:
        return float({"True": 1, "False": 0}.get(str(item), item))
    except TypeError, ValueError:
        return None


def column(adata: AnnData, name: Hashable, argument: str, axis: str = "obs") -> pd.Series:
    """Read a column of `.obs` or `.var`. An error names the `argument` that asked for it."""
    frame = getattr(adata, axis)
    if name not in frame.columns:
        other = "var" if axis == "obs" else "obs"
        transposed = name in getattr(adata, other).columns
        advice = advice_on_mixed_column(adata, name)
        if transposed:
            advice = f"adata.{other} has it: are genes the rows? Then use adata.T."
        raise not_found(f"{argument}: the column", name, f"adata.{axis}", frame.columns, advice)
    if not isinstance(frame, pd.DataFrame):  # from read_lazy
        frame = frame[[name]].to_memory()
    if isinstance(values := frame[name], pd.DataFrame):
        raise ValueError(
            f"adata.{axis} has several columns named {name!r}. Drop or rename all but one."
        )
    return values


def as_factor(values: pd.Series) -> Factor:
    """Any column as labels, in category order, without those that no observation has."""
    categorical = (
        values.array if isinstance(values.dtype, pd.CategoricalDtype) else pd.Categorical(values)
    )
    if categorical is not values.array and categorical.categories.inferred_type == "string":
        categorical = categorical.reorder_categories(natsorted(categorical.categories))  # as saved
    held = list(categorical.categories)
    texts = [item.decode() if isinstance(item, bytes) else str(item) for item in held]
    # 1 and "1" are one label.
    by_text = {
        text: value for text, value in zip(texts, held, strict=True) if text.strip() not in NO_LABEL
    }
    position = {text: i for i, text in enumerate(by_text)}
    codes = np.array([*(position.get(text, -1) for text in texts), -1])[categorical.codes]
    return Factor(str(values.name), codes, list(by_text), list(by_text.values())).take(slice(None))


def as_numbers(values: pd.Series) -> Floats | None:
    """A column of numbers as an array, or None if it holds anything else. Missing is NaN."""
    if values.dtype == object:
        values = values.convert_dtypes()
    if values.dtype.kind not in "iuf":
        return None
    if values.dtype.kind in "iu" and not values.hasnans:
        return values.to_numpy(np.int64)
    numbers = values.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def is_numbering(values: pd.Series) -> bool:
    """Whether numbers count up from 0 or 1 in a few repeated levels, as batches do."""
    numbers = as_numbers(values)
    if numbers is None or not 2 <= np.nanmax(numbers, initial=0) <= _MOST_NUMBERED:
        return False
    levels = np.unique(numbers[~np.isnan(numbers)])
    counts_up = levels[0] in (0, 1) and (np.diff(levels) == 1).all()
    return bool(counts_up and 2 < len(levels) <= len(numbers) / 2)


def as_term(values: pd.Series, *, categorical: bool = False) -> Factor | Floats:
    """A covariate: numbers stay numbers, dates become days, and anything else is labels."""
    if values.dtype.kind in "mM" and not categorical:
        values = (values - values.min()) / pd.Timedelta(days=1)
    if (numbers := as_numbers(values)) is not None:
        return numbers
    factor = as_factor(values).refuse_lookalikes()
    numeric = [_number(label) for label in factor.labels]
    lone = np.count_nonzero(factor.sizes == 1)
    measured = lone > len(numeric) / 3 or any(number % 1 > 0 for number in numeric if number)
    if (
        not categorical
        and len(numeric) > _FEW_LABELS
        and numeric.count(None) < len(numeric) / 5
        and measured
    ):
        raise ValueError(
            f"{factor.name!r} holds numbers as labels ({listed(factor.labels, 3)}), and each would "
            f"get a coefficient of its own. For a slope, use pd.to_numeric(adata.obs["
            f"{factor.name!r}].astype(str), errors='coerce'). For categories, write "
            f"C({factor.name}) in a design."
        )
    return factor


def as_mask(adata: AnnData, mask: Any, axis: str) -> Bools:
    """`mask_obs` or `mask_var` as an array. A Series is matched by name, and NA is False."""
    argument, length = f"mask_{axis}", adata.n_obs if axis == "obs" else adata.n_vars
    if mask is None:
        return np.ones(length, dtype=bool)
    if isinstance(mask, str):
        mask = column(adata, mask, argument, axis)
    elif isinstance(mask, pd.Series) and not isinstance(mask.index, pd.RangeIndex):
        names = getattr(adata, f"{axis}_names")
        if not mask.index.equals(names):
            if not (mask.index.is_unique and names.isin(mask.index).all()):
                raise ValueError(
                    f"{argument} is a Series whose index does not match adata.{axis}_names. "
                    "Pass one that does, or an array to match by position."
                )
            mask = mask.reindex(names)
    values = np.asarray(mask)
    if values.dtype != bool:
        values = np.where(pd.isna(values), False, values.astype(object))
    if values.shape != (length,) or not (values.dtype == bool or np.isin(values, [0, 1]).all()):
        raise ValueError(
            f"{argument} must be the name of a boolean column, or {length:,} booleans, but it has "
            f"shape {values.shape} and starts with {listed(values.ravel()[:3])}. "
            f"For a list of names, pass adata.{axis}_names.isin(names)."
        )
    if not (values := values.astype(bool)).any():
        raise ValueError(f"{argument} is False everywhere. It must be True for what is to be used.")
    return values
