# %% [markdown]
# # A hyperbolic map of branching cells
#
# Each time a lineage forks, there are more cell states to show, and a flat page soon has no room to keep them all at
# their true distances. The hyperbolic plane has that room: the length of a circle grows exponentially with its radius.
# The Poincaré disk draws this whole plane inside one circle.
#
# We map simulated cells, whose true tree we know, then place new cells on the map, and end with real blood cells.

# %%
import pandas as pd
import scanpy as sc

import sctree

cells = sctree.datasets.simulate_tree(2000, n_tips=4)
sc.pp.normalize_total(cells)
sc.pp.log1p(cells)
adata, new = cells[:1600].copy(), cells[1600:].copy()
sc.pp.pca(adata, n_comps=30)

# %% [markdown]
# ## Fit and read the map
#
# The progenitors `B0` fork into `B1` and `B2`. Then `B1` forks into `B3` and `B4`, and `B2` into `B5` and `B6`.
# The map sees none of these labels.

# %%
sctree.tl.poincare(adata)
sctree.pl.poincare(adata, color=["branch", "time"], legend_loc="on data")

# %% [markdown]
# The most central cell lies at the origin, whether or not it is a progenitor. The faint rings are one, two and three
# units of distance from it. They crowd towards the rim, which is infinitely far away, so two tips that look close out
# there are far apart.
#
# ## Look from the root, or from a branch
#
# Recentring is like turning a globe: no distance changes, but whatever comes to the middle is magnified. With the
# earliest cell at the origin, the distance from it follows the time of differentiation.

# %%
root = adata.obs["time"].idxmin()
sctree.tl.recenter(adata, root)
adata.obs[["poincare_distance", "time"]].corr("spearman").round(2)

# %% [markdown]
# `None` restores the map as it was fitted. `center` moves the view for one plot only, here to the fork below `B1`.

# %%
sctree.tl.recenter(adata, None)
sctree.pl.poincare(adata, color="branch", center=["B3", "B4"], groupby="branch")

# %% [markdown]
# ## Paths across the map
#
# Shortest paths, or geodesics, bend towards the origin. So the way between two mature states leads back through the
# states that they share, as it does in the tree. A large `gap` to the nearest cell warns that the path crosses a
# region where no cell was seen.

# %%
path = sctree.get.geodesic(adata, "B3", "B6", groupby="branch", n_points=9)
path.assign(branch=adata.obs["branch"][path["cell"]].to_numpy()).round(2)

# %% [markdown]
# Lineages from a chosen root can be drawn over the disk, as chains of geodesics from the white dot to each fate.
# `tree=True` would draw the tree of clusters instead.

# %%
sctree.tl.hdtree(adata)
sctree.tl.lineage(adata, root=root)
sctree.pl.poincare(adata, color="lineage_pseudotime", lineages=True)

# %% [markdown]
# ## Place new cells
#
# The map is a network that is stored in `adata.uns`, so held-out cells are placed from their genes without a new fit.
# They land on the same branches.

# %%
sctree.tl.ingest(new, adata, key="poincare")
sctree.pl.poincare(new, color="branch")

# %% [markdown]
# ## Real cells, and how far to trust the picture
#
# In blood, monocytes and dendritic cells (`LYZ`) lie apart from the lymphocytes, among which B cells (`CD79A`) form a
# group of their own. These are mature cells, so the distances between groups show similarity, not descent.

# %%
blood = sc.datasets.pbmc68k_reduced()
sctree.tl.poincare(blood)
sctree.pl.poincare(blood, color=["bulk_labels", "LYZ", "CD79A"])

# %% [markdown]
# Any embedding can be scored against distances along the data. `local` says how well neighbourhoods are kept, and
# `global` how well all distances are ordered; both are 0 by chance and 1 at best. The UMAP is the one that comes with
# the data.

# %%
scores = {
    name: sctree.metrics.embedding_scores(blood.obsm["X_pca"], blood.obsm[name][:, :2], hyperbolic=name == "X_poincare")
    for name in ("X_poincare", "X_umap", "X_pca")
}
pd.DataFrame(scores).loc[["local", "global"]].round(2)
