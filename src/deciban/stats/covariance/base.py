"""What a covariance has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ..._numerics.genewise import in_slabs, sliced
from ..._types import Floats
from ..design import Design
from ..estimate import Contrast, Estimate
from ..families import Family
from ..hypotheses import Hypothesis
from ..reference import NoiseProfile
from ..regression import Regression, Residuals
from ..variances import PriorForm, Variances
from .forms import Calibration, CovarianceStacks, Traces

_ARRAYS_A_ROW = 8  # a row or a mean needs this many arrays, where the solver's entry needs one


@dataclass(frozen=True)
class Covariance(ABC):
    """A design and its values, with a model of how their noise hangs together."""

    design: Design
    values: Family
    prior: PriorForm

    name: ClassVar[str]
    """For the log and the stored result."""
    pooled: ClassVar[bool]
    """Whether contrasts take all conditions to share their noise, and skip measuring each one's."""

    @classmethod
    def of(cls, design: Design, values: Family, prior: PriorForm) -> Self:
        """Learn whatever parameters the covariance has from all genes."""
        return cls(design, values, prior)

    # The regression that it implies

    @property
    def equations(self) -> Design:
        """The design that is solved. It may have more rows and columns than the user's."""
        return self.design

    def regression(self, genes: slice) -> Regression:
        """Regress a slab of genes."""
        return Regression.of(self.equations, sliced(self.values, genes))

    def in_slabs[Found](self, work: Callable[[slice], Found], n_solves: int = 1) -> Found:
        """Call `work` on slabs of genes that fit in the cache, and join what it finds.

        `n_solves` is the number of right-hand sides that it solves the normal equations for.
        """
        design = self.equations
        entries = max(design.plan.n_entries, design.plan.size * n_solves)
        per_gene = max(design.n_rows + int(design.condition.max()), entries / _ARRAYS_A_ROW)
        return in_slabs(work, self.values.n_genes, per_gene)

    # Groups and other linear hypotheses

    def n_solves(self, hypothesis: Hypothesis) -> int:
        """Count the right-hand sides that `measure` solves for."""
        return hypothesis.n_solves

    @abstractmethod
    def measure(self, hypothesis: Hypothesis, regression: Regression, genes: slice) -> Any:
        """Return what `estimate` will need of a slab's regression, with the genes last."""

    def moderate(self, residuals: Residuals) -> Variances:
        """Fit the variance prior to all genes, and moderate each one's variance."""
        return Variances.of(residuals, self.values, self.prior)

    def noise_profile(self, variances: Variances) -> NoiseProfile:
        """Return what the genes' noise can tell another study."""
        return variances.profile

    @abstractmethod
    def estimate(
        self, hypothesis: Hypothesis, measured: Any, residuals: Residuals, variances: Variances
    ) -> Estimate:
        """Give each comparison its error and its degrees of freedom."""

    # Curves

    @abstractmethod
    def joint_errors(
        self, knots: JointContrast, residuals: Residuals, variances: Variances
    ) -> JointErrors:
        """Return the errors of contrasts that are read together, as a gap's knots are."""


@dataclass(frozen=True)
class JointContrast:
    """Contrasts that are read together. Arrays are contrasts by genes."""

    maps: Floats
    """Their weights, as contrasts by coefficients."""
    contrast: Contrast
    typical: Regression
    """The regression of a typical gene, without offsets."""
    typical_wald: Floats
    """Each contrast's variance in that gene, over the residual variance."""
    wald: Floats | None
    """The same in every gene. Like the next two, it is kept only if there are offsets."""
    weights: Floats | None
    """The weights of the fit, as rows by genes."""
    residuals: Floats | None
    """Its residuals in units of the noise, as rows by genes."""


@dataclass(frozen=True)
class JointErrors(ABC):
    """The errors of several contrasts. A contrast over its `scale` has the covariance below."""

    scale: Floats
    """Contrasts by genes."""
    typical: Floats
    """The covariance in a typical gene, as contrasts by contrasts."""
    is_shared: ClassVar[bool]
    """Whether every gene has that covariance. If not, `in_slabs` gives each gene's."""

    def for_repeated_use(self) -> Self:
        """Return errors that spend memory so that `in_slabs` is quicker after its first call."""
        return self

    @abstractmethod
    def in_slabs[Found](
        self, work: Callable[[slice, CovarianceStacks | None], Found], size: int
    ) -> Found:
        """Call `work` on slabs of genes with their covariances. A gene takes `size` numbers."""

    @abstractmethod
    def calibrated(
        self, traces: Traces | None, rank: Floats, emphasis: Floats | None = None
    ) -> Calibration:
        """Return the null distribution of a linear or quadratic form in the contrasts.

        `traces` come from the covariances of `in_slabs`. If those are shared, the form is
        described by its `rank` and by the `emphasis` that it puts on each contrast.
        """
