from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from comparing import assert_same
from planted import QUICK

import sctree
from sctree._store import Schema
from sctree._store.encoding import storable


def test_a_fit_reopens_whole(fitted, reopen):
    sctree.tl.cut(fitted, n_clusters=3, key_added="coarse")
    reopened = reopen(fitted)
    assert_same(fitted, reopened)
    assert_same(reopened, reopen(reopened))
    assert sctree.get.newick(reopened, key="coarse") == sctree.get.newick(fitted, key="coarse")


def test_a_reopened_fit_can_be_replaced(fitted, reopen):
    reopened = reopen(fitted)
    sctree.tl.hdtree(reopened, n_clusters=np.int64(2), mask_var=np.arange(150) > 9, rng=None, **QUICK)
    assert reopen(reopened).obs["hdtree"].nunique() == 2


def test_a_newer_format_is_refused(fitted):
    fitted.uns["hdtree"]["format_version"] += 1
    with pytest.raises(ValueError, match="Upgrade sctree"):
        sctree.get.tree(fitted)


def test_storable_values_survive_a_file(reopen):
    values = [(1, 2), ["a/b", "é"], [], Path("a"), None, np.float32(1), pd.Series([1.5]), {"a": {"b": True}}, ""]
    stored = storable({f"value{i}": value for i, value in enumerate(values)})
    assert_same(stored, reopen(ad.AnnData(uns={"all": stored})).uns["all"])


@pytest.mark.parametrize("value", [{1: 2}, {"a/b": 1}, [None, 1], [{"a": 1}], {1, 2}, [[1], [1, 2]], object()])
def test_what_a_file_would_spoil_is_refused(value):
    with pytest.raises((TypeError, ValueError)):
        storable({"value": value})


def test_renaming_an_attribute_changes_no_entry():
    before = Schema("width")
    after = Schema(width="n_hidden")
    old = SimpleNamespace(width=8)
    new = SimpleNamespace(**after.load(before.dump(old)))
    assert vars(new) == {"n_hidden": 8}
    assert after.dump(new) == before.dump(old) == {"width": 8}


@pytest.mark.parametrize("method", ["tree", "poincare", "decoder", "scvi"])
def test_every_option_of_a_fit_with_a_checkpoint_has_a_stored_key(method):
    options = vars(import_module(f"sctree.models.{method}.config").PRESETS["default"])
    assert set(import_module(f"sctree.models.{method}.stored").OPTIONS.keys.values()) == set(options)
