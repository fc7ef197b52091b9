"""The gap between two curves as an estimate: a value at each knot, its covariance, and their df."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from ..._numerics.genewise import apply, of_genes
from ..._types import Bools, Floats, Ints
from ..covariance import JointErrors
from ..covariance.calibration import in_the_tail
from ..covariance.forms import Calibration, CovarianceStacks, Traces, precision
from ..covariance.independent import SharedErrors
from ..estimate import Contrast, Estimate
from ..regression import Residuals
from ..variances import Variances
from .area import mean_weights
from .whitening import Whitening


@dataclass(frozen=True)
class Slab:
    """Some genes' gaps over their scales. Matrices have the genes first, or are one for all."""

    genes: slice
    z: Floats
    covariance: Floats
    invert: Callable[[], Floats]
    constant: Floats | None
    """A direction that counts for nothing, if `precision` does not already ignore it."""
    covariances: CovarianceStacks | None

    @cached_property
    def precision(self) -> Floats:
        return self.invert()

    def weigh(self, rows: Floats, vectors: Floats) -> Floats:
        """`rows` (times the precision already) times vectors, less what a constant explains."""
        products = apply(rows, vectors)
        if self.constant is None:
            return products
        return products - apply(rows, self.constant) * (np.sum(self._towards * vectors, axis=0))

    @cached_property
    def _towards(self) -> Floats:
        assert self.constant is not None
        weighted = apply(self.precision, self.constant)
        return weighted / np.sum(weighted * self.constant, axis=0)

    @cached_property
    def ss(self) -> Floats:
        return np.maximum(np.sum(self.z * self.weigh(self.precision, self.z), axis=0), 0)

    def along(self, shapes: Floats) -> tuple[Floats, Floats, Traces | None]:
        """For shapes by knots: each one's score and information, as shapes by genes."""
        rows = shapes @ self.precision
        information = np.einsum("gdk,dk->dg", rows, shapes)
        if self.constant is not None:
            information = information - apply(rows, self.constant) * (shapes @ self._towards)
        traces = None if self.covariances is None else self.covariances.along(rows)
        return self.weigh(rows, self.z), information, traces


def _variances_of_knots(slab: Slab) -> Traces:
    assert slab.covariances is not None
    return slab.covariances.from_anchor(None)


@dataclass(frozen=True)
class Gap:
    """Knots by genes. `value / scale` has the covariance of its slab."""

    knots: Floats
    shown: Floats
    """What is reported: it passes over holes, and is measured from its anchor."""
    value: Floats
    tested: Bools
    anchor: Floats | None
    errors: JointErrors
    variances: Variances
    residuals: Residuals
    _by_knot: list[Traces] = field(default_factory=list)
    """With subjects, the variances for `band`, which any round of the slabs finds on its way."""

    @property
    def scale(self) -> Floats:
        return self.errors.scale

    @property
    def covariance(self) -> Floats:
        """The covariance of `value / scale` in a typical gene."""
        return self.errors.typical

    @cached_property
    def _of_values(self) -> Whitening:
        """Whitens `value / scale` in a typical gene."""
        return Whitening.of(self.covariance)

    @cached_property
    def whitening(self) -> Whitening:
        """Whitens that once it is measured from its anchor."""
        return Whitening.of(self.from_anchor @ self.covariance @ self.from_anchor.T)

    @cached_property
    def to_white(self) -> Floats:
        """Both steps at once, as dimensions by knots."""
        return self.whitening.forward @ self.from_anchor

    @cached_property
    def from_anchor(self) -> Floats:
        return np.eye(len(self.knots)) - (0 if self.anchor is None else self.anchor)

    @cached_property
    def rank(self) -> Floats:
        """The dimensions of each gene's gap."""
        rank = np.minimum(self._of_values.rank, self.tested.sum(axis=0)) - (self.anchor is not None)
        return np.where(rank > 0, rank, np.nan)

    @cached_property
    def noisy_rank(self) -> Floats:
        """The same without the knots at which neither curve has any counts, by genes.

        Their gaps are zero whatever the noise is, so they cannot show that it is small. The
        residuals tell their share, since groups of zeros have no degrees of freedom there.
        """
        residuals = self.residuals
        with_counts = residuals.df * residuals.mean_square / residuals.ss
        with_counts = np.where(residuals.ss > 0, with_counts, residuals.df / residuals.df.max())
        return np.maximum(self.rank * (1 - (1 - np.nan_to_num(with_counts, nan=1)) ** 2), 1)

    def each[Found](self, work: Callable[[Slab], Found], per_gene: int = 0) -> Found:
        """Call `work` on slabs of genes, each of `per_gene` numbers, and join what it finds."""
        typical = self._of_values.precision[None]

        def slab(genes: slice, stack: CovarianceStacks | None = None) -> Slab:
            tested, scale = of_genes(self.tested, genes), self.scale[:, genes]
            z, constant = self.value[:, genes] / scale, None
            if self.anchor is not None:
                constant = tested / scale
            if stack is None:
                return Slab(genes, z, self.covariance[None], lambda: typical, constant, None)
            stack = stack if tested.all() else stack.only(tested)
            inverse = partial(self._precision, stack.model, constant)
            return Slab(genes, z, stack.model, inverse, None, stack)

        def of_slab(
            genes: slice, covariances: CovarianceStacks | None
        ) -> tuple[Found, Traces | None]:
            found = slab(genes, covariances)
            if found.covariances is None:
                return work(found), None
            return work(found), found.covariances.from_anchor(self.anchor)

        found, by_knot = self.errors.in_slabs(of_slab, max(len(self.knots), per_gene))
        self._by_knot[:] = [] if by_knot is None else [by_knot]
        return found

    def _precision(self, covariance: Floats, constant: Floats | None) -> Floats:
        """Of genes' own covariances. It ignores a gap along `constant`."""
        if self._of_values.rank < len(self.knots):
            axes = self._of_values.axes
            inverse: Floats = axes @ precision(axes.T @ covariance @ axes) @ axes.T
        else:
            inverse = precision(covariance)
        if constant is None:
            return inverse
        weighted = apply(inverse, constant)
        length = np.sum(weighted * constant, axis=0)[:, None, None]
        return inverse - weighted.T[:, None] * weighted.T[..., None] / length

    def calibrated(self, traces: Traces | None, emphasis: Floats | None = None) -> Calibration:
        """Of a form in the gap, in which the knots have this `emphasis`."""
        return self.errors.calibrated(traces, self.rank, emphasis)

    def estimate(self) -> Estimate:
        """That the gap is zero, or constant if it has an anchor."""

        def examined(slab: Slab) -> tuple[Floats, Traces | None]:
            return slab.ss, None if slab.covariances is None else slab.covariances.traces(
                slab.precision
            )

        ss, traces = self.each(examined)
        noise = self.calibrated(traces)
        if traces is not None:
            noise = in_the_tail(noise, ss / self.rank, self.rank)
        # Without subjects the dimensions are the rank. If all genes share that, a table serves.
        is_one_rank = traces is None and self.rank.size == 1 and self.rank[0] > 0
        dims = int(self.rank[0]) if is_one_rank else noise.dims
        contrast = Contrast(ss[None], None, None)  # the gaps' scales hold the variance already
        return Estimate(contrast, self.rank, np.ones(1), noise.inflation[None], dims, noise.df)

    @cached_property
    def band(self) -> tuple[Floats, Floats]:
        """The standard errors of `shown`, and their degrees of freedom."""
        if isinstance(self.errors, SharedErrors):
            variance, df = self.anchored_variance(self.errors.inflated_scale), self.variances.df
        else:
            if not self._by_knot:
                self.each(lambda _: None)
            (traces,) = self._by_knot
            noise = self.calibrated(traces)
            variance = traces.model * self.scale**2 * np.where(traces.model > 0, noise.inflation, 0)
            df = np.fmin.reduce(np.where(traces.model > 0, noise.df, np.nan))
        return np.sqrt(np.maximum(variance, 0)) + 0 * (self.shown + df), df + 0 * self.value[0]

    def about_its_mean(self) -> Self:
        """Return the gap with its mean over the axis as its anchor, for a test."""
        return replace(self, anchor=mean_weights(self.knots), _by_knot=[])

    def knot_by_knot(self) -> Self:
        """Return the gap with each knot's excess noise in its scale, and not averaged over knots.

        An odd sample makes one knot noisy, and a pulse there would otherwise pass for a change.
        """
        if not isinstance(errors := self.errors, SharedErrors):
            return self
        errors = replace(errors, scale=errors.inflated_scale, excess=np.ones((len(self.knots), 1)))
        return replace(self, errors=errors)

    def split_variance(self, genes: Ints) -> tuple[Floats, Floats]:
        """Split some genes' errors into each knot's independent part, and one that all share.

        The shared part comes from subjects' offsets. With an anchor it is infinite, because a
        constant gap then means nothing.
        """
        squared_scale = self.scale[:, genes] ** 2
        if self.errors.is_shared:
            independent = squared_scale * np.diag(self.covariance)[:, None]
            shared = np.zeros(len(genes))
        else:
            traces = self.each(_variances_of_knots)
            inflated = squared_scale * self.calibrated(traces).inflation[:, genes]
            independent = inflated * (traces.model - traces.offsets)[:, genes]
            shared = np.nan_to_num(np.fmin.reduce(inflated * traces.offsets[:, genes]))
        independent = np.where(independent > 0, independent, np.nan)
        return independent, shared if self.anchor is None else np.full(len(genes), np.inf)

    def anchored_variance(self, scale: Floats) -> Floats:
        """Of the gap from its anchor, if the typical covariance is stretched by `scale`."""
        variance = scale**2 * np.diag(self.covariance)[:, None]
        if self.anchor is None:
            return variance
        weights = scale * self.anchor[:, None]
        shared = self.covariance @ weights
        left = variance - 2 * scale * shared + np.sum(weights * shared, axis=0)
        return left * (left > 1e-12 * variance)
