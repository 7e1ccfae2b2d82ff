"""Every public docstring has an example, which runs, and says where its method comes from."""

import doctest
import inspect

import numpy as np
import pytest
import scanpy as sc

import sctree

MODULES = [sctree.pp, sctree.tl, sctree.get, sctree.pl, sctree.metrics, sctree.datasets]
PUBLIC = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}
PUBLIC["sctree.Ontology"] = sctree.Ontology


@pytest.fixture(autouse=True)
def _show_no_figure():
    before = sc.settings.autoshow
    sc.settings.autoshow = False
    yield
    sc.settings.autoshow = before


@pytest.mark.parametrize("name", PUBLIC)
def test_its_example_runs(name):
    tests = doctest.DocTestFinder().find(PUBLIC[name], name, globs={"np": np, "sc": sc, "sctree": sctree})
    assert tests[0].examples
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in tests:
        assert not runner.run(test).failed


@pytest.mark.parametrize("name", PUBLIC)
def test_it_describes_its_arguments_and_cites_its_method(name):
    text = inspect.getdoc(PUBLIC[name])
    described = {word for line in text.splitlines() if not line.startswith(" ") for word in line.split(", ")}
    assert described >= set(inspect.signature(PUBLIC[name]).parameters)
    if name.startswith(("sctree.pp.", "sctree.tl.", "sctree.metrics.")):
        assert "References" in described
