"""Design matrices with named terms."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._messages import listed
from .._types import Floats, Ints
from ..stats.design import Basis, members
from .cohort import Table
from .columns import Factor
from .limits import UntestableError


@dataclass(frozen=True)
class Columns:
    matrix: Any
    """Observations by columns, sparse."""
    terms: list[str]
    """The term that each column belongs to."""

    @classmethod
    def indicators(cls, codes: Ints, term: str, skip: int = 0) -> Self:
        matrix = members(codes)[skip:].T
        return cls(matrix, [term] * matrix.shape[1])

    @classmethod
    def covariates(cls, table: Table, names: list[str]) -> Self:
        """Columns that adjust a design which already spans a constant. No name is evaluated."""
        columns = cls(sparse.csr_array((len(table), 0)), [])
        for name in names:
            if isinstance(term := table.terms[name], Factor):
                columns += cls.indicators(term.codes, name, skip=1)
            elif np.ptp(term) > 1e-13 * np.abs(term).max():
                columns += cls(sparse.csr_array((term - term.mean())[:, None]), [name])
        return columns

    def __add__(self, other: Self) -> Self:
        matrix = sparse.hstack([self.matrix, other.matrix], format="csr")
        return type(self)(matrix, self.terms + other.terms)

    @property
    def described(self) -> str:
        return listed(dict.fromkeys(self.terms))

    def touched(self, constraints: Floats) -> list[str]:
        """The terms that some constraints involve, but for the intercept if there are others."""
        sizes = np.abs(constraints).max(axis=0)
        terms = dict.fromkeys(np.array(self.terms, dtype=object)[sizes > 1e-6 * sizes.max()])
        return [term for term in terms if term != "1"] or ["1"]

    def refuse_confounding(self, basis: Basis, constraints: Floats, advice: str = "") -> None:
        if not basis.lost(constraints):
            return
        # Clear each term without which the hypothesis is still lost. The rest are to blame.
        tested, terms, others = self.touched(constraints), np.array(self.terms, dtype=object), []
        for term in (term for term in dict.fromkeys(self.terms) if term not in [*tested, "1"]):
            involved = (basis.null * basis.norms[:, None])[terms == term]
            _, lengths, directions = np.linalg.svd(involved)
            without = replace(basis, null=basis.null @ directions[np.sum(lengths > 1e-7) :].T)
            if without.lost(constraints):
                basis = without
            else:
                others.append(term)
        others = others or tested[1:]
        if not others:
            raise UntestableError(
                f"The design cannot estimate {listed(tested)}: it does not vary, or some "
                "combination of levels has no observations. Test fewer terms, or drop those "
                "levels with mask_obs."
            )
        raise UntestableError(
            f"{listed(t for t in tested if t not in others)} is confounded with {listed(others)}, "
            f"so their effects cannot be told apart. Drop {listed(others)} from the covariates or "
            "the "
            f"design, or pass it as sample_key if it names donors or subjects. {advice}".strip()
        )
