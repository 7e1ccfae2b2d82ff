"""Queries that differ from the reference: `python -m benchmarks.queries PART`, with a part of `PARTS`."""

import sys
import time
import warnings

import anndata as ad
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

import sctree
from benchmarks.common import load, report
from sctree._input.batches import BatchCorrection

PANEL_SETS = ["bastidas19_pancreas", "tenx16_pbmc3k", "zeisel15_cortex"]
# The column that the reference is corrected for, and the column whose first value is held out as the query.
SORTED_SETS = {
    "kang21_pbmc_3chemistries": ("batch", "batch"),
    "lohoff22_embryo_seqfish": ("batch", "batch"),
    "kang18_ifnb": ("donor", "condition"),
}
STUDY_SETS = ["baron16", "kang21", "lohoff22", "packer19", "pancreas"]
SUBSET_SETS = ["paul15", "bastidas19", "moignard15", "treutlein16"]
ONE_EXPERIMENT = ["bastidas19", "chen19", "codeluppi18", "moignard15", "paul15", "shahan22", "stoeckius17"]
ONE_EXPERIMENT += ["tenx16", "tenx18", "yao21", "zeisel15", "zheng17"]
# Whole lineages, by a pattern in their labels.
LINEAGES = {
    "tenx16_pbmc3k": ["^B", "Mono|DC", "T$|NK"],
    "baron16": ["acinar|ductal", "stellate|endothelial|macrophage"],
    "bastidas19": ["Ductal|Ngn3 low"],
}


def share_right(query, reference):
    """The share of cells whose most probable type is their label."""
    mapped = sctree.tl.ingest(query, reference, copy=True)
    return np.mean(sctree.get.posterior(mapped).idxmax(axis=1) == query.obs["cell_type"].astype(str))


def panels():
    """30% of the cells, with a random share of the genes, against a reference without cells."""
    for name in PANEL_SETS:
        cells = load(name)
        rng = np.random.default_rng(0)
        in_query = rng.random(cells.n_obs) < 0.3
        reference = sctree.tl.annotate(cells[~in_query], "cell_type", copy=True)[:0].copy()
        draw = rng.random(cells.n_vars)
        for share in (1, 0.33, 0.14, 0.05):
            right = share_right(cells[in_query, draw < share], reference)
            yield {"set": name, "column": share, "value": right}


def sorted_queries():
    """A new batch, whole or one type at a time, with and without its correction."""
    for name, (batch_key, held_out) in SORTED_SETS.items():
        cells = load(name)
        in_query = (cells.obs[held_out] == cells.obs[held_out].cat.categories[-1]).to_numpy()
        reference = sctree.tl.annotate(cells[~in_query], "cell_type", batch_key=batch_key, copy=True)
        query = cells[in_query].copy()
        del query.obs[batch_key]
        sizes = query.obs["cell_type"].value_counts()
        parts = [("one type", query[query.obs["cell_type"] == label]) for label in sizes.index[sizes >= 20][:10]]
        for kind, part in [("whole", query), *parts]:
            for label, arguments in (("default", {}), ("plain", {"batch_strength": 0, "assign_all": True})):
                answers = sctree.tl.ingest(part, reference, copy=True, **arguments).obs["annotation"]
                right = np.mean(answers.astype(str) == part.obs["cell_type"].astype(str))
                yield {"set": name, "column": f"{kind}, {label}", "value": right}


def genes_of(cells):
    return ad.AnnData(cells.X.copy(), obs=cells.obs[["cell_type"]].astype(str), var=cells.var[[]])


def by_type(values, cells):
    return pd.Series(np.asarray(values)).groupby(cells.obs["cell_type"].to_numpy()).mean().mean()


def studies():
    """The largest batch names the others, and then lacks each of three types. Neither side has a batch column."""
    for name in STUDY_SETS:
        cells = load(name)
        is_reference = cells.obs["batch"] == cells.obs["batch"].mode()[0]
        sizes = pd.crosstab(cells.obs["cell_type"], is_reference)
        is_known = cells.obs["cell_type"].isin(sizes.index[sizes[True] >= 10])
        reference, query = (genes_of(cells[is_known & (is_reference == side)]) for side in (True, False))
        truth = query.obs["cell_type"]
        genes = cells.var["highly_variable"].to_numpy()
        logistic = LogisticRegression(max_iter=300, class_weight="balanced")
        logistic.fit(reference.X[:, genes], reference.obs["cell_type"])
        scores = [("logistic", by_type(logistic.predict(query.X[:, genes]) == truth, query))]
        candidates = sizes.index[(sizes[True] >= 10) & (sizes[False] >= 25)].astype(str)
        for left_out in [None, *np.random.default_rng(0).permutation(candidates)[:3]]:
            model = sctree.tl.annotate(reference[reference.obs["cell_type"] != left_out], "cell_type", copy=True)
            mapped = sctree.tl.novel_types(sctree.tl.ingest(query, model, copy=True), copy=True).obs
            is_new = mapped["annotation_novel_type"].notna()
            if left_out is None:
                scores += [("right", by_type(mapped["annotation"] == truth, query)), ("none left out", is_new.mean())]
            else:
                scores += [("new", is_new[truth == left_out].mean()), ("false", is_new[truth != left_out].mean())]
        yield from ({"set": name, "column": column, "value": score} for column, score in scores)


def unexplained():
    """A third of the cells, or only the lineage that the reference lacks: the share that gets no cluster."""
    for name, patterns in LINEAGES.items():
        cells = genes_of(load(name))
        in_query = np.arange(cells.n_obs) % 3 == 0
        for pattern in patterns:
            is_new = cells.obs["cell_type"].str.contains(pattern).to_numpy()
            reference = sctree.tl.hdtree(cells[~in_query & ~is_new], copy=True)
            mixed, alone = (
                sctree.tl.ingest(cells[rows], reference, copy=True).obs["hdtree"].isna() for rows in (in_query, is_new)
            )
            shares = {"among others": mixed[is_new[in_query]], "sorted": alone, "others": mixed[~is_new[in_query]]}
            for column, values in shares.items():
                yield {"set": f"{name} {pattern}", "column": column, "value": values.mean()}


def subsets():
    """A quarter of the cells is held out. The share of cells that get the same cluster in a subset as in the whole."""
    for name in SUBSET_SETS:
        cells = genes_of(load(name))
        is_held_out = np.arange(cells.n_obs) % 4 == 0
        reference = sctree.get.reference(sctree.tl.hdtree(cells[~is_held_out], copy=True))
        for side, part in (("own", cells[~is_held_out]), ("held out", cells[is_held_out])):
            whole = sctree.tl.ingest(part, reference, copy=True).obs["hdtree"].astype(str)
            depth = np.asarray((part.X != 0).sum(1)).ravel()
            for kind, groups in (("cluster", whole), ("depth", pd.qcut(depth, 4, duplicates="drop"))):
                for _, own in whole.groupby(groups, observed=True):
                    alone = sctree.tl.ingest(part[own.index], reference, copy=True).obs["hdtree"].astype(str)
                    yield {"set": name, "column": f"{side}, by {kind}", "value": np.mean(alone == own)}


def correction():
    """Among a cell's 12 neighbours: the share of its type, and that of other batches over what its type would give."""
    from harmonypy import run_harmony

    sets = {name: load(name) for name in [*STUDY_SETS, "kang18", "tian19"]}
    blood = load("tenx16_pbmc3k")
    for kind in ("NK", "FCGR3A+ Mono"):
        batch = np.where(blood.obs["cell_type"] == kind, 2, np.arange(blood.n_obs) % 2)
        sets[f"sorted {kind}"] = ad.AnnData(obs=blood.obs.assign(batch=batch), obsm={"X_pca": blood.obsm["X_pca"]})
    for name, cells in sets.items():
        points, labels = cells.obsm["X_pca"].astype(np.float32), pd.Categorical(cells.obs["batch"].astype(str))
        harmony = np.asarray(run_harmony(points.astype(float), pd.DataFrame({"b": labels}), "b", verbose=False).Z_corr)
        ours = BatchCorrection.fit(points, labels, seed=0).apply(points, labels)
        obs = pd.DataFrame({"type": cells.obs["cell_type"].cat.codes.to_numpy(), "batch": labels.codes})
        expected = 1 - obs.groupby(["type", "batch"]).transform("size") / obs.groupby("type").transform("size")
        for method, values in {"none": points, "Harmony": harmony, "sctree": ours}.items():
            near = NearestNeighbors(n_neighbors=12, metric="cosine").fit(values).kneighbors(return_distance=False)
            same = {key: (own.to_numpy()[near] == own.to_numpy()[:, None]).mean(1) for key, own in obs.items()}
            yield {"set": name, "column": f"types, {method}", "value": by_type(same["type"], cells)}
            mixing = by_type(1 - same["batch"], cells) / by_type(expected, cells)
            yield {"set": name, "column": f"batches, {method}", "value": mixing}


def by_types():
    """One experiment whose batches hold different types: the share of a cell's 12 neighbours that has its type."""
    for name in ONE_EXPERIMENT:
        cells = load(name)[:4000]
        points, kind = cells.obsm["X_pca"].astype(np.float32), cells.obs["cell_type"].cat.codes.to_numpy()
        order = np.random.default_rng(0).permutation(kind.max() + 1)[kind]
        for column, batch in {"none": 0 * kind, "each type": kind, "halves": order % 2, "thirds": order % 3}.items():
            labels = pd.Categorical(batch.astype(str))
            values = BatchCorrection.fit(points, labels, seed=0).apply(points, labels)
            near = NearestNeighbors(n_neighbors=12, metric="cosine").fit(values).kneighbors(return_distance=False)
            yield {"set": name, "column": column, "value": by_type((kind[near] == kind[:, None]).mean(1), cells)}


def scaling():
    """CPU seconds to map simulated queries of more cells and more batches, and to fit with more batches."""
    cells = sctree.datasets.simulate_tree(85_000, n_genes=500, n_batches=5)
    reference = cells[cells.obs["batch"] == cells.obs["batch"].iloc[0]][:5000].copy()
    sctree.tl.hdtree(reference)
    sctree.tl.annotate(reference, "branch")
    for n_cells, n_batches in ((20_000, 5), (80_000, 5), (50_000, 50), (50_000, 500)):
        query = cells[:n_cells].copy()
        query.obs["sample"] = query.obs["batch"].cat.codes + 5 * (np.arange(n_cells) % (n_batches // 5))
        calls = {"ingest": (sctree.tl.ingest, query, reference)}
        calls |= {"hdtree": (sctree.tl.hdtree, query.copy())} if n_batches > 5 else {}
        for name, (tool, *arguments) in calls.items():
            start = time.process_time()
            tool(*arguments, batch_key="sample")
            yield {"set": f"{n_cells} cells, {n_batches} batches", "column": name, "value": time.process_time() - start}


PARTS = {"sorted": sorted_queries} | {
    part.__name__: part for part in (panels, studies, unexplained, subsets, correction, by_types, scaling)
}

if __name__ == "__main__":
    sctree.settings.verbosity = "warning"
    warnings.filterwarnings("ignore", "The data have|.*unlike all cells")
    report(list(PARTS[sys.argv[1]]()), "set", "column", "value")
