"""The Bayes factor for a gap between curves, under a prior that is learnt from the other genes.

The prior is learnt from gaps that are cleaned of the noise that genes share, and then scores the
gaps as they were observed. So it is nearly independent of a gene's noise, which makes K a Bayes
factor, and a real effect that happens to lie along a factor of the noise still counts in full.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ..._numerics.genewise import sliced
from ..._types import Bools, Floats, Ints
from ..prior import MIN_GENES
from ..tails import changed_share, chi_squared, same_tail
from .gap import Gap, Slab
from .mixture import Observations, Projections, fit_weights, log_bayes_factors, posterior
from .naming import named_shapes
from .onset import Rises, onsets
from .probability import probabilities
from .shapes import learn, smooth_shapes, unit_rows
from .shared_noise import SharedNoise

_STRONGEST = 0.1  # the share of the genes in which shapes are looked for
_FAR_OUT = 0.003  # the chance of three standard errors, for a gene and for a count of such genes
_INEXACT = 0.3  # of a knot's error stays in the posterior, since no shape fits a gene exactly
# Shared noise can pass for a shape, and the prior knows little of changes that gave no evidence.
# This share of a knot's variance stays in the band, as far as either holds for a gene.
_UNSURE = 0.5
_KNOWN = 1e5  # degrees of freedom that stand for a known variance
_STRONG = np.log(10)  # 10 decibans, from which a probable gene gets an onset and a shape


@dataclass(frozen=True)
class CurveEvidence:
    """What the posterior says of each gene. The genes come last."""

    log_k: Floats
    probability: Floats
    gap: Floats
    """The posterior mean, as knots by genes."""
    gap_error: Floats
    """Its root mean squared error, if the gene has changed at all."""
    onset: Floats
    """Three rows of positions: the lower limit, the median and the upper limit."""
    shape: Floats
    """The number of the named shape that the gene follows."""
    shapes: Floats
    """The named shapes, as shapes by knots."""


def curve_evidence(
    gap: Gap, average: Floats, shared: SharedNoise, n_shapes: int | None = None
) -> CurveEvidence:
    """Weigh one comparison's gaps. `average` is each gene's average expression."""
    gap = replace(gap, errors=gap.errors.for_repeated_use()).knot_by_knot()

    # 1. Whiten the gaps, and clean them of what the genes' shared noise predicts.
    whitened, mean_square = _whitened(gap)
    gene_weights = shared.weights(whitened)
    cleaned = shared.removed(whitened, gene_weights)

    # 2. Each half of the cleaned genes shows some shapes. So do all genes as they were observed:
    #    the gap of a gene that has changed is best guessed from all that the others show.
    tested = np.flatnonzero(~np.isnan(mean_square))
    by_level = tested[_by_level(average[tested], _squares(whitened[:, tested]))]
    halves = [_strongest_first(cleaned / np.sqrt(shared.unique), by_level[i::2]) for i in (0, 1)]
    everyone = _strongest_first(whitened, by_level)
    fixed = unit_rows(smooth_shapes(gap.knots) @ gap.to_white.T)
    learnt = [_learnt(cleaned, half, fixed) for half in halves]
    learnt.append(_learnt(whitened, everyone, fixed))
    directions = np.vstack([fixed, *learnt])
    shapes = directions @ gap.whitening.backward.T
    of_fixed, *places = np.split(np.arange(len(shapes)), np.cumsum([*map(len, [fixed, *learnt])]))
    *of_halves, of_everyone, _ = (np.r_[of_fixed, place] for place in places)

    # 3. Project every gap on every shape, as observed and as cleaned.
    calibrated, modelled, observations = _projected(gap, shapes, mean_square)
    signed = np.copysign(np.sqrt(calibrated.along), observations.amplitude)
    along = shared.removed(np.nan_to_num(signed), gene_weights) ** 2
    total = calibrated.total * _squares(cleaned) / _squares(whitened)
    across = total * np.maximum(1 - (directions @ cleaned) ** 2 / _squares(cleaned), 0)
    of_cleaned = replace(calibrated, total=total, along=along, across=across)

    # 4. Each half is scored under the prior of the other. Cleaned gaps have less noise, and weak
    #    shapes would get no weight if that were ignored.
    log_k, cleaned_log_k = np.full((2, len(mean_square)), np.nan)
    for training, scored, offered in zip(halves, halves[::-1], of_halves, strict=True):
        is_borne_out = _is_borne_out(sliced(of_cleaned.of_shapes(offered), training[1::2]))
        used = offered[is_borne_out | (offered < len(fixed))]
        for_learning = replace(of_cleaned.of_shapes(used), noise=shared.unique)
        weights = fit_weights(for_learning, training[1::2], len(fixed))
        for result, projections in ((log_k, calibrated), (cleaned_log_k, of_cleaned)):
            result[scored] = log_bayes_factors(sliced(projections.of_shapes(used), scored), weights)

    # 5. Denoise the gaps. Their bands must also hold changes that gave little evidence.
    weights = fit_weights(calibrated.of_shapes(of_everyone), everyone[1::2], len(fixed))
    fitted_log_k, mean, square = posterior(
        modelled.of_shapes(of_everyone),
        weights,
        shapes[of_everyone],
        observations.of_shapes(of_everyone),
    )
    probability = probabilities(log_k, cleaned_log_k, changed_share(fitted_log_k[tested]))
    error = square - mean**2 * probability * (2 - probability)
    left = _INEXACT**2 + _UNSURE * (1 - probability * shared.unique)
    error = np.sqrt(np.maximum(error, 0) + observations.variance * left)
    denoised, error = (each * gap.scale + 0 * gap.shown for each in (mean * probability, error))

    # 6. Genes that have clearly changed get an onset and a named shape.
    changed = np.flatnonzero((log_k >= _STRONG) & (probability > 0.5))
    changed = changed[np.argsort(-mean_square[changed], kind="stable")]
    onset, shape = np.full((3, len(log_k)), np.nan), np.full(len(log_k), np.nan)
    onset[:, changed] = onsets(gap.knots, _rises(gap, denoised, changed))
    lengths = np.sqrt(modelled.along[:, changed].max(axis=0))
    named, shape[changed] = named_shapes(np.nan_to_num(denoised[:, changed]), lengths, n_shapes)
    return CurveEvidence(log_k, probability, denoised, error, onset, shape, named)


def _squares(gaps: Floats) -> Floats:
    """Return the squared length of each gene's gap, which can be divided by."""
    return np.maximum(np.einsum("dg,dg->g", gaps, gaps), 1e-300)


def _whitened(gap: Gap) -> tuple[Floats, Floats]:
    """Return the whitened gaps as dimensions by genes, and each gene's mean square.

    A whitened gap is as long as a chi variable with the p-value of the gene's F-test, so that all
    genes are on one scale. An untested gene has a gap of zero, and a mean square of NaN.
    """
    estimate, rank = gap.estimate(), gap.whitening.rank
    f = (estimate.statistic / estimate.inflation)[0]
    normal = chi_squared(f, estimate.dimensions, estimate.df) / estimate.dimensions
    square = np.ravel(same_tail(normal, estimate.dimensions, rank)) * rank
    whitened = np.nan_to_num(gap.to_white @ (gap.value / gap.scale))
    whitened *= np.sqrt(np.nan_to_num(square) / _squares(whitened))
    return whitened, f + 0 * square if gap.errors.is_shared else square / gap.rank


def _by_level(average: Floats, strength: Floats) -> Ints:
    """Order genes by their average expression, so that alternate ones make two halves alike.

    Rounding keeps the order the same however the values were stored.
    """
    spread = np.ptp(average) if len(average) else 0
    return np.lexsort((np.round(strength, 4), np.round(average / (spread or 1), 6)))


def _strongest_first(whitened: Floats, genes: Ints) -> Ints:
    return genes[np.argsort(-np.round(_squares(whitened[:, genes]), 4), kind="stable")]


def _learnt(whitened: Floats, genes: Ints, fixed: Floats) -> Floats:
    """Learn shapes from every other one of the strongest `genes`.

    The rest will weigh the shapes, since a shape is overrated by the genes that gave it.
    """
    if len(genes) < MIN_GENES:
        return fixed[:0]
    return learn(whitened[:, genes[: int(len(genes) * _STRONGEST) : 2]], fixed)


def _is_borne_out(cleaned: Projections) -> Bools:
    """Say for each shape whether more genes lie far out along it than their whole noise explains.

    Cleaning leaves a little shared noise, whose course would otherwise be learnt as a weak shape.
    """
    far_out = chi_squared(cleaned.along, 1, cleaned.df) > special.chdtri(1, _FAR_OUT)
    by_chance = _FAR_OUT * far_out.shape[1]
    return special.gammainc(far_out.sum(axis=1), by_chance) < _FAR_OUT  # Poisson's upper tail


def _projected(
    gap: Gap, shapes: Floats, mean_square: Floats
) -> tuple[Projections, Projections, Observations]:
    """Return the projections for the evidence, those for the posterior gap, and its data.

    The first two are the same, unless there are subjects. Then the sandwich calibrates the first.
    """

    def of_slab(slab: Slab) -> tuple:
        return slab.ss, *slab.along(shapes)

    ss, score, information, traces = gap.each(of_slab, len(shapes))
    # Holes can hide a shape from a gene, which then has nothing along it.
    seen = information > 1e-9 * np.abs(information).max(axis=0)
    information = np.where(seen, information, np.inf)
    noise, along = gap.calibrated(traces), score**2 / information
    share, df = np.clip(along / np.maximum(ss, 1e-300), 0, 1), np.minimum(noise.df, _KNOWN)
    observations = Observations(
        gap=np.nan_to_num(gap.shown / gap.scale),
        variance=(gap.band[0] / gap.scale) ** 2,
        amplitude=score / information,
        amplitude_variance=np.nan_to_num(noise.inflation / information),
    )
    total = mean_square * gap.rank
    if traces is None:
        projections = Projections(total, total * share, total * (1 - share), gap.noisy_rank, df)
        return projections, projections, observations
    # Each shape has an error of its own, so all go to the scale of normals.
    normal = np.nan_to_num(chi_squared(along / noise.inflation, 1, df))
    return (
        Projections(total, normal, total * (1 - share), gap.rank, np.full(1, _KNOWN)),
        Projections(ss, along, ss * (1 - share), gap.rank, np.minimum(gap.variances.df, _KNOWN)),
        observations,
    )


def _rises(gap: Gap, denoised: Floats, genes: Ints) -> Rises:
    """Return some genes' gaps for their onsets. With an anchor, a gap rises from its start."""
    denoised = denoised[:, genes]
    if gap.anchor is not None:
        denoised = denoised - denoised[np.isnan(denoised).argmin(axis=0), np.arange(len(genes))]
    return Rises(gap.shown[:, genes], denoised, *gap.split_variance(genes))
