"""Runs deciban's three tools on a real influenza time course, and saves the shaded figure.

python notebooks/quickstart.py [figure.png]
"""

import sys
from pathlib import Path

import anndata as ad

import deciban as db

adata = ad.read_h5ad(Path(__file__).parent / "data" / "flu_challenge_small.h5ad")
adata.obs["condition"] = adata.obs["condition"].cat.rename_categories(
    {"asx": "no symptoms", "sx": "symptoms"}
)

# Subjects are followed over time. The two group tests look at one hour, and the area at them all.
at_60_hours = adata.obs["hour"] == 60
db.tl.bayes_factors(adata, "condition", sample_key="subject", mask_obs=at_60_hours)
db.tl.rvm_test(adata, "condition", sample_key="subject", mask_obs=at_60_hours)
db.tl.area_between_curves(adata, "condition", x="hour", sample_key="subject")

for key, question, columns in [
    ("bayes", "How strong is the evidence at 60 hours?", ["decibans", "probability", "effect"]),
    ("rvm", "Is the difference significant at 60 hours?", ["statistic", "padj", "effect"]),
    ("area", "How far apart are the curves?", ["total", "signed", "padj"]),
]:
    top = db.get.results(adata, key).head(6)[["gene", *columns]]
    print(f"\n{question}\n{top.to_string(index=False, float_format='{:.3g}'.format)}")

path = sys.argv[1] if len(sys.argv) > 1 else "quickstart.png"
db.pl.curves(adata, show=False)[0].figure.savefig(path, dpi=200)
print(f"\nSaved {path}")
