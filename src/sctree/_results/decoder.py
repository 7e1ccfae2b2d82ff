"""Maps a decoder to and from AnnData: its stored entry, the cells that it learns, and those that it generates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctree import _store
from sctree._arguments import NotFoundError, check_present
from sctree._columns import in_memory
from sctree._input.batches import BatchKey, joined_key, read_batches
from sctree._input.blocks import Block, dense, row_blocks
from sctree._input.expression import Expression, detect_scale, gene_matrix
from sctree._input.genes import N_VARIABLE_GENES, GeneSpace, choose_genes
from sctree._input.names import as_names, positions_in
from sctree._input.space import InputSpace, Query
from sctree._results.tree import load_model, route_cells
from sctree._settings import logger
from sctree._train.runtime import Runtime
from sctree.models.decoder.cells import Accept, Cells, Positions, detected_range
from sctree.models.tree.features import Features
from sctree.models.tree.routes import reads_genes, routers
from sctree.models.tree.stored import StoredTree, load_components, read_refits

_MARKERS_PER_REFIT = 100
_MAX_VALUES = 10**8  # of the training cells, which are held as a dense matrix; it bounds the memory of a fit
_MEAN_TOLERANCE = 0.05  # genes' means that differ more, relative to their norm, were normalised differently


def read_decoder(stored: StoredTree) -> Mapping[str, Any]:
    """The ``uns`` entry of the tree's decoder."""
    if "decoder" not in stored.entry:
        key = "" if stored.key == "hdtree" else f", key={stored.key!r}"
        raise NotFoundError(
            f"The tree in adata.uns[{stored.key!r}] has no decoder. Call `sctree.tl.decoder(adata{key})` first, "
            "on an AnnData that still has its cells."
        )
    return stored.entry["decoder"]


def batch_numbers(entry: Mapping[str, Any], names: Sequence[str]) -> np.ndarray:
    """The decoder's number for each named batch."""
    known = pd.Index([str(name) for name in entry["batches"]])
    for name in names:
        check_present(name, known, "the batches that the decoder has learnt")
    return known.get_indexer(names)


def decoder_batches(adata: AnnData, stored: StoredTree, batch_key: BatchKey | None) -> pd.Categorical:
    """Each cell's batch. One that has only dropped cells is never learnt, so it is missing."""
    stored.check_cells()
    batches = pd.Categorical([""] * adata.n_obs) if batch_key is None else read_batches(adata, batch_key)
    return batches.set_categories(batches[~stored.is_dropped].remove_unused_categories().categories)


def read_unscaled(cells: Query, runtime: Runtime) -> Expression:
    """The matrix that `cells` names. By default ``X``, or ``.raw`` if ``X`` is scaled."""
    expression = next(cells.candidates([None], runtime))
    if expression.scale == "scaled" and cells.use_raw is None and cells.layer is None and cells.adata.raw is not None:
        return detect_scale(gene_matrix(cells.adata, use_raw=None), runtime=runtime)
    return expression


def read_like_decoder(cells: Query, entry: Mapping[str, Any], runtime: Runtime) -> tuple[Expression, np.ndarray]:
    """Real cells, by default from where a stored decoder took its own, and the columns of its genes."""
    genes = GeneSpace.from_dict(entry["genes"])
    if cells.layer is None and cells.use_raw is None and entry["params"]["use_raw"] and cells.adata.raw is not None:
        cells = replace(cells, use_raw=True)
    expression = cells.expression(genes, runtime)
    is_same = np.array_equal(np.asarray(expression.matrix.genes, dtype=str), genes.names)
    return expression, genes.used if is_same else expression.matrix.positions(genes.names[genes.used])


def read_counts(adata: AnnData, expression: Expression, columns: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """The `detected_range` of the counts of some genes and cells: from the matrix itself, or ``layers["counts"]``."""
    matrix = expression.matrix
    if expression.scale != "counts":
        if "counts" not in adata.layers:
            return None
        matrix = gene_matrix(adata, layer="counts")
        if len(matrix.genes) != len(expression.matrix.genes):  # .raw can have more genes than the layers
            return None
    return np.concatenate([detected_range(dense(block[:, columns])) for _, block in row_blocks(matrix.values, rows)])


def training_genes(
    adata: AnnData, expression: Expression, mask_var: str | np.ndarray | None, tree_entry: Mapping[str, Any]
) -> np.ndarray:
    """Columns of the masked genes, else of the highly variable ones and of those that the tree depends on."""
    matrix = expression.matrix
    if matrix.source != "raw.X" or adata.X is None:
        used = choose_genes(expression, mask_var)
    else:  # masks and marks describe adata.var, which often has fewer genes than .raw
        own = gene_matrix(adata)
        used = choose_genes(replace(expression, matrix=own, scale="scaled"), mask_var)
        if not own.genes.equals(matrix.genes):
            used = matrix.positions(own.genes[used])
    if mask_var is not None or "projection" not in tree_entry["input"]:
        return used
    genes = tree_entry["input"]["projection"]["genes"]
    wanted = _refit_markers(tree_entry)
    if tree_entry["params"].get("mask_var") is not None:
        wanted = np.union1d(wanted, genes["used"])
    found = matrix.find(np.asarray(genes["names"])[wanted])
    return np.union1d(used, found[found >= 0])


def _refit_markers(tree_entry: Mapping[str, Any]) -> np.ndarray:
    """The genes that best distinguish the types at the root and in each refit, as positions among the tree's genes."""
    rankings = []
    if "components" in tree_entry and (root := load_components(tree_entry["components"])[0]).are_genes:
        leverage = np.square(root.axes).sum(1)
        rankings.append(root.genes[np.argsort(-leverage, kind="stable")[: N_VARIABLE_GENES // 2]])
    for refit in (own for router in routers(tree_entry).values() for own in read_refits(router).values()):
        components = refit.components
        if components.are_genes:
            differences = np.ptp(refit.centres @ np.linalg.inv(refit.whitening) @ components.axes.T, axis=0)
            rankings.append(components.genes[np.argsort(-differences, kind="stable")[:_MARKERS_PER_REFIT]])
    # Every node's best gene comes before any node's second best. Together they at most double the usual genes.
    by_rank = [gene for genes in zip_longest(*rankings) for gene in genes if gene is not None]
    return pd.unique(np.array(by_rank, dtype=np.int64))[:N_VARIABLE_GENES]


def training_rows(stored: StoredTree, batch: np.ndarray, *, n_genes: int, max_cells: int, seed: int) -> np.ndarray:
    """Sorted rows of a sample that is half even over the clusters and half over the leaves, with every batch in it."""
    kept = np.flatnonzero(~stored.is_dropped)
    size = min(max_cells, _MAX_VALUES // n_genes, len(kept))
    weights = np.zeros(len(kept))
    for group in (stored.cluster[kept], stored.leaf[kept]):
        sizes = np.bincount(group)
        weights += 1 / (sizes[group] * np.count_nonzero(sizes))
    rows = np.random.default_rng(seed).choice(len(kept), size, replace=False, p=weights / weights.sum())
    return kept[np.union1d(rows, np.unique(batch[kept], return_index=True)[1])]


def read_cells(
    adata: AnnData, expression: Expression, genes: GeneSpace, rows: np.ndarray, leaf: np.ndarray, batch: np.ndarray
) -> Cells:
    """The training cells at `rows`. `leaf` and `batch` describe all cells."""
    values = np.ascontiguousarray(expression.dense(genes.used, rows))  # C order: the same rounding for any storage
    if not np.ptp(values, axis=0).any():
        raise ValueError(f"All cells are identical in the chosen genes of adata.{expression.matrix.source}.")
    logger.info(f"Learning {len(genes.used)} genes of {expression.matrix.source} from {len(rows)} cells.")
    counts = read_counts(adata, expression, genes.used, rows)
    return Cells(values, leaf[rows], batch[rows].astype(np.int64), genes.log_base, genes.scale == "scaled", counts)


def routed_to(wanted: np.ndarray, stored: StoredTree, runtime: Runtime, *, counts: bool) -> Accept | None:
    """The test of whether the tree assigns cells to the `wanted` leaves, if it can place cells by these genes."""
    entry = stored.entry["decoder"]
    space = InputSpace.from_dict(stored.entry["input"])
    projection = space.projection
    correction = space.batches if space.batches is not None and space.batches.key else None
    if projection is None or (correction and correction.key != joined_key(entry["params"].get("batch_key"))):
        return None
    genes = GeneSpace.from_dict(entry["genes"])
    if np.array_equal(genes.names, projection.genes.names):
        column = pd.Index(genes.used).get_indexer(np.arange(len(genes.names)))
    else:
        column = positions_in(as_names(genes.names[genes.used]), as_names(projection.genes.names))
    projected = column[projection.genes.used]
    mean = projection.genes.mean
    if (projected < 0).any() or np.linalg.norm(genes.mean[projected] - mean) > _MEAN_TOLERANCE * np.linalg.norm(mean):
        return None
    model = load_model(stored.entry, runtime.device)

    def accept(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
        if counts:  # as `tl.ingest` normalises a query that has only these genes
            total = genes.totals[1] * genes.share[genes.used].sum()
            values = np.log1p(values * (total / values.sum(1, keepdims=True))) / math.log(genes.log_base)
        points = projection.apply([values[:, projected]])
        labels = None
        if correction is not None:
            labels = pd.Categorical.from_codes(batch, list(entry["batches"])).remove_unused_categories()
            points = correction.apply(points, labels, 0, runtime=runtime.serial)
        features = Features(values, column, are_genes=True, batch=labels) if reads_genes(stored.entry) else None
        return wanted[route_cells(stored.entry, model, points, features, runtime.serial).ends(stored.entry)]

    return accept


def as_anndata(values: Block, positions: Positions, adata: AnnData, stored: StoredTree, *, counts: bool) -> AnnData:
    """Generated cells, with the names and colours that genes and clusters have in `adata`."""
    entry = stored.entry["decoder"]
    genes = GeneSpace.from_dict(entry["genes"])
    names = np.array([*stored.cut.names, None], dtype=object)  # the last is for nodes above the cut
    cluster = names[stored.tree.cluster_of(stored.cut.nodes)[positions.nearest]]
    obs = pd.DataFrame(index=[f"generated-{number}" for number in range(len(cluster))])
    obs["generated"] = True
    obs["node"] = positions.nearest
    obs["cluster"] = pd.Categorical(cluster, categories=stored.cut.categories).remove_unused_categories()
    batch_key = joined_key(entry["params"].get("batch_key"))
    if batch_key and batch_key not in obs.columns:
        obs[batch_key] = pd.Categorical.from_codes(positions.batch, list(entry["batches"])).remove_unused_categories()
    values = dense(values) if genes.scale == "scaled" else sparse.csr_matrix(values)
    cells = AnnData(values, obs=obs, var=_gene_table(adata, genes))
    cells.uns["generated"] = {"fit": _store.fit_id(stored.entry)}
    if not counts and not np.isnan(genes.log_base):
        cells.uns["log1p"] = {"base": None if genes.log_base == math.e else genes.log_base}
    known = _store.stored_colors(adata, [("obs", stored.column)]).get(stored.column, {})
    colors = {str(name): color for name, color in known.items()}
    if colors.keys() >= set(obs["cluster"].cat.categories):
        cells.uns["cluster_colors"] = _store.storable([colors[name] for name in obs["cluster"].cat.categories])
    return cells


def _gene_table(adata: AnnData, genes: GeneSpace) -> pd.DataFrame:
    """The genes with their symbols and ids. The numbers in ``var`` describe the real cells, so they are left out."""
    names = pd.Index(genes.names[genes.used].tolist())
    var = in_memory(adata.var)
    text = var.select_dtypes(exclude=["number", "bool"])
    is_same = np.array_equal(np.asarray(var.index, dtype=str), genes.names)
    rows = genes.used if is_same else positions_in(var.index, names)
    table = text.iloc[rows].copy() if (rows >= 0).all() else pd.DataFrame(index=names)
    if len(genes.symbols) and "feature_name" not in table.columns:
        table["feature_name"] = genes.symbols[genes.used].tolist()
    return table
