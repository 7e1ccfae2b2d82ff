"""Deep comparison of AnnData objects."""

import random
from collections.abc import Mapping
from contextlib import contextmanager

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse


def assert_same(a, b):
    if hasattr(a, "obsm"):
        for slot in ("X", "obs", "var", "obsm", "varm", "obsp", "layers", "uns"):
            assert_same(getattr(a, slot), getattr(b, slot))
    elif isinstance(a, pd.DataFrame):
        pd.testing.assert_frame_equal(a, b)
    elif isinstance(a, Mapping):
        assert set(a) == set(b)
        for key in a:
            assert_same(a[key], b[key])
    elif sparse.issparse(a):
        assert a.format == b.format
        np.testing.assert_array_equal(a.toarray(), b.toarray())
    elif np.asarray(a).dtype.kind in "OUT":
        assert np.asarray(a).tolist() == np.asarray(b).tolist()
    else:
        np.testing.assert_array_equal(a, b)


def global_state():
    _, keys, position, *_ = np.random.get_state()  # noqa: NPY002
    generators = random.getstate(), keys.tolist(), position, torch.get_rng_state().tolist()
    return generators, torch.get_num_threads(), dict(matplotlib.rcParams)


@contextmanager
def refuses(adata, error, match):
    """The block must raise `error` and leave `adata` as it was."""
    before = adata.copy()
    with pytest.raises(error, match=match):
        yield
    assert_same(before, adata)
