import io
from functools import partial
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from helpers import TOOLS, run, study, untested_genes_expected
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.text import Text
from numpy.testing import assert_allclose
from simulate import donor_cells

import deciban as db

PLOTS = {
    "curves": db.pl.curves,
    "difference_heatmap": db.pl.difference_heatmap,
    "distributions": db.pl.distributions,
    "evidence": db.pl.evidence,
    "variance_prior": db.pl.variance_prior,
    **{f"volcano-{key}": partial(db.pl.volcano, key=key) for key in TOOLS},
}
each_plot = pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)


def analysed(adata, **options):
    for key in TOOLS:
        run(key, adata, **options)
    return adata


def shaded(ax):
    """The area of the shaded polygons of each colour, by the shoelace formula."""
    areas = {}
    for polygons in ax.collections:
        corners = [path.vertices.T for path in polygons.get_paths()]
        areas[to_hex(polygons.get_facecolor()[0])] = sum(
            abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in corners
        )
    return areas


def points(ax):
    return [line for line in ax.lines if line.get_linestyle() == "None"]


@pytest.mark.filterwarnings("ignore:Curves are compared on the range")
@pytest.mark.parametrize(
    "options", [{}, {"reference": "rest"}, {"x_scale": "log"}, {"baseline": 10}, {"n_bins": 2}]
)
def test_shaded_polygons_add_up_to_the_stored_area(rng, options):
    adata = study(n_groups=3)
    adata.obs.loc[adata.obs["group"] == "b", "x"] *= 1.3
    adata.X[:3, 20] = adata.X[3:6, 21] = np.nan
    run("area", adata, **options)
    genes = adata.var_names[16:24]
    for gene, ax in zip(genes, db.pl.curves(adata, genes, show=False), strict=True):
        assert sum(shaded(ax).values()) == pytest.approx(adata.var["area_total"][gene])


@untested_genes_expected
@pytest.mark.filterwarnings("ignore:Curves are compared on the range")
@pytest.mark.parametrize("options", [{}, {"baseline": 0}, {"sample_key": "donor"}])
def test_shading_of_cells_adds_up_too_and_hides_the_cells(rng, options):
    adata = donor_cells(rng, n_genes=150, along=True)
    run("area", adata, **options)
    for ax in db.pl.curves(adata, show=False):
        assert sum(shaded(ax).values()) == pytest.approx(adata.var["area_total"][ax.get_title()])
        assert not points(ax)


def test_shading_takes_the_upper_groups_colour():
    adata = study()
    adata.uns["group_colors"] = ["#ff0000", "#0000ff"]
    run("area", adata)
    total, signed = adata.var.loc["g30", ["area_total", "area_signed"]]
    expected = {"#0000ff": (total + signed) / 2, "#ff0000": (total - signed) / 2}
    assert shaded(db.pl.curves(adata, "g30", show=False)) == pytest.approx(expected)


def test_curves_draw_bands_intervals_and_the_observations_that_still_match():
    adata = study()
    run("area", adata)
    ax = db.pl.curves(adata, "g9", show=False)
    assert len(ax.patches) == 2
    marks = [line.get_xdata() for line in ax.lines if line.get_gid() == "interval"]
    assert_allclose(marks, db.get.intervals(adata, "g9")[["start", "end"]])
    assert_allclose(np.concatenate([line.get_ydata() for line in points(ax)]), adata.X[:, 9])
    assert not points(db.pl.curves(adata[::-1], "g9", show=False))
    with pytest.raises(ValueError, match="dropped or reordered"):
        db.pl.distributions(analysed(adata)[1:])
    adata.X = adata.X - 5
    assert not points(db.pl.curves(adata, "g9", show=False))


@untested_genes_expected
def test_observations_that_were_transformed_since_are_not_drawn(rng):
    counts, logged = donor_cells(rng, n_genes=150), study()
    run("bayes", counts, sample_key="donor"), run("bayes", logged)
    run("area", logged, sample_key="subject", baseline=0)
    assert points(db.pl.curves(logged, "g9", show=False))
    counts.X, logged.X = counts.X.log1p(), logged.X * 3
    for adata in (counts, logged):
        with pytest.raises(ValueError, match=r"adata\.X has changed"):
            db.pl.distributions(adata)
    assert not points(db.pl.curves(logged, "g9", show=False))
    logged.X, logged.obs["x"] = logged.X / 3, logged.obs["x"] / 24
    assert not points(db.pl.curves(logged, "g9", show=False))


def test_top_genes_come_from_the_ranking_asked_for():
    adata = analysed(study())
    for key in (None, "bayes"):
        titles = [ax.get_title() for ax in db.pl.curves(adata, rank_by=key, show=False)]
        assert titles == db.get.results(adata, key or "area")["gene"][:6].tolist()


def test_heatmap_orders_genes_by_when_they_part():
    adata = study(replicates=8)
    for gene, start in ((20, 24), (21, 2), (22, 10)):
        adata.X[(adata.obs["group"] == "b") & (adata.obs["x"] >= start), gene] += 4
    run("area", adata)
    ax = db.pl.difference_heatmap(adata, ["g20", "g21", "g22"], show=False)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["g21", "g22", "g20"]
    assert_allclose(
        ax.images[0].get_array().mean(axis=1) * 24,
        adata.var["area_signed"][["g21", "g22", "g20"]],
        1e-3,
    )


def test_scatters_show_the_stored_numbers():
    adata = analysed(study())
    (ranked,) = points(db.pl.evidence(adata, show=False))
    assert_allclose(ranked.get_ydata(), db.get.results(adata, "bayes")["decibans"])
    drawn = np.concatenate(
        [line.get_xydata() for line in points(db.pl.volcano(adata, "rvm", show=False))]
    )
    expected = adata.var[["rvm_effect", "rvm_log10_pvalue"]].sort_values("rvm_effect") * [1, -1]
    assert_allclose(drawn[drawn[:, 0].argsort()], expected)


def test_the_predicted_variances_match_a_true_prior():
    adata = study(n_genes=20_000)
    run("rvm", adata)
    ax = db.pl.variance_prior(adata, show=False)
    counts, edges, _ = ax.patches[0].get_data()
    predicted = np.interp(np.sqrt(edges[1:] * edges[:-1]), *ax.lines[0].get_data())
    assert (np.abs(counts - predicted) < 4 * np.sqrt(predicted) + 5).all()


@each_plot
def test_labels_are_text_and_nothing_is_written(plot):
    adata, labels = study(n_groups=3), ["_a/b", r"$\nonsense$", "β b"]
    adata.obs["group"] = np.repeat(labels, 12)
    adata.var_names = [rf"$\bad{i}$" for i in range(80)]
    keys = set(analysed(adata, reference="_a/b").uns)
    figure = np.ravel(plot(adata, show=False))[0].figure
    figure.savefig(io.BytesIO(), format="png")
    texts = " ".join(text.get_text() for text in figure.findobj(Text))
    assert plot is db.pl.variance_prior or all(label in texts for label in labels[::2])
    assert len(figure.legends) <= 1
    assert set(adata.uns) == keys


@each_plot
def test_plots_compose_into_a_users_figure_and_follow_scanpy(plot, monkeypatch, request):
    adata, shown = analysed(study()), []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    ax = plt.subplots(1, 2)[1][1]
    assert plot(adata, ax=ax) is ax
    assert ax.has_data()
    assert len(plt.get_fignums()) == 1
    assert not shown
    assert plot(adata) is None
    assert shown
    request.addfinalizer(lambda: setattr(sc.settings, "autoshow", True))
    sc.settings.autoshow = False
    assert isinstance(np.ravel(plot(adata))[0], Axes)


@pytest.mark.parametrize("plot", [db.pl.evidence, partial(db.pl.volcano, key="rvm")])
def test_names_do_not_overlap_and_pdfs_stay_small(plot):
    adata = analysed(study(n_genes=20_000))
    adata.var["symbol"] = [f"SYMBOL{i}" for i in range(20_000)]
    ax = plot(adata, gene_symbols="symbol", show=False)
    ax.figure.savefig(file := io.BytesIO(), format="pdf")
    assert file.tell() < 150_000
    ax.figure.canvas.draw()
    boxes = [
        Text.get_window_extent(text) for text in ax.texts if text.get_text().startswith("SYMBOL")
    ]
    assert len(boxes) >= 8
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_what_cannot_be_drawn_says_why():
    adata = analysed(study(n_groups=3))
    with pytest.raises(ValueError, match="no effect to plot"):
        db.pl.volcano(adata, "rvm")
    with pytest.raises(ValueError, match="2 panels, but ax holds 1"):
        db.pl.curves(adata, ["g0", "g1"], ax=plt.gca())
    with pytest.raises(ValueError, match="1 to 60 panels"):
        db.pl.curves(adata, adata.var_names)
