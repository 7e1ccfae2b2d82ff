# %% [markdown]
# # Case study: how the pancreas makes its hormone cells
#
# In the mouse embryo, some cells of the pancreatic ducts switch on *Neurog3* (Ngn3), leave the duct and become one
# of four endocrine types: alpha cells make glucagon, beta cells insulin, delta cells somatostatin and epsilon cells
# ghrelin. At day 15.5 all stages are present at once. We reconstruct this process and ask which genes separate the
# fates.
#
# ## The data
#
# The cells and their labels are from Bastidas-Ponce, Tritschler et al. (2019), *Development* 146, dev173849
# ([doi:10.1242/dev.173849](https://doi.org/10.1242/dev.173849); GEO accession GSE132188). The scVelo package
# distributes the cells of day 15.5 as `scvelo.datasets.pancreas()`. The results below are for the 739 of them that
# the [VeloViz](https://github.com/JEFworks-Lab/veloviz) package keeps in `data/pancreas.rda`.
#
# Put either set, with counts in `X`, into a folder as `bastidas19_pancreas.h5ad`, and name that folder in the
# environment variable `SCTREE_DATA`. With scVelo's larger set the details will differ:
#
# ```python
# import scvelo
#
# scvelo.datasets.pancreas().write_h5ad("my_data/bastidas19_pancreas.h5ad")
# ```

# %%
import os
from pathlib import Path

import scanpy as sc

import sctree

if "SCTREE_DATA" not in os.environ:
    raise SystemExit("Set SCTREE_DATA to the folder that holds bastidas19_pancreas.h5ad.")
sctree.settings.verbosity = "warning"
adata = sc.read_h5ad(Path(os.environ["SCTREE_DATA"]) / "bastidas19_pancreas.h5ad")
adata.obs = adata.obs.rename(columns={"clusters": "cell_type"})  # scVelo's name for the labels
adata.obs["cell_type"].value_counts()

# %% [markdown]
# We prepare the cells as for any scanpy analysis.

# %%
sc.pp.filter_genes(adata, min_cells=3)
sc.pp.normalize_total(adata)
sc.pp.log1p(adata)
sc.pp.highly_variable_genes(adata, n_top_genes=2000)
sc.pp.pca(adata, n_comps=50)

# %% [markdown]
# ## Cell states
#
# The tree is fitted without the labels. The pies show how the authors' labels fall into its clusters, and the genes
# are those that set each cluster apart from its sibling.

# %%
sctree.tl.hdtree(adata)
sctree.tl.markers(adata)
sctree.pl.tree(adata, color="cell_type", markers=2)

# %% [markdown]
# This tree says which cells are alike, not which come from which. For that it needs a root.
#
# ## Lineages
#
# We start from the ductal cells, and first let sctree find the ends. A Poincaré map serves as the backdrop; a UMAP
# would do as well.

# %%
sctree.tl.poincare(adata)
sctree.tl.lineage(adata, root="Ductal", groupby="cell_type")
list(sctree.get.fates(adata).columns)

# %% [markdown]
# Alpha and beta cells form clear ends. Delta and epsilon cells are rare here, and whether they stand out as ends
# depends on the fit. We know that all four are mature types, so we name them.

# %%
sctree.tl.lineage(adata, root="Ductal", groupby="cell_type", terminals=["Alpha", "Beta", "Delta", "Epsilon"])
sctree.pl.lineage(adata, "poincare", color=["cell_type", "lineage_pseudotime"])

# %% [markdown]
# The lineages share a long trunk through the endocrine progenitors (EP). The epsilon lineage leaves it first, and
# alpha and beta cells part late. Between the labels, that gives these edges:

# %%
graph = sctree.get.lineage_graph(adata, groupby="cell_type")
for parent, child in sorted(graph.edges, key=lambda edge: graph.nodes[edge[1]]["pseudotime"]):
    print(f"{parent} → {child}")

# %% [markdown]
# The accepted order is ductal, Ngn3 low, Ngn3 high, pre-endocrine, and from there the four hormone types.
#
# ## Does the order fit known biology?
#
# Pseudotime was computed without any knowledge of genes' roles, so known regulators are a fair check. The duct gene
# *Sox9* should fade. *Pax4*, a target of Ngn3, should rise in the progenitors and fall again, and *Isl1* should follow
# and stay on. The hormones should come last, each in its own lineage. (*Neurog3* itself is not among this set's genes.)

# %%
sctree.pl.trends(adata, ["Sox9", "Pax4", "Isl1", "Gcg", "Ins2", "Ghrl"])

# %% [markdown]
# ## When is a fate decided?
#
# The table has the mean fate probabilities of each type. They hardly change from the duct to the Ngn3-high
# progenitors, because all fates pass through the same states there. A bias that leaves no mark on a cell's overall
# expression would go unseen. The values say how much of the flow reaches each end; true rates need lineage tracing.

# %%
by_time = sorted(graph, key=lambda label: graph.nodes[label]["pseudotime"])
sctree.get.fates(adata).groupby(adata.obs["cell_type"], observed=True).mean().loc[by_time].round(2)

# %% [markdown]
# ## Alpha or beta?
#
# For each side of each fork, these genes are highest against the other side.

# %%
sctree.tl.branch_genes(adata)
sctree.get.branch_genes(adata, n_genes=6).groupby(["fork", "side"])["gene"].agg(", ".join).to_frame()

# %% [markdown]
# The hormones mark their sides, as they must. More telling are regulators such as *Pdx1* on the beta side, which
# beta cells need to mature. The heatmap runs from the duct in the middle to alpha cells on the left and beta cells on
# the right; the dashed lines mark the fork.

# %%
sctree.pl.trends(adata, kind="heatmap", lineage=["Alpha", "Beta"], n_genes=24)

# %% [markdown]
# ## What to trust
#
# The trunk and the alpha and beta lineages rest on hundreds of cells. The delta and epsilon lineages rest on 16 and
# 27, so the places where they branch off are uncertain: refit with another `rng` and see what stays. The genes at a
# fork go with a fate, and it takes an experiment to show that one causes it.
