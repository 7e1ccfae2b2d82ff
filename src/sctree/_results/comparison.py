"""Reads a stored comparison of an AnnData, and the counts and cells of the nodes that it compares."""

from collections.abc import Sequence

import networkx as nx
import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import DataError, NotFoundError, listing
from sctree._columns import at_least_one, obs_groups
from sctree._input.expression import GeneMatrix
from sctree._input.space import Query
from sctree._results.design import complete_groups
from sctree._results.tree import read_tree
from sctree._settings import logger
from sctree._store import tools
from sctree._store.fields import ComparisonKeys
from sctree._train.runtime import Runtime
from sctree.models.comparison.design import Design
from sctree.models.comparison.model import DESIGN
from sctree.models.tree.stored import StoredTree

# The categories in obs, and their colours.
CHANGES = {"lower": "#3274a1", "same": "#d3d3d3", "higher": "#c03d3e", "shifted": "#e1a22c"}


class StoredComparison:
    """The comparison under `key` in an AnnData, with its tree."""

    def __init__(self, adata: AnnData, key: str) -> None:
        self.key = key
        self.entry = _store.read(adata, key, tools.COMPARISON)
        self.design = Design(**DESIGN.load(self.entry["design"]))
        self.tree = read_tree(adata, self.entry["params"]["tree_key"])
        self.sample_key: str = self.entry["params"]["sample_key"]
        self.fdr: float = self.entry["params"]["fdr"]

    def sample_of(self, adata: AnnData) -> np.ndarray:
        """Each cell's row in the design, which must still be the one that ``obs`` shows."""
        groups = complete_groups(adata, self.sample_key)
        rows = pd.Index(self.design.samples).get_indexer(groups.categories.astype(str))
        if (rows < 0).any():
            raise DataError(
                f"adata.obs[{self.sample_key!r}] has samples that were not compared: "
                f"{listing(groups.categories[rows < 0])}. Call `sctree.tl.compare` again."
            )
        if message := self.outdated(adata):
            raise DataError(message)
        return rows[groups.codes]

    def outdated(self, adata: AnnData) -> str | None:
        """A message, if the condition or a covariate of any sample was changed after the comparison."""
        columns = self.entry["columns"]
        for name, values in zip(columns["names"], columns["values"], strict=True):
            if {name, self.sample_key} <= set(adata.obs.columns):
                now = pd.DataFrame({key: obs_groups(adata, key) for key in (self.sample_key, name)}).drop_duplicates()
                then = dict(zip(self.design.samples, values, strict=True))
                pairs = zip(map(str, now[self.sample_key]), map(str, now[name]), strict=True)
                if changed := [sample for sample, value in pairs if then.get(sample, value) != value]:
                    return (
                        f"adata.obs[{name!r}] has changed for the samples {listing(changed)} since {self.key!r} was "
                        "computed. Call `sctree.tl.compare` again."
                    )
        return None

    def groups(self, nodes: str | int | Sequence[str | int] | None) -> list[np.ndarray]:
        """As `node_groups`, but a group that holds one state of a shifted type gets its other states too."""
        tree = self.tree.tree
        states = self.table("abundance").query("type >= 0")
        types = list(nx.connected_components(nx.Graph(zip(states["node"], states["type"], strict=True))))
        groups = {}
        for group in node_groups(self.tree, nodes):
            for members in map(np.array, map(list, types)):
                if (is_held := tree.is_under(members[:, None], group).any(1)).any():
                    group = tree.in_order(np.append(group, members[~is_held]))
            groups[tuple(group)] = group
        return list(groups.values())

    def table(self, kind: str) -> pd.DataFrame:
        """The stored table of one kind, with the conditions' names."""
        if kind not in self.entry:
            first = "`sctree.tl.compare_genes`" if kind == "genes" else "`sctree.tl.lineage`, then `sctree.tl.compare`,"
            raise NotFoundError(f"adata.uns[{self.key!r}] holds no comparison of {kind}. Call {first} first.")
        table = pd.DataFrame(dict(self.entry[kind]["table"]))
        return table.assign(condition=pd.Categorical.from_codes(table["condition"] - 1, self.design.tested))


def comparison_behind(adata: AnnData, column: str) -> str | None:
    """The key of the comparison that wrote this column of changes or of fold changes, if any did."""
    fields = {key: ComparisonKeys(key) for key in _store.keys_of(adata, tools.COMPARISON)}
    return next((key for key, own in fields.items() if ("obs", column) in (own.change, own.log2fc)), None)


def group_name(tree: StoredTree, nodes: Sequence[int]) -> str:
    """The names of nodes that are taken together."""
    return " + ".join(dict.fromkeys(tree.labels(nodes)))


def node_groups(stored: StoredTree, nodes: str | int | Sequence[str | int] | None) -> list[np.ndarray]:
    """The disjoint nodes behind each name or number, by default each cluster's. A merged cluster has several."""
    wanted = stored.cut.categories if nodes is None else at_least_one(nodes, "nodes")
    # A node may share its name with an ancestor, whose cells include its own.
    groups = (own[stored.tree.is_under(own[:, None], own).sum(1) == 1] for own in map(stored.nodes_of, wanted))
    return list({tuple(group): group for group in groups}.values())


def cells_of(stored: StoredTree, groups: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The rows of each group's cells. Groups may overlap, as a node does with its parent."""
    nodes = np.arange(len(stored.tree))[:, None]
    is_inside = (np.take(stored.tree.is_under(nodes, group).any(1), stored.leaf) for group in groups)
    return [np.flatnonzero(own & ~stored.is_dropped) for own in is_inside]


def count_matrix(cells: Query, runtime: Runtime) -> GeneMatrix:
    """The matrix that `cells` names, or else the first of ``layers["counts"]``, ``X`` and ``.raw`` with counts."""
    for expression in cells.candidates(["counts", None], runtime):
        matrix = expression.matrix
        if expression.scale == "counts" and expression.whole_numbers:
            logger.info(f"Summing the counts in adata.{matrix.source}.")
            return matrix
    raise DataError(
        f"Samples are compared on raw counts, but the values in adata.{matrix.source} are not counts. "
        "Pass the `layer` with the counts, rounded if they are estimates."
    )
