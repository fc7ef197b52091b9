"""Every example in the README and in the docstrings runs, and the signatures keep their rules."""

import doctest
import inspect
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulate import bulk_counts

import deciban as db

ROOT = Path(__file__).parents[1]
FUNCTIONS = [
    function
    for module in (db.tl, db.get, db.pl, db.stats, db.datasets)
    for name in module.__all__
    if inspect.isfunction(function := getattr(module, name))
]
each_function = pytest.mark.parametrize(
    "function", FUNCTIONS, ids=lambda f: f"{f.__module__}.{f.__name__}"
)


@each_function
def test_docstring_examples(function):
    names = {"db": db, "np": np}
    examples = doctest.DocTestParser().get_doctest(
        function.__doc__, names, function.__name__, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize("module", [db.tl, db.get, db.pl])
def test_options_are_keyword_only_and_documented(module):
    for function in (getattr(module, name) for name in module.__all__):
        parameters = inspect.signature(function).parameters
        assert sum(p.kind != p.KEYWORD_ONLY for p in parameters.values()) <= 2
        assert set(parameters) <= set(inspect.getdoc(function).splitlines())


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_readme_examples_run_and_match_samples_by_name(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    truth = bulk_counts(rng, 4, n_genes=300, fold=8, typical=500)
    names = [f"{i:03d}" for i in range(8)]
    pd.DataFrame(truth.X.T, columns=names).to_csv("counts.csv")
    sheet = pd.DataFrame(
        {"condition": ["control"] * 4 + ["treated"] * 5, "sample": [*names, "099"]}
    )
    sheet.sample(frac=1, random_state=0).to_csv("samples.csv", index=False)

    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    scope = {}
    assert len(blocks) == 3
    for block in blocks:
        exec(block, scope)
    db.tl.rvm_test(truth, "group")
    np.testing.assert_allclose(scope["adata"].var["rvm_effect"], truth.var["rvm_effect"])


def test_quickstart(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["quickstart.py", str(tmp_path / "figure.png")])
    runpy.run_path(ROOT / "notebooks" / "quickstart.py")
    assert "GBP1" in capsys.readouterr().out
    assert (tmp_path / "figure.png").stat().st_size > 50_000
