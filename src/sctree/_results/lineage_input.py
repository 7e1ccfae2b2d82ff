"""Reads the cells, roots, terminals and transitions of ``tl.lineage`` from an AnnData."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctree._arguments import DataError, check_present
from sctree._columns import as_list, obs_column, obs_groups, select_cells
from sctree._input.blocks import dense, row_blocks
from sctree._input.expression import InputMismatchError
from sctree._input.names import positions_in
from sctree._input.space import Query
from sctree._results.tree import read_latent, read_points
from sctree._settings import logger
from sctree._train.runtime import Runtime
from sctree.models.lineage.model import Cells
from sctree.models.lineage.options import LineageOptions
from sctree.models.lineage.prior import Prior, time_ranks
from sctree.models.tree.routes import reads_genes
from sctree.models.tree.stored import StoredTree

Names = str | Sequence[str]


def read_cells(adata: AnnData, stored: StoredTree, runtime: Runtime) -> Cells:
    """The cells in the tree. If adata no longer holds the tree's input or its genes, the latent space replaces it."""
    features = latent = read_latent(adata, stored)
    try:
        features = read_points(adata, stored.key, stored.entry, runtime)
    except InputMismatchError as error:
        logger.warning(f"The tree's input is missing, so the pseudotime uses its latent space and is coarser. {error}")
    return Cells(stored.tree.leaf_number[stored.leaf], latent, features)


def read_prior(
    adata: AnnData,
    stored: StoredTree,
    root: Names | None,
    groupby: str | None,
    terminals: Names | Mapping[str, str] | None,
    time_key: str | None,
    transitions: str,
) -> Prior:
    """What these arguments say about the cells."""
    if not isinstance(transitions, str):
        raise TypeError("`transitions` must be 'expression', 'time' or the key of a matrix in adata.obsp.")
    if transitions == "time" and time_key is None:
        raise ValueError("`transitions='time'` needs a `time_key`.")
    matrix = None if transitions in ("expression", "time") else _read_matrix(adata, transitions)
    if root is None and time_key is None and matrix is None:
        raise ValueError(
            "Expression alone does not tell where a lineage starts. Pass `root` (cell names, or labels with "
            "`groupby`), `time_key`, or a matrix as `transitions`."
        )
    if groupby is None:
        labels = pd.Categorical(np.array([*stored.cut.names, None], dtype=object)[stored.cluster])
        roots = [] if root is None else [select_cells(adata, root, None)]
    else:
        labels = obs_groups(adata, groupby)
        roots = [] if root is None else list(_cells_by_name(adata, as_list(root), groupby).values())
    if isinstance(terminals, pd.Series) and terminals.index.isin(adata.obs_names).all():
        terminals = terminals.dropna().to_dict()
    ends = {} if terminals is None else _cells_by_name(adata, terminals, groupby)
    for name, cells in ends.items():
        if any(np.array_equal(cells, start) for start in roots):
            raise DataError(f"{name!r} is both a root and a terminal.")
    times = np.broadcast_to(np.nan, adata.n_obs) if time_key is None else time_ranks(obs_column(adata, time_key))
    if (is_dropped := stored.is_dropped).any():
        roots = [cells[~is_dropped[cells]] for cells in roots]
        ends = {name: cells[~is_dropped[cells]] for name, cells in ends.items()}
        if not all(map(len, [*roots, *ends.values()])):
            raise DataError("All cells of a root or a terminal were dropped from the tree. Choose another.")
        times = np.where(is_dropped, np.nan, times - np.fmin.reduce(times[~is_dropped]))
        matrix = None if matrix is None else matrix * ~is_dropped * ~is_dropped[:, None]
    return Prior(
        labels=labels,
        times=times,
        roots=roots,
        roots_are_labels=root is not None and groupby is not None,
        terminals=ends,
        # The names are stored and shown, so a cell's name is never used unless a mapping gives it.
        names=list(ends) if groupby is not None or isinstance(terminals, Mapping) else [],
        follow_times=transitions == "time",
        matrix=matrix,
        expression=partial(_depth_and_genes, adata, stored),
    )


def _depth_and_genes(adata: AnnData, stored: StoredTree, rows: np.ndarray) -> np.ndarray:
    """Each cell's number of detected genes, then those that vary most in the tree's input, at unit variance."""
    layer = Query.fitted(adata, stored.entry["params"]).layer
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None or not adata.n_vars:
        return np.zeros(len(rows))
    columns = np.zeros(0, dtype=np.int64)
    # The variances in X would not do: those of counts follow their means, and those of scaled genes are equal.
    if reads_genes(stored.entry) and (genes := stored.entry["input"]["projection"]["genes"]).get("factors") is not None:
        ranked = genes["used"][np.argsort(-np.square(genes["factors"]).sum(1))]
        columns = positions_in(adata.var_names, pd.Index(genes["names"][ranked]))
        columns = columns[columns >= 0][: LineageOptions.n_genes]
    values = np.vstack([np.c_[(block > 0).sum(1), dense(block[:, columns])] for _, block in row_blocks(matrix, rows)])
    varying = 1 + np.flatnonzero(values[:, 1:].std(0) > 0)
    return np.c_[values[:, 0], values[:, varying] / values[:, varying].std(0)]


def _read_matrix(adata: AnnData, name: str) -> sparse.csr_array:
    check_present(name, ["expression", "time", *adata.obsp], "'expression', 'time' or the keys of adata.obsp")
    where = f"adata.obsp[{name!r}]"
    given = adata.obsp[name]
    if given.shape != (adata.n_obs, adata.n_obs):
        raise DataError(f"{where} must be cells × cells, but its shape is {given.shape}.")
    matrix = sparse.vstack([sparse.csr_array(block) for _, block in row_blocks(given)], format="csr")
    if not np.isfinite(matrix.data).all():
        raise DataError(f"{where} has missing values (NaN or inf). Transitions must be finite; write 0 for none.")
    if (matrix.data < 0).any():
        raise DataError(f"{where} has negative values. Transitions are probabilities or other non-negative weights.")
    if not matrix.data.any():
        raise DataError(f"{where} holds no transitions: all its values are 0.")
    return matrix


def _cells_by_name(adata: AnnData, given: Names | Mapping[str, str], groupby: str | None) -> dict[str, np.ndarray]:
    """The cells under each name. A mapping's keys are cells or, if they are not and there is a `groupby`, labels."""
    if not isinstance(given, Mapping):
        given = {name: name for name in as_list(given)}
    elif adata.obs_names.isin([str(member) for member in given]).sum() >= len(given):
        groupby = None
    if not given:
        raise DataError("The list of cells or labels is empty.")
    members: dict[str, list[str]] = {}
    for member, name in given.items():
        if np.ndim(name) or name is None:
            raise TypeError(f"A mapping in `terminals` gives one name to each cell, but {member!r} has {name!r}.")
        members.setdefault(str(name), []).append(member)
    return {name: select_cells(adata, own, groupby) for name, own in members.items()}
