"""Adds a query's new types to the entries of a tree and of an annotation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sctree._arguments import listing
from sctree._input.space import InputSpace, Query
from sctree._ontology.ontology import ontology_from_entry, ontology_to_entry, term_numbers
from sctree._results.novelty import feature_reader, read_centroids
from sctree._results.tree import route_query
from sctree._settings import warn
from sctree._stats import even_sample
from sctree._train.runtime import Runtime
from sctree.models.annotation.centroids import Centroids, Detectors
from sctree.models.annotation.profiles import cells_in_memory
from sctree.models.annotation.stored import CENTROIDS, DETECTORS
from sctree.models.tree.editing import Editor
from sctree.models.tree.stored import Cut, given_names, tree_of

KNOWN = -1
UNUSED = -2


@dataclass(frozen=True)
class NewTypes:
    """The types to add, and the query's cells that show them."""

    query: Query
    names: list[str]
    types: np.ndarray  # each cell's position in `names`, or `KNOWN`, or `UNUSED`
    seed: int

    def learn(self, entry: Mapping[str, Any], targets: np.ndarray, runtime: Runtime) -> dict[str, Any]:
        """The entry's centroids and detectors, with those of the new types, which lead to the `targets`."""
        known = read_centroids(entry)
        space = InputSpace.from_dict(entry["input"])
        rows = even_sample(self.types - KNOWN, cells_in_memory(space), self.seed)  # without those that are `UNUSED`
        read, measured = feature_reader(self.query, space, runtime)
        values = np.concatenate([block for _, block in read(rows)])
        types = np.append(targets, KNOWN)[self.types[rows]]
        mean = known.sizes @ known.means / known.sizes.sum()
        detectors = Detectors(mean, np.zeros((len(mean), 0), np.float32), mean[:0], targets[:0])
        detectors = replace(detectors, **DETECTORS.load(entry.get("detectors", {})))
        detectors.add(values, measured, types, known, self.seed)
        new = Centroids.fit(values[types >= 0], values[types >= 0], types[types >= 0], self.seed)
        return {"centroids": CENTROIDS.dump(known.with_new(new, measured)), "detectors": DETECTORS.dump(detectors)}


def extended_annotation(
    entry: Mapping[str, Any], new: NewTypes, parents: Mapping[str, str], runtime: Runtime
) -> dict[str, Any]:
    """The entry with a term for each new type, below its term in `parents` or else the root."""
    old = ontology_from_entry(entry["ontology"])
    ontology = old.attach({name: parents.get(name, old.root) for name in new.names})
    moved = term_numbers(ontology, old.ids)
    added = term_numbers(ontology, new.names)
    entry = dict(entry)
    for part, name in (("model", "stops"), ("calibration", "terms"), ("markers", "term"), ("detectors", "targets")):
        if part in entry:
            entry[part] = {**entry[part], name: moved[entry[part][name]]}

    novelty = entry["model"]["novelty_model"]
    tolerance = np.zeros(len(ontology))
    tolerance[moved] = novelty["tolerance"]
    entry["model"] |= {"n_terms": len(ontology), "novelty_model": {**novelty, "tolerance": tolerance}}
    if "risk" in entry["decision"]:  # a new term costs as much as its parent, and the least error more
        risk = np.asarray(entry["decision"]["risk"])
        like = np.empty(len(ontology), dtype=np.int64)
        like[moved] = np.arange(len(old))
        like[added] = [old.names.index(ontology.parents(name)[0]) for name in new.names]
        step = np.isin(np.arange(len(ontology)), added) * risk[risk > 0].min(initial=risk.max())
        risk = (risk[np.ix_(like, like)] + step + step[:, None]) * (1 - np.diag(step > 0))
        entry["decision"] = {**entry["decision"], "risk": risk}
    return entry | new.learn(entry, added, runtime) | {"ontology": ontology_to_entry(ontology)}


def extended_tree(entry: Mapping[str, Any], key: str, new: NewTypes, runtime: Runtime) -> dict[str, Any]:
    """The entry with a cluster for each new type, beside the smallest subtree that most of its cells reach."""
    cuts = [Cut.from_dict(cut) for cut in entry["cuts"].values()]
    if taken := set(new.names) & set(given_names(entry).values()).union(*(cut.names for cut in cuts)):
        raise ValueError(f"The reference's tree {key!r} already has {listing(sorted(taken))}. Choose another name.")
    tree = tree_of(entry)
    routes = route_query(entry, new.query, runtime)[0]
    cut = Cut.from_dict(entry["cuts"][key]).nodes
    is_shown = tree.totals(tree.mask(cut)) > 0
    editor = Editor(entry, key, key)
    leaves = []
    for number, name in enumerate(new.names):
        own = new.types == number
        sizes = tree.sizes(routes.ends(entry)[own])
        beside = np.argmax(np.where(is_shown & (2 * sizes > own.sum()), tree.depth + 1, np.arange(len(tree)) == 0))
        leaves.append(editor.add(int(beside), name, own.sum(), routes.latent[own].mean(0)))
    grown = {**entry, **editor.to_dict()} | new.learn(entry, np.array(leaves), runtime)
    if lost := [part for part in ("markers", "decoder") if grown.pop(part, None) is not None]:
        warn(f"The extended tree {key!r} has no {' or '.join(lost)}, since those need the cells of all its clusters.")
    return grown
