"""The arguments of one call of a tool."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._messages import listed
from ..stats.prior import VariancePrior
from .scale import Counts

X_SCALES = ("linear", "log", "rank", "unit")

type XScale = Literal["linear", "log", "rank", "unit"]
type Pairs = Sequence[tuple[Hashable, Hashable]] | Literal["pairwise"] | None
type NoiseFrom = AnnData | tuple[AnnData, str] | None
type Contrasts = str | ArrayLike | Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """As documented on the tools."""

    groupby: str | None
    groups: Sequence[Hashable] | None = None
    reference: Hashable | None = None
    comparisons: Pairs = None
    split_by: str | None = None
    sample_key: str | Literal[False] | None = None
    covariates: str | Sequence[str] | None = None
    hidden_factors: int | Literal["auto"] = 0
    design: str | None = None
    reduced: str | None = None
    contrast: Contrasts = None
    x: str | None = None
    n_bins: int | None = None
    x_scale: XScale = "linear"
    baseline: Any = None
    n_shapes: int | None = None
    prior: tuple[float, float] | Literal["empirical", "flat"] | None = None
    min_effect: float = 0
    robust: bool = False
    rng: int = 0
    counts: Counts = None
    log_base: float | None = None
    size_factors: str | None = None
    weights: str | None = None
    equal_var: bool | None = None
    trend: bool | str | None = None
    noise_from: Any = None
    layer: str | None = None
    use_raw: bool = False
    mask_obs: str | ArrayLike | None = None
    mask_var: str | ArrayLike | None = None
    key_added: str | None = None
    copy: bool = False

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{own.name: stored[own.name] for own in fields(cls) if own.name in stored})

    def __post_init__(self) -> None:
        for name in ("groupby", "split_by", "sample_key", "x", "weights", "size_factors", "layer"):
            value = getattr(self, name)
            if not isinstance(value, str | Integral | np.bool_ | None) or value is True:
                place = "adata.layers" if name == "layer" else "adata.obs"
                raise TypeError(
                    f"{name} must be one name, but has type {type(value).__name__}. "
                    f"Put the values in {place}, and pass their name."
                )
        for name in ("use_raw", "robust", "equal_var"):
            if not isinstance(value := getattr(self, name), bool | np.bool_ | None):
                raise TypeError(f"{name} must be True or False, not {value!r}.")
        if not isinstance(self.trend, bool | np.bool_ | str | None):
            raise TypeError(
                "trend must be True or False, or the name of a column of adata.var, but has type "
                f"{type(self.trend).__name__}. Put the values in adata.var, and pass their name."
            )
        self._check_scale()
        if not (isinstance(self.min_effect, Real) and 0 <= self.min_effect < np.inf):
            raise ValueError(f"min_effect must be a number, 0 or more, not {self.min_effect!r}.")
        for name in ("n_bins", "n_shapes"):
            if not ((value := getattr(self, name)) is None or _is_count(value, 1)):
                raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}.")
        if not (_is_count(self.hidden_factors, 0) or str(self.hidden_factors) == "auto"):
            raise ValueError(
                f"hidden_factors must be a number or 'auto', not {self.hidden_factors!r}."
            )
        one_of("x_scale", self.x_scale, X_SCALES)
        self._refuse_conflicts()

    def _check_scale(self) -> None:
        counts, base = self.counts, self.log_base
        is_named = isinstance(counts, str) and counts in ("samples", "cells")
        if not (is_named or isinstance(counts, bool | np.bool_ | None)):
            raise TypeError(
                f"counts must be True or False, 'samples' or 'cells', not {counts!r}. "
                f"For a layer, pass layer={counts!r}."
            )
        if base is None:
            return
        if not (isinstance(base, Real) and 1 < base < np.inf):
            raise ValueError(f"log_base must be above 1, such as 2, 10 or math.e, not {base!r}.")
        if counts is not None and not counts:
            raise ValueError(
                "log_base says that the values are logs of abundances, and counts=False that they "
                "are to be taken as given. Leave one out."
            )

    def _refuse_conflicts(self) -> None:
        def given(*names: str) -> list[str]:
            return [name for name in names if getattr(self, name) is not None]

        formulas = given("design", "reduced", "contrast")
        if self.x is not None and (extra := formulas + ["min_effect"] * bool(self.min_effect)):
            raise ValueError(f"x compares whole curves, and takes no {extra[0]}. Leave one out.")
        if self.x is None and (given("n_bins", "baseline") or self.x_scale != "linear"):
            raise ValueError("n_bins, x_scale and baseline are for curves. Pass x too.")
        if self.x is None and given("n_shapes"):
            raise ValueError("n_shapes is for curves. Pass x too.")
        if self.groupby is None and (extra := given("groups", "reference", "comparisons")):
            raise ValueError(f"{extra[0]} names groups, so it needs a groupby.")
        if self.groupby is None and self.x is None and self.design is None:
            raise TypeError(
                "Nothing is compared. Pass groupby for groups, x for a curve against a flat line, "
                "or a design whose terms are tested."
            )
        if len(given("reference", "comparisons")) == 2:
            raise ValueError("Both reference and comparisons say what to compare. Pass only one.")
        if self.given_prior is not None and (self.trend or self.robust):
            raise ValueError(
                "trend and robust say how to fit the prior, but it is given. Leave one out."
            )
        if self.min_effect and self.is_flat:
            raise ValueError(
                "min_effect divides the effect's prior in two, and prior='flat' has no finite "
                "parts. Leave one out."
            )
        informs = given("noise_from") + ["trend"] * isinstance(self.trend, str)
        if informs and (self.is_flat or self.given_prior is not None):
            raise ValueError(
                f"{informs[0]} informs a prior that is fitted, but prior={self.prior!r} is given. "
                "Leave one out."
            )

    @property
    def sample(self) -> str | None:
        """The column of samples, if there is one."""
        return None if isinstance(self.sample_key, bool | np.bool_) else self.sample_key

    @property
    def is_flat(self) -> bool:
        return isinstance(self.prior, str) and self.prior == "flat"

    @property
    def given_prior(self) -> VariancePrior | None:
        return None if isinstance(self.prior, str | None) else VariancePrior.checked(self.prior)


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def one_of(name: str, value: object, options: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name}={value!r} is unknown. Choose from {listed(options)}.")


def as_list(value: Any) -> list[Any]:
    """None as no items, and a lone name or label as one."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
