"""A fitted tree and its cuts, to and from the plain arrays of a stored entry."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from sctree._arguments import DataError, NotFoundError, hint
from sctree._columns import at_least_one
from sctree._input.batches import BatchCorrection
from sctree._input.options import INPUT_OPTIONS
from sctree._store import Schema, tools
from sctree._store.encoding import concatenate_records, split_records
from sctree.models.tree.refit import Components, Refit, deciding_refit
from sctree.models.tree.topology import Tree

TOOL = tools.TREE
OPTIONS = Schema(
    *INPUT_OPTIONS,
    "n_latent",
    "n_hidden",
    "n_layers",
    "whiten",
    "n_neighbors",
    "augmentation",
    "contrast",
    "distance",
    "degrees_of_freedom",
    "codebook",
    "depth",
    "n_codes",
    "quantization",
    "quantization_weight",
    "n_steps",
    "batch_size",
    "learning_rate",
    "anneal",
    "max_cells",
    "codebook_share",
    "refit",
    "anchor_weight",
    "variable_genes",
    "cells_per_group",
    "min_agreement",
    "agreement_power",
    "variance_floor",
    "min_node_genes",
    "max_node_genes",
    "min_components",
    "max_components",
    "whitening_floor",
    "community_resolution",
    "border_resolution",
    "border_rounds",
    "min_elongation",
    "resolution",
    "first_resolution",
    "contact_if_large",
    "contact_if_unlike",
    "background_contact",
    "min_cells",
    "min_genes",
    "min_refit_size",
    "n_candidates",
    "tested_cells",
    "min_t",
    "min_separation",
    "replicate_sd",
    "replicate_floor",
    "max_dip_ratio",
    "max_tail",
    "gap_contact",
    "gap_separation",
    "marker_effect",
    "min_leaf_share",
    "leaf_size_power",
    "labels_per_refit",
)
_COMPONENTS = Schema("are_genes", "genes", "mean", "scale", "axes")
_REFIT = Schema("whitening", "centres", "variance", "exits")
_EDIT_COLUMNS: dict[str, type] = dict.fromkeys(("action", "key", "clusters", "result"), object)
_EDIT_COLUMNS |= dict.fromkeys(("node", "n_cells", "n_clusters"), np.int64)
WEIGHTS = Schema("mean", "matrix").keys


@dataclass(frozen=True)
class CodeTree:
    """A tree with all that routes cells through it, and the statistics of the cells that it was fitted on."""

    tree: Tree
    codes: np.ndarray  # nodes × latent dimensions
    refits: dict[int, Refit]  # by node
    sharpness: np.ndarray  # of each split
    bimodality: np.ndarray  # of each split
    sizes: np.ndarray
    centroids: np.ndarray
    links: Mapping[str, np.ndarray]  # the `link_table` of the leaves, among the training cells
    names: dict[int, str]
    n_clusters: int  # that the data suggest

    @classmethod
    def root(cls, n_latent: int, n_cells: int) -> Self:
        """A tree without splits."""
        origin = np.zeros((1, n_latent), dtype=np.float32)
        links = link_table(sparse.csr_array((1, 1)))
        return cls(Tree([-1]), origin, {}, np.zeros(0), np.zeros(0), np.array([n_cells]), origin, links, {}, 1)

    def top(self, n_clusters: int) -> tuple[Tree, np.ndarray]:
        """The tree and its codes without all that lies below a refit or below the cut into `n_clusters`."""
        is_below = self.tree.path_totals(np.isin(self.tree.parent, [*self.refits, *self.tree.cut(n_clusters)]))
        tree, kept = self.tree.pruned(~is_below)
        return tree, self.codes[kept]

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays, whose number does not depend on that of the nodes or refits."""
        refits = [
            {"node": node, **dump_components(refit.components, refit.batches), **_REFIT.dump(refit)}
            for node, refit in self.refits.items()
        ]
        deciding = deciding_refit(self.tree, self.refits)
        return {
            "nodes": {"parent": self.tree.parent, "code": self.codes, "size": self.sizes, "centroid": self.centroids},
            "splits": {"sharpness": self.sharpness, "bimodality": self.bimodality, "refit": deciding},
            "refits": concatenate_records(refits, ["node", *_COMPONENTS.keys, *_REFIT.keys]),
            "links": self.links,
            "n_clusters": self.n_clusters,
        } | with_names(self.names)

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        nodes = entry["nodes"]
        return cls(
            Tree(nodes["parent"]),
            nodes["code"],
            read_refits(entry),
            sharpness=entry["splits"]["sharpness"],
            bimodality=entry["splits"]["bimodality"],
            sizes=nodes["size"],
            centroids=nodes["centroid"],
            links=entry["links"],
            names=given_names(entry),
            n_clusters=int(entry["n_clusters"]),
        )


@dataclass(frozen=True)
class Cut:
    """The nodes, from left to right, at which a tree is cut, and their names, which pandas can make equal."""

    nodes: np.ndarray
    names: list[str]

    @classmethod
    def at(cls, nodes: np.ndarray, names: Mapping[int, str]) -> Self:
        """Clusters named after their nodes: by their `names`, or else their numbers."""
        taken = set(names.values())  # users' labels may be numbers too
        return cls(nodes, [names.get(node, f"node {node}" if str(node) in taken else str(node)) for node in nodes])

    @property
    def named(self) -> dict[int, str]:
        """The name of each node."""
        return dict(zip(self.nodes.tolist(), self.names, strict=True))

    @property
    def categories(self) -> list[str]:
        """The clusters' names in tree order."""
        return list(dict.fromkeys(self.names))

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return {"nodes": self.nodes, "names": self.names}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        return cls(np.asarray(entry["nodes"]), [str(name) for name in entry["names"]])


@dataclass(frozen=True)
class StoredTree:
    """A tree in an AnnData, with one of its cuts."""

    key: str  # of the tree in uns
    column: str  # of the cut in obs
    entry: Mapping[str, Any]
    tree: Tree
    cut: Cut
    leaf: np.ndarray  # of each cell that the AnnData holds now; outside the tree if it is dropped, 0 if unexplained

    @property
    def is_dropped(self) -> np.ndarray:
        """Marks the cells that are in no leaf: dropped ones, and a query's that the reference does not explain."""
        return self.tree.leaf_number[self.leaf] < 0

    @property
    def cluster(self) -> np.ndarray:
        """Each cell's position in the cut's nodes; -1 if it was dropped."""
        return np.where(self.is_dropped, -1, self.tree.cluster_of(self.cut.nodes)[self.leaf])

    @property
    def levels(self) -> dict[str, Cut]:
        """The cut at each column of `groupby` but the finest, from coarse to fine."""
        levels = self.entry.get("levels", {})
        return {str(self.entry["params"]["groupby"][n]): Cut.from_dict(levels[str(n)]) for n in range(len(levels))}

    @property
    def sizes(self) -> np.ndarray:
        """The cells now in each node or, if all cells were removed, those at the fit."""
        return self.tree.sizes(self.leaf[~self.is_dropped]) if len(self.leaf) else self.entry["nodes"]["size"]

    @property
    def names(self) -> dict[int, str]:
        """The name of each cluster's node, and of every other node that has been given one."""
        return {node: name for node, name in given_names(self.entry).items() if self.tree.holds[node]} | self.cut.named

    @property
    def support(self) -> np.ndarray | None:
        """Each split's support, once computed."""
        return self.entry["splits"].get("support")

    def labels(self, nodes: Iterable[int]) -> list[str]:
        """Each node's name or, without one, its number."""
        names = self.names
        return [names.get(node, str(node)) for node in nodes]

    def check_cells(self) -> None:
        """Refuse cells that were all dropped."""
        if not self.sizes[0]:
            raise DataError("All cells of adata are in dropped clusters, or are unlike the reference's cells.")

    def shown(self) -> np.ndarray:
        """The nodes from the root down to the clusters that hold cells, from left to right, parents first."""
        self.check_cells()
        return self.tree.in_order(np.flatnonzero(self.tree.totals(self.tree.mask(self.cut.nodes)) & (self.sizes > 0)))

    def all_nodes(self, clusters: Any) -> list[int]:
        """The nodes with one or several names or numbers."""
        wanted = at_least_one(clusters, "nodes")
        return pd.unique(np.concatenate([self.nodes_of(cluster) for cluster in wanted])).tolist()

    def one_node(self, cluster: str | int) -> int:
        """The one node with this name or number."""
        if len(nodes := self.nodes_of(cluster).tolist()) > 1:
            raise ValueError(f"{cluster!r} names the nodes {nodes}. Pass one by its number, or merge them first.")
        return nodes[0]

    def nodes_of(self, cluster: str | int) -> np.ndarray:
        """The node with this number, if it is an integer, or the nodes with this name, if it is a string."""
        if isinstance(cluster, bool) or not isinstance(cluster, str | Integral):
            raise TypeError(f"A node is given by its number or by its name, not by {cluster!r}.")
        names = self.names
        for named in (self.cut.named, names, *(level.named for level in self.levels.values())):
            if found := [node for node, name in named.items() if name == cluster]:
                return np.array(found)
        if str(cluster).isdecimal() and int(cluster) in self.tree.nodes:
            # A node without a name is called by its number, unless that could be mistaken for one of the labels.
            has_numeric_labels = any(name.isdecimal() for name in given_names(self.entry).values())
            if not isinstance(cluster, str) or not (int(cluster) in names or has_numeric_labels):
                return np.array([int(cluster)])
            raise NotFoundError(f"No cluster or node is called {cluster!r}. For node {cluster}, pass an integer.")
        edited = " Edits remove nodes; see `sctree.get.edits`." if "edits" in self.entry else ""
        raise NotFoundError(
            f"{cluster!r} is neither a cluster in adata.obs[{self.column!r}] nor a node of its tree.{edited} "
            f"{hint(cluster, dict.fromkeys(names.values()))}"
        )


def tree_of(entry: Mapping[str, Any]) -> Tree:
    """The tree of an entry, as its edits have left it."""
    return Tree(entry["nodes"]["parent"], entry["splits"].get("children"))


def edit_table(entry: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each edit so far."""
    table = pd.DataFrame(dict(entry.get("edits", {})), columns=list(_EDIT_COLUMNS))
    return table.astype(_EDIT_COLUMNS)


def given_names(entry: Mapping[str, Any]) -> dict[int, str]:
    """The names that nodes were given, whatever the cut."""
    names = entry["names"]
    return {int(node): str(name) for node, name in zip(names["node"], names["name"], strict=True)}


def with_names(names: Mapping[int, str]) -> dict[str, Any]:
    """The part of the entry that `given_names` reads."""
    nodes = np.array(list(names), dtype=np.int64)
    return {"names": {"node": nodes, "name": np.array(list(names.values()), dtype=object)}}


def link_table(counts: sparse.csr_array) -> dict[str, np.ndarray]:
    """A symmetric matrix of the neighbour links between nodes, as it is stored: with each pair once."""
    pairs = sparse.triu(counts, format="csr").tocoo()
    return dict(zip(("source", "target", "count"), np.array([pairs.row, pairs.col, pairs.data], np.int64), strict=True))


def read_refits(entry: Mapping[str, Any]) -> dict[int, Refit]:
    """The refit at each node that has one."""
    parts = split_records(entry["refits"], len(entry["refits"]["node"]))
    return {int(part["node"]): Refit(*load_components(part), **_REFIT.load(part)) for part in parts}


def dump_components(components: Components, batches: BatchCorrection | None) -> dict[str, Any]:
    """Plain arrays for some components, and for the correction of batches in them."""
    return _COMPONENTS.dump(components) | ({} if batches is None else {"batches": batches.to_dict()})


def load_components(part: Mapping[str, Any]) -> tuple[Components, BatchCorrection | None]:
    """The inverse of `dump_components`."""
    batches = BatchCorrection.from_dict(part["batches"]) if "batches" in part else None
    return Components(**_COMPONENTS.load(part)), batches
