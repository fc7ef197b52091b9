from collections.abc import Hashable
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FormatStrFormatter, NullFormatter
from scipy import stats

from .._docs import documented
from .._store import Stored
from ._canvas import INK, Canvas, Drawn

_BARS = "#a9c4e4"


@documented
def variance_prior(
    adata: AnnData,
    *,
    key: str = "rvm",
    split: Hashable | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Drawn:
    """The genes' variances against the distribution that the fitted prior predicts for them.

    If the histogram has a tail that the curve lacks, try `robust=True` or `trend=True`.

    Parameters
    ----------
    adata
        Holds the result of :func:`~deciban.tl.rvm_test`.
    key
        The result's key.
    split
        With `split_by`, the level to show. None shows each.
    {figure}

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.rvm_test(adata, "condition", design="~ condition * C(time)")
    >>> db.pl.variance_prior(adata, show=False).get_ylabel()
    'genes'
    """
    stored = Stored(adata, key, "rvm_test")
    a, b = (np.atleast_1d(stored.entry["prior"][name]) for name in "ab")
    levels = stored.comparisons.iloc[stored.choose(None, split)].drop_duplicates("level")
    levels = levels[a[levels["level"]] > 0]
    if not len(levels):
        raise ValueError(
            f"The result {key!r} has no variance prior. Fitting one takes 50 genes that vary."
        )
    canvas = Canvas(len(levels), ax, size=(20, 15))
    for panel, (comparison, row) in zip(canvas.axes, levels.iterrows(), strict=True):
        residual, prior, df = (
            stored.of_comparison(name, comparison)
            for name in ("residual_variance", "prior_variance", "df")
        )
        shape, used = a[row["level"]], residual > 0
        if not used.any():
            continue
        logs = np.log(residual[used] / prior[used])
        counts, edges = np.histogram(
            logs, 50, np.quantile(logs, [0.002, 1]) + np.array([-0.3, 0.3])
        )
        panel.stairs(counts, np.exp(edges), fill=True, color=_BARS)
        # Genes with holes have fewer degrees of freedom, so the prediction is a mixture.
        own_df = np.quantile(np.maximum(df[used] - 2 * shape, 1), (np.arange(20) + 0.5) / 20)
        x = np.exp(np.linspace(edges[0], edges[-1], 300))
        density = stats.f.pdf(x, own_df[:, None], 2 * shape).mean(axis=0) * x
        panel.plot(x, density * len(logs) * (edges[1] - edges[0]), color=INK, linewidth=1.5)
        panel.set_xscale("log", base=10 if edges[-1] - edges[0] > 5 else 2)
        panel.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
        scale = "b follows the mean" if stored.params["trend"] else f"b = {b[row['level']]:.3g}"
        canvas.title(panel, row.get("split", "variance prior"), f"a = {shape:.3g}, {scale}")
    canvas.label_axes("residual over prior variance", "genes")
    canvas.legend([("observed", Patch(color=_BARS)), ("predicted", Line2D([], [], color=INK))])
    return canvas.finish(show)
