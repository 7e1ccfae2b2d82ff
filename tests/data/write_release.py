"""Write everything that this release can store into a folder, with the answers that it gives on those files.

Run it once for each format version, as `PYTHONPATH=tests python tests/data/write_release.py tests/data/format_N`.
The folders stand for users' files, so a file that exists is never written again.
"""

import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import networkx as nx
import numpy as np
import scanpy as sc
from planted import nested_types
from releases import CHECKPOINTS, SMALL, answers, checkpoint_input, open_file

import sctree
from sctree._train import checkpoint

ONTOLOGY = {"cell": ["B0", "mature"], "mature": ["B1", "B2"]}


def simulated(n_batches=2):
    return sctree.datasets.simulate_tree(240, n_genes=60, n_tips=2, n_batches=n_batches, mean_counts=6)


def reference(folder):
    """Every tool at its defaults, on counts with batches."""
    adata = simulated()
    sctree.pp.scvi(adata, batch_key="batch", n_steps=150, options=SMALL)
    sctree.tl.hdtree(adata, batch_key="batch", n_clusters=4, options=SMALL)
    sctree.tl.support(adata)
    sctree.tl.markers(adata, n_genes=5)
    sctree.tl.cut(adata, n_clusters=2, key_added="coarse")
    sctree.tl.decoder(adata, options=SMALL)
    sctree.tl.poincare(adata, use_rep="X_scVI", options={"width": 16})
    sctree.tl.lineage(adata, "B0", groupby="branch", terminals=["B1", "B2"])
    sctree.tl.branch_genes(adata)
    sctree.tl.annotate(adata, "branch", ontology=ONTOLOGY, batch_key="batch", max_error=0.1, options=SMALL)
    return adata


def paper(folder):
    """The other preset of every tool, on the genes themselves."""
    adata = simulated(n_batches=1)
    sctree.pp.scvi(adata, preset="scvi-tools", n_steps=30, options=SMALL)
    options = SMALL | {"n_latent": 4, "learning_rate": 3e-3}
    sctree.tl.hdtree(adata, preset="paper", use_rep="X", n_clusters=4, depth=4, n_steps=300, options=options)
    sctree.tl.decoder(adata, preset="paper", n_steps=50, options=SMALL)
    sctree.tl.lineage(adata, time_key="time", graph="paper")
    sctree.tl.poincare(adata, preset="paper", n_components=3, n_steps=20, options={"width": 16})
    sctree.tl.annotate(adata, "branch", ontology=ONTOLOGY, preset="paper", options=SMALL)
    return adata


def edited(folder):
    """scanpy's recipe, and every later change that a user can make to a result."""
    adata = simulated(n_batches=1)
    adata.var["gene_ids"] = [f"ENSG{number:011d}" for number in range(adata.n_vars)]
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    adata.raw = adata.copy()
    adata.X = adata.X.toarray()
    sc.pp.scale(adata, max_value=3)
    sc.pp.pca(adata, n_comps=12)
    sc.pp.neighbors(adata, transformer="sklearn")
    sctree.tl.hdtree(adata, n_clusters=5, neighbors_key="neighbors", options=SMALL)
    sctree.tl.cut(adata, n_clusters=7, key_added="fine")
    first, second, *_, last = adata.obs["hdtree"].cat.categories
    sctree.tl.rename_clusters(adata, {first: "Müller / glia", last: "Müller / glia", second: "it's B"})
    sctree.tl.dendrogram(adata)
    sctree.tl.lineage(adata, "B0", groupby="branch", key="fine", key_added="found")
    sctree.tl.poincare(adata, options={"width": 16}, key_added="disk")
    sctree.tl.poincare_neighbors(adata, key="disk")
    sctree.tl.recenter(adata, "B0", groupby="branch", key="disk")
    ontology = nx.DiGraph(ONTOLOGY)
    ontology.nodes["B1"]["synonyms"] = ["first tip"]
    sctree.tl.annotate(adata, "branch", ontology=ontology, options=SMALL | {"calibration_share": 0.2})
    risk = sctree.get.ontology(adata).distance_matrix() ** 2
    sctree.tl.reannotate(adata, risk=risk, max_novelty=None)
    return adata


def query(folder):
    """Cells of a new batch, mapped onto the reference."""
    adata = simulated()[:60].copy()
    adata.obs["batch"] = ["batch 0"] * 30 + ["new"] * 30
    sctree.tl.ingest(adata, open_file(folder / "reference.h5ad"))
    sctree.tl.novel_types(adata)
    return adata


def deep(folder):
    """Refits with batches, a split cluster, named nodes, labels as a tree, markers and a comparison."""
    adata = nested_types(n_batches=2)[:405:3, 100:260].copy()
    adata.obs["branch"] = "B" + adata.obs["class"].astype(str)
    adata.var["highly_variable"] = True
    sctree.tl.hdtree(adata, batch_key="batch", n_clusters=3, options=SMALL)
    sctree.tl.split(adata, adata.obs["hdtree"].iloc[0], n_clusters=2)
    sctree.tl.rename_clusters(adata, {0: "all cells"})
    sctree.tl.hdtree(adata, groupby="branch", key_added="labelled", options=SMALL)
    markers = {f"B{number}": adata.var_names[adata.var["type"] == str(9 + number)][:5].tolist() for number in range(2)}
    sctree.tl.annotate(adata, markers=markers, options=SMALL)
    sctree.tl.lineage(adata, "B0", groupby="branch", join=True)
    adata.obs["sample"] = (np.arange(adata.n_obs) % 8).astype(str)
    adata.obs["condition"] = np.where(np.arange(adata.n_obs) % 8 < 4, "control", "treated")
    sctree.tl.compare(adata, "condition", sample_key="sample")
    sctree.tl.compare_genes(adata, nodes=0)
    return adata


def write_file(adata, path):
    if path.suffix == ".h5ad":
        adata.write_h5ad(path, compression="gzip")
        return
    with tempfile.TemporaryDirectory() as unpacked:
        adata.write_zarr(unpacked)
        shutil.make_archive(path.with_suffix(""), "zip", unpacked)


def write_checkpoint(folder, name):
    """Interrupt a fit just after the first save of one of its stages."""
    call, stage = CHECKPOINTS[name]

    def write_then_stop(self, write=checkpoint.Checkpoint.write):
        write(self)
        if f"{stage}.losses" in self.arrays:
            raise KeyboardInterrupt

    with (
        mock.patch.object(checkpoint.Checkpoint, "write", write_then_stop),
        mock.patch.object(checkpoint, "SECONDS_BETWEEN_SAVES", 0),
        suppress(KeyboardInterrupt),
    ):
        call(checkpoint_input(folder), checkpoint=folder / name, device="cpu")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "answers").mkdir(parents=True, exist_ok=True)
    for make in (reference, paper, edited, query, deep):
        name = make.__name__ + (".zarr.zip" if make is edited else ".h5ad")
        if not (folder / name).exists():
            write_file(make(folder), folder / name)
        recorded = folder / "answers" / f"{make.__name__}.npz"
        if not recorded.exists():
            np.savez_compressed(recorded, **answers(open_file(folder / name)))
    for name in CHECKPOINTS:
        if not (folder / name).exists():
            write_checkpoint(folder, name)
