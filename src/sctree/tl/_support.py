"""Support for each split of the tree."""

import numpy as np
from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, check_integer, public, require_cells, seed_from
from sctree._input.space import MIN_CELLS
from sctree._results.tree import fitted_input, load_model, read_latent, read_tree
from sctree._train.runtime import start_runtime
from sctree.models.tree.bimodality import score_splits
from sctree.models.tree.stored import TOOL


@public
def support(
    adata: AnnData,
    *,
    n_resamples: int = 3,
    key: str = "hdtree",
    rng: Seed = 0,
    device: str = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Score how far each split of the tree can be trusted, from 0 to 1.

    Support is the product of a split's *stability*, whether new trees fitted on 80% of the cells keep its halves
    apart, and its *separation*, the evidence for a dip in the density between them, counted as at least 0.35.
    A cut through one elongated cloud or a continuous trajectory is stable but not separated, and scores about 0.35:
    low support says that the border is arbitrary, not that the cells on its two sides are alike.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree`, still with the input of that fit.
    n_resamples
        The number of new fits.
    {tree_key}
    {rng}
    {device}
    {copy}

    Returns
    -------
    Writes ``support``, ``stability`` and ``separation`` to ``uns["hdtree"]["splits"]``, with one value for every
    split, also below the clusters. :func:`~sctree.get.tree` and :func:`~sctree.pl.tree` show the support, and
    :func:`cut` takes a `min_support`.

    References
    ----------
    Both scores are defined in :doc:`/tree`. The tree is that of
    {cite_hdtree}

    {examples_after_hdtree}
    >>> sctree.tl.support(adata, n_resamples=1)
    >>> 0 <= sctree.get.tree(adata).nodes[0]["support"] <= 1
    True
    """
    check_integer("n_resamples", n_resamples, 1, 100)
    stored = read_tree(adata, key, follow_obs=False)
    _store.claim(adata, stored.key, TOOL, [], copy=copy)
    require_cells(adata, MIN_CELLS)
    seed = seed_from(rng)

    from sctree.models.tree.support import SupportOptions, stability, support_scores

    options = SupportOptions(n_resamples)
    splits = stored.entry["splits"]
    with start_runtime(device) as runtime:
        model = load_model(stored.entry, runtime.device)
        points, features = fitted_input(adata, stored.key, stored.entry, model, runtime, read_latent(adata, stored))
        bimodality = score_splits(stored.tree, stored.leaf, points, model.config, seed, splits["bimodality"])
        rows = np.flatnonzero(~stored.is_dropped)
        cells = (stored.leaf[rows], points[rows], features.take(rows))
        stable = stability(stored.tree, *cells, model.config, options, seed, runtime)
    scores = support_scores(stable, bimodality, options)
    return _store.amend(adata, stored.key, {"splits": {**splits, **scores}}, copy=copy)
