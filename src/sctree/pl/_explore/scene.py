"""Gathers what the explorer shows. ``static/types.js`` describes each field."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store, get
from sctree._input.names import gene_columns
from sctree._results.comparison import StoredComparison
from sctree._results.lineage import StoredLineages
from sctree._results.markers import label_table
from sctree._results.poincare import read_center
from sctree._results.sharing import lineage_aliases
from sctree._results.tree import read_tree
from sctree._store import tools
from sctree._store.fields import LineageKeys
from sctree.models.poincare import geometry
from sctree.models.tree.stored import StoredTree
from sctree.pl._embedding import DiskView, read_embedding
from sctree.pl._explore.colorings import listed, pack
from sctree.pl._overlay import Curves, smooth_lineages
from sctree.pl._tree.view import TreeView

Record = dict[str, Any]
_FIRST_ROWS = 18  # the tree opens folded to about what its panel holds
_GENES_PER_NODE = 8
_SMALL_MAP = 0.8  # a map that stays within this radius is magnified to it
_DECIMALS = 9  # near the rim a drag magnifies a million times


def describe(adata: AnnData, key: str, basis: str | None, lineage_key: str | None, compare_key: str | None) -> Record:
    """The tree, the embedding and what was computed on that tree. It names no cell, sample or batch."""
    stored = read_tree(adata, key)
    lineage_key = _store.result_on(adata, stored.key, tools.LINEAGE, lineage_key)
    compare_key = _store.result_on(adata, stored.key, tools.COMPARISON, compare_key)
    maps = _store.keys_of(adata, tools.POINCARE)
    basis = basis or ("poincare" if "poincare" in maps else next(iter(maps), None))
    embedding = read_embedding(adata, basis, stored.key)
    map_key = embedding.view and embedding.basis
    points, center, zoom = _disk(embedding.points, read_center(adata, map_key)) if map_key else _flat(embedding.points)
    curves = smooth_lineages(adata, lineage_key, points, hyperbolic=bool(map_key)) if lineage_key else Curves({}, [])
    nodes, leaf = _nodes(adata, stored, compare_key)
    cells = {"leaf": leaf.tolist(), "points": listed(points.round(_DECIMALS).ravel())}
    keys = filter(None, [stored.key, map_key, lineage_key, compare_key, *_store.keys_of(adata, tools.ANNOTATION)])
    columns = [name for key in keys for slot, name in _store.fields_of(adata.uns[key]) if slot == "obs"]
    aliases = lineage_aliases(adata, StoredLineages(adata, lineage_key).names) if lineage_key else {}
    if lineage_key and any(name != alias for name, alias in aliases.items()):
        columns.remove(LineageKeys(lineage_key).branch[1])
    comparison = None if compare_key is None else StoredComparison(adata, compare_key)
    return {
        "basis": embedding.basis,
        "isDisk": bool(map_key),
        "center": center.tolist(),
        "zoom": zoom,
        "fit": _store.fit_id(stored.entry),
        "nodes": nodes,
        "cells": pack(cells),
        "columns": columns,
        "lineages": [
            {"name": aliases[name], "isRoute": is_route, "points": curve.round(_DECIMALS).ravel().tolist()}
            for is_route, named in ((False, list(curves.lineages.items())), (True, curves.routes))
            for name, curve in named
        ],
        "comparison": comparison and {"against": comparison.design.against, "fdr": comparison.fdr},
    }


def _disk(points: np.ndarray, center: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The map as it was fitted, which the browser recentres as ``tl.recenter`` would, and its first centre and zoom."""
    points = geometry.recenter(points, -center)
    home = center if center.any() else DiskView.of(points).center
    reach = np.linalg.norm(geometry.recenter(points, home), axis=1).max()
    return points, home, _SMALL_MAP / reach if 0 < reach < _SMALL_MAP else 1


def _flat(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Another embedding, scaled into the square from -1 to 1, and its first centre and zoom."""
    known = points[np.isfinite(points).all(1)]
    middle = (known.min(0) + known.max(0)) / 2
    return (points - middle) / (np.abs(known - middle).max() or 1), np.zeros(2), 1


def _nodes(adata: AnnData, stored: StoredTree, compare_key: str | None) -> tuple[list[Record], np.ndarray]:
    """The nodes that hold cells, from left to right and parents first, and each cell's leaf among them."""
    table = get.nodes(adata, key=stored.column)
    order = stored.tree.in_order(table.index[table["n_cells"] > 0])
    position = np.full(len(stored.tree) + 1, -1)  # the extra entry is the root's parent
    position[order] = np.arange(len(order))
    first_view = TreeView(stored, max_leaves=_FIRST_ROWS)
    table = table.assign(
        number=table.index,
        parent=position[table["parent"]],
        size=table["n_cells"],
        isCluster=table.index.isin(stored.cut.nodes),
        isOpen=[bool(first_view.children.get(node)) for node in table.index],
    )
    fields = ["number", "parent", "size", "name", "cluster", "isCluster", "isOpen", "padj", "support"]
    records = _records(table.loc[order, fields])
    nodes: list[Record] = [record | {"markers": [], "changes": [], "changedGenes": []} for record in records]
    for name, rows in _details(adata, stored, order[1:], compare_key):
        rows = rows[rows["node"].isin(order)]
        for node, record in zip(rows["node"], _records(rows.drop(columns="node")), strict=True):
            nodes[position[node]][name].append(record)
    return nodes, np.where(stored.is_dropped, -1, position[stored.leaf])


def _details(
    adata: AnnData, stored: StoredTree, nodes: np.ndarray, compare_key: str | None
) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables of markers, changes in abundance and changed genes, as far as they were computed."""
    if "markers" in stored.entry and len(nodes):
        table = label_table(stored.entry["markers"]["table"], nodes, _GENES_PER_NODE)
        table = table.assign(gene=gene_columns(adata, table["gene"])["gene"], shareSibling=table["share_sibling"])
        yield "markers", table[["node", "gene", "effect", "share", "shareSibling"]]
    if compare_key is None:
        return
    table = get.comparison(adata, "abundance", key=compare_key).sort_values("condition", kind="stable")
    table = table.rename(columns={"ci_low": "low", "ci_high": "high"})
    yield "changes", table[["node", "condition", "effect", "low", "high", "padj", "reported", "shifted", "type"]]
    if "genes" in (comparison := StoredComparison(adata, compare_key)).entry:
        table = get.comparison(adata, "genes", key=compare_key).rename(columns={"log2_fold_change": "effect"})
        table = table[table["padj"] <= comparison.fdr].groupby(["node", "condition"], observed=True)
        yield "changedGenes", table.head(_GENES_PER_NODE)[["node", "condition", "gene", "effect"]]


def _records(table: pd.DataFrame) -> list[Record]:
    """The rows, with ``None`` for what is missing. Only the browser rounds numbers."""
    return table.astype(object).where(table.notna() & ~table.isin([np.inf, -np.inf]), None).to_dict("records")
