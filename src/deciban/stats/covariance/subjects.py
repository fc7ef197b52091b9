"""Rows that share a subject: a random intercept for each, which a sandwich may then correct."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..._numerics.elementwise import compiling, is_compiling, worth_compiling
from ..._numerics.elimination import Factored
from ..._numerics.genewise import in_slabs, of_genes, sliced
from ..._numerics.operator import Operator
from ..._types import Floats, Ints
from ..design import Design
from ..estimate import Contrast, Estimate
from ..families import Family
from ..hypotheses import Differences, Hypothesis
from ..reference import NoiseProfile
from ..regression import Regression, Residuals
from ..variances import PriorForm, Variances
from .base import Covariance, JointContrast, JointErrors
from .blocks import Blocks, block_of_columns
from .calibration import by_model, by_sandwich, in_the_tail
from .components import VarianceComponents
from .forms import Calibration, CovarianceStacks, Traces, precision
from .sandwich import Clusters, Support

Measured = tuple[Contrast, Traces | None]

_KEPT = 30_000_000  # elements of the genes' covariances, up to which they are computed only once
_LIGHT_VISITS = 10  # of the sandwich to a value take as long as fitting that value does


class TooFewSubjectsError(ValueError):
    """The design fits every subject's part in the hypothesis, so nothing shows their noise."""


@dataclass(frozen=True)
class _Terms:
    """What is known of a hypothesis before any gene is seen."""

    maps: Floats
    support: Support
    is_within: bool
    """Whether it can be tested though each subject has a free offset."""

    @cached_property
    def operator(self) -> Operator:
        return Operator(self.maps)


def _is_less_work_by_subject(n_estimates: int, n_subjects: int) -> bool:
    """Choose how the sandwich is computed. Both ways give the same numbers."""
    return n_estimates > 2 * n_subjects


@dataclass(frozen=True)
class MixedModel(Covariance):
    """What the covariances with subjects share: the estimates of a random intercept model."""

    components: VarianceComponents
    _terms: dict[int, _Terms] = field(default_factory=dict, init=False)
    _blocks: dict[bytes, Blocks] = field(default_factory=dict, init=False)

    pooled = True  # any unequal noise is left to the sandwich

    @classmethod
    def of(cls, design: Design, values: Family, prior: PriorForm) -> Self:
        return cls(design, values, prior, VarianceComponents.of(design, values, prior))

    @property
    def equations(self) -> Design:
        """Henderson's mixed model equations."""
        return self.design.with_offsets

    def regression(self, genes: slice) -> Regression:
        penalty = 1 / of_genes(self.components.ratio, genes)
        values = sliced(self.values, genes).with_ridge(penalty, self.equations.n_offsets)
        solution = values.solve(self.equations, start=self.components.start[:, genes])
        return Regression(self.equations, values, solution)

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters(self.design, *self._typical_gene)

    @cached_property
    def _typical_gene(self) -> tuple[Floats, float]:
        """Its weights, and its variance between subjects over that within."""
        ratios = self.components.ratio[self.components.within.informative]
        return self.values.typical_weights, float(np.median(np.nan_to_num(ratios)))

    @cached_property
    def _block_of_columns(self) -> Ints:
        return block_of_columns(self.design)

    def _around(self, maps: Floats) -> Blocks:
        """Return the blocks of the design that some estimates rest on."""
        block = self._block_of_columns
        used = np.unique(block[np.flatnonzero(maps.any(axis=0))])
        if (key := used.tobytes()) in self._blocks:
            self._blocks[key].is_reused = True
        else:
            self._blocks[key] = Blocks.of(self.design, np.isin(block, used), *self._typical_gene)
        return self._blocks[key]

    @cached_property
    def _sizes(self) -> Floats:
        return np.bincount(self.design.condition).astype(float)

    def terms(self, hypothesis: Hypothesis) -> _Terms:
        """Check that the subjects can show the hypothesis' error, and remember how well."""
        if id(hypothesis) not in self._terms:
            blocks, joint = self.equations, hypothesis.as_constraint
            lost = blocks.rank_without_penalty - joint.smaller(blocks).rank_without_penalty
            maps = hypothesis.maps(self.design.matrix.shape[1], self._sizes)
            self._terms[id(hypothesis)] = _Terms(
                maps, self.clusters.support(maps), lost == joint.rank
            )
        return self._terms[id(hypothesis)]

    def n_solves(self, hypothesis: Hypothesis) -> int:
        n_estimates = len(self.terms(hypothesis).maps)
        if _is_less_work_by_subject(n_estimates, self.equations.n_offsets):
            return max(2 * self.equations.n_offsets, hypothesis.n_solves)
        return n_estimates

    def measure(self, hypothesis: Hypothesis, regression: Regression, genes: slice) -> Measured:
        terms, variance = self.terms(hypothesis), self.components.within.moderated[genes]
        has_residuals = terms.is_within or self.components.raw_between_df.any()
        if not (has_residuals and terms.support.visible.any()):
            raise TooFewSubjectsError
        contrast = hypothesis.contrast(regression, pooled=self.pooled)
        return contrast, self._traces(hypothesis, regression, variance)

    def _traces(self, hypothesis: Hypothesis, regression: Regression, variance: Floats) -> Traces:
        """Return the size of each comparison's variance, by the model and by the sandwich."""
        terms, clusters, design = self.terms(hypothesis), self.clusters, self.equations
        weights = regression.solution.weights
        residuals = regression.values.residuals(regression.solution) / np.sqrt(variance)
        equations = clusters.equations(regression.factored, weights, residuals)
        if not _is_less_work_by_subject(len(terms.maps), design.n_offsets):
            if hypothesis.rank == 1:
                return clusters.variances(equations, terms.maps)
            covariances = clusters.covariances(equations, terms.maps)
            return covariances.traces(precision(covariances.model))
        if isinstance(hypothesis, Differences):
            model = hypothesis.variances(regression, self._sizes[:, None])
            return clusters.variances_by_subject(equations, terms.operator, model)
        null = Factored.of(hypothesis.smaller(design).plan, weights)
        return clusters.traces_by_subject(equations, null, design.embedding(hypothesis.kept))

    def moderate(self, residuals: Residuals) -> Variances:
        """Return the variance within subjects, which the components have moderated already."""
        return self.components.within

    def noise_profile(self, variances: Variances) -> NoiseProfile:
        return self.components.profile

    def estimate(
        self, hypothesis: Hypothesis, measured: Measured, residuals: Residuals, variances: Variances
    ) -> Estimate:
        (contrast, traces), rank, variance = measured, hypothesis.rank, variances.moderated
        if traces is None:
            return Estimate(contrast, rank, variance, np.ones((1, 1)), rank, variances.df)
        support = self.terms(hypothesis).support
        if rank == 1:
            noise = self.calibrated(traces, support)
            return Estimate(contrast, 1, variance, noise.inflation, 1, noise.df)
        noise = self.calibrated(traces, support.together())
        noise = in_the_tail(noise, contrast.explained[0] / (rank * variance), rank)
        inflation, dimensions, df = np.atleast_2d(noise.inflation, noise.dims, noise.df)
        return Estimate(contrast, rank, variance, inflation, dimensions, df)

    @abstractmethod
    def calibrated(self, traces: Traces, support: Support) -> Calibration:
        """Return the null distribution of some forms in the estimates."""

    def joint_errors(
        self, knots: JointContrast, residuals: Residuals, variances: Variances
    ) -> SubjectErrors:
        variance = (
            variances.moderated * np.asarray(knots.contrast.unscaled) / np.asarray(knots.wald)
        )
        blocks = self._around(knots.maps)
        knots = replace(knots, maps=knots.maps[:, blocks.columns])
        typical = blocks.clusters.covariance(knots.maps)
        return SubjectErrors(np.sqrt(variance), typical, self, knots, blocks)


class ClusterRobust(MixedModel):
    """Errors from the sandwich, which hold whatever the correlation within subjects."""

    name = "cluster-robust"

    def calibrated(self, traces: Traces, support: Support) -> Calibration:
        return by_sandwich(traces, support, self.components)


class RandomIntercepts(MixedModel):
    """The textbook's models: blocks for a hypothesis within subjects, and else the mixed model."""

    name = "random intercepts"

    def measure(self, hypothesis: Hypothesis, regression: Regression, genes: slice) -> Measured:
        if not self.terms(hypothesis).is_within:
            return super().measure(hypothesis, regression, genes)
        free = replace(self, components=replace(self.components, ratio=np.full(1, np.inf)))
        return hypothesis.contrast(free.regression(genes), pooled=self.pooled), None

    def calibrated(self, traces: Traces, support: Support) -> Calibration:
        return by_model(traces, self.components)


@dataclass(frozen=True)
class SubjectErrors(JointErrors):
    """Contrasts whose covariance differs from gene to gene, and is computed slab by slab."""

    covariance: MixedModel
    knots: JointContrast
    """Their maps have only the columns of the `blocks`."""
    blocks: Blocks
    keeps: bool = False
    """Whether the covariances are kept, once they have been computed."""
    _kept: dict[int, CovarianceStacks] = field(default_factory=dict, init=False)

    is_shared = False

    @cached_property
    def support(self) -> Support:
        """How well the subjects show the error of a form in all the contrasts."""
        return self.blocks.clusters.support(self.knots.maps).together()

    def for_repeated_use(self) -> Self:
        return replace(self, keeps=len(self.scale) * self.scale.size <= _KEPT)

    def in_slabs[Found](
        self, work: Callable[[slice, CovarianceStacks | None], Found], size: int
    ) -> Found:
        blocks, maps = self.blocks, self.knots.maps
        variance = self.covariance.components.within.moderated
        fit = np.asarray(self.knots.residuals), np.asarray(self.knots.weights), variance

        def of_slab(genes: slice) -> Found:
            if (found := self._kept.get(genes.start)) is None:
                found = blocks.clusters.covariances(blocks.equations(*fit, genes), maps)
                if self.keeps:
                    self._kept[genes.start] = found
            return work(genes, found)

        # Each curve in the blocks has about one comparison, which visits all their rows.
        n_visits = len(blocks.columns) // len(maps) * len(blocks.rows) * len(variance)
        with compiling(is_compiling() or worth_compiling(n_visits // _LIGHT_VISITS)):
            return in_slabs(of_slab, len(variance), blocks.slab_size(len(maps)))

    def calibrated(
        self, traces: Traces | None, rank: Floats, emphasis: Floats | None = None
    ) -> Calibration:
        assert traces is not None
        return self.covariance.calibrated(traces, self.support)
