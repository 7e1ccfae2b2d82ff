"""Flat classifiers to compare `tl.annotate` with. Each learns from `reference.obs["label"]` and names the query.

CellTypist needs scikit-learn<1.8, so this file is also a script that another interpreter runs.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import scanpy as sc
from scipy import sparse


def _labelled(reference):
    return reference[reference.obs["label"].notna()].copy()


def logistic(reference, query, seed):
    from sklearn.linear_model import LogisticRegressionCV

    known = _labelled(reference)
    fold = np.random.default_rng(seed).integers(3, size=known.n_obs)
    fold[~known.obs["label"].duplicated().to_numpy()] = -1  # so that every fold trains on every type
    folds = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in range(3)]
    model = LogisticRegressionCV(cv=folds, max_iter=500, scoring="accuracy")
    return model.fit(known.obsm["X_pca"], known.obs["label"].astype(str)).predict(query.obsm["X_pca"])


def scanpy_ingest(reference, query, seed):
    known = _labelled(reference)
    sc.pp.neighbors(known, random_state=seed)
    return sc.tl.ingest(query, known, obs="label", embedding_method="pca", inplace=False).obs["label"].to_numpy(str)


def scanvi(reference, query, seed, max_epochs=None):
    import scvi

    scvi.settings.seed = seed
    reference, query = (adata[:, reference.var["highly_variable"]].copy() for adata in (reference, query))
    reference.obs["label"], query.obs["label"] = reference.obs["label"].astype(object).fillna("?"), "?"
    quiet = {"enable_progress_bar": False, "logger": False}
    scvi.model.SCVI.setup_anndata(reference, layer="counts")
    unsupervised = scvi.model.SCVI(reference)
    unsupervised.train(max_epochs=max_epochs, **quiet)
    model = scvi.model.SCANVI.from_scvi_model(unsupervised, "?", labels_key="label")
    model.train(max_epochs=max_epochs or 20, n_samples_per_label=100, **quiet)
    return np.asarray(model.predict(query))


def celltypist(reference, query, seed, *, python):
    known = _labelled(reference)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sparse.save_npz(folder / "reference.npz", sparse.csr_matrix(known.X))
        sparse.save_npz(folder / "query.npz", sparse.csr_matrix(query.X))
        np.save(folder / "labels.npy", known.obs["label"].to_numpy(str))
        run = subprocess.run([python, __file__, folder], capture_output=True, text=True, check=False)
        if run.returncode:
            raise SystemExit(f"CellTypist failed under {python}:\n{run.stderr}")
        return np.load(folder / "predicted.npy")


def _run_celltypist(folder):
    import celltypist as tool

    def per_10k(name):
        adata = ad.AnnData(sparse.load_npz(folder / name).expm1())
        adata.var_names = [f"gene {number}" for number in range(adata.n_vars)]
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
        return adata

    model = tool.train(per_10k("reference.npz"), labels=np.load(folder / "labels.npy"))
    predicted = tool.annotate(per_10k("query.npz"), model).predicted_labels["predicted_labels"]
    np.save(folder / "predicted.npy", predicted.to_numpy(str))


if __name__ == "__main__":
    _run_celltypist(Path(sys.argv[1]))


def best_score(adata, genes):
    """For each cell, the type whose markers have the highest mean z-score."""
    values = sc.get.obs_df(adata, list(np.unique(genes)))
    z_scores = (values - values.mean()) / (values.std() + 1e-9)
    return genes.apply(lambda own: z_scores[own].mean(axis=1)).idxmax(axis=1)
