"""Rows that are independent of each other. The noise of conditions is equal, or may differ."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._numerics.genewise import in_slabs
from ..._numerics.threads import each_thread, spans
from ..._types import Floats
from ..estimate import BATCH, Contrast, Estimate
from ..hypotheses import Hypothesis
from ..regression import Regression, Residuals
from ..variances import Variances
from .base import Covariance, JointContrast, JointErrors
from .forms import Calibration, CovarianceStacks, Traces
from .heteroscedasticity import beyond_usual, gene_excess, typical_excess


class IndependentRows(Covariance):
    """What the covariances without subjects share. As it stands, all rows are equally noisy."""

    def measure(self, hypothesis: Hypothesis, regression: Regression, genes: slice) -> Contrast:
        return hypothesis.contrast(regression, pooled=self.pooled)

    def estimate(
        self, hypothesis: Hypothesis, measured: Contrast, residuals: Residuals, variances: Variances
    ) -> Estimate:
        variance, rank = self._variance(variances), hypothesis.rank
        inflation = self._inflation(measured, residuals, variances)
        return Estimate(measured, rank, variance, inflation, rank, variances.df)

    def _variance(self, variances: Variances) -> Floats:
        """Return what turns an unscaled variance into a true one."""
        return variances.moderated

    def _inflation(self, contrast: Contrast, residuals: Residuals, variances: Variances) -> Floats:
        return np.ones((1, 1))

    def joint_errors(
        self, knots: JointContrast, residuals: Residuals, variances: Variances
    ) -> SharedErrors:
        typical, of_gene = self._excesses(knots.contrast, residuals, variances)
        variance = self._variance(variances) * np.fmax(of_gene / np.fmax(typical, 1), 1)
        scale = np.sqrt(variance * np.asarray(knots.contrast.unscaled) / knots.typical_wald)
        covariance = knots.maps @ knots.typical.factored.solve(knots.maps.T)
        return SharedErrors(scale, covariance, typical, variances.df)

    def _excesses(
        self, contrast: Contrast, residuals: Residuals, variances: Variances
    ) -> tuple[Floats, Floats]:
        """Return how much noisier each contrast's rows are: in a typical gene, and in each."""
        return np.ones((len(contrast), 1)), np.ones(1)


class Pooled(IndependentRows):
    """The textbook model: every row has the gene's moderated variance."""

    name = "pooled"
    pooled = True


class Unequal(IndependentRows):
    """The pooled error, raised where the rows that a contrast rests on are noisier than the rest.

    It is never lowered, so equal noise costs almost no power.
    """

    name = "unequal"
    pooled = False

    def _inflation(self, contrast: Contrast, residuals: Residuals, variances: Variances) -> Floats:
        inflation = np.empty((len(contrast), self.values.n_genes))

        def inflate(batch: slice) -> None:
            typical, of_gene = self._excesses(contrast.part(batch), residuals, variances)
            inflation[batch] = np.fmax(beyond_usual(typical), of_gene)

        each_thread(inflate, spans(len(contrast), BATCH / self.values.n_genes))
        return inflation

    def _excesses(
        self, contrast: Contrast, residuals: Residuals, variances: Variances
    ) -> tuple[Floats, Floats]:
        noise = np.asarray(contrast.local_variance), residuals, variances
        return typical_excess(*noise), gene_excess(*noise)


class Separate(IndependentRows):
    """Each side of a comparison has its own noise, as many cells can show without any prior.

    The family has put that noise into the contrast, so no variance is left to multiply by.
    """

    name = "separate"
    pooled = False

    def _variance(self, variances: Variances) -> Floats:
        return np.where(np.isnan(variances.moderated), np.nan, 1.0)


@dataclass(frozen=True)
class SharedErrors(JointErrors):
    """Contrasts that have the same correlation in every gene."""

    excess: Floats
    """How much noisier each contrast's rows are than the rest, as contrasts by genes."""
    df: Floats

    is_shared = True

    def in_slabs[Found](
        self, work: Callable[[slice, CovarianceStacks | None], Found], size: int
    ) -> Found:
        return in_slabs(lambda genes: work(genes, None), self.scale.shape[1], size)

    def calibrated(
        self, traces: Traces | None, rank: Floats, emphasis: Floats | None = None
    ) -> Calibration:
        excess = np.average(self.excess, axis=0, weights=emphasis)
        return Calibration(beyond_usual(excess), rank, self.df)

    @property
    def inflated_scale(self) -> Floats:
        """The scale of each contrast when it is read on its own."""
        return self.scale * np.sqrt(beyond_usual(self.excess))
