# %% [markdown]
# # Annotating cells and mapping a query
#
# Labels in a real reference are uneven. One study says "regulatory T cell", another only "T cell", and some cells have
# no label at all. `sctree.tl.annotate` learns from all of them, and names each new cell only as finely as its
# expression allows. Here we build such a reference from blood cells, map a query onto it, bound the share of wrong
# answers, and look for a type that the reference lacks.

# %%
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scanpy as sc

import sctree

# %% [markdown]
# ## Cells and their ontology
#
# scanpy ships 700 peripheral blood mononuclear cells from Zheng et al. (2017), normalised and logged. Their labels
# come from correlating each cell with purified populations, so they are noisy: among the T cells, and between
# monocytes and dendritic cells.

# %%
pbmc = sc.datasets.pbmc68k_reduced()
names = {
    "CD19+ B": "B cell",
    "CD56+ NK": "NK cell",
    "CD4+/CD25 T Reg": "regulatory T",
    "CD4+/CD45RO+ Memory": "memory CD4 T",
    "CD4+/CD45RA+/CD25- Naive T": "naive CD4 T",
    "CD8+ Cytotoxic T": "cytotoxic CD8 T",
    "CD8+/CD45RA+ Naive Cytotoxic": "naive CD8 T",
    "CD14+ Monocyte": "monocyte",
    "Dendritic": "dendritic cell",
    "CD34+": "progenitor",
}
cells = sc.AnnData(pbmc.raw.X, var=pbmc.raw.var, obs=pbmc.obs[[]], obsm={"X_umap": pbmc.obsm["X_umap"]})
cells.obs["truth"] = pbmc.obs["bulk_labels"].cat.rename_categories(names)

# %% [markdown]
# An ontology says which type *is a* kind of which. It is knowledge that you bring, and says nothing about which cells
# give rise to which. A dict will do; so will a spreadsheet, a Newick tree or the Cell Ontology's OBO file.

# %%
ontology = sctree.Ontology(
    {
        "blood cell": ["lymphocyte", "myeloid cell", "progenitor"],
        "lymphocyte": ["B cell", "NK cell", "T cell"],
        "T cell": ["CD4 T", "CD8 T"],
        "CD4 T": ["regulatory T", "memory CD4 T", "naive CD4 T"],
        "CD8 T": ["cytotoxic CD8 T", "naive CD8 T"],
        "myeloid cell": ["monocyte", "dendritic cell"],
    }
)
print(ontology)

# %% [markdown]
# ## A reference with uneven labels
#
# We keep a third of the cells aside as a query. In the rest, 40% of the T cells are labelled just "T cell", and as
# many of the myeloid cells just "myeloid cell".

# %%
rng = np.random.default_rng(0)
in_query = rng.random(cells.n_obs) < 1 / 3
reference, query = cells[~in_query].copy(), cells[in_query].copy()

labels = reference.obs["truth"].astype(str)
is_coarse = rng.random(reference.n_obs) < 0.4
for parent in ("T cell", "myeloid cell"):
    labels[is_coarse & labels.isin(ontology.descendants(parent))] = parent
reference.obs["label"] = labels.astype("category")

sctree.tl.annotate(reference, "label", ontology=ontology)

# %% [markdown]
# A flat classifier would drop the "T cell" cells, or make them a rival of the subtypes. Here they mean "one of the
# subtypes", so they help to tell T cells from all others.
#
# ## Map the query
#
# The model lives in `uns`, so one file holds it. It needs none of the reference's cells, which you may not be free to
# share. The query needs only its genes, in any order.

# %%
with tempfile.TemporaryDirectory() as folder:
    reference[:0].copy().write_h5ad(Path(folder) / "reference.h5ad")
    shared = sc.read_h5ad(Path(folder) / "reference.h5ad")

sctree.tl.ingest(query, shared)
sctree.pl.ontology(query, color="truth")

# %% [markdown]
# Each row is a term. The filled bar counts the cells that stop there, coloured by their true label, and the outline
# adds the cells of its subtypes. B cells, monocytes and dendritic cells reach a leaf. Some T cells stop higher up,
# where no subtype is more likely than not.
#
# ## One cell's answer
#
# Why does a cell stop early? Its posterior shows it.

# %%
undecided = query.obs["annotation_confidence"][query.obs["annotation"] == "T cell"].idxmax()
sctree.pl.ontology(query, cell=undecided)

# %% [markdown]
# The probability is spread over several subtypes, but together they make a T cell very likely, and that sum is the
# cell's `annotation_confidence`. `sctree.get.posterior` gives these numbers as a table, and
# `sctree.get.annotation_levels` the answer at each level.

# %%
sctree.get.annotation_levels(query).join(query.obs["annotation_confidence"]).head()

# %% [markdown]
# ## Bound the share of wrong answers
#
# An answer is *wrong* if it is neither the true type nor one of its ancestors. With `max_error`, cells move up the
# ontology until that share is met. The price is *specificity*, the depth of the answers as a share of the true depth.
# Turning this dial needs no training.

# %%
scores = {}
for max_error in (None, 0.1, 0.05):
    sctree.tl.reannotate(query, max_error=max_error)
    given = (query.obs["truth"], query.obs["annotation"], ontology)
    scores[str(max_error)] = {
        "wrong": sctree.metrics.wrong_share(*given),
        "specificity": sctree.metrics.specificity(*given),
    }
pd.DataFrame(scores).T.rename_axis("max_error").round(3)

# %%
sctree.pl.ontology(query, color="truth")

# %% [markdown]
# Far more cells now stop at "T cell" or "myeloid cell". The bound holds on average, so a single small query can miss
# it by chance. It also assumes that the query's cells are drawn like the reference's. For a query from another
# experiment, fit the reference with `batch_key` and read the bound as a guide.
#
# ## A type that the reference lacks
#
# The posterior can only choose among known types, so a separate score measures how unlike all of them a cell is. To
# see it work, we train without any B cell.

# %%
without_b = reference[reference.obs["truth"] != "B cell"].copy()
sctree.tl.annotate(without_b, "label", ontology=ontology)
sctree.tl.ingest(query, without_b)
sc.pl.umap(query, color=["annotation_novelty", "truth"], size=120)

# %%
pd.crosstab(query.obs["annotation"], query.obs["truth"] == "B cell", colnames=["is a B cell"])

# %% [markdown]
# The B cells stand out. Those with a novelty above 0.5 fall back to a coarser term instead of taking a known type's
# name. A new type that resembles a known one often stays below 0.5, so look for whole clusters of raised novelty, and
# then at their marker genes.
