"""Small data with known structure."""

import anndata as ad
import numpy as np
import pandas as pd

QUICK = {"n_steps": 12}  # for tests of behaviour that does not depend on a good fit


def from_points(points, **columns):
    """An AnnData that has only X_pca."""
    obs = pd.DataFrame(columns, index=[f"cell{i}" for i in range(len(points))])
    return ad.AnnData(obs=obs, obsm={"X_pca": np.asarray(points, dtype=np.float32)})


def blobs(sizes, *, gap=12, n_features=20, seed=0):
    """Round Gaussian groups, each `gap` deviations along an axis of its own."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    points = np.random.default_rng(seed).normal(size=(len(group), n_features)) + gap * np.eye(n_features)[group]
    return from_points(points, group=pd.Categorical(group.astype(str)))
