"""An AnnData and the arguments, resolved into the observations and groups to compare."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData

from .._messages import counted, listed, not_found
from .._reduce import Matrix
from .._types import Bools, Floats
from ..stats.design import rows_by_code
from . import limits
from .arguments import Arguments, as_list
from .axis import Axis
from .cohort import Cohort, Table
from .columns import Factor, as_factor, as_mask, as_numbers, as_term, column, find_labels
from .formula import Formulas
from .source import Source, layer_names, layer_of


class Study:
    def __init__(self, adata: AnnData, arguments: Arguments) -> None:
        if not adata.n_obs or not adata.n_vars:
            raise ValueError(
                f"adata has {adata.n_obs} observations and {adata.n_vars} genes. "
                "Check the filter that made it, or the separator if it was read from a table."
            )
        self.arguments, self.n_vars = arguments, adata.n_vars
        self.source = Source.of(adata, arguments)
        self.was_logged = self.source.name == "adata.X" and "log1p" in adata.uns
        self.mask = as_mask(adata, arguments.mask_obs, "obs")
        self.used, self.left_out = self.mask.copy(), list[str]()

        group = self._labels(adata, arguments.groupby, "groupby")
        self._choose_groups(group)
        self.split = self._other_labels(adata, arguments.split_by, "split_by")
        sample = self._other_labels(adata, arguments.sample_key, "sample_key")
        self.formulas = Formulas.of(arguments)
        self.covariates = [str(name) for name in dict.fromkeys(as_list(arguments.covariates))]
        self.axis = None
        if arguments.x is not None:
            self.axis = Axis.of(column(adata, arguments.x, "x"), arguments.x_scale)
            self.leave_out(np.isnan(self.axis.values), f"without a finite {arguments.x!r}")
        x = None if self.axis is None else self.axis.values
        self.weight_layer: Matrix | None = None
        self.table = Table(group, sample, self._terms(adata), x, self._weights(adata))
        self._check_size()

    def leave_out(self, rows: Bools, reason: str) -> None:
        if count := np.count_nonzero(rows & self.used):
            self.left_out.append(f"{counted(count, 'observation')} {reason}")
            self.used &= ~rows
        if not self.used.any():
            raise ValueError(f"No observations are left: {', '.join(self.left_out)}. Fill them in.")

    @property
    def left_out_note(self) -> str:
        """For the end of an error, which may be due to these."""
        return f" Left out: {', '.join(self.left_out)}." if self.left_out else ""

    @cached_property
    def coefficients(self) -> Any:
        """What a contrast's names mean, even in a level of `split_by` that lacks a group."""
        if self.formulas is None or self.formulas.contrast is None:
            return None
        return self.formulas.columns(self.table.take(self.used), self.reference)[1]

    @property
    def curve_reference(self) -> str | None:
        """The group that curves are compared with: by default the first. None is the rest."""
        return None if self.against_rest else self.reference or self.labels[0]

    def cohorts(self) -> Iterator[Cohort]:
        rows = np.flatnonzero(self.used)
        if self.split is None:
            yield Cohort(None, rows, self.table.take(rows))
            return
        split = self.split.take(rows)
        for label, own in zip(split.labels, rows_by_code(split.codes), strict=True):
            yield Cohort(label, rows[own], self.table.take(rows[own]))

    def _labels(self, adata: AnnData, name: str, argument: str) -> Factor:
        factor = as_factor(column(adata, name, argument))
        self.leave_out(factor.codes < 0, f"without a label in {name!r}")
        return factor

    def _other_labels(self, adata: AnnData, name: str | None, argument: str) -> Factor | None:
        if name is None:
            return None
        if name == self.arguments.groupby:
            raise ValueError(
                f"{argument} and groupby are both {name!r}. groupby names what is compared, "
                "split_by within what (the cell type), and sample_key the replicates (the donor)."
            )
        factor = self._labels(adata, name, argument)
        factor.take(self.used).refuse_lookalikes()
        return factor

    def _choose_groups(self, everyone: Factor) -> None:
        """Set `labels`, `reference` and `compared`, and use only their observations."""
        group, arguments = everyone.take(self.used), self.arguments
        labels, sizes, place = group.labels, group.sizes, f"the labels of {group.name!r}"
        named = arguments.groups
        if isinstance(named, str) and named == "all" and named not in labels:  # as in scanpy
            named = None
        if len(labels) > 10 and named is None and np.mean(sizes == 1) > 0.5:
            raise ValueError(
                f"Most of the {len(labels):,} groups in {group.name!r} have one observation, as "
                "barcodes, sample names or measurements do. Pass the column of conditions or "
                "clusters."
            )
        advice = "Compare fewer at a time, with `groups` and a named reference."
        limits.check("groups", len(as_list(named) or labels), limits.MAX_GROUPS, advice)
        chosen = set(range(len(labels)))
        if named is None:
            group.refuse_lookalikes("name them apart in `groups`")
        else:
            chosen = set(find_labels(as_list(named), labels, "groups: the label", place))

        self.reference: str | None = None
        self.against_rest = isinstance(arguments.reference, str) and arguments.reference == "rest"
        if self.against_rest and "rest" in labels:
            raise ValueError(
                f"reference='rest' is ambiguous, because {group.name!r} has a group named 'rest'. "
                "Rename that group."
            )
        if arguments.reference is not None and not self.against_rest:
            (position,) = find_labels([arguments.reference], labels, "reference: the label", place)
            self.reference = labels[position]
            chosen.add(position)
        self.compared = [labels[i] for i in sorted(chosen) if labels[i] != self.reference]
        self.labels = labels if self.against_rest else [labels[i] for i in sorted(chosen)]
        # A hypothesis that the user spells out may be about something else, such as a slope.
        spelt_out = arguments.reduced is not None or arguments.contrast is not None
        if not self.compared or (len(self.labels) < 2 and not spelt_out):
            raise ValueError(
                f"A comparison needs at least two groups, and {group.name!r} gives only "
                f"{listed(self.labels) if self.compared else 'one or none'}. Check groupby, groups "
                "and mask_obs. For one group against all others, pass reference='rest'."
                + self.left_out_note
            )
        kept = set(self.labels)
        self.used &= np.array([label in kept for label in [*everyone.labels, None]])[everyone.codes]

    def _terms(self, adata: AnnData) -> dict[str, Factor | Floats]:
        arguments = self.arguments
        for name in self.covariates:
            if name in (arguments.groupby, arguments.x):
                role = "groupby" if name == arguments.groupby else "x"
                raise ValueError(
                    f"{name!r} is {role}, so it is confounded with itself as a covariate. Drop it "
                    "from covariates."
                )
        sources = dict.fromkeys(as_list(arguments.covariates), "covariates")
        labelled = {arguments.sample_key, arguments.split_by}
        if self.formulas is not None:
            sources |= dict.fromkeys(self.formulas.variables - {arguments.groupby}, "design")
            labelled |= self.formulas.categorical
        terms = {}
        for name, argument in sorted(sources.items(), key=str):
            values = column(adata, name, argument)
            if name in (arguments.sample_key, arguments.split_by):
                values = values.astype("category")
            term = terms[str(name)] = as_term(values, categorical=name in labelled)
            missing = term.codes < 0 if isinstance(term, Factor) else np.isnan(term)
            self.leave_out(missing, f"without a value of {name!r}")
        return terms

    def _weights(self, adata: AnnData) -> Floats | None:
        """Read the weights of observations, or else set `weight_layer`."""
        name, layers = self.arguments.weights, layer_names(adata)
        if name is None or name == "voom":
            return None
        if name not in (known := [*adata.obs.columns, *layers]):
            raise not_found(
                "weights: the name", name, "adata.obs or adata.layers", [*known, "voom"]
            )
        if name in layers:
            if name in adata.obs.columns:
                raise ValueError(f"weights={name!r} is both a column and a layer. Rename one.")
            self.weight_layer = layer_of(adata, name)
            return None
        weights = as_numbers(column(adata, name, "weights"))
        if weights is None or (weights < 0).any():
            raise ValueError(f"weights: {name!r} must hold numbers, none of them negative.")
        self.leave_out(~(weights > 0), "without a positive weight")
        return weights.astype(float)

    def _check_size(self) -> None:
        splits = 1 if self.split is None else len(self.split.take(self.used).labels)
        advice = "split_by should name a column such as the cell type."
        limits.check("levels of split_by", splits, limits.MAX_SPLITS, advice)
        each = self.against_rest or self.reference is not None or self.axis is not None
        pairs = splits * (len(self.compared) if each else 1) * self.n_vars
        advice = (
            "Split the work: name fewer `groups`, or take fewer genes with adata[:, genes].copy()."
        )
        limits.check("comparisons times genes", pairs, limits.MAX_PAIRS, advice)
