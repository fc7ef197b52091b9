"""Linear hypotheses in a general design."""

from dataclasses import dataclass

import numpy as np

from .._threads import spans
from .._types import Bools, Floats, Ints
from .design import Design, members
from .estimates import Comparisons, Contrast, Sides, without_rounding
from .linear import LinearFit, apply
from .slabs import SLAB, Observed, for_each_gene


@dataclass(frozen=True)
class Constraints:
    """The hypothesis that `matrix @ coefficients` equals `values`. The rows are independent."""

    matrix: Floats
    values: Floats | float = 0.0
    name: str = ""

    def maps(self, fit: LinearFit) -> Floats:
        return self.matrix[None]

    @property
    def joint(self) -> Floats:
        return self.matrix

    @property
    def rank(self) -> int:
        return len(self.matrix)


@dataclass(frozen=True)
class GroupDifferences:
    """Comparisons of groups, adjusted for the rest of the design."""

    comparisons: Comparisons
    group_maps: Floats
    """Groups by coefficients: each group's mean, but for a part that all share."""
    group_of: Ints
    """The group of each observation."""
    values = 0.0

    def maps(self, fit: LinearFit) -> Floats:
        reference, own = self.comparisons.reference, self.group_maps[self.comparisons.groups]
        if reference == "together":
            return self.joint[None]
        if reference != "rest":
            return (own - self.group_maps[reference])[None]
        sizes = (members(self.group_of[fit.design.first]) @ fit.n).T
        own_sizes = sizes[:, self.comparisons.groups, None]
        others = (sizes @ self.group_maps)[:, None] - own_sizes * own
        return own - others / (sizes.sum(axis=1)[:, None, None] - own_sizes)

    @property
    def joint(self) -> Floats:
        """Independent constraints that hold when no compared groups differ."""
        reference = self.comparisons.reference
        if isinstance(reference, str):
            return self.group_maps[1:] - self.group_maps[0]
        return self.group_maps[self.comparisons.groups] - self.group_maps[reference]

    @property
    def rank(self) -> int:
        return self.comparisons.rank


Hypothesis = Constraints | GroupDifferences


class GeneralFit:
    """A general linear model and a hypothesis, fitted to every gene."""

    def __init__(
        self, design: Design, hypothesis: Hypothesis, observed: Observed, *, ratios: bool = False
    ) -> None:
        self._hypothesis, self._moments, self._ratios = hypothesis, observed.moments, ratios
        self._found = for_each_gene(design, observed, self._examine)
        self.ss = without_rounding(self._found["residual_ss"], observed.moments)
        df = self._found["df"]
        self.df = df[:1] if (df == df[0]).all() else df

    def contrast(self, comparisons: slice) -> Contrast:
        found = {
            name: values[comparisons] for name, values in self._found.items() if values.ndim == 2
        }
        rank, unscaled, sides = self._hypothesis.rank, found.get("unscaled"), None
        if isinstance(self._hypothesis, GroupDifferences) and unscaled is not None:
            size = 1 / unscaled
        else:
            size = self._moments.n_total[None] / (2 * (rank + 1))
        if "span" in found:
            means = found["upper"], found["upper"] - found["effect"] / found["span"]
            sides = Sides(means, (found["upper_variance"], found["lower_variance"]), found["span"])
        guard, effect = found.get("guard"), found.get("effect")
        return Contrast(rank, found["ss"], size, guard, effect, unscaled, sides)

    def _examine(self, fit: LinearFit, genes: Ints) -> dict[str, Floats]:
        maps = self._hypothesis.maps(fit)
        estimate = fit.estimate(maps) - np.reshape(self._hypothesis.values, (-1, 1))
        if (constant := fit.design.constant) is not None:
            share = maps @ constant  # zero, but for rounding, if the maps are differences
            share *= np.abs(share) > 1e-7 * np.abs(maps / fit.design.basis.norms).max(axis=-1)
            estimate += share.T * fit.offset
        estimate = np.where(fit.estimable(maps), estimate, np.nan)
        guarded = self._moments.mostly_zero[genes]
        if self._hypothesis.rank > 1:
            found = _several_df(fit, estimate, fit.influence(maps), guarded)
        else:
            found = _one_df(fit, estimate, fit.influence(maps), bool(guarded.any()), self._ratios)
        return {"residual_ss": fit.ss, "df": fit.df, **found}


def _one_df(
    fit: LinearFit, effect: Floats, influence: Floats, guard: bool, ratios: bool
) -> dict[str, Floats]:
    shares = fit.by_cell(influence**2)
    unscaled = shares.sum(axis=-1).T
    found = {"effect": effect, "unscaled": unscaled, "ss": effect**2 / unscaled}
    if guard:
        sandwich = apply(shares, fit.cell_variances)
        found["guard"] = sandwich / unscaled
    if ratios:
        # The effect is a weighted mean of some strata minus one of the others.
        design = fit.design
        root_sizes = np.sqrt(design.sizes)[:, None]
        root_weights = 1 if fit.root_weights is None else fit.root_weights
        of_means = influence[..., : len(root_sizes)]
        span = apply(np.abs(of_means), root_sizes * root_weights) / 2
        middle = apply(np.abs(of_means), fit.values[: len(root_sizes)]) / (2 * span) + fit.offset
        upper = apply(fit.by_cell(np.maximum(influence, 0) ** 2), fit.cell_variances)
        found |= {
            "span": span,
            "upper": middle + effect / (2 * span),
            "upper_variance": upper / span**2,
            "lower_variance": (sandwich - upper) / span**2,
        }
    return found


def _several_df(
    fit: LinearFit, estimate: Floats, influence: Floats, guarded: Bools
) -> dict[str, Floats]:
    estimable, estimate = ~np.isnan(estimate.sum(axis=0)), np.nan_to_num(estimate)
    if len(influence) == 1:  # in orthonormal form, which nearly collinear constraints need
        q, r = np.linalg.qr(influence[0].T)
        influence, estimate = q.T[None], np.linalg.pinv(r.T, rtol=0) @ estimate
        ss = np.einsum("rg,rg->g", estimate, estimate)
    else:
        ss = _quadratic_form(influence @ influence.mT, estimate, estimable)
    found = {"ss": np.where(estimable, ss, np.nan)[None]}
    if guarded.any():
        # No cell is believed to vary less than the pooled variance says.
        pooled, guard = fit.ss / np.maximum(fit.df, 1), np.zeros(len(ss))
        inflation = np.where(pooled > 0, np.fmax(fit.cell_variances / pooled, 1), 1)
        inflation = np.minimum(inflation, 1e8)  # which keeps the covariance invertible
        genes = np.flatnonzero(guarded)
        for run in spans(len(genes), SLAB / influence[0].size):
            some = genes[run]
            own = influence if len(influence) == 1 else influence[some]
            by_row = (fit.design.rows_in_cell.T @ inflation[:, some]).T
            inflated = (own * by_row[:, None]) @ own.mT
            guard[some] = ss[some] / _quadratic_form(inflated, estimate[:, some], estimable[some])
        found["guard"] = (guard * pooled)[None]
    return found


def _quadratic_form(covariance: Floats, estimate: Floats, estimable: Bools) -> Floats:
    covariance[~estimable] = np.eye(len(estimate))
    return np.einsum(
        "rg,gr->g", estimate, np.linalg.solve(covariance, estimate.T[..., None])[..., 0]
    )
