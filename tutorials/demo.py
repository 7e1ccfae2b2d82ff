"""Fit a tree to the 700 PBMCs that ship with scanpy, and write the result and its figure to a folder."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc

import sctree


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    adata = sc.datasets.pbmc68k_reduced()
    sctree.tl.hdtree(adata)
    sctree.tl.markers(adata)
    adata.write_h5ad(folder / "pbmc.h5ad")

    figure = sctree.pl.tree(adata, color="bulk_labels", markers=2, return_fig=True)
    figure.savefig(folder / "pbmc_tree.png", dpi=200)
    plt.close(figure)

    scores = sctree.metrics.tree_scores(adata.obs["bulk_labels"], adata.obs["hdtree"], sctree.get.tree(adata))
    print(f"{adata.n_obs} cells in {adata.obs['hdtree'].nunique()} clusters: {sctree.get.newick(adata)}")
    print("Against the published labels:", ", ".join(f"{name} {score:.2f}" for name, score in scores.items()))
    print(f"Wrote {folder / 'pbmc.h5ad'} and {folder / 'pbmc_tree.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("demo-output"), help="default: %(default)s")
    main(parser.parse_args().folder)
