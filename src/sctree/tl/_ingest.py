"""Maps new cells with the models that a reference holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sctree import _store
from sctree._arguments import check_present, public
from sctree._columns import as_list
from sctree._input.space import Query
from sctree.models.registry import TRANSFERS

if TYPE_CHECKING:
    from anndata import AnnData

    from sctree._input.expression import Scale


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
    batch_key: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Map new cells with every model that a reference holds.

    The query needs only its genes, in any order. They are matched by name or by a ``gene_ids`` column, and brought
    onto the reference's scale. Only ``reference.uns`` is read, so a reference without cells works too.

    Parameters
    ----------
    query
        The new cells.
    reference
        An AnnData with results of sctree. It is not changed.
    key
        The results to map, with those that they depend on. By default, all.
    layer
        The query's layer to read instead of ``X``.
    use_raw
        Whether to read the query's ``.raw``. By default, only if ``X`` is scaled and the model starts from logs.
    gene_symbols
        The column of the query's ``var`` with names like the reference's.
    input_scale
        ``"counts"``, ``"log"`` or ``"scaled"``, if the query's scale is misjudged.
    batch_key
        The query's batches, for models fitted with a `batch_key`. By default the column of the same name, or, if
        there is none, one new batch. The offsets of a new batch are estimated from all its cells.
    copy
        Return a copy of `query` instead of writing to it.

    Returns
    -------
    Writes to `query` the fields that each tool wrote to `reference`, on the reference's scale and in its colours:
    clusters and paths, the place on the disk, pseudotime and fates, annotation and novelty, and the scVI latent.
    Their entries in ``uns`` are copied, so that getters and plots work on the query.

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
    if query is reference and not copy:
        raise ValueError("The query is the reference itself. Pass `copy=True` to map its own cells.")
    tools = _store.results(reference)
    keys = _in_order(reference, list(tools) if key is None else as_list(key))
    if not keys:
        raise ValueError(
            "The reference holds no model. Call a tool such as `sctree.tl.hdtree` on it first; the query comes first."
        )
    for name in keys:
        _store.claim(query, name, tools[name], [], copy=copy)

    mapped: dict[_store.Field, Any] = {}
    cells = Query(query, layer, use_raw, gene_symbols, input_scale, batch_key, mapped)
    results = {}
    for name in keys:
        results[name] = TRANSFERS[tools[name]](reference, name, cells, mapped)
        _store.claim(query, name, tools[name], results[name].fields, copy=copy)
        mapped |= results[name].fields

    target = _store.duplicate(query) if copy else query
    with _store.all_or_nothing(target):
        for name, result in results.items():
            _store.write(target, name, result)
        _store.copy_colors(reference, target, [name for slot, name in mapped if slot == "obs"])
    return target if copy else None


def _in_order(reference: AnnData, wanted: list[str]) -> list[str]:
    """The wanted results, each after those that it needs."""
    tools = _store.results(reference)
    ordered: dict[str, None] = {}

    def visit(key: str, above: tuple[str, ...]) -> None:
        check_present(key, tools, "the reference's results")
        _store.read(reference, key, tools[key])
        for needed in _store.needs(reference, key):
            if needed not in above:
                visit(needed, (key, *above))
        ordered[key] = None

    for key in wanted:
        visit(key, ())
    return list(ordered)
