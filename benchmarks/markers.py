"""The time of `tl.markers`, for every node, beside scanpy's t-test for the clusters alone."""

import argparse

import scanpy as sc

import sctree

from .common import report, timed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--genes", type=int, default=5000)
    args = parser.parse_args()
    sctree.settings.verbosity = "warning"
    adata = sctree.datasets.simulate_tree(args.cells, n_genes=args.genes, n_tips=10, mean_counts=0.15)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sctree.tl.hdtree(adata, n_clusters=20)
    sizes = adata.obs["hdtree"].value_counts()
    groups = list(sizes.index[sizes > 1])  # scanpy refuses a group of one cell
    theirs = {"method": "t-test", "groups": groups, "pts": True, "n_genes": 50}
    sc.tl.rank_genes_groups(adata[:, :100].copy(), "hdtree", **theirs)  # compiles outside the timing
    ours = timed(sctree.tl.markers, adata)[0]
    n_nodes = len(set(adata.uns["hdtree"]["markers"]["table"]["node"]))
    scanpy = timed(sc.tl.rank_genes_groups, adata, "hdtree", **theirs)[0]
    rows = [
        {"method": "sctree.tl.markers", "groups": n_nodes, "seconds": ours},
        {"method": "sc.tl.rank_genes_groups", "groups": len(groups), "seconds": scanpy},
    ]
    report(rows, "method")


if __name__ == "__main__":
    main()
