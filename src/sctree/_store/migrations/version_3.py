"""The steps from format version 2 to 3."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sctree._stats import kmeans_centroids
from sctree._store import tools
from sctree._store.encoding import concatenate_records
from sctree._train.conformal import error_bounds


def input_step(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Fill in what earlier versions left out, and remove single cells, wherever an entry holds an input."""
    parts = dict(entry)
    parts |= {name: input_step(part) for name, part in entry.items() if isinstance(part, Mapping)}
    if {"names", "used", "share"} <= parts.keys():
        return _genes(parts)
    if {"genes", "loadings"} <= parts.keys() and "shift" not in parts:
        return parts | {"genes": _with_factors(parts["genes"], parts["loadings"])}
    if {"centres", "offsets", "origin"} <= parts.keys():
        return _correction(parts)
    if {"use_rep", "landmarks"} <= parts.keys():  # they were the rows of 100 cells
        return parts | {"landmarks": kmeans_centroids(parts["landmarks"], 25, min_size=3)}
    return parts


def _correction(batches: dict[str, Any]) -> dict[str, Any]:
    """The clusters' variance was not kept, but their spacing shows it roughly."""
    centres = batches["centres"]
    spacing = np.sort(np.square(centres[:, None] - centres).sum(2))[:, :2].max(1)
    variance = 3 * float(np.median(spacing)) + 1e-12
    is_sorted = np.zeros(len(batches["names"]), dtype=bool)
    return {"strength": 1.0, "variance": variance, "clusters": np.zeros(0, np.int64), "is_sorted": is_sorted} | batches


def _genes(genes: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept no symbols, and only the means of the logs, from which detection rates follow roughly."""
    detection = np.zeros(len(genes["names"]))
    if is_known := genes["scale"] != "scaled":
        detection[genes["used"]] = 1 - np.exp(-genes["mean"] / 2)
    return {"symbols": np.zeros(0, dtype=object), "detection": detection if is_known else None} | genes


def _with_factors(genes: dict[str, Any], loadings: np.ndarray) -> dict[str, Any]:
    """Version 1 kept no factors. Noise grows with a gene's mean, and a component's variance falls with its rank."""
    if "factors" in genes or genes["scale"] == "scaled":
        return genes
    noise = genes["mean"] + 0.1 * genes["mean"].mean() + 1e-12
    variance = 0.05 * noise.sum() / np.arange(1, loadings.shape[1] + 1)
    return genes | {"factors": loadings * np.sqrt(variance), "noise": noise}


def tree_step(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 2 had a dict of arrays for each refit, and left out the options that had the values of version 1."""
    refits = [{"node": int(node), **refit} for node, refit in entry.get("refits", {}).items()]  # `concat` drops a {}
    refits = [{**refit, "whitening": np.eye(np.shape(refit["axes"])[1], dtype=np.float32)} for refit in refits]
    keys = ("node", "are_genes", "genes", "mean", "scale", "axes", "whitening", "centres", "variance", "exits")
    return {
        **entry,
        "config": {"codebook_share": 0.25, "refit": False, "anchor_weight": 0.0, **entry["config"]},
        "nodes": _without_single_cells(entry["nodes"], entry["splits"]["refit"]),
        "refits": concatenate_records(refits, keys),
        "n_clusters": entry["params"]["n_clusters"],
    } | ({"markers": _with_specificity(entry["markers"])} if "markers" in entry else {})


def _with_specificity(markers: Mapping[str, Any]) -> dict[str, Any]:
    """Version 2 chose the genes for labels by their effect and their gain in share over the sibling."""
    table = markers["table"]
    gain = np.nan_to_num(table["share"] - table["share_sibling"]).clip(0)
    return {**markers, "table": {**table, "specificity": table["effect"] * (gain + 0.05)}}


def _without_single_cells(nodes: Mapping[str, Any], refit: np.ndarray) -> dict[str, Any]:
    """A node of one cell takes its parent's centroid, which also replaces its code if that routes no cell."""
    centroids = np.array(nodes["centroid"])
    codes = np.array(nodes["code"])
    for node in np.flatnonzero(nodes["size"] == 1):
        centroids[node] = centroids[nodes["parent"][node]]
        if refit[(node - 1) // 2] >= 0:
            codes[node] = centroids[node]
    return {**nodes, "centroid": centroids, "code": codes}


def decoder_step(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 1 had no shifts of genes, which is the same as an empty matrix of them, and no layer with its genes."""
    if "decoder" not in entry:
        return entry
    indptr = np.zeros(len(entry["decoder"]["sizes"]) + 1, dtype=np.int32)
    shifts = {"data": np.zeros(0, dtype=np.float32), "indices": indptr[:0], "indptr": indptr}
    genes = {"layer": entry["decoder"]["params"]["layer"], **entry["decoder"]["genes"]}
    config = {"min_axes_to_tilt": 0.02, **entry["decoder"]["config"]}
    return {**entry, "decoder": {"shifts": shifts, **entry["decoder"], "genes": genes, "config": config}}


def lineage_step(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 2 held the states' mean features and the names of cells, and its steps were nodes of the tree."""
    params = {"transitions": "expression", **entry["params"]}
    has_named_root = params.get("root") is not None
    if params.get("groupby") is None:
        params |= {"root": None, "terminals": None}
    old = entry["states"]
    states = {name: column for name, column in old.items() if name not in ("centre", "pseudotime")}
    states["intercept"] = -(old["centre"] * old["gradient"]).sum(1)
    states["time"] = old["pseudotime"]
    states["origin"] = np.zeros(len(old["root"]))
    lineages = {**entry["lineages"], "steps": entry["lineages"]["path"]}
    routes = {**entry["routes"], "support": np.full(len(entry["routes"]["lineage"]), np.nan)}
    parts = {"params": params, "states": states, "lineages": lineages, "routes": routes}
    is_joined = params["join"] or params["transitions"] != "expression" or params["graph"] == "paper"
    return {**entry, **parts, "scale": 1.0, "has_named_root": has_named_root, "is_joined": is_joined}


def annotation_step(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Error bounds replace the held-out cells' posteriors, and centroids of a single cell are dropped."""
    entry = {**entry, "config": {**entry["params"]["options"], "stop_unexplained": False}}
    model = entry["model"]
    novelty = {**model["novelty_model"]}
    novelty["median"] = novelty["limit"] - 2.5 * novelty["spread"]
    entry["model"] = {**model, "novelty_model": novelty, "prior": np.ones(len(model["stops"]))}
    if cells := entry.get("calibration"):
        ancestors = np.eye(len(entry["ontology"]["names"]), dtype=bool)
        for parent, child in entry["ontology"]["edges"]:  # sorted, and each term comes after its parents
            ancestors[:, child] |= ancestors[:, parent]
        labels = cells["term"], cells["is_exact"], cells["weight"]
        entry["calibration"] = error_bounds(cells["posterior"], *labels, ancestors)
    if (centroids := entry.pop("centroids", None)) and (kept := centroids["sizes"] > 1).any():
        entry["centroids"] = {"variance": centroids["variance"]} | {
            name: centroids[name][kept] for name in ("means", "sizes")
        }
    return entry


def comparison_step(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 2 knew no shifted types, and of the design's columns it recorded only the condition."""
    table = entry["abundance"]["table"]
    table = {**table, "type": np.full(len(table["node"]), -1), "shifted": np.zeros(len(table["node"]), dtype=bool)}
    conditions = entry["design"]["conditions"][entry["design"]["condition"]]
    columns = {"names": np.array([entry["params"]["condition_key"]], dtype=object), "values": conditions[None]}
    return {**entry, "abundance": {"table": table}, "columns": columns}


STEPS = {
    tools.TREE: [input_step, tree_step, decoder_step],
    tools.LINEAGE: [lineage_step],
    tools.POINCARE: [input_step],
    tools.ANNOTATION: [input_step, annotation_step],
    tools.COMPARISON: [comparison_step],
    tools.SCVI: [input_step],
}
