"""A reference to share: the models without the cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import public
from sctree._columns import obs_column
from sctree._results.sharing import anonymized, model_keys
from sctree._results.tree import with_present_names
from sctree._store import tools


@public
def reference(adata: AnnData, *, key: str | Sequence[str] | None = None) -> AnnData:
    """The fitted models in an AnnData without cells, to share as a reference for :func:`~sctree.tl.ingest`.

    It holds no comparison, no column of your own, and no name of a cell, sample or batch. The batches are called
    ``"reference batch 1"`` and so on, so every batch of a query is corrected as a new one.

    Parameters
    ----------
    adata
        An AnnData with results of sctree. It is not changed.
    {model_keys}

    Returns
    -------
    A new AnnData with no rows, the genes' names, and each model's entry in ``uns``: trees with their cuts, markers
    and decoders, lineages, maps, annotators and scVI. Clusters have the names and colours that they have in `adata`
    now, also if those were given through pandas.

    {examples_after_hdtree}
    >>> shared = sctree.get.reference(adata)
    >>> shared.n_obs, sctree.get.results(shared).index.tolist()
    (0, ['hdtree'])
    """
    results = {}
    for name in model_keys(adata, key):
        tool = _store.results(adata)[name]
        entry = with_present_names(adata, name) if tool == tools.TREE else _store.read(adata, name, tool)
        results[name] = anonymized(_store.carried(entry, _empty_fields(adata, entry)), adata)
    shared = AnnData(np.zeros((0, adata.n_vars), dtype=np.float32), var=pd.DataFrame(index=adata.var_names.copy()))
    colors = _store.stored_colors(adata, [field for result in results.values() for field in result.fields])
    _store.write_all(shared, results, colors)
    return shared


def _empty_fields(adata: AnnData, entry: Mapping[str, Any]) -> dict[_store.Field, Any]:
    """The result's columns and arrays without rows. Categories that the model does not know are left out."""
    fields: dict[_store.Field, Any] = {}
    for slot, name in _store.fields_of(entry):
        if slot == "obsm" and name in adata.obsm:
            fields[slot, name] = np.array(adata.obsm[name][:0])
        elif slot == "obs" and name in adata.obs.columns and not name.endswith("_novel_type"):
            column = obs_column(adata, name)
            if pd.api.types.is_float_dtype(column):
                fields[slot, name] = column.to_numpy()[:0].copy()
            else:
                fields[slot, name] = pd.Categorical([], pd.Index(_labels(entry, name), dtype=object))
    return fields


def _labels(entry: Mapping[str, Any], column: str) -> list[str]:
    """The labels that the model can write to one of its columns."""
    if entry["tool"] == tools.TREE:
        names = entry["cuts"][column]["names"] if column in entry["cuts"] else ()
    else:
        names = entry["lineages"]["name"] if entry["tool"] == tools.LINEAGE else entry["ontology"]["names"]
    return [name for name in dict.fromkeys(map(str, names)) if name]
