"""Formulas and contrasts, through formulaic."""

from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from .._messages import listed
from .._types import Floats, Ints
from ..stats.design import Basis, Design
from ..stats.hypotheses import Constraints
from . import limits
from .arguments import Arguments
from .cohort import Table
from .columns import Factor
from .matrices import Columns


@dataclass(frozen=True)
class Formulas:
    groupby: str
    full: Any
    reduced: Any
    contrast: Any

    @classmethod
    def of(cls, arguments: Arguments) -> Self | None:
        design, reduced, contrast = arguments.design, arguments.reduced, arguments.contrast
        if design is None and reduced is None and contrast is None:
            return None
        if reduced is not None and contrast is not None:
            raise ValueError("Both reduced and contrast say what to test. Pass only one of them.")
        from formulaic import SimpleFormula
        from formulaic.parser.types import Factor, Term

        groupby = str(arguments.groupby)
        plain = [Factor("1", eval_method="literal"), Factor(groupby, eval_method="lookup")]
        full = (
            SimpleFormula([Term([f]) for f in plain])
            if design is None
            else _parse(design, "design")
        )
        formulas = cls(
            groupby, full, None if reduced is None else _parse(reduced, "reduced"), contrast
        )
        if reduced is None and contrast is None and not formulas._group_terms:
            raise ValueError(
                f"No term of design={design!r} involves {groupby!r}, so there is nothing to test. "
                "Add it, or say what to test with reduced or contrast."
            )
        return formulas

    @property
    def variables(self) -> set[str]:
        return {name for term in [*self.full, *(self.reduced or [])] for name in _variables(term)}

    @property
    def categorical(self) -> set[str]:
        """The variables that are wrapped in C()."""
        factors = [f for term in [*self.full, *(self.reduced or [])] for f in term.factors]
        return {name for f in factors if f.expr.startswith("C(") for name in _factor_variables(f)}

    @property
    def group_term(self) -> str | None:
        """The groups' term, if the hypothesis is just that the groups do not differ."""
        terms = self._group_terms
        if self.contrast is not None or len(terms) != 1 or _variables(terms[0]) != {self.groupby}:
            return None
        others = set(self.full) - set(terms)
        same = self.reduced is None or {*self.reduced} ^ others <= {"1"}
        return str(terms[0]) if same else None

    @property
    def _group_terms(self) -> list[Any]:
        return [term for term in self.full if self.groupby in _variables(term)]

    def columns(
        self, table: Table, base: str | None, *, reduced: bool = False
    ) -> tuple[Columns, Any]:
        """The design matrix, with `base` as the first group, and formulaic's account of it."""
        from formulaic.errors import FormulaicError

        formula, name = (self.reduced, "reduced") if reduced else (self.full, "design")
        frame = pd.DataFrame(
            {key: _series(term) for key, term in table.terms.items()}
            | {self.groupby: _series(table.group, base)}
        )
        limits.check_design(1, sum(_width(term, frame) for term in formula), repr(str(formula)))
        try:
            built = formula.get_model_matrix(frame, output="sparse", na_action="raise", context={})
        except (FormulaicError, ValueError) as error:
            raise ValueError(f"{name}={str(formula)!r} cannot be evaluated: {error}") from error
        spec, matrix = built.model_spec, sparse.csr_array(built.__wrapped__, dtype=float)
        if not np.isfinite(matrix.data).all():
            raise ValueError(
                f"{name}={str(formula)!r} gives infinite values, as the log of 0 does."
            )
        terms = [str(term) for term, own in spec.term_indices.items() for _ in own]
        return Columns(matrix, terms), spec

    def constraints(
        self,
        full: Columns,
        spec: Any,
        covariates: Columns,
        table: Table,
        base: str | None,
        stratum: Ints,
    ) -> Constraints:
        """What is tested, on the columns of `full` and then those of the covariates."""
        everything = full + covariates
        if self.contrast is not None:
            matrix, values = self._contrast(spec)
            return Constraints(np.pad(matrix, ((0, 0), (0, len(covariates.terms)))), values)
        if self.reduced is None:
            dropped = np.isin(full.terms, [str(term) for term in self._group_terms])
            kept = Columns(full.matrix[:, np.flatnonzero(~dropped)], [])
            kept += Columns.indicators(np.zeros(len(table), dtype=int), "1")
        else:
            kept, reduced_spec = self.columns(table, base, reduced=True)
            dropped = ~np.isin(spec.column_names, reduced_spec.column_names)
        named = np.eye(len(everything.terms))[np.flatnonzero(dropped)]
        rows = Design((everything + kept + covariates).matrix, stratum, stratum).rows
        basis, smaller = Basis.of(rows[:, : named.shape[1]]), Basis.of(rows[:, named.shape[1] :]).q
        inside = basis.q.T @ smaller
        if self.reduced is not None and np.abs(smaller - basis.q @ inside).max(initial=0) > 1e-6:
            raise ValueError(
                f"reduced={str(self.reduced)!r} is not nested in design={str(self.full)!r}. "
                "It must be the design without the terms to test."
            )
        if not len(named) and basis.rank == smaller.shape[1]:
            raise ValueError(
                "reduced is the same model as design. Leave out of it the terms to test."
            )
        # The constraints are whatever the smaller model cannot express.
        beyond = linalg.null_space(inside.T, rcond=1e-6).T @ basis.q.T @ rows[:, : named.shape[1]]
        if len(named) == len(beyond) and not basis.lost(named):
            return Constraints(named)
        # An interaction may lack some cells. A main effect that loses a level is another question.
        main = [":" not in term for term in np.array(full.terms)[dropped]]
        if not len(beyond) or (self.reduced is None or set(self.reduced) <= set(self.full)):
            everything.refuse_confounding(basis, named[main] if len(beyond) else named)
        if not len(beyond):
            raise limits.UntestableError("design adds nothing to reduced for these observations.")
        largest = np.take_along_axis(beyond, np.abs(beyond).argmax(axis=1)[:, None], axis=1)
        return Constraints(beyond / largest)

    def _contrast(self, spec: Any) -> tuple[Floats, Floats]:
        from formulaic.errors import FormulaicError

        names, contrast = list(spec.column_names), self.contrast
        if isinstance(contrast, pd.Series):
            contrast = contrast.to_frame().T
        if isinstance(contrast, pd.DataFrame):  # matched by name, whichever way round
            contrast = contrast.T if contrast.index.isin(names).all() else contrast
            if contrast.columns.isin(names).all():
                contrast = contrast.reindex(columns=names, fill_value=0)
            contrast = contrast.to_numpy()
        try:
            parsed = spec.get_linear_constraints(contrast)
            matrix = np.asarray(parsed.constraint_matrix, dtype=float)
            if matrix.shape[1] != len(names) or not (np.isfinite(matrix).all() and matrix.any()):
                raise ValueError(f"it needs {len(names)} finite columns, not all zero")
        except (FormulaicError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(
                f"contrast={self.contrast!r} does not fit the design ({error}). Its coefficients "
                f"are {listed(names, 40)}. In a string, put names with spaces, ':' or '-' in "
                "backticks. A matrix has a row for each constraint and a column for each "
                "coefficient."
            ) from error
        pivots = linalg.qr(matrix.T, pivoting=True, mode="r")[-1]
        independent = np.sort(pivots[: np.linalg.matrix_rank(matrix)])
        return matrix[independent], np.asarray(parsed.constraint_values, dtype=float)[independent]


def _parse(text: str, argument: str) -> Any:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    example = (
        "Write it like '~ batch + condition', with backticks around names such as `cell type`."
    )
    if not isinstance(text, str):
        raise TypeError(f"{argument} must be a formula, not a {type(text).__name__}. {example}")
    try:
        formula = Formula(text)
        if isinstance(formula, SimpleFormula):
            formula.required_variables  # noqa: B018  (parses the Python inside it)
            return formula
        problem = "it has a left-hand side, or a '|', where sample_key is the way"
    except (FormulaicError, SyntaxError) as error:
        problem = str(error).splitlines()[0]
    raise ValueError(f"{argument}={text!r} is not a valid formula ({problem}). {example}")


def _factor_variables(factor: Any) -> set[str]:
    if factor.eval_method.value == "lookup":
        return {factor.expr}
    return {str(name) for name in factor.required_variables}


def _variables(term: Any) -> set[str]:
    return {name for factor in term.factors for name in _factor_variables(factor)}


def _width(term: Any, frame: pd.DataFrame) -> int:
    """At least how many columns a term has."""
    return prod(
        max(frame[name].nunique() - 1, 1)
        for factor in term.factors
        for name in _factor_variables(factor)
        if factor.expr.startswith("C(") or frame[name].dtype == "category"
    )


def _series(term: Factor | Floats, base: str | None = None) -> Any:
    if not isinstance(term, Factor):
        return term
    values = pd.Categorical.from_codes(term.codes, pd.Index(term.values, dtype=object))
    order = sorted(range(len(term.labels)), key=lambda i: term.labels[i] != base)
    return values.reorder_categories(values.categories[order])
