"""Large data: a backed million, ten million cells, growth, the share that stays on the host, and Dask."""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial, wraps
from pathlib import Path
from unittest import mock

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

import sctree

from .common import report, timed
from .speed import N_BRANCHES, WARM_UP_CELLS, in_new_process, measure, with_sctree

RARE_SHARE = 0.001
ATLAS_GENES = 2000
LAZY_GENES = 500
LAZY_MOLECULES = 100
CELLS_PER_CHUNK = 10_000
LAUNCH = 5e-6  # seconds of each torch operation that a GPU would leave to the host
TRANSFERS = {"tensor", "as_tensor", "new_tensor", "to", "cpu", "numpy", "tolist", "item"}


def write_atlas(path, n_cells):
    """Sparse counts on a tree with eight tips, and a rare type that has 30 genes of its own."""
    rng = np.random.default_rng(0)
    atlas = sctree.datasets.simulate_tree(n_cells, n_genes=ATLAS_GENES, n_tips=8, mean_counts=0.15)
    obs, counts = atlas.obs, atlas.X
    rare = np.isin(
        np.arange(n_cells),
        rng.choice(np.flatnonzero(obs["branch"] == "B3"), round(RARE_SHARE * n_cells), replace=False),
    )
    obs["branch"], obs["time"] = obs["branch"].astype(str).mask(rare, "rare").astype("category"), obs["time"].mask(rare)
    own_genes = np.isin(np.arange(ATLAS_GENES), np.flatnonzero(atlas.var["effect"] == 0)[:30])
    ad.AnnData(counts[:0], var=atlas.var[[]]).write_h5ad(path)
    with h5py.File(path, "a") as file:
        ad.io.write_elem(file, "obs", obs)
        extra = sparse.lil_matrix(counts.shape, dtype=np.float32)
        extra[np.ix_(rare, own_genes)] = rng.poisson(2, (rare.sum(), 30))
        ad.io.write_elem(file, "X", counts + extra.tocsr())
    print(f"{counts.nnz / n_cells:.0f} genes per cell, {path.stat().st_size / 1e9:.1f} GB")


def atlas_file(args, folder):
    """The file that was named, written first if it is not there."""
    path = args.file or Path(folder, "atlas.h5ad")
    if not path.exists():
        in_new_process(write_atlas, path, (args.cells or [1_000_000])[0])
    return path


def from_backed_file(path):
    seconds, adata = timed(ad.read_h5ad, path, backed="r")
    row = measure(with_sctree, adata)
    nodes, rare = adata.obsm["hdtree_path"], (adata.obs["branch"] == "rare").to_numpy()
    sizes, hits = (np.bincount(part[part >= 0], minlength=nodes.max() + 1) for part in (nodes, nodes[rare]))
    return row | {"opening, s": seconds, "rare type's best node, F1": (2 * hits / (sizes + rare.sum())).max()}


def backed(args):
    with tempfile.TemporaryDirectory() as folder:
        path = atlas_file(args, folder)
        sources = {"this": sys.path}
        if args.against:
            archive = subprocess.check_output(["git", "archive", args.against, "src"])
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            sources[args.against] = [f"{folder}/src", *sys.path]
        # The sources take turns and the better run counts, since the first process also pays for the file's cache.
        runs = {name: [] for name in sources}
        for name in 2 * list(sources):
            with mock.patch.object(sys, "path", sources[name]):  # a new process inherits it
                runs[name].append(in_new_process(from_backed_file, path) | {"source": name})
    rows = [min(own, key=lambda row: row["total, s"]) for own in runs.values()]
    report([row | {"time, relative": row["total, s"] / rows[0]["total, s"]} for row in rows], ["source", "cells"])


def places_on_tree(n_cells):
    """Each cell's branch of a binary tree and its place along it, and both as `obs`."""
    rng = np.random.default_rng(0)
    branch, along = rng.integers(N_BRANCHES, size=n_cells, dtype=np.int8), rng.random(n_cells, dtype=np.float32)
    depth = np.log2(np.arange(1, N_BRANCHES + 1)).astype(np.int8)
    obs = pd.DataFrame({"branch": branch, "time": depth[branch] + along}, index=pd.RangeIndex(n_cells).astype(str))
    return branch, along, obs


def branch_ends(steps):
    """Branches × 2 × features: where each branch starts and ends."""
    starts = np.zeros_like(steps)
    for child in range(1, N_BRANCHES):
        starts[child] = (starts + steps)[(child - 1) // 2]
    return np.stack([starts, starts + steps], 1)


def component_cells(n_cells):
    """Noisy cells on straight branches in 50 dimensions, made in chunks so as to add nothing to the peak."""
    rng = np.random.default_rng(0)
    branch, along, obs = places_on_tree(n_cells)
    ends = branch_ends(2 * rng.standard_normal((N_BRANCHES, 50), dtype=np.float32))
    points = rng.standard_normal((n_cells, 50), dtype=np.float32)
    for start in range(0, n_cells, CELLS_PER_CHUNK):
        rows = slice(start, start + CELLS_PER_CHUNK)
        points[rows] += ends[branch[rows], 0] * (1 - along[rows, None]) + ends[branch[rows], 1] * along[rows, None]
    return ad.AnnData(obs=obs, obsm={"X_pca": points})


def draw_counts(urns, branch, along, block_id):
    """Each molecule is drawn from the urn at its branch's start or from that at its end."""
    rng = np.random.default_rng(block_id[0])
    shape = (len(branch), LAZY_MOLECULES)
    urn = 2 * branch.astype(np.int32) + (rng.random(shape, dtype=np.float32) < along)
    genes = np.sort(urns.take(urn * urns.shape[2] + rng.integers(urns.shape[2], size=shape, dtype=np.int32)), axis=1)
    parts = (np.ones(genes.size, dtype=np.float32), genes.ravel(), np.arange(len(genes) + 1) * LAZY_MOLECULES)
    counts = sparse.csr_matrix(parts, shape=(len(genes), LAZY_GENES))
    counts.sum_duplicates()
    return counts


def lazy_cells(n_cells):
    """Sparse counts on the same tree, which exist only while a chunk of them is read."""
    import dask.array as da

    rng = np.random.default_rng(0)
    branch, along, obs = places_on_tree(n_cells)
    rates = np.exp(branch_ends(2.0 * (rng.random((N_BRANCHES, LAZY_GENES)) < 0.04)))
    urns = np.apply_along_axis(lambda own: rng.choice(LAZY_GENES, 2**14, p=own / own.sum()), 2, rates).astype(np.int32)
    columns = [da.from_array(values[:, None], chunks=CELLS_PER_CHUNK) for values in (branch, along)]
    layout = {"chunks": (columns[0].chunks[0], LAZY_GENES), "meta": sparse.csr_matrix((0, 0), dtype=np.float32)}
    counts = da.map_blocks(partial(draw_counts, urns), *columns, dtype=np.float32, **layout)
    return ad.AnnData(counts, obs=obs, var=pd.DataFrame(index=[f"gene{i}" for i in range(LAZY_GENES)]))


INPUTS = {"components": component_cells, "lazy": lazy_cells}


def warm(name, n_cells):
    with_sctree(INPUTS[name](WARM_UP_CELLS), 0)
    return measure(with_sctree, INPUTS[name](n_cells)) | {"input": name}


def sizes(args):
    for name in args.inputs:
        rows = [in_new_process(warm, name, n_cells) for n_cells in args.cells or [10**4, 10**5, 10**6, 10**7]]
        growth = [np.nan, *np.exp(np.diff(np.log([row["total, s"] for row in rows])))]
        report([row | {"growth": ratio} for row, ratio in zip(rows, growth, strict=True)], ["input", "cells"])


def host_time(load):
    """The CPU seconds of the workflow on one thread that a GPU would take over, and by function those it would not.

    The tests' fake GPU tracks which tensors are on the device. Only operations on those count for it, less `LAUNCH`
    each. Transfers, reading, numpy and Python are the host's; the fake GPU's own bookkeeping is neither's.
    """
    import torch
    from tests.fake_gpu import FakeGPU, Generator, on_gpu, tensors

    clock = time.process_time
    seconds = Counter()
    by_function = Counter()

    class TimedGPU(FakeGPU):
        is_busy = False

        def __torch_function__(self, function, types, args=(), kwargs=None):
            spent = 0

            @wraps(function)
            def run(*args, **kwargs):
                nonlocal spent
                started = clock()
                result = function(*args, **kwargs)
                spent = clock() - started
                return result

            self.is_busy, started = True, clock()
            result = super().__torch_function__(
                function if function.__name__ == "__get__" else run, types, args, kwargs
            )
            if function.__name__ not in TRANSFERS and any(map(on_gpu, tensors((args, result)))):
                seconds["device"] += max(spent - LAUNCH, 0)
                spent = min(spent, LAUNCH)
            seconds["not host"] += clock() - started - spent
            self.is_busy = False
            return result

        def note_wait(self, name):
            pass

    def sample(_, frame):
        if not mode.is_busy:
            while frame.f_back and not frame.f_globals["__name__"].startswith("sctree"):
                frame = frame.f_back
            elapsed = clock() - seconds["not host"] - by_function.total() - started
            by_function[f"{frame.f_globals['__name__']}.{frame.f_code.co_name}"] += elapsed

    torch.set_num_threads(1)
    with_sctree(component_cells(1000), 0)
    adata, mode, script = load(), TimedGPU(), torch.jit.ScriptFunction.__call__
    torch.Generator = Generator
    torch.cuda.device_count = lambda: 1
    torch.jit.ScriptFunction.__call__ = lambda *args, **kwargs: mode.__torch_function__(script, (), args, kwargs)
    signal.signal(signal.SIGPROF, sample)
    started = clock()
    signal.setitimer(signal.ITIMER_PROF, 0.004, 0.004)
    with mode:
        with_sctree(adata, int(np.nanargmin(adata.obs["time"])), device="cuda")
    signal.setitimer(signal.ITIMER_PROF, 0)
    return seconds["device"], clock() - started - seconds["not host"], by_function


def host(args):
    load = partial(component_cells, (args.cells or [1_000_000])[0])
    on_device, on_host, by_function = in_new_process(
        host_time, partial(ad.read_h5ad, args.file, backed="r") if args.file else load
    )
    print(f"Device {on_device:.1f} s, host {on_host:.1f} s: {on_host / (on_device + on_host):.0%} stays on the host.")
    print(pd.Series(dict(by_function.most_common(25))).round(2).to_string())


def workers(args):
    from distributed import Client, LocalCluster

    sctree.settings.verbosity = "warning"
    alone = lazy_cells((args.cells or [1_000_000])[0])
    shared = alone.copy()
    sctree.tl.hdtree(lazy_cells(1000))
    print(f"Without a client: {timed(sctree.tl.hdtree, alone)[0]:.1f} s")
    with LocalCluster(n_workers=args.workers, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster):
        print(f"With {args.workers} workers: {timed(sctree.tl.hdtree, shared)[0]:.1f} s")
    print("The same tree:", np.array_equal(alone.obsm["hdtree_path"], shared.obsm["hdtree_path"]))


def main():
    parts = {"backed": backed, "sizes": sizes, "host": host, "dask": workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--cells", type=int, nargs="+")
    parser.add_argument("--file", type=Path, help="the atlas: `backed` writes it if it is not there, and keeps it")
    parser.add_argument("--against", help="a commit, whose source `backed` times too")
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
