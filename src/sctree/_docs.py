"""Text that several public docstrings share. A line that holds only ``{name}`` stands for its entry here."""

import re
import textwrap

_SHARED = {
    "use_rep": """use_rep
    The ``obsm`` key to fit on, or ``"X"`` for the variable genes. By default ``"X_pca"`` if present, else 50
    principal components computed here.""",
    "fit_layer": """layer
    The layer to project instead of ``X``.""",
    "genes_and_batches": """mask_var
    The genes to project: a Boolean column of ``var``, or an array.
{batch_key}
batch_strength
    The share of each batch's estimated offsets that is removed, from 0 to 1.
{input_scale}""",
    "batch_key": """batch_key
    The column of ``obs`` with each cell's batch, or a list of them. Their differences are removed in the model.""",
    "input_scale": """input_scale
    ``"counts"``, ``"log"`` or ``"scaled"``, if the genes' scale is misjudged.""",
    "gene_source": """{layer}
use_raw
    Whether to read ``.raw``. By default, if there is one and no `layer` is given.
{gene_symbols}""",
    "query_raw": """use_raw
    Whether to read the query's ``.raw``. By default, only if ``X`` is scaled and the model starts from logs.""",
    "layer": """layer
    The layer to read instead of ``X``.""",
    "gene_symbols": """gene_symbols
    The column of ``var`` that holds the genes' names.""",
    "checkpoint": """checkpoint
    A file that holds the progress of training, so that the same call resumes after the process is killed. It is
    removed when the result is written.""",
    "tree_key": """key
    The tree's key.""",
    "cut_key": """key
    The tree's key, or the column of one of its cuts.""",
    "lineage_key": """key
    The lineages' key.""",
    "map_key": """key
    The map's key.""",
    "annotation_key": """key
    The annotation's key.""",
    "model_keys": """key
    The reference's results to use, with those that they depend on. By default, all that can map a query.""",
    "with_tree": """adata
    An AnnData after :func:`~sctree.tl.hdtree`.""",
    "with_lineages": """adata
    An AnnData after :func:`~sctree.tl.lineage`.""",
    "annotated": """adata
    Cells after :func:`~sctree.tl.annotate` or :func:`~sctree.tl.ingest`.""",
    "decision_rule": """max_error
    The share of answers that may be off the true type's path, such as 0.05. It holds on average for cells drawn like
    the labelled ones, and not across a batch effect. Without labels it has no guarantee. By default, the answer of
    least expected risk.
max_novelty
    Cells with a higher novelty get an ancestor as their answer. ``None`` turns that off.
risk
    The cost of each answer (rows) for each true type (columns), with the terms' names on both axes, or an array in
    the order of :func:`~sctree.get.posterior`'s columns. By default, their distance in the ontology.""",
    "truth_and_predicted": """truth
    Each cell's true term. Cells without one are left out.
predicted
    Each cell's predicted term, in the same order.
ontology
    An :class:`~sctree.Ontology`, or anything that it reads.""",
    "edit_returns": """Returns
-------
Rewrites the columns of all cuts, ``obsm["hdtree_path"]`` and the tree in ``uns["hdtree"]``, and adds
``obsm["hdtree_route"]``. Markers, lineages and comparisons are computed again from their stored arguments.

References
----------
Edits are described in :doc:`/curation`.""",
    "cut_returns": """Returns
-------
Writes ``obs["hdtree"]``, ``obs["hdtree_confidence"]`` and ``uns["hdtree_colors"]``, or the same under
`key_added`, and records the cut in ``uns["hdtree"]``.""",
    "comparison_key": """key
    The comparison's key.""",
    "counts_layer": """layer
    The layer with the raw counts. By default, the first of ``layers["counts"]``, ``X`` and ``.raw`` that has counts.
use_raw
    Whether the counts are in ``.raw``.""",
    "key_added": """key_added
    The key of the result, and the stem of its fields' names.""",
    "rng": """rng
    A seed or a generator.""",
    "device": """device
    ``"auto"`` (CUDA if it works), ``"cpu"`` or a GPU such as ``"cuda:0"``.""",
    "copy": """copy
    Return a copy instead of writing to `adata`.""",
    "title": """title
    The panel's title, or one for each panel. ``""`` leaves it out.""",
    "palette": """palette
    The categories' colours, as in scanpy: the name of a colour map, a list of colours, or a dict by category. They
    are used for this plot only.""",
    "ncols": """ncols
    The number of panels side by side.""",
    "size": """size
    The area of a cell's dot, in square points. From 2,000 cells on, dots are rasterised in vector formats.""",
    "cmap": """cmap
    The colour map for numbers.""",
    "ax": """ax
    The axes to draw a single panel in.""",
    "table_ax": """ax
    Axes to draw in; text shrinks to fit them. By default a new figure is sized to fit the plot.""",
    "drawn_lineages": """lineage
    The lineages to draw. By default, all.""",
    "show_and_returns": """show
    Whether to show the figure. By default, as ``scanpy.settings.autoshow`` says.
return_fig
    Return the figure instead of showing it.

Returns
-------
The figure if `return_fig`; else the axes (a list for several panels) if the figure is not shown.""",
    "cite_hdtree": """Zang et al., *Hierarchical Quantized Diffusion Based Tree Generation Method for Hierarchical
Representation and Lineage Analysis*.""",
    "cite_poincare": "Bhasker et al., *Contrastive Poincaré Maps for single-cell data analysis*.",
    "references_hdtree": """References
----------
{cite_hdtree}""",
    "references_new_types": """References
----------
The method is set out in :doc:`/annotation`.""",
    "references_decoder": """{references_hdtree}

Ho, Jain and Abbeel (2020), *Denoising diffusion probabilistic models*.""",
    "references_stop_at_node": """References
----------
*Stop-at-Node Posterior, Partial-Label Likelihood, and Bayes-Risk Decoding*, as set out in
:doc:`/annotation`.""",
    # How the examples of all functions that build on one tool begin.
    "examples_after_hdtree": """Examples
--------
>>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
>>> sctree.tl.hdtree(adata, n_clusters=3)""",
    "examples_after_groupby": """Examples
--------
>>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
>>> sctree.tl.hdtree(adata, groupby="branch")""",
    "examples_after_lineage": """Examples
--------
>>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
>>> sctree.tl.hdtree(adata, n_steps=100)
>>> sctree.tl.lineage(adata, "B0", groupby="branch", terminals=["B1", "B2"])""",
    "examples_after_compare": """Examples
--------
>>> adata = sctree.datasets.simulate_tree(200, n_genes=40)
>>> adata.obs["mouse"] = np.arange(adata.n_obs) % 6
>>> adata.obs["treated"] = adata.obs["mouse"] < 3
>>> sctree.tl.hdtree(adata, n_steps=50)
>>> sctree.tl.compare(adata, "treated", sample_key="mouse")""",
    "examples_after_decoder": """Examples
--------
>>> adata = sctree.datasets.simulate_tree(200)
>>> sctree.tl.hdtree(adata, n_clusters=3, n_steps=30)
>>> sctree.tl.decoder(adata, n_steps=30)""",
    "examples_after_poincare": """Examples
--------
>>> adata = sctree.datasets.simulate_tree(200)
>>> sctree.tl.poincare(adata, n_steps=30)""",
    "examples_after_annotate": """Examples
--------
>>> adata = sctree.datasets.simulate_tree(200)
>>> sctree.tl.annotate(adata, "branch", n_steps=50)""",
    "examples_with_ontology": """Examples
--------
>>> ontology = {"lymphocyte": ["B", "T"], "T": ["CD4", "CD8"]}""",
    "examples_without_a_type": """Examples
--------
>>> query = sctree.datasets.simulate_tree(400, n_tips=2)
>>> reference = query[query.obs["branch"] != "B2"].copy()
>>> sctree.tl.annotate(reference, "branch", n_steps=50)""",
}

_PLACEHOLDER = re.compile(r"^( *)\{(\w+)\}$", re.MULTILINE)


def expand(docstring: str) -> str:
    """The docstring with its placeholders filled in."""
    return _PLACEHOLDER.sub(lambda line: textwrap.indent(expand(_SHARED[line[2]]), line[1]), docstring)
