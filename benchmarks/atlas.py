"""Find hundreds of nested types of very unequal size in raw counts.

The atlas is simulated. Each node of a three-level taxonomy changes its own
genes, and finer nodes change fewer, so the components of all cells do not show the finest types. Within every type,
cells also vary along shared gradients, as with the cell cycle or stress, which are not types.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score

import sctree

N_GENES = 3000
MEAN_TOTAL = 3000
CHANGED_GENES = (200, 80, 30)  # by a class, a subclass and a type, give or take a half
N_GRADIENTS, GRADIENT_GENES = 2, 80
SMALLEST_TYPE = 40
_BLOCK = 5000


def taxonomy(n_cells: int, shape: tuple[int, int, int] = (4, 6, 8), seed: int = 0) -> ad.AnnData:
    """Negative-binomial counts, with the true `class`, `subclass` and `type` in obs."""
    rng = np.random.default_rng(seed)
    levels = rng.normal(0, 1.2, (1, N_GENES))
    for n_children, typical in zip(shape, CHANGED_GENES, strict=True):
        levels = np.repeat(levels, n_children, axis=0)
        for row in levels:
            n_changed = rng.integers(typical // 2, typical * 3 // 2)
            row[rng.choice(N_GENES, n_changed, replace=False)] += rng.normal(1.0, 1.2, n_changed).clip(-2, 3)
    rates = np.exp(levels) / np.exp(levels).sum(1, keepdims=True)
    gradients = np.zeros((N_GRADIENTS, N_GENES), np.float32)
    for row in gradients:
        row[rng.choice(N_GENES, GRADIENT_GENES, replace=False)] = rng.normal(0, 0.4, GRADIENT_GENES)
    share = rng.lognormal(0, 1.3, len(rates))
    sizes = SMALLEST_TYPE + rng.multinomial(n_cells - SMALLEST_TYPE * len(rates), share / share.sum())
    kind = rng.permutation(np.repeat(np.arange(len(rates)), sizes))
    blocks = []
    for rows in np.split(kind, range(_BLOCK, n_cells, _BLOCK)):
        totals = MEAN_TOTAL * rng.lognormal(-0.06, 0.35, (len(rows), 1))
        noise = rng.standard_gamma(4, (len(rows), N_GENES), dtype=np.float32) / 4
        noise *= np.exp(rng.standard_normal((len(rows), N_GRADIENTS), dtype=np.float32) @ gradients)
        blocks.append(sp.csr_matrix(rng.poisson(totals * rates[rows] * noise).astype(np.float32)))
    obs = pd.DataFrame({"class": kind // (shape[1] * shape[2]), "subclass": kind // shape[2], "type": kind})
    return ad.AnnData(sp.vstack(blocks, format="csr"), obs=obs.astype(str).astype("category").rename(index=str))


def type_scores(truth: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """`found` is the share of types that one cluster matches with an F1 of 0.8, whatever their size."""
    table = pd.crosstab(np.asarray(truth), np.asarray(clusters)).to_numpy(float)
    f1 = (2 * table / (table.sum(1, keepdims=True) + table.sum(0))).max(1)
    return {"clusters": table.shape[1], "found": np.mean(f1 >= 0.8), "ARI": adjusted_rand_score(truth, clusters)}


def _leiden(logged: ad.AnnData, resolution: float = 1.0) -> np.ndarray:
    sc.pp.highly_variable_genes(logged, n_top_genes=2000)
    sc.pp.pca(logged, n_comps=min(50, logged.n_obs - 1))
    sc.pp.neighbors(logged, use_rep="X_pca")
    sc.tl.leiden(logged, resolution=resolution, flavor="igraph", n_iterations=2)
    return logged.obs["leiden"].cat.codes.to_numpy().astype(int)


def leiden(adata: ad.AnnData) -> np.ndarray:
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return _leiden(adata)


def leiden_twice(adata: ad.AnnData) -> np.ndarray:
    """What atlas builders do: cluster, then cluster each cluster again on its own genes and components."""
    clusters = leiden(adata) * 1000
    for value in np.unique(clusters):
        rows = np.flatnonzero(clusters == value)
        if len(rows) >= 2 * SMALLEST_TYPE:
            clusters[rows] += _leiden(adata[rows].copy(), resolution=0.5)
    return clusters


def hdtree(adata: ad.AnnData) -> np.ndarray:
    sctree.tl.hdtree(adata)
    return adata.obs["hdtree"].to_numpy()


METHODS: dict[str, Callable[[ad.AnnData], np.ndarray]] = {m.__name__: m for m in (hdtree, leiden, leiden_twice)}


def measure(method: Callable[[ad.AnnData], np.ndarray], atlas: ad.AnnData) -> dict[str, float]:
    blind = ad.AnnData(atlas.X.copy())
    start = time.perf_counter()
    clusters = method(blind)
    return {"seconds": time.perf_counter() - start, **type_scores(atlas.obs["type"].to_numpy(), clusters)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=60_000)
    parser.add_argument("--shape", type=int, nargs=3, default=(4, 6, 8), help="children of a node at each level")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    atlas = taxonomy(args.cells, tuple(args.shape), args.seed)
    for name in args.methods:
        figures = ", ".join(f"{key} {value:.3g}" for key, value in measure(METHODS[name], atlas).items())
        print(f"{name}, {atlas.obs['type'].nunique()} types: {figures}", flush=True)


if __name__ == "__main__":
    main()
