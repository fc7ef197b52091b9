"""What the study hands on: for one cohort, what to fit and what to compare."""

from dataclasses import dataclass

from .._types import Floats, Ints
from ..stats.design import Design
from .cohort import Cohort


@dataclass(frozen=True, kw_only=True)
class Model:
    cohort: Cohort
    design: Design | None
    """None if each group just has its own mean."""
    labels: list[tuple[str, str]]
    """The group and the reference of each comparison."""
    cells: Ints
    """For each row of the cohort's table: rows that share a cell are replicates."""
    description: str

    @property
    def strata(self) -> Ints:
        return self.cohort.table.group.codes if self.design is None else self.design.stratum

    @property
    def features(self) -> Floats | None:
        return None if self.design is None else self.design.features
