"""Reads a tree and its input from an AnnData, builds its fields, and maps a query with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import DataError, check_present
from sctree._columns import as_list, in_memory, obs_groups
from sctree._input.batches import query_batches
from sctree._input.blocks import spread_rows
from sctree._input.expression import Expression, InputMismatchError
from sctree._input.genes import GeneSpace
from sctree._input.space import InputSpace, Query
from sctree._input.survey import CELLS_FOR_CHECK
from sctree._results.novelty import added_types, report_unexplained, unexplained_cells
from sctree._settings import logger
from sctree._store.fields import TreeKeys, tree_input
from sctree._store.provenance import edited_cells
from sctree._store.reader import foreign_cells
from sctree._train.runtime import Runtime, start_runtime
from sctree.models.tree.confidence import Routed
from sctree.models.tree.editing import Editor
from sctree.models.tree.features import Features
from sctree.models.tree.nuisance import FAMILIES, UNMARKED, nuisance_genes, unmarked_genes
from sctree.models.tree.routes import Routes, reads_genes, routers, targets
from sctree.models.tree.stored import TOOL, CodeTree, Cut, StoredTree, tree_of
from sctree.models.tree.topology import Tree

if TYPE_CHECKING:
    from sctree.models.tree.model import HDTree

_FEWEST_GENES = 15  # among fewer, types often differ in a single one
_MOST_COORDINATES = 99  # so few features may be an embedding, in which types can differ along one axis
_TOLERANCE = 0.01  # of the codes' variance


def read_tree(adata: AnnData, key: str, *, follow_obs: bool = True) -> StoredTree:
    """The tree under `key`, or the tree whose further cut is the column `key`.

    With `follow_obs`, clusters bear the names that ``obs`` gives them now.
    """
    tree_key = next((k for k in _store.keys_of(adata, TOOL) if key in adata.uns[k].get("cuts", ())), key)
    entry = _store.read(adata, tree_key, TOOL)
    leaf = np.zeros(0, dtype=np.int64)
    if adata.n_obs:
        leaf = leaves_at(entry, np.asarray(_store.read_field(adata, *route_field(entry, tree_key), TOOL)), tree_key)
    stored = StoredTree(tree_key, key, entry, tree_of(entry), Cut.from_dict(entry["cuts"][key]), leaf)
    if adata.n_obs and follow_obs and key in adata.obs.columns:
        kept = ~stored.is_dropped
        return replace(stored, cut=_renamed(stored.cut, stored.cluster[kept], obs_groups(adata, key)[kept], key))
    return stored


def route_field(entry: Mapping[str, Any], key: str) -> _store.Field:
    """The field with the cells' routes, which are their paths until the tree is edited."""
    return TreeKeys(key).routes if "routers" in entry else TreeKeys(key).path


def leaves_at(entry: Mapping[str, Any], routes: np.ndarray, key: str) -> np.ndarray:
    """The leaf that each of the `routes` leads to."""
    last = routes.max(1)  # numbers rise along a route
    ends = np.concatenate([start + tree_of(router).leaves for start, router in routers(entry).items()])
    ends = np.r_[ends, entry.get("detectors", {}).get("targets", []), -1]
    if n_outside := (~np.isin(last, ends)).sum():
        raise DataError(
            f"{n_outside} cells are not in the tree {key!r}, as happens after `anndata.concat` with cells of "
            "another fit or of none. Map them with `sctree.tl.ingest` first, or call `sctree.tl.hdtree` again."
        )
    return np.append(targets(entry), 0)[last.astype(np.int64)]


def read_latent(adata: AnnData, stored: StoredTree) -> np.ndarray:
    """The cells' positions in the tree's latent space."""
    return np.asarray(_store.read_field(adata, *TreeKeys(stored.key).latent, TOOL))


def read_points(
    adata: AnnData, key: str, entry: Mapping[str, Any], runtime: Runtime, query: Query | None = None
) -> np.ndarray:
    """The input of the tree `key`: as the fit stored it, which spares a pass over the genes, or else computed again."""
    field = tree_input(key)
    edited = edited_cells(adata, entry, field, spread_rows(adata.n_obs, CELLS_FOR_CHECK))
    if edited is not None and not edited.any() and not foreign_cells(adata, key):
        points = np.asarray(_store.read_field(adata, *field, TOOL), dtype=np.float32)
        # `anndata.concat` fills the rows of a part that lacks the field with NaN or 0.
        if (np.abs(points[:, 0]) > 0).all():
            return points
    return InputSpace.from_dict(entry["input"]).of_fitted(adata, entry, runtime, query)


def input_field(adata: AnnData, key: str, points: np.ndarray) -> dict[_store.Field, Any]:
    """The field for `read_points`, unless the user has an array of their own under its name."""
    field = tree_input(key)
    return {field: points} if field[1] not in adata.obsm or field in _store.fields_of(adata.uns.get(key, {})) else {}


def read_routes(adata: AnnData, stored: StoredTree) -> Routes:
    """The routes of the cells."""
    has_refits = any(len(router["refits"]["node"]) for router in routers(stored.entry).values())
    if not adata.n_obs:
        steps = np.zeros((0, stored.tree.paths.shape[1]), dtype=np.float32)
        return Routes(stored.entry["nodes"]["code"][:0], steps.astype(np.int32), steps if has_refits else None)
    nodes = np.asarray(_store.read_field(adata, *route_field(stored.entry, stored.key), TOOL))
    turns = np.asarray(_store.read_field(adata, *TreeKeys(stored.key).turns, TOOL)) if has_refits else None
    return Routes(read_latent(adata, stored), nodes, turns)


def _renamed(cut: Cut, position: np.ndarray, groups: pd.Categorical, column: str) -> Cut:
    """The cut under the names in ``obs``, which users may have changed through pandas or scanpy."""
    code = np.full(len(cut.nodes), -1)
    code[position] = groups.codes
    if (groups.codes < 0).any() or (code[position] != groups.codes).any():
        raise DataError(
            f"adata.obs[{column!r}] was edited so that it no longer follows the tree. Copy it to another column, "
            "then restore the clusters with `sctree.tl.cut`."
        )
    names = np.array([*map(str, groups.categories), ""], dtype=object)[code]
    now = {old: new for old, new in zip(cut.names, names, strict=True) if new}
    # A cluster that a subset lacks must not merge with one that took its name.
    absent = [now.get(old, f"{old} (node {node})" if old in names else old) for node, old in cut.named.items()]
    return Cut(cut.nodes, np.where(code >= 0, names, absent).tolist())


def with_present_names(adata: AnnData, key: str) -> dict[str, Any]:
    """The tree's entry, with the names that ``obs`` gives the clusters of its cuts now."""
    entry = _store.read(adata, key, TOOL)
    cells = adata if TreeKeys(key).path[1] in adata.obsm else adata[:0]
    entry["cuts"] = {column: read_tree(cells, column).cut.to_dict() for column in entry["cuts"]}
    return entry


def load_model(entry: Mapping[str, Any], device: str = "cpu") -> HDTree:
    """The stored model."""
    from sctree.models.tree.model import HDTree

    return HDTree.from_dict(routers(entry)[0], device)


def refit_genes(
    adata: AnnData,
    space: InputSpace,
    points: np.ndarray,
    params: Mapping[str, Any],
    runtime: Runtime,
    checked: Expression | None = None,
    *,
    is_new_fit: bool = False,
) -> Features | None:
    """The genes behind the `points` of a fit with these `params`, within its mask; None if refits read the points.

    `checked` is the matrix that the input was just computed from, which then need not be read again. For a new
    fit, its ``keep_genes`` are checked and the choice of genes is logged.
    """
    if space.projection is None or params.get("use_rep") not in (None, "X"):
        return None
    genes = space.projection.genes
    is_allowed = np.isin(np.arange(len(genes.names)), genes.used) | (params.get("mask_var") is None)
    family = _left_out(adata, genes, params)
    is_allowed &= family.isna().to_numpy()
    if is_allowed.sum() < (_FEWEST_GENES if genes.is_measured else _MOST_COORDINATES + 1):
        return None
    if is_new_fit:
        _report_genes(family, as_list(params["keep_genes"]), is_allowed.sum())
    if space.use_rep == "X_pca":
        params = {**params, "layer": adata.uns.get("pca", {}).get("params", {}).get("layer")}
    checked = checked if checked is not None and checked.scale == genes.scale else None  # else they are in .raw
    features = genes_of(Query.fitted(adata, params), space, points, runtime, checked)
    return replace(features, column=np.where(is_allowed, features.column, -1))


def _left_out(adata: AnnData, genes: GeneSpace, params: Mapping[str, Any]) -> pd.Series:
    """For each gene of the input, by symbol, the reason for which the tree leaves it out, or NaN."""
    unmarked = np.isin(genes.names, unmarked_genes(in_memory(adata.var)).astype(str)) & (params.get("mask_var") is None)
    symbols = pd.Index(genes.symbols if len(genes.symbols) else genes.names)
    return nuisance_genes(symbols, unmarked, as_list(params.get("keep_genes")))


def _report_genes(family: pd.Series, keep: Sequence[str], n_allowed: int) -> None:
    for name in keep:
        check_present(name, [*FAMILIES, UNMARKED, *family.index], "the genes and their families")
    parts = [f"{len(own)} {name} (such as {own.index[0]})" for name, own in family.groupby(family)]
    omitted = f" These are left out, unless `keep_genes` names them: {', '.join(parts)}." if parts else ""
    logger.info(f"Each node of the tree selects its variable genes from {n_allowed} genes.{omitted}")


def genes_of(
    query: Query, space: InputSpace, points: np.ndarray, runtime: Runtime, checked: Expression | None = None
) -> Features:
    """The query's genes on the scale of the reference's, and its batches. `points` are its corrected input."""
    assert space.projection is not None
    converted = space.projection.convert(checked or query.expression(space.projection.genes, runtime))
    features = Features(converted.query.matrix.values, converted.column, True, converted.normalization)
    if (correction := space.batches) is None:
        return features
    batch = query_batches(query.adata, query.batch_key, correction.key)
    features = replace(features, batch=batch, correction=correction, new_strength=query.batch_strength)
    if query.batch_strength == 0:  # no offsets are estimated, so only the samples of refits need their clusters
        return replace(features, points=points)
    return replace(features, cluster=correction.clusters_of(points, batch))


def query_genes(query: Query, space: InputSpace, is_unexplained: np.ndarray | bool, runtime: Runtime) -> Features:
    """As `genes_of`, for a mapped query: a new batch has offsets only if shifted, and from its explained cells."""
    cells = space.place(query, runtime)
    features = genes_of(query, space, cells.points, runtime)
    if space.batches is not None and features.cluster is not None:
        features.cluster[space.batches.is_new(features.batch) & (~cells.is_shifted | is_unexplained)] = -1
    return features


def fitted_input(
    adata: AnnData,
    key: str,
    entry: Mapping[str, Any],
    model: HDTree,
    runtime: Runtime,
    latent: np.ndarray | None = None,
    *,
    to_split: bool = False,
) -> tuple[np.ndarray, Features]:
    """The input and the features of a stored tree again, checked against its cells' `latent` positions if given."""
    space = InputSpace.from_dict(entry["input"])
    query = Query.fitted(adata, entry["params"], is_sampled=space.use_rep is None)
    points = read_points(adata, key, entry, runtime, query)
    checked = query.expression(space.projection.genes, runtime) if space.projection and query.is_sampled else None
    # All components of a tree are of one kind.
    has_none = model.components is None and not model.code_tree.refits
    needs_genes = reads_genes(entry) or (has_none and (model.config.refit or to_split))
    genes = refit_genes(adata, space, points, entry["params"], runtime, checked) if needs_genes else None
    rows = spread_rows(len(points), CELLS_FOR_CHECK)
    if genes is not None and entry["provenance"].get("mapped"):
        rows = np.arange(len(points))  # the offsets of a new batch come from all its cells
        is_unexplained = unexplained_cells(query, space.place(query, runtime), entry, runtime)
        genes = replace(genes, cluster=query_genes(query, space, is_unexplained, runtime).cluster)
    features = genes or Features.of_points(points)
    if latent is None:
        return points, features
    error = np.square(model.encode(points[rows], features.take(rows), runtime) - latent[rows]).sum(1)
    if np.median(error) > _TOLERANCE * model.code_tree.codes.var(0).sum():
        raise InputMismatchError(
            f"The tree's input, {space.description}, has changed since the fit. "
            "Restore it, or call `sctree.tl.hdtree` again."
        )
    return points, features


def tree_result(
    key: str, model: HDTree, cells: Routed, params: dict[str, Any], parts: dict[str, Any], levels: pd.DataFrame | None
) -> _store.Result:
    """A new fit, cut into the ``n_clusters`` of its `params`. The further `parts` are its input and any centroids.

    `levels` has a row for each of the fit's labels, with its coarser labels from coarse to fine.
    """
    cut = Cut.at(model.code_tree.tree.cut(int(params["n_clusters"])), model.code_tree.names)
    entry = model.to_dict() | parts | {"cuts": {key: cut.to_dict()}}
    routes = Routes(cells.latent, model.code_tree.tree.paths[cells.leaf], cells.turns)
    if levels is not None:
        editor = Editor(entry, key, key)
        for column in levels.columns[::-1]:
            editor.add_level(levels[column])
        entry |= editor.to_dict()
    return _store.Result(TOOL, params, entry, tree_fields(entry, key, routes))


def route_cells(
    entry: Mapping[str, Any],
    model: HDTree,
    points: np.ndarray,
    features: Features | None,
    runtime: Runtime,
    added: tuple[np.ndarray, np.ndarray] | None = None,
) -> Routes:
    """The routes of new cells, through the fit or to its `added_types`, and then through each node clustered anew."""
    from sctree.models.tree.descent import descend

    cells = model.predict(points, features, runtime=runtime)
    routes = Routes(cells.latent, model.code_tree.tree.paths[cells.leaf], cells.turns)
    if added is not None:
        leaves, chances = added
        rows = np.flatnonzero(chances.sum(1) > 0.5)
        routes = routes.diverted(rows, leaves[chances[rows].argmax(1)], chances[rows].max(1))
    for start, part in list(routers(entry).items())[1:]:
        router = CodeTree.from_dict(part)
        rows = np.flatnonzero(routes.ends(entry) == start)
        own = (features or Features.of_points(points)).take(rows)
        routes = routes.extended(rows, start, router.tree, descend(router, cells.latent[rows], own, runtime))
    return routes


def route_query(entry: Mapping[str, Any], query: Query, runtime: Runtime) -> tuple[Routes, np.ndarray]:
    """The query's routes, and which of its cells the reference does not explain."""
    space = InputSpace.from_dict(entry["input"])
    cells = space.place(query, runtime)
    is_unexplained = unexplained_cells(query, cells, entry, runtime)
    features = query_genes(query, space, is_unexplained, runtime) if reads_genes(entry) else None
    added = added_types(query, entry, runtime) if "detectors" in entry else None
    if added is not None:  # their centroids are of one experiment, so their cells in another may be far from them
        is_unexplained &= added[1].sum(1) <= 0.5
    return route_cells(entry, load_model(entry, runtime.device), cells.points, features, runtime, added), is_unexplained


def transfer(reference: AnnData, key: str, query: Query, runtime: Runtime) -> _store.Result:
    """The reference's tree, with the query's fields for each of its cuts."""
    entry = with_present_names(reference, key)
    routes, is_unexplained = route_query(entry, query, runtime)
    if is_unexplained.any():
        routes = routes.diverted(np.flatnonzero(is_unexplained), -1)
    report_unexplained(is_unexplained, key, "cluster")
    fields = tree_fields(entry, key, routes)
    if tree_input(key) in _store.fields_of(entry):
        fields |= input_field(query.adata, key, InputSpace.from_dict(entry["input"]).transform(query, runtime))
    return _store.carried(entry, fields)


def tree_fields(entry: Mapping[str, Any], key: str, routes: Routes) -> dict[_store.Field, Any]:
    """The fields of these cells, for the tree and each of its cuts."""
    keys = TreeKeys(key)
    tree = tree_of(entry)
    fields: dict[_store.Field, Any] = {keys.latent: routes.latent, keys.path: tree.paths[routes.ends(entry)]}
    if "routers" in entry:
        fields[keys.routes] = routes.nodes
    if routes.turns is not None:
        fields[keys.turns] = routes.turns
    for column, cut in entry["cuts"].items():
        fields |= _cut_fields(entry, tree, column, Cut.from_dict(cut), routes)
    return fields


def _cut_fields(entry: Mapping[str, Any], tree: Tree, column: str, cut: Cut, routes: Routes) -> dict[_store.Field, Any]:
    keys = TreeKeys(column)
    category = np.append(pd.Index(cut.categories).get_indexer(cut.names), -1)[tree.cluster_of(cut.nodes)]
    is_unexplained = routes.nodes[:, 0] < 0
    codes = np.where(is_unexplained, -1, category[routes.ends(entry)])
    confidence = np.where(codes < 0, np.float32("nan"), routes.confidence(entry, category + 1))
    return {
        keys.cluster: pd.Categorical.from_codes(codes, cut.categories),
        keys.confidence: np.where(is_unexplained, np.float32(0), confidence),
    }


def claim_column(adata: AnnData, stored: StoredTree, column: str | None, *, copy: bool) -> str:
    """The column to write a cut to, by default that of `stored`, once it is known to be free."""
    column = stored.column if column is None else column
    _store.check_key(column)
    keys = TreeKeys(column)
    taken = [] if column in stored.entry["cuts"] else [("uns", column)]  # `key=` must name one thing only
    _store.claim(adata, stored.key, TOOL, [keys.cluster, keys.confidence, *taken], copy=copy)
    return column


def write_cut(
    adata: AnnData,
    stored: StoredTree,
    cut: Cut,
    column: str | None,
    parts: Mapping[str, Any],
    *,
    copy: bool,
    keep_copy: bool = False,
) -> AnnData | None:
    """Write `cut` to a `column`, by default that of `stored`, with other `parts` of the entry."""
    column = claim_column(adata, stored, column, copy=copy)
    keys = TreeKeys(column)
    with start_runtime():
        fields = _cut_fields(stored.entry, stored.tree, column, cut, read_routes(adata, stored))
    if adata.n_obs:
        fields[keys.cluster] = fields[keys.cluster].remove_unused_categories()
    cuts = {**stored.entry["cuts"], column: cut.to_dict()}
    return _store.amend(adata, stored.key, {**parts, "cuts": cuts}, fields, copy=copy, keep_copy=keep_copy)
