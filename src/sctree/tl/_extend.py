"""Grows a reference by the new types that a query holds."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store, get
from sctree._arguments import NotFoundError, Seed, check_present, public, seed_from
from sctree._columns import obs_groups
from sctree._input.space import MIN_CELLS, Query
from sctree._results.annotation import annotation_fields
from sctree._results.extension import KNOWN, UNUSED, NewTypes, extended_annotation, extended_tree
from sctree._results.tree import read_routes, read_tree, tree_fields
from sctree._store import tools
from sctree._store.fields import novel_type_column
from sctree._train.runtime import start_runtime


@public
def extend(
    reference: AnnData,
    query: AnnData,
    names: Mapping[str, str],
    *,
    parents: Mapping[str, str] | None = None,
    groupby: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    key: str | Sequence[str] | None = None,
    rng: Seed = 0,
    device: str = "auto",
) -> AnnData:
    """Add a query's new types to a reference's trees, annotators and ontologies.

    Each new type gets a logistic regression on the model's genes, which tells it from the query's other cells and
    from the reference's centroids. The cells that it does not claim are mapped as before, so known types keep their
    answers. None of the reference's cells are needed, and neither input is changed.

    Parameters
    ----------
    reference
        An AnnData with results of sctree, or what :func:`~sctree.get.reference` makes of one.
    query
        Cells after :func:`~sctree.tl.ingest` and :func:`~sctree.tl.novel_types`.
    names
        The name of each group to add, such as ``{"novel 1": "delta"}``. Groups that share a name become one type,
        which needs at least 10 cells.
    parents
        The term above each new name in the ontology, such as ``{"delta": "endocrine"}``. By default, the root.
    groupby
        The column of the query's ``obs`` with the groups, if not those of :func:`~sctree.tl.novel_types`. Its other
        cells must be of other types.
    {layer}
    {query_raw}
    {gene_symbols}
    {model_keys}
    {rng}
    {device}

    Returns
    -------
    A new reference without cells, as from :func:`~sctree.get.reference`. Each tree has a cluster for each name, beside
    the subtree that its cells resemble most, and each annotator a term. The trees lose their markers and decoders.

    {references_new_types}

    {examples_without_a_type}
    >>> grown = sctree.tl.extend(reference, query, {"B2": "B2"}, groupby="branch")
    >>> sctree.get.ontology(grown).names
    ['cell', 'B0', 'B1', 'B2']
    """
    cells = Query(query, layer, use_raw, gene_symbols, assign_all=True)
    new = NewTypes(cells, *_read_types(query, names, groupby), seed_from(rng))
    for name in parents or {}:
        check_present(name, new.names, "the values of `names`")
    shared = get.reference(reference, key=key)
    if not {tools.TREE, tools.ANNOTATION} & set(_store.results(shared).values()):
        raise NotFoundError("The reference has nothing to extend. Call `sctree.tl.hdtree` or `sctree.tl.annotate`.")

    results = {}
    with start_runtime(device) as runtime:
        for name, tool in _store.results(shared).items():
            entry = _store.read(shared, name, tool)
            fields = {(slot, own): getattr(shared, slot)[own] for slot, own in _store.fields_of(entry)}
            if tool == tools.TREE:
                entry = extended_tree(entry, name, new, runtime)
                fields = tree_fields(entry, name, read_routes(shared, read_tree(shared, name)))
            elif tool == tools.ANNOTATION:
                entry = extended_annotation(entry, new, parents or {}, runtime)
                posterior = np.zeros((0, len(entry["ontology"]["names"])), dtype=np.float32)
                fields = annotation_fields(name, entry, posterior, posterior[:, 0])
            results[name] = _store.carried(entry, fields)
            results[name].origin = None  # it is another fit than the reference's
    grown = AnnData(shared.X, var=shared.var)
    columns = [field for result in results.values() for field in result.fields]
    _store.write_all(grown, results, _store.stored_colors(shared, columns))
    return get.reference(grown)


def _read_types(query: AnnData, names: Mapping[str, str], groupby: str | None) -> tuple[list[str], np.ndarray]:
    """The distinct new names, and each cell's position among them."""
    if not isinstance(names, Mapping) or not all(isinstance(name, str) and name.strip() for name in names.values()):
        raise TypeError(f"`names` must give each group a name, as in {{'novel 1': 'delta'}}, not {names!r}.")
    if not names:
        raise ValueError("`names` is empty, so there is nothing to add.")
    column = groupby
    if column is None:
        found = [own for own in _store.keys_of(query, tools.ANNOTATION) if "novel_types" in query.uns[own]]
        if len(found) != 1:
            raise NotFoundError(
                f"The query has {len(found)} results of `sctree.tl.novel_types`. Call that first, or pass the column "
                "with the groups as `groupby`."
            )
        column = novel_type_column(found[0])[1]
    groups = obs_groups(query, column).rename_categories(str)
    names = {str(group): name.strip() for group, name in names.items()}
    for group in names:
        check_present(group, groups.remove_unused_categories().categories, f"query.obs[{column!r}]")
    distinct = list(dict.fromkeys(names.values()))
    number = pd.Index(distinct).get_indexer([names.get(group) for group in groups.categories])
    # A new group that is left unnamed may be more of the same type, so it is no counterexample.
    types = np.append(np.where(number < 0, KNOWN if groupby else UNUSED, number), KNOWN)[groups.codes]
    for name, size in zip(distinct, np.bincount(types[types >= 0]), strict=True):
        if size < MIN_CELLS:
            raise ValueError(f"A new type needs at least {MIN_CELLS} cells; {name!r} has {size}.")
    return distinct, types
