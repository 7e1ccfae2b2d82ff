"""Write a small reference with every model, and an unfinished checkpoint, into a new folder.

Run it once for each format version. The folders stand for users' files, so they are never written again.
"""

import sys
from pathlib import Path
from unittest import mock

import anndata as ad
import numpy as np

import sctree
from sctree._train.checkpoint import Checkpoint

SMALL = {"n_hidden": 16}


def reference():
    adata = sctree.datasets.simulate_tree(240, n_genes=60, n_tips=2, n_batches=2, mean_counts=6)
    sctree.pp.scvi(adata, batch_key="batch", n_steps=150, options=SMALL)
    sctree.tl.hdtree(adata, batch_key="batch", n_clusters=4, options=SMALL)
    sctree.tl.support(adata)
    sctree.tl.markers(adata, n_genes=5)
    sctree.tl.cut(adata, n_clusters=2, key_added="coarse")
    sctree.tl.decoder(adata, options=SMALL)
    sctree.tl.poincare(adata, use_rep="X_scVI", options={"width": 16})
    sctree.tl.lineage(adata, "B0", groupby="branch", terminals=["B1", "B2"])
    sctree.tl.branch_genes(adata)
    ontology = {"cell": ["B0", "mature"], "mature": ["B1", "B2"]}
    sctree.tl.annotate(adata, "branch", ontology=ontology, batch_key="batch", max_error=0.1, options=SMALL)
    return adata


def write_checkpoint(adata, path):
    def write_then_stop(self, write=Checkpoint.write):
        write(self)
        if "0.losses" in self.arrays:
            raise KeyboardInterrupt

    points = ad.AnnData(obs=adata.obs[[]], obsm={"X_pca": np.array(adata.obsm["X_scVI"])})
    with mock.patch.object(Checkpoint, "write", write_then_stop):
        try:
            sctree.tl.hdtree(points, n_steps=80, options=SMALL, checkpoint=path, device="cpu")
        except KeyboardInterrupt:
            print(f"Wrote {path}")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    adata = reference()
    adata.write_h5ad(folder / "reference.h5ad", compression="gzip")
    write_checkpoint(adata, folder / "checkpoint.npz")
