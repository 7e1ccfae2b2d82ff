# %% [markdown]
# # A first tree
#
# Clustering gives a flat list of groups, but cell types are nested: a naive T cell is a T cell, and a T cell is a
# lymphocyte. `sctree.tl.hdtree` takes the place of `sc.tl.leiden` in a scanpy pipeline and finds the clusters together
# with the tree above them. Here we fit one to blood cells, ask which of its forks are real, and name its leaves.

# %%
import tempfile
from pathlib import Path

import scanpy as sc

import sctree

# %% [markdown]
# ## The usual preparation
#
# scanpy ships 700 peripheral blood mononuclear cells from Zheng et al. (2017), already filtered, normalised and
# logged. We start from those log values and go on as for any data set. `bulk_labels` was assigned by correlating each
# cell with purified populations; the tree never sees it.

# %%
pbmc = sc.datasets.pbmc68k_reduced()
adata = sc.AnnData(pbmc.raw.X, pbmc.obs[["bulk_labels", "phase"]], pbmc.raw.var, obsm={"X_umap": pbmc.obsm["X_umap"]})
adata.raw = adata.copy()
adata.X = sc.pp.scale(adata.X.toarray(), max_value=10)
sc.pp.pca(adata)

# %% [markdown]
# ## Fit the tree
#
# There is no resolution to choose. The tree uses `X_pca` if it is there, and would prepare raw counts by itself.

# %%
sctree.tl.hdtree(adata)
sctree.pl.tree(adata, color="bulk_labels")

# %% [markdown]
# Read it from the left. Each disc is a group of cells, with its area for their number and its slices for their labels,
# and each fork divides a group in two. The leaves are the clusters, named by their nodes' numbers. B cells, monocytes
# and dendritic cells have branches of their own, while the T cell labels share one: those subsets differ in few genes,
# and there are few cells here to tell them apart.
#
# The tree says which cells are *alike*, not which give rise to which. Its root is simply all cells.
#
# The clusters are an ordinary column, `obs["hdtree"]`, and the tree can be laid over any embedding.

# %%
sctree.pl.tree(adata, color=["hdtree", "bulk_labels"], basis="umap")

# %% [markdown]
# ## Which forks are real, and what divides them?
#
# Any method will split any cloud of cells if asked. `tl.support` scores each fork from 0 to 1 by whether it comes
# back in new fits and whether there is a gap between its halves. `tl.markers` compares each node with its sibling.
# To see some weak forks too, we cut the same tree into more clusters, which needs no training.

# %%
sctree.tl.support(adata)
sctree.tl.markers(adata)
sctree.tl.cut(adata, n_clusters=12)
sctree.pl.tree(adata, color="bulk_labels", markers=2)

# %% [markdown]
# The number at a fork is its support, and the genes on a branch are higher there than on the other branch of that
# fork. Here *CD79A* marks B cells, *CD3D* T cells, and *LYZ* and *AIF1* myeloid cells. A
# dashed fork has markers too, since any two halves differ in something, but the data do not fix its border. That need
# not mean that its halves are alike: cytotoxic T cells shade into NK cells. We keep only the supported forks.

# %%
sctree.tl.cut(adata, n_clusters=12, min_support=0.6)
markers = sctree.get.markers(adata, n_genes=3)
markers.dropna(subset="cluster").head(9).round(2)

# %% [markdown]
# `effect` is the difference from the sibling in standard deviations, and `share` the fraction of cells that express
# the gene. A good marker has a high `share` and a low `share_sibling`. scanpy's dot plot can follow the tree:

# %%
genes = markers.groupby("cluster", observed=True)["gene"].agg(list).to_dict()
sctree.tl.dendrogram(adata)
sc.pl.dotplot(adata, genes, "hdtree", dendrogram=True)

# %% [markdown]
# Some genes are high in several rows. A marker sets a cluster apart from its *sibling*; what sets it apart from the
# rest stands at the forks above it. One gene's mean shows where along the tree it is switched on:

# %%
sctree.pl.tree(adata, color=["CD79A", "CST3"])

# %% [markdown]
# ## Name the clusters
#
# Here each cluster is named after the known marker that stands out most in it. Clusters that get the same name are
# merged, and merged siblings become their parent.

# %%
known = {
    "CD3D": "T/NK",
    "GNLY": "T/NK",
    "MS4A1": "B",
    "MZB1": "Plasma",
    "FCGR3A": "Monocyte",
    "FCER1A": "Dendritic",
    "IRF8": "Plasmacytoid dendritic",
    "PRSS57": "Progenitor",
}
means = sc.get.obs_df(adata, [*known, "hdtree"], use_raw=False).groupby("hdtree", observed=True).mean()
sctree.tl.rename_clusters(adata, means.idxmax(axis=1).map(known).to_dict(), key_added="cell_type")
sctree.pl.tree(adata, key="cell_type")

# %% [markdown]
# ## Compare groups of cells
#
# `get.composition` counts cells by cluster, or by node, and sample. These cells come from one donor, so the cell
# cycle phase stands in for a column of samples or conditions.

# %%
sctree.get.composition(adata, "phase", by="cluster", normalize="sample", key="cell_type").round(2)

# %% [markdown]
# ## Keep it
#
# The tree, its model, support, markers and names are all inside the AnnData.

# %%
with tempfile.TemporaryDirectory() as folder:
    adata.write_h5ad(Path(folder) / "pbmc.h5ad")
    reopened = sc.read_h5ad(Path(folder) / "pbmc.h5ad")
print(sctree.get.newick(reopened, key="cell_type"))
