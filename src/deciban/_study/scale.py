"""What kind of values a matrix holds, and which estimator they call for."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._types import Floats

type Counts = bool | Literal["samples", "cells"] | None

# Counts are shallow if a typical gene has fewer than this many where it is detected. Droplets
# have 1 to 3, and bulk samples have hundreds. Near it, both estimators give the same answer.
SHALLOW_DEPTH = 5.0
# The estimator of cells has no variance prior. With 50 observations it finds a tenth to a half
# less than that of samples, and from this many it finds about as much (benchmarks/estimators.py).
FEWEST_CELLS = 200


@dataclass(frozen=True)
class Scale:
    """How the values of a matrix are to be read. The default is additive values, as given."""

    abundances: bool = False
    """Whether the values are normalised, and compared as ratios."""
    log: float = 0.0
    """The natural log of the base of a `log1p` that is to be undone, or 0 if there is none."""
    whole: bool = False
    """Whether the values are counts, once the log is undone."""
    rescaled: bool = False
    """Whether they are counts times a factor for each row. Its least value is then one count."""
    depth: float = np.inf
    """The mean count of a typical gene where it is detected. It is infinite if nothing counts."""
    detection_limit: bool = False
    """Whether a zero means "not detected", and so is a missing value."""
    ambiguous: bool = False
    """Whether the values may well be logs to an unknown base, though they are not read so."""

    @property
    def name(self) -> str:
        return "log1p" if self.log else "abundance" if self.abundances else "additive"

    @property
    def shallow(self) -> bool:
        """Whether most counts are as small as those of cells in droplets."""
        return self.depth < SHALLOW_DEPTH

    @property
    def normalised(self) -> bool:
        """Whether the rows' own factors serve as size factors. They outlast subsetting of genes."""
        return bool(self.log) and not self.whole

    @property
    def has_unit(self) -> bool:
        """Whether it is known what one count is worth in each row."""
        return self.whole or self.rescaled

    def undo(self, values: Floats) -> Floats:
        """Return the values without their log, if they have one."""
        return np.expm1(values * self.log) if self.log else values


def abundance_estimator(
    scale: Scale, counts: Counts, n_observations: int
) -> Literal["samples", "cells"]:
    """Choose the estimator for abundances that are not pooled by sample.

    The argument `counts` may name it. Otherwise many shallow observations are cells, and deep
    ones are samples however many there are.
    """
    if isinstance(counts, str):
        return counts
    return "cells" if scale.shallow and n_observations >= FEWEST_CELLS else "samples"
