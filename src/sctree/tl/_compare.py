"""What differs in abundance between conditions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import DataError, Seed, check_number, listing, public, seed_from
from sctree._columns import as_list, obs_groups
from sctree._input.blocks import row_blocks, spread_rows, stacked, stored_values
from sctree._input.expression import gene_matrix
from sctree._input.normalization import LARGEST_TOTAL, LINEAR, base_by_steps
from sctree._input.survey import CELLS_FOR_CHECK
from sctree._results.comparison import CHANGES
from sctree._results.design import complete_groups, first_mixed, read_design
from sctree._results.lineage import StoredLineages
from sctree._results.tree import read_latent, read_tree
from sctree._settings import warn
from sctree._store import tools
from sctree._store.fields import ComparisonKeys
from sctree._train.runtime import start_runtime
from sctree.models.comparison.depth import GeneShares
from sctree.models.comparison.model import Cells, Comparison
from sctree.models.comparison.options import ComparisonOptions


@public
def compare(
    adata: AnnData,
    condition_key: str,
    *,
    sample_key: str,
    reference: str | int | None = None,
    covariates: str | Sequence[str] | None = None,
    fdr: float = 0.05,
    within_clusters: bool = True,
    tree_key: str = "hdtree",
    lineage_key: str | None = None,
    key_added: str = "compare",
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Find the nodes of the tree, at any level, that hold more or fewer cells in a condition than in the reference.

    Samples are the replicates. Each node's score is compared with the best score in the whole tree after the samples'
    labels are permuted. Changes are measured against the cells that changed least, so a change does not
    show in other nodes merely because shares sum to one. Where a type's cells have moved from one state to another,
    the states are counted as one. See :doc:`/conditions`.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree` or :func:`ingest`. Its counts, or their logs, show whether the sequencing depth
        goes with the condition; if so, a change must also show in a measure that depth does not affect.
    condition_key
        The column of ``obs`` with two or more conditions. Each is compared with the reference. Without a
        `reference`, more than two numbers or ordered categories are tested as a slope, per unit or per category.
    sample_key
        The column of ``obs`` with the samples. Each sample has one condition.
    reference
        The condition to compare with. By default, the first.
    covariates
        Columns of ``obs`` to adjust for, with one value in each sample, such as the donor of paired samples. Or a
        formula over such columns that starts with ``~``, such as ``"~ sex * age + C(plate)"``. Whole numbers that
        most samples share with another, such as numbered donors, are groups; ``"~ I(age)"`` keeps them numbers.
    fdr
        The family-wise error rate of the test of abundance: if no node differs, the probability that any is reported,
        over all nodes and conditions together. It does not bound the share of false nodes beside a true change.
    within_clusters
        Whether to test the nodes within the clusters too. With ``False``, only whole clusters and the nodes above
        them are compared, as is always the case if the depth differs or a type has shifted.
    tree_key
        The tree's key, or the column of one of its cuts.
    lineage_key
        The lineages whose fates and progress are compared too. By default, those of this tree, if it has any.
    {key_added}
    {rng}
    {copy}

    Returns
    -------
    Writes these fields; :func:`sctree.get.comparison` gives the tables.

    ``obs["compare"]``
        ``"lower"`` or ``"higher"`` in a reported node; else ``"shifted"`` in a type whose cells have moved; else
        ``"same"``, which means that no change was shown.
    ``obs["compare_log2fc"]``
        The log2 fold change of the cell's reported node, or else of its type or cluster.
    ``obs["compare_condition"]``
        With more than two conditions, the one that those two columns describe: that with the strongest evidence.
    ``uns["compare"]``
        The design, and the tables of abundance and, if there are lineages, of fates and progress.

    References
    ----------
    Westfall and Young (1993), *Resampling-Based Multiple Testing*.

    Smyth (2004), *Linear models and empirical Bayes methods for assessing differential expression in microarray
    experiments*, Statistical Applications in Genetics and Molecular Biology 3.

    Langsrud (2005), *Rotation tests*, Statistics and Computing 15, 53.

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(600, n_tips=2)
    >>> adata.obs["mouse"] = np.arange(adata.n_obs) % 10
    >>> adata.obs["genotype"] = np.where(adata.obs["mouse"] < 5, "wild", "mutant")
    >>> adata = adata[(adata.obs["genotype"] == "wild") | (adata.obs["branch"] != "B2")].copy()
    >>> sctree.tl.hdtree(adata, n_steps=50)
    >>> sctree.tl.compare(adata, "genotype", sample_key="mouse", reference="wild")
    >>> adata.obs["compare"][adata.obs["branch"] == "B2"].mode()[0]
    'lower'
    """
    check_number("fdr", fdr, 0, 1, strict=True)
    seed = seed_from(rng)
    stored = read_tree(adata, tree_key)
    design, columns = read_design(adata, condition_key, sample_key, reference, covariates)
    sample = complete_groups(adata, sample_key).codes.astype(np.int64)
    kept = ~stored.is_dropped
    if len(empty := np.delete(design.samples, sample[kept])):
        raise DataError(f"All cells of {listing(empty)} were dropped. Remove those samples from adata.")
    keys = ComparisonKeys(key_added)
    claimed = [keys.change, keys.log2fc] + [keys.condition] * (len(design.tested) > 1)
    _store.claim(adata, key_added, tools.COMPARISON, claimed, copy=copy)
    time = fates = None
    if (lineage_key := _store.result_on(adata, stored.key, tools.LINEAGE, lineage_key)) is not None:
        lineages = StoredLineages(adata, lineage_key)
        time = lineages.time[kept]
        fates = pd.DataFrame(lineages.fates[kept], columns=lineages.names) if lineages.names else None
    for batch_key in adata.obs.columns.intersection(as_list(stored.entry["params"].get("batch_key"))):
        batch = obs_groups(adata, batch_key).codes + 1
        if first_mixed(batch, design.condition[sample]) is None:
            warn(
                f"The tree was corrected for {batch_key!r}, which coincides with {condition_key!r}: each batch holds "
                "one condition. The correction may have removed true differences, and the rest may be technical."
            )

    model = Comparison(ComparisonOptions(fdr, within_clusters))
    with start_runtime():
        shares = _gene_shares(adata, np.flatnonzero(kept), sample[kept], model.options)
        cells = Cells(stored.leaf[kept], sample[kept], read_latent(adata, stored)[kept], shares, time, fates)
        model.fit(stored.tree, stored.cut.nodes, cells, design, seed=seed)
    rows = model.predict(stored.tree, stored.cut.nodes, stored.leaf)

    effect = rows["effect"].fillna(0).to_numpy()
    is_reported = rows["reported"].eq(True)
    change = np.select([~kept, is_reported & (effect < 0), is_reported, rows["shifted"].eq(True)], [-1, 0, 2, 3], 1)
    fields = {
        keys.change: pd.Categorical.from_codes(change, list(CHANGES)),
        keys.colors: list(CHANGES.values()),
        keys.log2fc: np.where(kept, effect, np.nan).astype(np.float32),
    }
    if keys.condition in claimed:
        fields[keys.condition] = pd.Categorical.from_codes(np.where(kept, rows["condition"] - 1, -1), design.tested)
    params = {
        "condition_key": condition_key,
        "sample_key": sample_key,
        "reference": design.conditions[0] if design.values is None else None,
        "covariates": None if covariates is None else [str(name) for name in as_list(covariates)],
        "fdr": fdr,
        "within_clusters": bool(within_clusters),
        "tree_key": tree_key,
        "lineage_key": lineage_key,
        "rng": seed,
    }
    recorded = {"names": columns.columns, "values": [[str(value) for value in columns[name]] for name in columns]}
    parts = model.to_dict() | {"columns": recorded}
    # The lineages depend on the tree, so a refit of either clears the comparison.
    result = _store.Result(tools.COMPARISON, params, parts, fields, depends_on=lineage_key or stored.key)
    return _store.write(adata, key_added, result, copy=copy)


def _gene_shares(adata: AnnData, rows: np.ndarray, sample: np.ndarray, options: ComparisonOptions) -> GeneShares | None:
    """The counts or their logs, if there are any."""
    layer = "counts" if "counts" in adata.layers else None
    if layer is None and adata.raw is None and (adata.X is None or not adata.n_vars):
        return None
    matrix = gene_matrix(adata, layer=layer, use_raw=layer is None and adata.raw is not None)
    block = stacked([own for _, own in row_blocks(matrix.values, rows[spread_rows(len(rows), CELLS_FOR_CHECK)])])
    values = stored_values(block)
    if not (values.any() and (values >= 0).all()):
        return None
    is_linear = not (values % 1).any() or values.max() > np.log2(LARGEST_TOTAL)
    base = LINEAR if is_linear else np.nan_to_num(base_by_steps(block), nan=matrix.log_base or np.e)
    return GeneShares(matrix.values, base, rows, sample, options)
