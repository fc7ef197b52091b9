"""What the study hands on: for one cohort, what to fit and what to compare."""

from dataclasses import dataclass

from .._messages import listed
from .._types import Floats, Ints
from ..stats.design import Design
from .cohort import Cohort
from .limits import UntestableError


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


def need_groups(labels: list[str], reference: str | None) -> None:
    if len(labels) < 2:
        raise UntestableError(
            f"A comparison needs at least two groups, and only {listed(labels)} has enough "
            "observations."
        )
    if reference is not None and reference not in labels:
        raise UntestableError(
            f"The reference {reference!r} has no observations left. Choose another."
        )
