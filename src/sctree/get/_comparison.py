"""The tables of a comparison."""

from typing import Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import NotFoundError, check_choice, listing, public
from sctree._input.names import gene_columns
from sctree._results.comparison import StoredComparison, group_name
from sctree._settings import warn
from sctree.models.comparison.genes import STATISTICS

Kind = Literal["abundance", "genes", "fates", "progress"]
_ESTIMATES = ("interval", "effect", "ci_low", "ci_high", "pvalue", "padj")
_INTERVAL = "95%, unadjusted"


@public
def comparison(
    adata: AnnData, kind: Kind = "abundance", *, node: str | int | None = None, key: str = "compare"
) -> pd.DataFrame:
    """The results of :func:`~sctree.tl.compare` or :func:`~sctree.tl.compare_genes`, as a table.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.compare`. The tests are those of the cells that it held then.
    kind
        ``"abundance"``, ``"genes"``, ``"fates"`` or ``"progress"``.
    node
        The name or number of the one node to give, for abundance and genes.
    {comparison_key}

    Returns
    -------
    Each row has a ``condition``, which is set against the reference, a ``pvalue`` and a ``padj``. For a slope, the
    ``condition`` is the column's name, and effects are per unit. An ``effect`` has its interval in ``ci_low`` and
    ``ci_high``. As ``interval`` says, that is not adjusted for multiple testing: it excludes 0 where ``pvalue``, not
    ``padj``, is below 0.05. :doc:`/conditions` states the error rate behind each ``padj``.

    ``"abundance"``
        A row for each ``node``, with its ``name``, the ``cluster`` that it lies within, and its ``n_cells`` now. The
        ``effect`` is a log2 fold change. The nodes that best describe the changes are ``reported``, and come first.
        A cluster whose cells have moved is ``shifted``; its row describes the whole ``type`` that it is a state of.
    ``"genes"``
        A row for each ``node`` and ``gene``, best first, with the ``log2_fold_change``, its ``standard_error`` and the
        ``mean`` normalised count. A gene that rests on one outlying sample has no p-value.
    ``"fates"``
        A row for each ``lineage``. The ``effect`` is the difference in the share of cells that take it.
    ``"progress"``
        A row for each ``lineage``. The ``effect`` is the difference in the mean pseudotime on it.

    {examples_after_compare}
    >>> changes = sctree.get.comparison(adata, "abundance").query("reported")
    >>> list(changes.columns[-6:])
    ['effect', 'ci_low', 'ci_high', 'pvalue', 'padj', 'reported']
    """
    check_choice("kind", kind, get_args(Kind))
    stored = StoredComparison(adata, key)
    if message := stored.outdated(adata):
        warn(f"This table describes an earlier design. {message}")
    if kind == "abundance":
        return _abundance(stored, node)
    if kind == "genes":
        return _genes(adata, stored, node)
    if node is not None:
        raise ValueError(f"The table of {kind} has a row for each lineage, so it takes no `node`.")
    return stored.table(kind).assign(interval=_INTERVAL)[["lineage", "condition", *_ESTIMATES]]


def _abundance(stored: StoredComparison, node: str | int | None) -> pd.DataFrame:
    tree = stored.tree
    table = stored.table("abundance")
    states = table[table["type"] >= 0].groupby(["condition", "type"], observed=True)["node"]
    names = {row: group_name(tree, tree.tree.in_order(own).tolist()) for _, own in states for row in own.index}
    table = table.assign(type=pd.Series(names, dtype=object), interval=_INTERVAL)
    if node is not None:
        table = table[table["node"].isin(tree.nodes_of(node))]
    nodes = table["node"].to_numpy()
    cluster = np.array([*tree.cut.names, None])[tree.tree.cluster_of(tree.cut.nodes)[nodes]]
    table = table.assign(name=tree.labels(nodes), n_cells=tree.sizes[nodes], size=table["effect"].abs())
    table["cluster"] = pd.Categorical(cluster, tree.cut.categories)
    table = table.sort_values(["reported", "shifted", "padj", "size"], ascending=[False, False, True, False])
    columns = ["node", "name", "cluster", "n_cells", "condition", "type", "shifted", *_ESTIMATES, "reported"]
    return table[columns].reset_index(drop=True)


def _genes(adata: AnnData, stored: StoredComparison, node: str | int | None) -> pd.DataFrame:
    table = stored.table("genes")
    members = pd.DataFrame(dict(stored.entry["genes"]["members"])).groupby("group")["node"]
    groups = members.first().to_frame().assign(name=[group_name(stored.tree, own.tolist()) for _, own in members])
    if node is not None:
        is_wanted = groups["name"] == node
        if not is_wanted.any():
            is_wanted = members.agg(frozenset) == frozenset(stored.groups(node)[0])
        table = table[table["group"].isin(groups.index[is_wanted])]
        if table.empty:
            raise NotFoundError(
                f"The genes of {node!r} were not tested, only those of {listing(groups['name'])}. Pass it as `nodes` "
                "to `sctree.tl.compare_genes`; it needs enough cells in two samples of each condition."
            )
    table = table.sort_values(["group", "condition", "pvalue"], ignore_index=True)
    genes = pd.DataFrame(gene_columns(adata, stored.entry["genes"]["names"])).iloc[table["gene"]]
    parts = [groups.loc[table["group"]], table[["condition"]], genes, table[list(STATISTICS)]]
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
