"""Finds groups of cells that an annotation's reference does not explain."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, check_integer, configure, listing, public, seed_from
from sctree._input.batches import joined_key, query_batches
from sctree._input.expression import Scale, detect_scale, gene_matrix
from sctree._input.space import Query
from sctree._results.annotation import StoredAnnotation
from sctree._results.novelty import novelty_test
from sctree._settings import logger
from sctree._stats import group_sums
from sctree._store.fields import novel_type_column
from sctree._train.runtime import start_runtime
from sctree.models.annotation.config import NovelTypeConfig
from sctree.models.annotation.novel_types import top_genes
from sctree.models.annotation.stored import TOOL


@public
def novel_types(
    adata: AnnData,
    *,
    n_genes: int = 10,
    batch_key: str | Sequence[str] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    input_scale: Scale | None = None,
    options: Mapping[str, Any] | None = None,
    key: str = "annotation",
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Find groups of cells whose type the reference lacks.

    The cells are divided into small groups. A group is new if no mixture of the reference's types, with a shift that
    its whole batch shares, fits its mean expression, or if it has markers of its own and lacks those of its nearest
    type. Close relatives are found only if about a quarter of each batch is of known types, since those show what the
    batch effect is. :func:`~sctree.get.novel_types` describes the groups.

    Parameters
    ----------
    adata
        A query after :func:`~sctree.tl.ingest`. After :func:`~sctree.tl.annotate`, it finds the types that no label or
        marker list covers.
    n_genes
        How many genes to keep for each group.
    batch_key
        The column of ``obs`` with the query's batches. By default, as in :func:`~sctree.tl.ingest`.
    {layer}
    {query_raw}
    {gene_symbols}
    {input_scale}
    options
        The thresholds, such as ``{"min_cells": 20}``. The page on annotation lists them.
    {annotation_key}
    {rng}
    {copy}

    Returns
    -------
    Writes to `adata`, or to the copy that it returns:

    ``obs["annotation_novel_type"]``
        ``"novel 1"`` for the largest group, and so on. It is missing for known cells. ``obs["annotation"]`` stays.
    ``uns["annotation"]["novel_types"]``
        Each group's nearest known term and its genes.

    {references_new_types}

    {examples_without_a_type}
    >>> sctree.tl.ingest(query, reference)
    >>> sctree.tl.novel_types(query)
    >>> query.obs["branch"][query.obs["annotation_novel_type"] == "novel 1"].mode()[0]
    'B2'
    """
    entry = _store.read(adata, key, TOOL)
    check_integer("n_genes", n_genes)
    config = configure({"default": NovelTypeConfig()}, "default", options)
    seed = seed_from(rng)
    column = novel_type_column(key)
    _store.claim(adata, key, TOOL, [column], copy=copy)
    posterior = StoredAnnotation(adata, key).posterior()

    batch_key = entry["params"].get("query_batch_key") if batch_key is None else batch_key
    batches = query_batches(adata, batch_key, joined_key(entry["params"].get("batch_key")))
    is_added = posterior[:, entry["detectors"]["targets"] if "detectors" in entry else []].sum(1) > 0.5
    params = {"n_genes": n_genes, "batch_key": batch_key, "options": options, "rng": seed}
    found: dict[str, Any] = {"params": params}
    with start_runtime() as runtime:
        query = Query(adata, layer, use_raw, gene_symbols, input_scale)
        test = novelty_test(query, entry, config, runtime)
        types = test.novel_types(batches.codes, is_added, seed)
        if names := [f"novel {number}" for number in range(1, types.max(initial=-1) + 2)]:
            found |= {"names": names, "nearest": 1 + group_sums(types, posterior[:, 1:], len(names)).argmax(1)}
        if names and adata.n_vars and (adata.X is not None or layer is not None):
            matrix = gene_matrix(adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols)
            expression = detect_scale(matrix, None if matrix.source == "raw.X" else input_scale, runtime=runtime)
            columns = top_genes(expression.blocks(), types, len(matrix.genes), n_genes)
            found["genes"] = np.asarray(matrix.symbols, dtype=object)[columns]
    outcome = f"They form the groups {listing(names)}." if names else "No new type was found."
    logger.info(f"The reference does not explain {(types >= 0).sum()} of {len(types)} cells. {outcome}")
    groups = pd.Categorical.from_codes(types, pd.Index(names, dtype=object))
    return _store.amend(adata, key, {"novel_types": found}, {column: groups}, copy=copy)
