"""`pp.scvi` beside uncorrected PCA and scvi-tools' own training, and surgery on a held-out batch."""

import argparse

import numpy as np
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier

import sctree

from .common import load, report, timed


def with_counts(name):
    adata = load(name)
    if "counts" not in adata.layers:
        # Logs of normalised UMI counts: a cell's smallest value stands for one molecule.
        counts = sparse.csr_matrix(adata.X).expm1()
        counts.data /= np.repeat(np.minimum.reduceat(counts.data, counts.indptr[:-1]), np.diff(counts.indptr))
        adata.layers["counts"] = counts.rint()
    return adata


def pca(adata, seed, n_steps):
    return adata.obsm["X_pca"]


def pp_scvi(adata, seed, n_steps):
    return sctree.pp.scvi(adata, batch_key="batch", n_steps=n_steps, rng=seed, copy=True).obsm["X_scVI"]


def scvi_tools(adata, seed, n_steps):
    import scvi

    scvi.settings.seed = seed
    genes = adata[:, adata.var["highly_variable"]].copy()
    scvi.model.SCVI.setup_anndata(genes, layer="counts", batch_key="batch")
    model = scvi.model.SCVI(genes)
    model.train(max_steps=n_steps or -1, enable_progress_bar=False, logger=False)
    return model.get_latent_representation()


def right_labels(points, labels, query):
    """For each `query` cell, whether its 15 nearest other cells vote for its label."""
    return KNeighborsClassifier(15).fit(points[~query], labels[~query]).predict(points[query]) == labels[query]


def integration(adata, method, seed, n_steps):
    seconds, points = timed(method, adata, seed, n_steps)
    labels, batch = adata.obs["cell_type"].to_numpy(), adata.obs["batch"].to_numpy()
    across = np.concatenate([right_labels(points, labels, batch == name) for name in np.unique(batch)]).mean()
    return {"across batches": across, "seconds": seconds}


def surgery(adata, seed, n_steps):
    """The largest batch as a query: after surgery, and passed off as each of the reference's batches."""
    held_out = (adata.obs["batch"] == adata.obs["batch"].mode()[0]).to_numpy()
    reference, query = adata[~held_out].copy(), adata[held_out].copy()
    sctree.pp.scvi(reference, batch_key="batch", n_steps=n_steps, rng=seed)
    points = np.zeros((adata.n_obs, reference.obsm["X_scVI"].shape[1]))
    points[~held_out] = reference.obsm["X_scVI"]

    def accuracy(batch):
        query.obs["batch"] = batch
        points[held_out] = sctree.tl.ingest(query, reference, copy=True).obsm["X_scVI"]
        return right_labels(points, adata.obs["cell_type"].to_numpy(), held_out).mean()

    without = np.mean([accuracy(batch) for batch in reference.obs["batch"].unique()])
    return {"with surgery": accuracy("new"), "without": without}


def main():
    methods = {method.__name__: method for method in (pca, pp_scvi, scvi_tools)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=["kang21", "packer"])
    parser.add_argument("--methods", nargs="+", default=list(methods), choices=methods)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, help="cut training short, to try the script")
    args = parser.parse_args()
    sctree.settings.verbosity = "warning"
    import scvi  # noqa: F401  # outside the timings

    sets = {name: with_counts(name) for name in args.sets}
    runs = [(name, seed) for name in sets for seed in range(args.seeds)]
    rows = [
        {"set": name, "method": method, **integration(sets[name].copy(), methods[method], seed, args.steps)}
        for name, seed in runs
        for method in args.methods
    ]
    report(rows, ["set", "method"])
    report([{"set": name, **surgery(sets[name], seed, args.steps)} for name, seed in runs], "set")


if __name__ == "__main__":
    main()
