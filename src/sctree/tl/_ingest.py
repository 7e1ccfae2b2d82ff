"""Maps new cells with the models that a reference holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anndata import AnnData

from sctree import _store
from sctree._arguments import check_choice, check_number, listing, public
from sctree._columns import as_list
from sctree._input.batches import batches_to_fit, joined_key, query_batches
from sctree._input.expression import Scale
from sctree._input.space import RECORDED, Query
from sctree._results.sharing import METHODS, anonymized, model_keys
from sctree._train.runtime import start_runtime


@public
def ingest(
    query: AnnData,
    reference: AnnData,
    *,
    key: str | Sequence[str] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    input_scale: Scale | None = None,
    batch_key: str | Sequence[str] | None = None,
    batch_strength: float | None = None,
    check_input: bool = True,
    assign_all: bool = False,
    device: str = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Map new cells with every model that a reference holds.

    The query needs only its genes, in any order. They are matched by name, symbol or id, and brought onto the
    reference's scale; those that it lacks are estimated from the others. A reference without cells works too.
    The query is taken to be another experiment, so the shift that its cell types share is removed. Cells that are
    unlike all of the reference's get no cluster, pseudotime or type. :doc:`/input` and :doc:`/batches` have the rules.

    Parameters
    ----------
    query
        The new cells.
    reference
        An AnnData with results of sctree, or what :func:`~sctree.get.reference` makes of one. It is not changed.
    {model_keys}
    layer
        The query's layer to read. By default the one that the model was fitted on, if the query has it, else ``X``.
    {query_raw}
    gene_symbols
        The column of the query's ``var`` with names like the reference's.
    input_scale
        ``"counts"``, ``"log"`` or ``"scaled"``, if the query's scale is misjudged.
    batch_key
        The column of ``obs`` with the query's batches, or a list of them. By default the reference's columns, or, if
        the query lacks them, one new batch. The offsets of a new batch are estimated from all its cells.
    batch_strength
        The share of a new batch's offsets that is removed, from 0 to 1. By default, as in the fit. Pass 0 for
        cells that are known to come from the reference's own experiment.
    check_input
        ``False`` maps a query that seems to be in another latent space, was scaled by itself, or has only row
        numbers for genes.
    assign_all
        Give the nearest cluster, and a pseudotime, even to cells that are unlike all of the reference's.
    {device}
    copy
        Return a copy of `query` instead of writing to it.

    Returns
    -------
    Writes to `query` the fields that each tool wrote to `reference`, on the reference's scale and in its colours:
    clusters and paths, the place on the disk, pseudotime and fates, annotation and novelty, and the scVI latent.
    Their entries in ``uns`` are copied, so that getters and plots work on the query; they hold no more than
    :func:`~sctree.get.reference` gives. A fit of the query's own under the same key moves to a free key.

    References
    ----------
    Haghverdi et al. (2018) and Korsunsky et al. (2019), for the offsets of a new batch; see :doc:`/batches`.

    Examples
    --------
    >>> cells = sctree.datasets.simulate_tree(200)
    >>> reference = cells[:150].copy()
    >>> query = cells[150:].copy()
    >>> sctree.tl.hdtree(reference, n_clusters=3, n_steps=20)
    >>> sctree.tl.ingest(query, reference)
    >>> len(query.obs["hdtree"].cat.categories)
    3
    """
    for name, adata in (("query", query), ("reference", reference)):
        if not (hasattr(adata, "obsm") and hasattr(adata, "uns")):
            raise TypeError(f"`{name}` must be an AnnData, not {type(adata).__name__}.")
        if hasattr(adata, "mod"):
            raise TypeError(f"`{name}` is a MuData. Pass one modality, as in `mdata[name]`: {listing(adata.mod)}.")
    if query is reference and not copy:
        raise ValueError("The query is the reference itself. Pass `copy=True` to map its own cells.")
    if batch_strength is not None:
        check_number("batch_strength", batch_strength, 0, 1)
    check_choice("check_input", check_input, (True, False))
    check_choice("assign_all", assign_all, (True, False))
    batches_to_fit(query, batch_key)
    tool_of = _store.results(reference)
    keys = model_keys(reference, key)
    for name in keys:
        _store.claim(query, name, tool_of[name], [], copy=copy)

    mapped: dict[_store.Field, Any] = {}
    source = layer, use_raw, gene_symbols, input_scale
    cells = Query(query, *source, batch_key, mapped, batch_strength, check_input, assign_all)
    results = {}
    with start_runtime(device) as runtime:
        for name in keys:
            result = METHODS[tool_of[name]].transfer(reference, name, cells, runtime)
            _store.claim(query, name, tool_of[name], result.fields, copy=copy)
            results[name] = _for_query(result, reference, cells)
            mapped |= result.fields

    target = _store.duplicate(query) if copy else query
    _store.write_all(target, results, _store.stored_colors(reference, mapped))
    return target if copy else None


def _for_query(result: _store.Result, reference: AnnData, query: Query) -> _store.Result:
    """The result with what later calls on the query need to read it again, and with no other batch's name."""
    params = result.params
    strength = params.get("batch_strength", 1) if query.batch_strength is None else query.batch_strength
    batch_key = None if query.batch_key is None else as_list(query.batch_key)
    used = {name: getattr(query, name) for name in RECORDED} | {"batch_key": batch_key, "batch_strength": strength}
    result = replace(result, params={**params, **{f"query_{name}": value for name, value in used.items()}})
    own = query_batches(query.adata, batch_key, joined_key(params.get("batch_key")))
    return anonymized(result, reference, set(own.categories))
