import numpy as np
import pytest
from helpers import each_tool, run, study

import deciban as db

STATISTICS = {
    "bayes": "decibans log10 effect decibans_mean decibans_variance probability",
    "rvm": "statistic pvalue padj log10_pvalue variance residual_variance prior_variance "
    "df effect effect_low effect_high",
    "area": "total signed mean_gap pvalue padj log10_pvalue",
}


@each_tool
def test_results_are_best_first_within_each_comparison(key):
    adata = study(n_groups=3, replicates=4)
    run(key, adata, reference="b", split_by="batch", mask_var=np.arange(80) != 5)
    table = db.get.results(adata, key)
    assert list(table.columns) == ["gene", "group", "reference", "split", *STATISTICS[key].split()]
    assert set(adata.var.columns) == {
        f"{key}_{name}" for name in [*STATISTICS[key].split(), "group", "split"]
    }
    assert len(table) == 4 * 80
    for _, part in table.groupby(["split", "group"]):
        rank = -part["decibans"] if key == "bayes" else part["log10_pvalue"]
        assert rank[:-1].is_monotonic_increasing
        assert part["gene"].iloc[-1] == "g5"
    chosen = db.get.results(adata, key, group="c", split="q")
    assert chosen.equals(table.query("group == 'c' and split == 'q'").reset_index(drop=True))


def test_symbols_name_genes_and_fall_back_on_var_names():
    adata = study()
    adata.var["symbol"] = [None, *(f"S{i}" for i in range(1, 80))]
    run("area", adata)
    assert set(db.get.results(adata, "area", gene_symbols="symbol")["gene"]) == {
        "g0",
        *adata.var["symbol"][1:],
    }
    for table in (db.get.curves, db.get.intervals):
        assert list(table(adata, ["S9", "g0"], gene_symbols="symbol")["gene"].unique()) == [
            "S9",
            "g0",
        ]
    with pytest.raises(KeyError, match="pass gene_symbols='symbol'"):
        db.get.curves(adata, "S9")


def test_intervals_of_a_constant_gap_cover_the_axis():
    adata = study(replicates=10)
    run("area", adata)
    (row,) = db.get.intervals(adata, "g9").itertuples()
    assert (row.group, row.start, row.end) == ("b", 0, 24)
    assert row.signed == pytest.approx(adata.var["area_signed"]["g9"])
    assert len(db.get.intervals(adata, alpha=0.5)) > len(db.get.intervals(adata, alpha=0.001))


def test_what_is_not_there_is_named():
    adata = study()
    with pytest.raises(KeyError, match=r"Run deciban\.tl\.rvm_test first"):
        db.get.results(adata, "rvm")
    run("rvm", adata), run("area", adata)
    with pytest.raises(KeyError, match="Did you mean 'rvm'"):
        db.get.results(adata, "rvn")
    with pytest.raises(KeyError, match="Did you mean 'g12'"):
        db.get.curves(adata, "G12")
    with pytest.raises(KeyError, match="Choose from 'b'"):
        db.get.results(adata, "rvm", group="z")
    with pytest.raises(ValueError, match="is from rvm_test"):
        db.get.curves(adata, key="rvm")
    del adata.var["rvm_padj"]
    with pytest.raises(ValueError, match=r"gone from .* 'rvm_padj'"):
        db.get.results(adata, "rvm")
