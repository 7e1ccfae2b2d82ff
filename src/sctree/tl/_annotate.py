"""Annotates cells over an ontology, as finely as the evidence allows."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, configure, public, seed_from
from sctree._input.batches import batches_to_fit
from sctree._input.expression import Scale
from sctree._input.options import InputOptions
from sctree._input.space import MIN_CELLS, Query, read_uncorrected
from sctree._ontology.ontology import OntologySource, ontology_to_entry
from sctree._results.annotation import annotation_fields
from sctree._results.novelty import centroid_parts
from sctree._results.vocabulary import find_markers, read_vocabulary
from sctree._store.fields import AnnotationKeys
from sctree._train.runtime import start_runtime
from sctree.models.annotation.config import MARKER_PRESETS, PRESETS
from sctree.models.annotation.decisions import read_rule, with_threshold
from sctree.models.annotation.markers.table import MarkerSource
from sctree.models.annotation.profiles import cells_in_memory, with_profiles
from sctree.models.annotation.stored import TOOL


@public
def annotate(
    adata: AnnData,
    labels_key: str | None = None,
    *,
    markers: MarkerSource | None = None,
    ontology: OntologySource | Sequence[str] | None = None,
    label_terms: Mapping[str, str] | str | None = None,
    exact_key: str | None = None,
    max_error: float | None = None,
    max_novelty: float | None = 0.5,
    risk: pd.DataFrame | np.ndarray | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    mask_var: str | np.ndarray | None = None,
    batch_key: str | Sequence[str] | None = None,
    batch_strength: float = 1.0,
    input_scale: Scale | None = None,
    n_steps: int | None = None,
    preset: Literal["default", "paper"] = "default",
    options: Mapping[str, Any] | None = None,
    key_added: str = "annotation",
    rng: Seed = 0,
    device: str = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Learn cell types from labels, marker genes or both, and name each cell as finely as the evidence allows.

    A label such as "T cell" says that the cell is some kind of T cell, so it informs all the subtypes. Every cell
    gets a prediction from its expression alone, labelled or not. :func:`~sctree.tl.ingest` annotates new cells, and
    :func:`~sctree.tl.reannotate` changes `max_error`, `max_novelty` or `risk` without training.

    Parameters
    ----------
    adata
        At least 10 cells. Without `markers`, at least 10 must have a label.
    labels_key
        The column of ``obs`` with each cell's term: its id, name or synonym. A missing value means unlabelled.
    markers
        Each type's genes, for terms at any level: a dict such as ``{"NK": ["GNLY", "NKG7", "CD3D-"]}``, where a minus
        marks a gene that the type lacks, a GMT file, or a table such as that of :func:`~sctree.get.markers`. A cell
        stops at the finest type whose markers it expresses, and at the root if there is none. See :doc:`/markers`.
    ontology
        An :class:`~sctree.Ontology`, anything that it reads, or a list of ``obs`` columns from coarse to fine. If
        `labels_key` is one of those columns, coarser labels fill its gaps. Only the named terms and their
        ancestors are kept. By default, all types are siblings.
    label_terms
        The ontology's term for labels or marker types of your own, such as ``{"Mono": "CL:0000576"}``, or the column
        of ``obs`` that holds it. The results keep your spelling. Labels that share a term become its subtypes.
    exact_key
        A Boolean column of ``obs``: true where a label with subtypes means "this type, and none of those subtypes".
    {decision_rule}
    use_rep
        The key in ``obsm`` to learn from, or ``"X"``. By default, ``"X_pca"`` or a PCA computed here, together with
        the genes that it was computed from.
    {fit_layer}
    use_raw
        Whether to read the `markers` from ``.raw``. By default, if there is one and no `layer` is given.
    gene_symbols
        The column of ``var`` that names genes as `markers` does, if it is not detected.
    {genes_and_batches}
    n_steps
        Training steps. By default they grow with the number of labelled cells.
    preset
        ``"paper"`` trains only the networks, with a free logit for every term.
    options
        Changes to the preset, such as ``{"n_folds": 10}``. The page on annotation lists them.
    {key_added}
    {rng}
    {device}
    {copy}

    Returns
    -------
    Writes to `adata`, or to the copy that it returns:

    ``obs["annotation"]``
        Each cell's term, by name.
    ``obs["annotation_confidence"]``
        The probability that the cell is of that type or one of its subtypes; 0 at the root, which names no type.
    ``obs["annotation_novelty"]``
        From 0 to 1; above 0.5, the cell is outside the range of the labelled cells.
    ``obsm["annotation_posterior"]``
        The probability of stopping at each term. :func:`~sctree.get.posterior` adds the names.
    ``uns["annotation"]``
        The terms and markers in use, the model, its error bounds, the types' centroids and the loss curve.

    {references_stop_at_node}

    {examples_after_annotate}
    >>> bool((adata.obs["annotation"].astype(str) == adata.obs["branch"].astype(str)).mean() > 0.7)
    True
    """
    from sctree.models.annotation.model import Annotator

    if labels_key is None and markers is None:
        raise TypeError("Pass `labels_key`, a column of cell types, or `markers`, the genes of each type, or both.")
    config = configure(PRESETS if markers is None else MARKER_PRESETS, preset, options, n_steps=n_steps)
    seed = seed_from(rng)
    if labels_key == key_added:
        raise ValueError(f"The result would replace the labels in adata.obs[{labels_key!r}]. Pass another `key_added`.")
    _store.claim(adata, key_added, TOOL, AnnotationKeys(key_added), copy=copy)
    genes = None
    if markers is not None:
        with start_runtime() as runtime:
            genes = find_markers(Query(adata, layer, use_raw, gene_symbols, input_scale), markers, config, runtime)
    marker_types = [] if genes is None else genes.types
    vocabulary = read_vocabulary(
        adata, labels_key, ontology, exact_key=exact_key, marker_types=marker_types, label_terms=label_terms
    )
    labels = given = vocabulary.labels
    is_used = (given.term >= 0) | (genes is not None)
    if genes is None and is_used.sum() < MIN_CELLS:
        raise ValueError(f"A fit needs at least {MIN_CELLS} labelled cells; {labels_key!r} has {is_used.sum()}.")
    rule = read_rule(vocabulary.ontology, risk, max_error, max_novelty)
    batches = batches_to_fit(adata, batch_key)
    entry: dict[str, Any] = {"ontology": ontology_to_entry(vocabulary.ontology)}

    with start_runtime(device) as runtime:
        source: dict[str, Any] = {"use_rep": use_rep, "layer": layer, "mask_var": mask_var, "input_scale": input_scale}
        cells = read_uncorrected(adata, InputOptions(), **source, batch_strength=batch_strength, runtime=runtime)
        cells = cells.with_expression(adata, runtime)
        widths = [cells.space.n_features]
        if config.gene_profiles and use_rep is None and cells.expression is not None:
            cells = with_profiles(cells, given.sample(is_used, cells_in_memory(cells.space), seed)[0], config, runtime)
        if cells.space.n_features > widths[0]:
            widths.append(cells.space.n_features - widths[0] - 1)  # the last column is the peak
        cells = cells.corrected(batch_key, batches, config, seed, runtime)  # all views together
        if genes is not None:
            rows = given.sample(is_used, config.max_cells, seed)[0]
            points = cells.points[rows, : sum(widths)]
            labels, entry["markers"] = genes.label_cells(vocabulary, points, rows, config, runtime)

        model = Annotator(config)
        model.fit(cells.points, labels, vocabulary.ancestors, widths=widths, given=given, rng=seed, runtime=runtime)
        posterior, novelty = model.predict(cells.points, runtime)
        is_known = labels.term >= (0 if genes is None else 1)  # markers leave cells of no listed type at the root
        entry |= centroid_parts(adata, cells, np.where(is_known, posterior.argmax(1), -1), seed)

    entry |= model.to_dict() | {"input": cells.space.to_dict(), "decision": with_threshold(rule, model.calibration)}
    params = cells.params | {
        "labels_key": labels_key,
        "exact_key": exact_key,
        "max_error": max_error,
        "max_novelty": max_novelty,
        "use_raw": use_raw,
        "gene_symbols": gene_symbols,
        "preset": preset,
        "options": {**(options or {}), **entry["config"]},
        "rng": seed,
    }
    result = _store.Result(TOOL, params, entry, annotation_fields(key_added, entry, posterior, novelty))
    return _store.write(adata, key_added, result, copy=copy)
