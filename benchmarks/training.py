"""The training step's FLOP rate, the choice of neighbour search, and two processes beside one."""

import argparse
import subprocess
import sys
from dataclasses import replace

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import sctree
from sctree._train.device import seeded_generator
from sctree._train.neighbors import nearest_neighbors
from sctree._train.ranks import is_first_rank
from sctree.models.tree.config import PRESETS
from sctree.models.tree.model import new_encoder
from sctree.models.tree.training import Trainer

from .common import load, report, timed
from .speed import branching_cells, in_new_process


def flops():
    square = torch.rand(2048, 2048)
    peak = 2 * 2048**3 / min(timed(torch.mm, square, square)[0] for _ in range(10))
    features = torch.tensor(branching_cells(20_000).obsm["X_pca"])
    neighbors, rows = nearest_neighbors(features, 15)[1], []
    wide = replace(PRESETS["default"], n_hidden=1024, batch_size=512)
    for preset, config in (PRESETS | {"wide": wide}).items():
        generator = seeded_generator(0)
        trainer = Trainer(new_encoder(features.shape[1], config, generator)[1], features, neighbors, config, generator)
        with FlopCounterMode(display=False) as counter:
            trainer.run(1, "")
        seconds = min(timed(trainer.run, 100, "")[0] for _ in range(5)) / 100
        rate = counter.get_total_flops() / seconds
        rows.append({"preset": preset, "ms per step": 1e3 * seconds, "GFLOP/s": rate / 1e9, "share": rate / peak})
    print(f"Matrix products: {peak / 1e9:.0f} GFLOP/s")
    report(rows, "preset")


def search_twice(method):
    points = branching_cells(20_000).obsm["X_pca"]

    def search():
        if method == "sctree":
            return nearest_neighbors(torch.tensor(points), 15)
        if method == "scikit-learn":
            from sklearn.neighbors import NearestNeighbors

            return NearestNeighbors(n_neighbors=15).fit(points).kneighbors()
        from pynndescent import NNDescent

        return NNDescent(points, n_neighbors=16).neighbor_graph

    return {"method": method, "first, s": timed(search)[0], "warm, s": timed(search)[0]}


def quality():
    for name in ("paul", "zeisel", "packer"):
        adata, means = load(name), []
        labels = adata.obs.pop("cell_type")
        for seed in range(5):
            sctree.tl.hdtree(adata, n_clusters=labels.nunique(), rng=seed)
            scores = sctree.metrics.tree_scores(labels, adata.obs["hdtree"], sctree.get.tree(adata))
            means.append(np.mean(list(scores.values())))
        if is_first_rank():
            print(f"{name}: {np.mean(means):.3f} ± {np.std(means, ddof=1):.3f}", flush=True)


def processes():
    for n_processes in (1, 2):
        print(f"{n_processes} processes", flush=True)
        launch = ["-m", "torch.distributed.run", f"--nproc-per-node={n_processes}", "--master-addr=127.0.0.1"]
        subprocess.run([sys.executable, *launch, "-m", "benchmarks.training", "quality"], check=True)


def searches():
    report([in_new_process(search_twice, method) for method in ("sctree", "scikit-learn", "pynndescent")], "method")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (flops, searches, processes, quality)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    sctree.settings.verbosity = "warning"
    parts[parser.parse_args().part]()
