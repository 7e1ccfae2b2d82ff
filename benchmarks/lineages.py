"""Lineages against known times, edges, markers and simulated truth, beside PAGA with DPT.

python -m benchmarks.lineages [PART ...] [--seeds 3]

The parts are order, ends, paul, packer, simulated, shapes, gaps, shuffled and velocity, which needs scvelo.
"""

import argparse
import warnings

import anndata as ad
import networkx as nx
import numpy as np
import pandas as pd
import scanpy as sc

import sctree

from .common import load, report

WORM_LINEAGES = {
    "ADL_parent": ["ADL_parent", "ADL"],
    "Neuroblast_ASG_AWA": ["Neuroblast_ASG_AWA", "ASG_AWA", "ASG", "AWA"],
    "AWB": ["AWB"],
    "AWC": ["AWC"],
}
GENES_PER_BRANCH = 50
CELLS_PER_BRANCH = 150
SIGNALS = (1.0, 0.7, 0.5)  # the factor on each gene's change in log expression


def dpt(adata, root):
    """Pseudotime from the cell named `root`, on the neighbours that `adata` holds."""
    sc.tl.diffmap(adata)
    adata.uns["iroot"] = adata.obs_names.get_loc(root)
    sc.tl.dpt(adata)
    return adata.obs["dpt_pseudotime"]


def paga_edges(adata, root_type):
    sc.tl.paga(adata, groups="cell_type")
    names = dict(enumerate(adata.obs["cell_type"].cat.categories))
    return list(nx.bfs_edges(nx.relabel_nodes(nx.Graph(adata.uns["paga"]["connectivities_tree"]), names), root_type))


def root_cell(adata):
    first = adata[adata.obs["cell_type"].astype(str) == adata.uns["root"]]
    return first.obs_names[np.square(first.obsm["X_pca"] - first.obsm["X_pca"].mean(0)).sum(1).argmin()]


def end_scores(adata):
    """Each fate is named after the commonest type among its ten latest and most committed cells."""
    known = nx.DiGraph(map(tuple, adata.uns["lineage_edges"]))
    final = {name for name in known if not known.out_degree(name)}
    types = adata.obs["cell_type"].astype(str)
    fates = sctree.get.fates(adata).fillna(0)
    lateness = fates.where(fates.eq(fates.max(axis=1), axis=0), 0).mul(1 + adata.obs["lineage_pseudotime"], axis=0)
    names = np.array([types[lateness[fate].nlargest(10).index].mode()[0] for fate in fates])
    return {
        "ends": 2 * len(final & set(names)) / (len(names) + len(final)),
        "fate": np.mean([fates.loc[types == name, names == name].sum(axis=1).mean() for name in final]),
    }


def ends(args):
    rows = []
    for name in ("bastidas", "moignard", "shahan", "treutlein"):
        adata = load(name)
        for seed in range(args.seeds):
            sctree.tl.hdtree(adata, rng=seed)
            sctree.tl.lineage(adata, root_cell(adata))
            rows.append({"set": name, **end_scores(adata)})
    report(rows, "set")


def velocity(args):
    """The pancreas from scVelo's transitions alone, without a root."""
    import scvelo as scv

    adata = load("bastidas")
    adata.layers["spliced"] = adata.layers["counts"].copy()
    genes = adata[:, adata.var["highly_variable"]].copy()
    scv.pp.normalize_per_cell(genes, layers=["spliced", "unspliced"])
    sc.pp.neighbors(genes, 30, n_pcs=30, transformer="sklearn")
    scv.pp.moments(genes, n_neighbors=None)
    scv.tl.velocity(genes, mode="deterministic")
    scv.tl.velocity_graph(genes, show_progress_bar=False)
    adata.obsp["flow"] = scv.utils.get_transition_matrix(genes)
    known = nx.DiGraph(map(tuple, adata.uns["lineage_edges"]))
    depth = adata.obs["cell_type"].astype(str).map(nx.shortest_path_length(known, adata.uns["root"]))
    for seed in range(args.seeds):
        sctree.tl.hdtree(adata, rng=seed)
        sctree.tl.lineage(adata, transitions="flow", groupby="cell_type", rng=seed)
        order = sctree.metrics.time_order(depth, adata.obs["lineage_pseudotime"])
        edges = sctree.metrics.edge_f1(known, sctree.get.lineage_graph(adata, groupby="cell_type"))
        print(f"Seed {seed}: order {order:.2f}, edges {edges:.2f}", sctree.get.lineages(adata), sep="\n")


def order(args):
    """Every method starts from the one cell nearest the centre of the root type."""
    rows, shares = [], []
    for name in ("bastidas", "chu", "moignard", "trapnell", "treutlein"):
        adata = load(name)
        types, known = adata.obs["cell_type"].astype(str), nx.DiGraph(map(tuple, adata.uns["lineage_edges"]))
        time = adata.obs.get("time", types.map(nx.shortest_path_length(known, adata.uns["root"])))
        root = root_cell(adata)
        sc.pp.neighbors(adata)
        results = [("PAGA with DPT", dpt(adata, root), paga_edges(adata, adata.uns["root"]))]
        for seed in range(args.seeds):
            sctree.tl.hdtree(adata, rng=seed)
            for method, options in {"sctree": {}, "sctree, join": {"join": True}, "paper": {"graph": "paper"}}.items():
                sctree.tl.lineage(adata, root, **options)
                edges = sctree.get.lineage_graph(adata, groupby="cell_type")
                results.append((method, adata.obs["lineage_pseudotime"], edges))
            for space in ("X_pca", "X_hdtree") if "time" in adata.obs else ():
                table = sctree.metrics.same_time_share(time, adata.obsm[space]).reset_index()
                shares += [*table.assign(space=space).to_dict("records")]
                shares += [*table.assign(space="chance", share=table["chance"]).to_dict("records")]
        for method, pseudotime, edges in results:
            scores = {
                "order": sctree.metrics.time_order(time, pseudotime),
                "edges": sctree.metrics.edge_f1(known, edges),
            }
            rows.append({"set": name, "method": method, **scores})
    report(rows, ["set", "method"])
    report(rows, "method", values=["order", "edges"])
    report(shares, "space", "time", "share")


def paul(args):
    adata = load("paul")
    for seed in range(args.seeds):
        sctree.tl.hdtree(adata, rng=seed)
        sctree.tl.lineage(adata, "7MEP", groupby="cell_type", rng=seed)
        sctree.tl.branch_genes(adata)
        best = sctree.get.branch_genes(adata, n_genes=6).groupby(["fork", "side"])["gene"].agg(" ".join)
        print(f"Seed {seed}", sctree.get.lineages(adata)["support"].to_dict(), best.to_string(), sep="\n", end="\n\n")


def packer(args):
    """Order against embryo time within each lineage. Both methods get each lineage's earliest cell, and all cells."""
    adata, rows = load("packer"), []
    time, types = adata.obs["time"], adata.obs["cell_type"]
    cells = {root: types.isin(members) for root, members in WORM_LINEAGES.items()}
    first = {root: time[types == root].idxmin() for root in cells}

    def score(method, root, pseudotime):
        value = sctree.metrics.time_order(time[cells[root]], pseudotime[cells[root]])
        rows.append({"method": method, "lineage": root, "order": value})

    sc.pp.neighbors(adata)
    for root in cells:
        score("DPT, one root at a time", root, dpt(adata, first[root]))
    for seed in range(args.seeds):
        sctree.tl.hdtree(adata, rng=seed)
        sctree.tl.lineage(
            adata, list(cells), groupby="cell_type", time_key="time", transitions="expression", key_added="forest"
        )
        edges = sctree.get.lineage_graph(adata, groupby="cell_type", key="forest").edges
        print(f"Seed {seed}:", ", ".join(f"{parent} → {child}" for parent, child in edges))
        for root in cells:
            sctree.tl.lineage(adata, first[root])
            score("sctree, one root at a time", root, adata.obs["lineage_pseudotime"])
            score("sctree, forest from labels", root, adata.obs["forest_pseudotime"])
    report(rows, "method", "lineage", "order")


def simulated(args):
    rows = []
    for n_tips in args.tips:
        for mean_counts in (1, 3):
            for seed in range(args.seeds):
                n_branches = 2 * n_tips - 1
                n_cells, n_genes = max(600, CELLS_PER_BRANCH * n_branches), GENES_PER_BRANCH * n_branches
                adata = sctree.datasets.simulate_tree(
                    n_cells, n_genes=n_genes, n_tips=n_tips, mean_counts=mean_counts, rng=seed
                )
                sctree.tl.hdtree(adata, rng=seed)
                sctree.tl.lineage(adata, "B0", groupby="branch", time_key="time", transitions="expression", rng=seed)
                names, tips = set(sctree.get.fates(adata)), {f"B{i}" for i in range(n_tips - 1, n_branches)}
                graph = sctree.get.lineage_graph(adata, groupby="branch")
                scores = {
                    "tips found": len(names & tips),
                    "false ends": len(names - tips),
                    "order": sctree.metrics.time_order(adata.obs["time"], adata.obs["lineage_pseudotime"]),
                    "edges": sctree.metrics.edge_f1(adata.uns["branch_edges"], graph),
                }
                rows.append({"tips": n_tips, "counts": mean_counts, **scores, **gene_scores(adata, seed)})
    report(rows, ["tips", "counts"])


def shape(name, rng, n_cells=900):
    """Cells × programs, each cell's time, the true end that it lies at or "", and the number of further routes."""
    time = rng.random(n_cells)
    side = rng.integers(4, size=n_cells)
    is_left = side < 2
    if name == "cloud":
        return np.zeros((n_cells, 1)), time, np.full(n_cells, ""), 0
    if name == "line":
        return np.c_[1 - time, time], time, np.where(time > 0.75, "end", ""), 0
    if name == "loop":
        programs = np.cos(np.pi * (time * np.where(is_left, 1, -1))[:, None] - np.arange(4) * np.pi / 2).clip(0)
        return programs, time, np.where(time > 0.75, "end", ""), 1
    if name == "two routes":
        apart = np.sin(np.pi * ((time - 0.2) / 0.6).clip(0, 1))
        return np.c_[1 - time, time, apart * is_left, apart * ~is_left], time, np.where(time > 0.75, "end", ""), 1
    if name == "long route":  # three programs rise and fall in turn on one route, which is five times as long
        bumps = np.sin(np.pi * ((time[:, None] - [0.2, 0.35, 0.5]) / 0.3).clip(0, 1)) * is_left[:, None]
        return np.c_[1 - time, time, bumps], time, np.where(time > 0.75, "end", ""), 1
    if name == "loop with arms":  # two arms leave a loop just before its sides meet
        is_arm = side % 2 == 1
        turn = np.where(is_arm, 0.8, time) * np.where(is_left, np.pi, -np.pi)
        arms = (time * is_arm)[:, None] * np.c_[is_left, ~is_left]
        programs = np.c_[np.cos(turn[:, None] - np.arange(4) * np.pi / 2).clip(0), arms]
        return programs, np.abs(turn) / np.pi + time * is_arm, np.where(is_arm & (time > 0.5), side.astype(str), ""), 1
    n_levels = {"fork": 2, "tree": 3}[name]
    branches = [np.zeros(n_cells, dtype=int), side // 2, side][:n_levels]
    programs = [np.eye(2**n)[own] * (n_levels * time[:, None] - n).clip(0, 1) for n, own in enumerate(branches)]
    return np.hstack(programs), time, np.where(time > 1 - 0.5 / n_levels, branches[-1].astype(str), ""), 0


def shapes(args):
    """How many of the ends with a given support are false. Thirty of 400 genes follow each program."""
    runs, ends = [], []
    for name in ("cloud", "line", "fork", "tree", "loop", "loop with arms", "two routes", "long route"):
        for signal in SIGNALS:
            for seed in range(args.seeds):
                rng = np.random.default_rng([seed, int(10 * signal)])
                programs, time, end, n_routes = shape(name, rng)
                change = np.repeat(programs, 30, axis=1) * signal * rng.uniform(1.2, 2.2, 30 * programs.shape[1])
                logs = rng.normal(-0.3, 0.5, 400) + np.pad(change, [(0, 0), (0, 400 - change.shape[1])])
                adata = ad.AnnData(rng.poisson(np.exp(logs + rng.normal(0, 0.25, (len(time), 1)))).astype(np.float32))
                adata.obs["end"] = np.where(end == "", "none", end)
                adata.obs.loc[adata.obs_names[time.argmin()], "end"] = "root"
                sctree.tl.hdtree(adata, rng=seed)
                with warnings.catch_warnings(action="ignore"):
                    sctree.tl.lineage(adata, "root", groupby="end", rng=seed)
                table = sctree.get.lineages(adata)
                is_false = ~table.index.isin(end)
                ends += zip(table["support"], is_false, strict=True)
                found = {"true ends": (~is_false).sum(), "false ends": is_false.sum()}
                runs.append({"shape": name, "signal": signal, **found, "of": len(set(end) - {""})})
                runs[-1] |= {"routes": (table["n_routes"] - 1).sum(), "of routes": n_routes}
    report(runs, ["shape", "signal"])
    support, is_false = np.transpose(ends)
    print(pd.Series(is_false).groupby(np.where(support >= 0.9, "from 0.9", "below 0.9")).agg(false="sum", ends="size"))


def gaps(args):
    """How often mixtures of three to six mature types, from one of them, have cells that are not reached."""
    rows = []
    for name in ("baron", "kang18", "tenx16", "tenx18", "yao", "zheng"):
        adata, rng = load(name), np.random.default_rng(0)
        adata = adata[:3000].copy()
        sctree.tl.hdtree(adata)
        types = adata.obs["cell_type"].value_counts().loc[lambda sizes: sizes >= 30].index
        for _ in range(10 * args.seeds):
            chosen = rng.permutation(types)[: rng.integers(3, 7)]
            some = adata[adata.obs["cell_type"].isin(chosen)].copy()
            with warnings.catch_warnings(action="ignore"):
                sctree.tl.lineage(some, chosen[0], groupby="cell_type")
            rows.append({"set": name, "runs": 1, "with a gap": some.obs["lineage_pseudotime"].isna().any()})
    print(pd.DataFrame(rows).groupby("set").sum(), end="\n\n")


def shuffled(args):
    """Real cells in which each gene is shuffled on its own have no trajectory."""
    rows = []
    for name in ("baron", "bastidas", "chu", "moignard", "paul", "shahan", "tenx16", "trapnell", "treutlein", "zheng"):
        adata = load(name)
        values = adata[:1500, adata.var["highly_variable"]].to_df().to_numpy()
        for seed in range(args.seeds):
            noise = ad.AnnData(np.random.default_rng(seed).permuted(values, axis=0))
            sctree.tl.hdtree(noise, rng=seed)
            with warnings.catch_warnings(action="ignore"):
                sctree.tl.lineage(noise, noise.obs_names[0], rng=seed)
            rows.append({"set": name, "runs": 1, "with a lineage": len(sctree.get.lineages(noise)) > 0})
    print(pd.DataFrame(rows).groupby("set").sum(), end="\n\n")


def gene_scores(adata, seed):
    """The planted share of each side's ten best genes, and the share of p-values below 0.05 among null genes."""
    is_null = adata.var["branch"].isna()
    sctree.tl.branch_genes(adata)
    scores = {"planted": 1 - is_null[sctree.get.branch_genes(adata, n_genes=10)["gene"]].mean()}
    tests = pd.concat([sctree.get.branch_genes(adata, kind) for kind in ("fork", "lineage")])
    scores["null, as simulated"] = (tests["pval"][is_null[tests["gene"]].to_numpy()].dropna() < 0.05).mean()
    # Shuffled after normalisation, genes neither built the tree nor follow the cells' totals.
    shuffled = adata.copy()
    sc.pp.normalize_total(shuffled)
    shuffled.X = shuffled.X.log1p()[np.random.default_rng(seed).permutation(adata.n_obs)]
    sctree.tl.branch_genes(shuffled)
    tests = pd.concat([sctree.get.branch_genes(shuffled, kind) for kind in ("fork", "lineage")])
    return scores | {"null, shuffled": (tests["pval"].dropna() < 0.05).mean()}


def main():
    parts = {part.__name__: part for part in (order, ends, paul, packer, simulated, shapes, gaps, shuffled, velocity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default, all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tips", type=int, nargs="+", default=[1, 3, 8, 16])
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}")
    sctree.settings.verbosity, sctree.settings.progress = "warning", False
    for name in args.parts or parts:
        parts[name](args)


if __name__ == "__main__":
    main()
