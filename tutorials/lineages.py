# %% [markdown]
# # Lineages, their genes, and generated cells
#
# A sample of developing tissue holds cells of every age at once. From such a snapshot we want to know how far each
# cell has come, which fates are still open to it, and which genes go with each decision. This tutorial answers these
# questions on simulated cells, so that every answer can be checked against the truth.

# %%
import pandas as pd

import sctree

sctree.settings.verbosity = "warning"
adata = sctree.datasets.simulate_tree(1000, n_genes=200, n_tips=3, mean_counts=3)
adata.uns["branch_edges"]

# %% [markdown]
# Progenitors (`B0`) become either the mature type `B2` or the intermediate `B1`, which divides again into `B3` and
# `B4`. Along each branch, genes of its own rise or fall.
#
# ## From a tree to lineages
#
# `tl.hdtree` groups similar cells, and knows nothing of direction. Direction comes from you: name the root as a
# label, as cells, or as the earliest value of a `time_key`. The ends are then found.

# %%
sctree.tl.hdtree(adata)
sctree.tl.lineage(adata, root="B0", groupby="branch")
sctree.pl.lineage(adata, color=["branch", "lineage_pseudotime", "lineage_entropy"])

# %% [markdown]
# The white dot is the root, and each arrow is a lineage, named after the label at its end. Pseudotime runs from 0 at
# the root to 1 at the furthest cell. It measures change in expression, not hours. Entropy is high while several
# fates are open and falls to 0 as a cell commits.
#
# The order of the cells and the edges between the branches can be scored against the truth. 1 is perfect.

# %%
graph = sctree.get.lineage_graph(adata, groupby="branch")
print("Edges:", list(graph.edges))
print(f"Edge F1: {sctree.metrics.edge_f1(adata.uns['branch_edges'], graph):.2f}")
print(f"Order: {sctree.metrics.time_order(adata.obs['time'], adata.obs['lineage_pseudotime']):.2f}")

# %% [markdown]
# ## Fates
#
# Each cell has a probability of ending in each lineage. Here are the means by branch: all fates are open in `B0`,
# `B1` is losing `B2`, and each tip is mostly its own. A tip's earliest cells still look like their
# sisters, so its mean stays below 1.

# %%
sctree.get.fates(adata).groupby(adata.obs["branch"], observed=True).mean().round(2)

# %% [markdown]
# ## The genes behind each fork
#
# `tl.branch_genes` compares the cells on each side of each fork with those on the other. `effect` is the difference
# in standard deviations. A gene is high on one side because it rises there or because it falls on the other, and the
# planted truth in the last two columns shows both.

# %%
sctree.tl.branch_genes(adata)
forks = sctree.get.branch_genes(adata, n_genes=3)
forks[["fork", "side", "versus", "gene", "effect"]].join(adata.var.add_prefix("planted_"), on="gene").round(2)

# %% [markdown]
# The full table has p-values too. The same genes shaped the lineages, so use them to rank, not to claim a discovery.
#
# Curves show when a gene changes. Lineages lie on top of each other until they part, and the bands are 95% intervals
# of the mean. `get.trends` returns the same curves as a table.

# %%
sctree.pl.trends(adata)

# %% [markdown]
# The heatmap shows more genes at once. With two lineages, the root is in the middle and time runs outwards. The two
# halves mirror each other up to the dashed lines, where the lineages part.

# %%
sctree.pl.trends(adata, kind="heatmap", lineage=["B3", "B4"], n_genes=20)

# %% [markdown]
# ## Another root
#
# `tl.lineage` trains nothing, so trying another root costs only a call, and `key_added` keeps both results. A wrong
# root gives a wrong answer that looks just as tidy, which is why sctree never guesses one.

# %%
sctree.tl.lineage(adata, root="B3", groupby="branch", key_added="backwards")
list(sctree.get.lineage_graph(adata, groupby="branch", key="backwards").edges)

# %% [markdown]
# ## Generate cells along a lineage
#
# The decoder learns to turn a place in the tree back into a cell's counts. It can then fill a lineage evenly, also
# where real cells are scarce.

# %%
sctree.tl.decoder(adata)
cells = sctree.tl.generate(adata, 400, lineage="B3")
sctree.pl.generated(adata, cells, color="position")

# %% [markdown]
# The generated cells lie on the way from the root to `B3`. They should also carry that lineage's genes. Here are
# those that change most along it in the real cells, now drawn in the generated ones.

# %%
along = sctree.get.branch_genes(adata, "lineage", lineage="B3", n_genes=3)
sctree.pl.generated_path(cells, along["gene"])
along[["gene", "effect", "change"]].round(2)

# %% [markdown]
# As a last check, map the generated cells back as if they were a new sample. Their pseudotime should rise with their
# position on the path, and so should their chance of `B3`.

# %%
sctree.tl.ingest(cells, adata, key="lineage")
quarter = pd.cut(cells.obs["position"], 4, labels=["first", "second", "third", "last"])
sctree.get.fates(cells).join(cells.obs["lineage_pseudotime"]).groupby(quarter, observed=True).mean().round(2)

# %% [markdown]
# Generated cells repeat what the model learnt from the real ones. They illustrate a lineage, but are no new evidence
# for it, so do not test genes on them.
