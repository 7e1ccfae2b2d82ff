"""Counts of five planted cell types under two coarse ones."""

import anndata as ad
import numpy as np
import pandas as pd

PARENTS = {"B": "cell", "T": "cell", "myeloid": "cell", "CD4": "T", "CD8": "T", "DC": "myeloid", "mono": "myeloid"}
QUICK = {"n_steps": 60, "n_hidden": 32, "batch_size": 64}
_MARKERS = 8


def simulate_types(
    n_cells=300, *, type_effect=1.5, subtype_effect=1.2, batch_effect=0, coarse_share=0.5, parents=PARENTS, seed=0
):
    """``obs["truth"]`` is the leaf, and ``obs["label"]`` the leaf, its parent or, for every 11th cell, missing."""
    rng = np.random.default_rng(seed)
    truth = np.resize([name for name in parents if name not in parents.values()], n_cells)
    coarse = np.array([name if parents[name] == "cell" else parents[name] for name in truth])
    effects = [
        type_effect * (coarse == name) if parent == "cell" else subtype_effect * (truth == name)
        for name, parent in parents.items()
    ]
    log_means = np.repeat(np.column_stack([*effects, np.zeros(n_cells)]), _MARKERS, axis=1)
    counts = rng.poisson(3 * np.exp(log_means + batch_effect * rng.normal(size=log_means.shape[1])))
    labels = pd.Categorical(np.where(rng.random(n_cells) < coarse_share, coarse, truth))
    labels[10::11] = np.nan
    obs = pd.DataFrame({"truth": pd.Categorical(truth), "label": labels}, [f"cell{i}" for i in range(n_cells)])
    return ad.AnnData(counts.astype(np.float32), obs, pd.DataFrame(index=[f"gene{i}" for i in range(counts.shape[1])]))


def planted_markers(n_genes=3, parents=PARENTS):
    """A few of the genes that `simulate_types` raises in each type."""
    return {name: [f"gene{_MARKERS * block + i}" for i in range(n_genes)] for block, name in enumerate(parents)}
