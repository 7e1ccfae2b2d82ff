"""One call's edits of a tree, and the write that repeats the calls which build on it from their stored arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctree import _store
from sctree._arguments import DataError, NotFoundError
from sctree._columns import obs_groups
from sctree._input.expression import InputMismatchError
from sctree._results.lineage import StoredLineages, cell_states, likeliest
from sctree._results.markers import find_markers, matrix_arguments, stored_input
from sctree._results.tree import claim_column, read_points, read_routes, tree_fields, with_present_names
from sctree._settings import logger, warn
from sctree._store import provenance, tools
from sctree._store.fields import TreeKeys
from sctree._train.runtime import Runtime, start_runtime
from sctree.models.tree.bimodality import score_splits
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.editing import Editor
from sctree.models.tree.stored import OPTIONS, TOOL, Cut, StoredTree, edit_table, tree_of
from sctree.tl._branch_genes import branch_genes
from sctree.tl._compare import compare
from sctree.tl._compare_genes import compare_genes
from sctree.tl._dendrogram import dendrogram
from sctree.tl._lineage import lineage

_MESSAGES = {
    "merge": "Merged {clusters} into the cluster {result}.",
    "move": "Moved {clusters} {result}.",
    "drop": "Dropped {clusters}, so {n_cells} cells have no cluster now.",
    "split": "Split {clusters} into {result}.",
}


def check_name(name: object, what: str) -> None:
    """Refuse a name that is not text."""
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"{what} must be text that is not empty, not {name!r}.")


class Edit:
    """Edits of the cut of `stored`, or of a copy of it in `key_added`. Nothing changes in `adata` until `write`."""

    def __init__(self, adata: AnnData, stored: StoredTree, key_added: str | None = None, *, copy: bool) -> None:
        self.adata = adata
        self.stored = stored
        self.copy = copy
        self.column = claim_column(adata, stored, key_added, copy=copy)
        _store.claim(adata, stored.key, TOOL, [TreeKeys(stored.key).routes], copy=copy)
        entry = with_present_names(adata, stored.key)
        entry["cuts"][self.column] = stored.cut.to_dict()
        self.editor = Editor(entry, stored.key, self.column)
        self.routes = read_routes(adata, stored)
        self.points: np.ndarray | None = None  # the fit's input, if this call has read it
        self.records: list[dict[str, Any]] = []

    def check_visible(self, nodes: list[int]) -> None:
        """Refuse a node that lies within a cluster."""
        cut = self.stored.cut
        for node, position in zip(nodes, self.stored.tree.cluster_of(cut.nodes)[nodes], strict=True):
            if position >= 0 and node != cut.nodes[position]:
                raise ValueError(
                    f"Node {node} is not one of the clusters in adata.obs[{self.stored.column!r}], but a part of "
                    f"{cut.names[position]!r}. Make it a cluster first, with `sctree.tl.cut`."
                )

    def merge(self, parts: Sequence[int], name: str | None) -> None:
        """Merge these clusters. Their names stay with the nodes below the new cluster."""
        names = self.editor.names
        labels = zip(parts, self.stored.labels(parts), strict=True)
        given = {node: label for node, label in labels if label != str(node) or node in names}
        name = name or " + ".join(dict.fromkeys(given.values()))
        node = self.editor.merge(parts, name)
        if self.column == self.stored.column:
            self.editor.names = {own: old for own, old in names.items() if own not in parts}
            self.editor.names |= {own: old for own, old in given.items() if old != name}
            self.editor.names |= {node: name} if name else {}
        self.record("merge", parts, node, name or self.editor.names.get(node, str(node)))

    def record(self, action: str, nodes: Sequence[int], node: int, result: str) -> None:
        """Add a row to the list of edits."""
        clusters = ", ".join(self.stored.labels(nodes))
        row = {"action": action, "key": self.column, "clusters": clusters, "result": result, "node": node}
        self.records.append(row | {"n_cells": self.stored.sizes[nodes].sum()})

    def write(self) -> AnnData | None:
        """Merge all clusters that share a name, write the edited tree, and return what a tool returns."""
        for name, nodes in pd.Series(list(self.editor.cut)).groupby(list(self.editor.cut.values()), sort=False):
            if name and len(nodes) > 1:
                self.merge(nodes.tolist(), name)
        old = self.stored
        parts = self.editor.to_dict()
        rows = pd.DataFrame(self.records).assign(n_clusters=len(self.editor.main))
        parts["edits"] = {name: np.append(own, rows[name].to_numpy()) for name, own in edit_table(old.entry).items()}
        entry = {**old.entry, **parts}
        cut = Cut.from_dict(entry["cuts"][self.column])
        new = replace(old, column=self.column, entry=entry, tree=tree_of(entry), cut=cut, leaf=self.routes.ends(entry))
        new.check_cells()
        with start_runtime("cpu") as runtime:
            parts["splits"]["bimodality"] = self._tested(new, runtime)
            fields = tree_fields(entry, old.key, self.routes)
        for column in entry["cuts"] if self.adata.n_obs else ():
            fields["obs", column] = fields["obs", column].remove_unused_categories()
        if "markers" in entry:
            parts["markers"] = _updated_markers(self.adata, old, new)
        if "decoder" in entry:
            parts["decoder"] = _carried_decoder(old, new, np.array(self.editor.origin))
        target = _store.duplicate(self.adata) if self.copy else self.adata
        _amend_and_repeat(target, old, new, parts, fields)
        for row in self.records:
            logger.info(_MESSAGES[row["action"]].format(**row))
        return target if self.copy else None

    def _tested(self, new: StoredTree, runtime: Runtime) -> np.ndarray:
        """The score of each split. Those whose cells have changed are tested again, if adata holds the fit's input."""
        scores = new.entry["splits"]["bimodality"]
        if self.points is None and self.adata.n_obs and np.isnan(scores).any():
            try:
                self.points = read_points(self.adata, new.key, new.entry, runtime)
            except (InputMismatchError, NotFoundError) as error:
                logger.warning(f"The changed splits were not tested again, since the tree's input is missing. {error}")
        seed = int(new.entry["params"]["rng"])
        config = HDTreeConfig(**OPTIONS.load(new.entry["config"]))
        return scores if self.points is None else score_splits(new.tree, new.leaf, self.points, config, seed, scores)


def _updated_markers(adata: AnnData, old: StoredTree, new: StoredTree) -> dict[str, Any]:
    """The markers with the stored arguments. A node that these cells give none keeps its own, if it is unchanged."""
    markers = old.entry["markers"]
    table = pd.DataFrame(dict(markers["table"]))
    try:
        found = pd.DataFrame(find_markers(new, stored_input(adata, new), int(markers["params"]["n_genes"])))
    except InputMismatchError as error:
        warn(f"The nodes that have changed have no markers until `sctree.tl.markers` is called. {error}")
        found = table[:0]
    node = table["node"].to_numpy()
    sibling = old.tree.sibling(node)
    is_same = old.entry["nodes"]["size"] == new.entry["nodes"]["size"][: len(old.tree)]
    is_kept = is_same[node] & is_same[sibling] & (new.tree.sibling(node) == sibling) & ~np.isin(node, found["node"])
    return {**markers, "table": {name: np.append(found[name], table[name][is_kept]) for name in table}}


def _carried_decoder(old: StoredTree, new: StoredTree, origin: np.ndarray) -> Mapping[str, Any]:
    """The decoder, in which each node has the rows of its `origin`, the trained node that is most like it."""
    decoder = old.entry["decoder"]
    weights = decoder["weights"]
    shape = (len(old.tree), 2 * len(decoder["values"]["floor"]))
    shifts = sparse.csr_array(tuple(decoder["shifts"][name] for name in ("data", "indices", "indptr")), shape)[origin]
    share = new.entry["nodes"]["size"] / old.entry["nodes"]["size"][origin].clip(1)
    return {
        **decoder,
        "weights": {**weights, **{name: weights[name][origin] for name in ("node_means", "paths")}},
        "shifts": {"data": shifts.data, "indices": shifts.indices, "indptr": shifts.indptr},
        "sizes": decoder["sizes"][origin] * share[:, None],
    }


def _amend_and_repeat(
    adata: AnnData, old: StoredTree, new: StoredTree, parts: Mapping[str, Any], fields: Mapping[_store.Field, Any]
) -> None:
    """Write the edited tree and all that builds on it. If a call fails, the earlier results are kept in a copy."""
    calls = {key: _lineage_call(adata, key, new) for key in _built_on(adata, tools.LINEAGE, [old.key])}
    for key in _built_on(adata, tools.COMPARISON, [old.key, *calls]):
        calls[key] = _comparison_call(adata, key, old, new)
    orders = [column for column in old.entry["cuts"] if ("uns", f"dendrogram_{column}") in _store.fields_of(old.entry)]

    def attempt(tolerated: tuple[type[Exception], ...]) -> None:
        with _store.all_or_nothing(adata):
            _store.amend(adata, old.key, parts, fields, edit=True, keep_copy=bool(tolerated), recomputed=list(calls))
            for column in orders:
                adata.uns.pop(f"dendrogram_{column}", None)
                if len(fields["obs", column].categories) > 1:
                    dendrogram(adata, key=column)
            for key, call in calls.items():
                try:
                    call()
                except tolerated as error:
                    warn(f"{key!r} could not be fully computed again for the edited tree. {error}")

    try:
        attempt(())
    except (DataError, NotFoundError):
        attempt((DataError, NotFoundError))


def _built_on(adata: AnnData, tool: str, keys: list[str]) -> list[str]:
    """The results of `tool` that depend on one of `keys`, unless they were already outdated."""
    found = [key for key in _store.keys_of(adata, tool) if adata.uns[key].get("depends_on") in keys]
    return [key for key in found if not _store.changed_sources(adata, key)]


def _lineage_call(adata: AnnData, key: str, new: StoredTree) -> Callable[[], None]:
    """Labels that no longer exist, and cells' names, which are not stored, are found from the lineages themselves."""
    stored = StoredLineages(adata, key)
    params = dict(stored.entry["params"])
    is_cut = params.get("groupby") in new.entry["cuts"]
    labels = set(new.entry["cuts"][params["groupby"]]["names"] if is_cut else ())
    if not is_cut and params.get("groupby") in adata.obs.columns:
        labels = set(map(str, obs_groups(adata, params["groupby"])[~new.is_dropped].unique()))
    cells = pd.DataFrame({"time": stored.time, "fate": likeliest(stored.fates)}, adata.obs_names)
    cells = cells.assign(root=stored.model.placement.root[cell_states(adata, stored)]).dropna()
    root = params.get("root")
    if stored.model.has_named_root and (root is None or (is_cut and not labels.issuperset(root))):
        params |= {"root": cells.groupby("root")["time"].idxmin().tolist(), "groupby": None}
    if (ends := params.get("terminals")) is not None and not (params.get("groupby") and labels.issuperset(ends)):
        last = cells.groupby("fate")["time"].idxmax()
        last = last[last.isin(adata.obs_names[~new.is_dropped])]  # a lineage goes with its dropped end
        params["terminals"] = {cell: ends[fate] for fate, cell in last.items() if fate < len(ends)} or None

    def repeat() -> None:
        if provenance.of(stored.entry).get("mapped"):
            raise DataError(
                "It was mapped from a reference. Edit the reference's tree, and then map or share it again."
            )
        lineage(adata, key_added=key, **params)
        if used := stored.entry.get("genes", {}).get("params"):
            matrix = matrix_arguments(adata, used)
            branch_genes(adata, key=key, n_knots=used["n_knots"], input_scale=used["scale"], **matrix)

    return repeat


def _comparison_call(adata: AnnData, key: str, old: StoredTree, new: StoredTree) -> Callable[[], None]:
    entry = _store.read(adata, key, tools.COMPARISON)
    params = dict(entry["params"])
    if (covariates := params.get("covariates")) is not None and len(covariates) == 1:
        params["covariates"] = str(covariates[0])  # which may be a formula
    lineage_key = params.pop("lineage_key", None)

    def repeat() -> None:
        compare(adata, key_added=key, lineage_key=lineage_key if lineage_key in adata.uns else None, **params)
        if genes := entry.get("genes"):
            tested = np.asarray(genes["members"]["node"])
            is_default = np.isin(tested, old.entry["cuts"][params["tree_key"]]["nodes"]).all()
            nodes = None if is_default else tested[new.tree.holds[tested]].tolist()
            matrix = matrix_arguments(adata, genes["params"])
            compare_genes(adata, key=key, nodes=nodes, min_cells=genes["params"]["min_cells"], **matrix)

    return repeat
