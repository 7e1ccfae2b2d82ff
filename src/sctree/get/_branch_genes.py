"""The genes of lineages and forks as a table."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.stats import false_discovery_control

from sctree._arguments import NotFoundError, check_choice, check_integer, public
from sctree._input.names import gene_columns
from sctree._results.lineage import StoredLineages
from sctree.models.lineage.forks import children_of

_STATISTICS = ["effect", "change", "pval"]


@public
def branch_genes(
    adata: AnnData,
    kind: Literal["fork", "lineage"] = "fork",
    *,
    lineage: str | Sequence[str] | None = None,
    n_genes: int | None = None,
    key: str = "lineage",
) -> pd.DataFrame:
    """The genes that differ at each fork, or that change along each lineage.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.branch_genes`.
    kind
        ``"fork"`` compares each side of each fork with the other sides. ``"lineage"`` compares each gene's curve
        along each lineage with a constant.
    lineage
        Only these lineages, or the sides that lead to them. By default, all.
    n_genes
        The most genes for each side or lineage. By default, all.
    {lineage_key}

    Returns
    -------
    One row for each comparison and gene, the largest effects first. Without a fork, ``"fork"`` gives no rows.

    ``fork``, ``side``, ``versus``
        For forks: the fork's number, from the root on, and the lineages on this side and on the others, joined by
        ``" + "``.
    ``lineage``
        For lineages: the name.
    ``gene``
        The gene's symbol. If adata is indexed by ids, ``var_name`` holds those.
    ``effect``
        For forks, the difference of the means in standard deviations (Cohen's *d*), positive if this side is higher.
        For lineages, the standard deviation of the curve over that of the cells around it (Cohen's *f*).
    ``change``
        In log-normalised (or scaled) units: this side minus the others, or the curve's end minus its start.
    ``pval``, ``pval_adj``
        Of a *t*-test or an *F*-test, and after Benjamini and Hochberg's correction within the comparison. NaN for
        genes that are constant or seen in fewer than 10 cells. For genes that built the tree, they only rank.

    {examples_after_lineage}
    >>> sctree.tl.branch_genes(adata)
    >>> sctree.get.branch_genes(adata, n_genes=1)["side"].tolist()
    ['B1', 'B2']
    """
    check_choice("kind", kind, ("fork", "lineage"))
    check_integer("n_genes", n_genes, optional=True)
    stored = StoredLineages(adata, key)
    if "genes" not in stored.entry:
        raise NotFoundError(f"adata.uns[{key!r}] holds no genes yet. Call `sctree.tl.branch_genes` first.")
    wanted = set(stored.numbers(lineage))
    tests = stored.entry["genes"][kind]
    genes = gene_columns(adata, stored.entry["genes"]["names"])
    segments = stored.segments
    forks = [number for number in range(len(segments)) if len(children_of(segments, number)) > 1]

    def joined(parts: list[int]) -> str:
        return " + ".join(stored.names[number] for part in parts for number in segments[part].lineages)

    tables = []
    for row, number in enumerate(tests["number"]):
        if wanted.isdisjoint([number] if kind == "lineage" else segments[number].lineages):
            continue
        if kind == "lineage":
            about: dict[str, object] = {"lineage": stored.names[number]}
        else:
            parent = segments[number].parent
            others = [child for child in children_of(segments, parent) if child != number]
            about = {"fork": forks.index(parent), "side": joined([number]), "versus": joined(others)}
        table = pd.DataFrame({**about, **genes, **{name: tests[name][row] for name in _STATISTICS}})
        tested = table["pval"].dropna()
        table["pval_adj"] = pd.Series(false_discovery_control(tested), tested.index)
        tables.append(table.iloc[np.argsort(-tests["effect"][row], kind="stable")[:n_genes]])
    if not tables:
        columns = ["lineage"] if kind == "lineage" else ["fork", "side", "versus"]
        return pd.DataFrame(columns=[*columns, "gene", *_STATISTICS, "pval_adj"])
    return pd.concat(tables, ignore_index=True)
