"""The arguments of one call of a tool."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from .._messages import listed

X_SCALES = ("linear", "log", "rank", "unit")


@dataclass(frozen=True)
class Arguments:
    """Those that shape the analysis, as documented on the tools."""

    groupby: str
    groups: Any = None
    reference: Any = None
    split_by: str | None = None
    sample_key: str | None = None
    covariates: Any = None
    counts: bool | None = None
    trend: bool | None = None
    layer: str | None = None
    use_raw: bool = False
    mask_obs: Any = None
    mask_var: Any = None
    design: str | None = None
    reduced: str | None = None
    contrast: Any = None
    prior: Any = None
    min_effect: float = 0
    robust: bool = False
    weights: str | None = None
    x: str | None = None
    n_bins: int | None = None
    x_scale: str = "linear"
    baseline: Any = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        return cls(
            **{field.name: given[field.name] for field in fields(cls) if field.name in given}
        )

    def __post_init__(self) -> None:
        for name in ("groupby", "split_by", "sample_key", "x", "weights", "layer"):
            value = getattr(self, name)
            if not isinstance(value, str | Integral) and (value is not None or name == "groupby"):
                place = "adata.layers" if name == "layer" else "adata.obs"
                raise TypeError(
                    f"{name} must be one name, but has type {type(value).__name__}. "
                    f"Put the values in {place}, and pass their name."
                )
        for name in ("counts", "trend", "use_raw", "robust"):
            if not isinstance(value := getattr(self, name), bool | np.bool_ | None):
                hint = f" For a layer, pass layer={value!r}." if name == "counts" else ""
                raise TypeError(f"{name} must be True or False, not {value!r}.{hint}")
        if not (isinstance(self.min_effect, Real) and 0 <= self.min_effect < np.inf):
            raise ValueError(f"min_effect must be a number, 0 or more, not {self.min_effect!r}.")
        if not (self.n_bins is None or (isinstance(self.n_bins, Integral) and self.n_bins >= 1)):
            raise ValueError(f"n_bins must be a whole number, 1 or more, not {self.n_bins!r}.")
        one_of("x_scale", self.x_scale, X_SCALES)


def one_of(name: str, value: object, options: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name}={value!r} is unknown. Choose from {listed(options)}.")


def as_list(value: Any) -> list[Any]:
    """None as no items, and a lone name or label as one."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
