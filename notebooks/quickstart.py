"""Finds the genes that follow illness in a real influenza time course, and saves their curves.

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

db.tl.bayes_factors(adata, "condition", x="hour", sample_key="subject")
table = db.get.results(adata, "bayes")
print(f"\n{(table['decibans'] > 20).sum()} of {len(table):,} genes reach 20 decibans (100 to 1).")
print("The best, with the hour at which their curves part and their learnt shape:")
top = table[["gene", "decibans", "onset", "shape"]].head(10)
print(top.to_string(index=False, float_format="{:.0f}".format))

path = sys.argv[1] if len(sys.argv) > 1 else "quickstart.png"
db.pl.curves(adata, show=False)[0].figure.savefig(path, dpi=200)
print(f"\nSaved {path}")
