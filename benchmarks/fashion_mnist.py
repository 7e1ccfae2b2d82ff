"""The Fashion-MNIST row of the HDTree paper's Table 1: trained on 60,000 images, scored on the other 10,000."""

import argparse
import gzip
from pathlib import Path

import anndata as ad
import numpy as np

import sctree

from .common import report, timed

PAPER = {"DP": 0.574, "LP": 0.718, "ACC": 0.711, "NMI": 0.687}


def read_part(folder, part):
    def values(kind, header):
        return np.frombuffer(gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()), np.uint8)[header:]

    return ad.AnnData(values("images-idx3", 16).reshape(-1, 784) / np.float32(255)), values("labels-idx1", 8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the four idx files, as in Debian's dataset-fashion-mnist")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--presets", nargs="+", default=["default", "paper"])
    args = parser.parse_args()
    sctree.settings.verbosity = "warning"
    train, _ = read_part(args.folder, "train")
    test, labels = read_part(args.folder, "t10k")
    rows = [{"method": "as reported in the paper", **PAPER, "mean": np.mean(list(PAPER.values()))}]
    for preset in args.presets:
        for seed in range(args.seeds):
            seconds, _ = timed(sctree.tl.hdtree, train, n_clusters=10, input_scale="scaled", preset=preset, rng=seed)
            sctree.tl.ingest(test, train, input_scale="scaled")
            scores = sctree.metrics.tree_scores(labels, test.obs["hdtree"], sctree.get.tree(test))
            scores["mean"] = np.mean(list(scores.values()))
            rows.append({"method": f"sctree, {preset}", **scores, "seconds": seconds})
    report(rows, "method")


if __name__ == "__main__":
    main()
