"""Small data with known structure."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

QUICK = {"n_steps": 12}  # for tests of behaviour that does not depend on a good fit
# Options under which the top sees only the classes of `nested_types`, so that refits have to find its types.
DEEP = {"n_latent": 2, "resolution": 0.01, "marker_effect": 100}


def from_points(points, **columns):
    """An AnnData that has only X_pca."""
    obs = pd.DataFrame(columns, index=[f"cell{i}" for i in range(len(points))])
    return ad.AnnData(obs=obs, obsm={"X_pca": np.asarray(points, dtype=np.float32)})


def blobs(sizes, *, gap=12, n_features=20, seed=0):
    """Round Gaussian groups, each `gap` deviations along an axis of its own."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    points = np.random.default_rng(seed).normal(size=(len(group), n_features)) + gap * np.eye(n_features)[group]
    return from_points(points, group=pd.Categorical(group.astype(str)))


def nested_types(*, n_batches=1, draw=0):
    """Counts of three classes of three types. Only the classes' genes are marked as highly variable."""
    plan = np.random.default_rng(0)
    kind = np.tile(np.arange(9).repeat([20, 15, 10] * 3), 5)
    owner = np.r_[np.arange(12).repeat(20), np.full(160, -1)]  # nine types, then three classes
    raised = (owner == kind[:, None]) | (owner == 9 + kind[:, None] // 3)
    batch = np.arange(len(kind)) % n_batches
    effect = plan.normal(0, 0.5, (n_batches, len(owner))) * (np.arange(n_batches)[:, None] > 0)
    means = np.exp(np.random.default_rng(1).normal(0, 0.5, len(owner)) + 1.5 * raised + effect[batch])
    counts = np.random.default_rng(draw).poisson(means)
    obs = pd.DataFrame({"type": kind, "class": kind // 3, "batch": batch}).rename(index=str).astype(str)
    var = pd.DataFrame({"type": owner.astype(str), "highly_variable": (owner >= 9) | (owner < 0)})
    return ad.AnnData(
        sparse.csr_matrix(counts, dtype=np.float32), obs=obs.astype("category"), var=var.rename(index="gene{}".format)
    )
