"""How well the decoder explains cells from their code paths alone."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import Seed, public, seed_from
from sctree._input.expression import Scale
from sctree._input.genes import GeneSpace
from sctree._input.space import Query
from sctree._results.decoder import batch_numbers, decoder_batches, read_counts, read_decoder, read_like_decoder
from sctree._results.tree import read_tree
from sctree._train.runtime import start_runtime
from sctree.models.decoder.cells import Positions


@public
def reconstruction(
    adata: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    input_scale: Scale | None = None,
    key: str = "hdtree",
    rng: Seed = 0,
    device: str = "auto",
) -> pd.DataFrame:
    """Each cell's reconstruction error and likelihood bound, given only its code path and batch.

    The decoder never sees the cell that it is compared with. For figures on held-out cells, map them with
    :func:`~sctree.tl.ingest`, which brings the decoder along.

    Parameters
    ----------
    adata
        Cells after :func:`~sctree.tl.decoder` or :func:`~sctree.tl.ingest`, with all the decoder's genes.
    layer
        The layer to read instead of ``X``. By default the decoder's, if `adata` has it.
    use_raw
        Whether to read ``.raw``. By default, only if ``X`` is scaled and the decoder's values were not.
    gene_symbols
        The column of ``var`` with names like the decoder's.
    {input_scale}
    {tree_key}
    {rng}
    {device}

    Returns
    -------
    A table of cells, in which lower is better:

    ``error``
        The mean squared difference, over genes, from the decoder's mean cell for that path. Counts are compared as
        log-normalised values.
    ``bound``
        An unbiased estimate of the DDPM's upper bound on the negative log density, in nats for each dimension of
        the space that the diffusion runs in. It compares cells under one decoder, not decoders with each other.

    {references_decoder}

    {examples_after_decoder}
    >>> list(sctree.metrics.reconstruction(adata[:20]).columns)
    ['error', 'bound']
    """
    from sctree.models.decoder.model import Decoder

    stored = read_tree(adata, key, follow_obs=False)
    entry = read_decoder(stored)
    seed = seed_from(rng)
    batches = decoder_batches(adata, stored, entry["params"].get("batch_key"))
    batch = batch_numbers(entry, list(batches.categories))[batches.codes]
    pairs, pair = np.unique(np.stack([stored.leaf, batch]), axis=1, return_inverse=True)
    scores = np.empty((adata.n_obs, 2))
    with start_runtime(device) as runtime:
        expression, columns = read_like_decoder(Query(adata, layer, use_raw, gene_symbols, input_scale), entry, runtime)
        model = Decoder.from_dict(entry, runtime.device)
        means = model.expected(pairs[0], pairs[1], rng=seed)
        done = 0
        for values in GeneSpace.from_dict(entry["genes"]).blocks(expression):
            rows = done + np.arange(len(values))
            counts = read_counts(adata, expression, columns, rows)
            scores[rows, 0] = np.square(values - means[pair.ravel()[rows]]).mean(1)
            scores[rows, 1] = model.bound(values, counts, Positions.at(stored.leaf[rows], batch[rows]), rng=seed + done)
            done += len(values)
    scores[stored.is_dropped] = np.nan
    return pd.DataFrame(scores, index=adata.obs_names, columns=["error", "bound"])
