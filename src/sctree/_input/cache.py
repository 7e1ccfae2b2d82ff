"""Lets the tools that are called on one AnnData share its principal components, without writing them to it."""

from __future__ import annotations

import hashlib
import weakref
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sctree._input.expression import Expression
from sctree._input.projection import Projection, fit_projection

if TYPE_CHECKING:
    from anndata import AnnData

_latest: dict[int, tuple[str, Projection, np.ndarray]] = {}  # by the AnnData's id, for as long as it lives


def shared_projection(adata: AnnData, expression: Expression, used: np.ndarray) -> tuple[Projection, np.ndarray]:
    """`fit_projection` onto principal components, computed again only if the genes or their values have changed."""
    if expression.scale == "scaled":  # its map also depends on .raw, which nothing here has checked
        return fit_projection(adata, expression, used, reduce=True)
    matrix = expression.matrix
    names = [matrix.genes, matrix.names.ids, matrix.symbols]
    settings = (expression.checksum, expression.scale, matrix.log_base, matrix.layer, adata.n_obs)
    digest = hashlib.sha256(repr(settings).encode())
    for array in (used, *(pd.util.hash_array(np.asarray(part, dtype=object)) for part in names)):
        digest.update(array.tobytes())
    known = _latest.get(id(adata))
    if known is None or known[0] != digest.hexdigest():
        if known is None:
            weakref.finalize(adata, _latest.pop, id(adata), None)
        known = _latest[id(adata)] = (digest.hexdigest(), *fit_projection(adata, expression, used, reduce=True))
    return known[1], known[2].copy()
