"""Moves, joins, removes and replaces the nodes of a stored tree. No number is ever used twice."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from sctree.models.tree.routes import targets
from sctree.models.tree.stored import Cut, given_names, tree_of, with_names
from sctree.models.tree.topology import Tree

_OF_ROUTERS = ("children", "refit", "sharpness")  # the parts of "splits" that are no statistics of the cells
_RESAMPLED = ("support", "stability", "separation")


class Editor:
    """A tree with its cuts and names, during edits of the cut in one `column`. The main cut is under `key`."""

    def __init__(self, entry: Mapping[str, Any], key: str, column: str) -> None:
        self.entry = entry
        self.before = tree_of(entry)
        self.parent = self.before.parent.tolist()
        self.origin = list(range(len(self.before)))  # the earlier node that is most like each node
        self.target = targets(entry).copy()
        self.splits = _split_records(entry, np.arange(len(self.before)), 1)
        self.names = given_names(entry)
        self.cuts = {name: Cut.from_dict(cut).named for name, cut in entry["cuts"].items()}
        self.levels = {name: Cut.from_dict(cut).named for name, cut in entry.get("levels", {}).items()}
        self.main = self.cuts[key]
        self.cut = self.cuts[column]
        self.added: dict[int, Mapping[str, Any]] = {}  # new routers, by their start
        self.new_rows: dict[int, Mapping[str, Any]] = {}  # parts of the table of nodes, by their first node
        self.new_links = {name: column[:0] for name, column in entry["links"].items()}

    def drop(self, nodes: Sequence[int] | np.ndarray) -> None:
        """Remove these nodes of the tree as it was, and any node that has nothing else below it."""
        tree = self.before
        is_kept = tree.totals((tree.leaf_number >= 0) & ~tree.path_totals(tree.mask(nodes)))
        if not is_kept[0]:
            raise ValueError("This would drop all clusters, and leave no tree.")
        for node in tree.nodes[~is_kept[tree.nodes] & is_kept[tree.parent[tree.nodes]]].tolist():
            self._detach(node)
            for cut in self._all_cuts():
                self._clear(cut, node)

    def move(self, node: int, beside: int) -> int:
        """Make `node` the sibling of `beside`, and return their parent. It joins that one's coarser clusters."""
        if self.parent[node] in (beside, self.parent[beside]):
            return self.parent[node]
        was_inside = [self._is_inside(cut, node) for cut in self._all_cuts()]
        self._detach(node)
        return self._insert(node, beside, was_inside)

    def add(self, beside: int, name: str, size: int, centroid: np.ndarray) -> int:
        """Make a cluster of cells from outside the tree the sibling of `beside`, and return its node."""
        node = self._new_node(beside)
        self.new_rows[node] = {"code": [centroid], "size": [size], "centroid": [centroid]}
        self.names[node] = name
        self._insert(node, beside, [False] * len(self._all_cuts()))
        if 0 in self.main:  # the only cluster was the root, and is now the new cluster's sibling
            for names in (*self._all_cuts(), self.names):
                if 0 in names:
                    names[len(self.parent) - 1] = names.pop(0)
        for cut in self._all_cuts():
            if not self._is_inside(cut, node):
                cut[node] = name
        return node

    def _new_node(self, like: int) -> int:
        self.parent.append(self.parent[like])
        self.origin.append(self.origin[like])
        self.target = np.append(self.target, len(self.target))
        return len(self.parent) - 1

    def _insert(self, node: int, beside: int, was_inside: Sequence[bool]) -> int:
        new = self._new_node(beside)
        order = min(self.splits[own]["order"] if own in self.splits else np.inf for own in (node, beside))
        if beside == 0:  # the root keeps its number, so all that it held gets the new one
            self._set_split(new, self.splits[0])
            new, beside = beside, new
        else:
            self._replace_child(beside, new)
        self._set_split(new, {"children": [beside, node], "order": order})
        for cut, inside in zip(self._all_cuts(), was_inside, strict=True):
            if self._is_inside(cut, node):
                self._clear(cut, node)
            elif inside and beside in cut:
                cut[new] = cut.pop(beside)
            elif inside:
                cut[node] = ""
        return new

    def join(self, nodes: Sequence[int]) -> int:
        """Bring disjoint nodes under one, which is returned. They keep their relations; the larger stay put."""
        size = {node: self.entry["nodes"]["size"][self.origin[node]] for node in nodes}
        paths = [[node, *self._ancestors(node)][::-1] for node in nodes]
        steps = {(depth, *pair) for path in paths for depth, pair in enumerate(pairwise(path))}
        # Each group rises towards the root, and joins any that it meets.
        groups = {node: node for node in nodes}
        for _, parent, at in sorted(steps, reverse=True):
            group = groups[at]
            if parent in groups:
                small, large = sorted([group, groups[parent]], key=size.__getitem__)
                group = self.move(small, large)
                size[group] = size[small] + size[large]
            groups[parent] = group
        return groups[0]

    def merge(self, clusters: Sequence[int], name: str) -> int:
        """Make some clusters one, and return its node. Without a `name` it is called by its number."""
        node = self.join(clusters)
        self._clear(self.cut, node)
        self.cut[node] = name
        for cut in self._all_cuts():
            if len(cut) <= len(self.cut) and (parts := self._clear(cut, node)):
                cut[node] = parts[0]
        return node

    def graft(self, node: int, router: Mapping[str, Any], origin: np.ndarray) -> np.ndarray:
        """Replace all below `node` by the tree of a new `router`. Returns the number of each of that tree's nodes."""
        start = len(self.parent)
        number = np.append(node, start + np.arange(1, len(origin)))
        for cut in self._all_cuts():
            if node not in cut and self._clear(cut, node):
                cut[node] = ""
        below = list(self._below(node))
        self.names = {own: name for own, name in self.names.items() if own not in below[1:]}
        self.target = np.append(np.where(np.isin(self.target, below), start, self.target), [start, *number[1:]])
        self.parent += [-1] * len(number)
        self.origin += origin.tolist()
        self.added[start] = {name: part for name, part in router.items() if name != "names"}
        self.new_rows[start] = router["nodes"]
        for own, split in _split_records(router, number, len(self.before) / len(number)).items():
            self._set_split(own, split)
        return number

    def divide(self, node: int, parts: Sequence[int], name: str | None) -> None:
        """Make the `parts` below `node` clusters. Those without a name are numbered after its `name`, if it has one."""
        self._clear(self.cut, node)
        if name is not None:
            self.names[node] = name
            taken = {*self.names.values(), *self.cut.values()}
            free = (new for number in range(1, len(self.parent)) if (new := f"{name} {number}") not in taken)
            self.names |= {part: next(free) for part in parts if part not in self.names}
        self.cut |= dict.fromkeys(parts, "")

    def add_level(self, label_of: pd.Series) -> None:
        """Put a level above all others. `label_of` has its label for each cluster, and the name of its column."""
        below = self.levels.get("0", self.cut)
        first = {node: next(self.cut[own] for own in self._below(node) if own in self.cut) for node in below}
        groups = pd.Series(list(first)).groupby(label_of[list(first.values())].to_numpy(), sort=False)
        level = {self.join(nodes.tolist()): str(label) for label, nodes in groups}
        taken = set(self.names.values())
        names = {node: f"{name} ({label_of.name})" if name in taken else name for node, name in level.items()}
        self.names = names | self.names
        self.levels = {"0": level} | {str(int(number) + 1): cut for number, cut in self.levels.items()}

    def to_dict(self) -> dict[str, Any]:
        """The parts of the entry that edits change."""
        tree = self.tree()
        nodes = self._nodes(tree)
        parts = {"nodes": nodes, "splits": self._statistics(tree, nodes["size"])} | with_names(self.names)
        for part, cuts in (("cuts", self.cuts), ("levels", self.levels)):
            named = {key: self.names | {node: name for node, name in cut.items() if name} for key, cut in cuts.items()}
            parts[part] = {key: Cut.at(tree.in_order(list(cut)), named[key]).to_dict() for key, cut in cuts.items()}
        leaf = np.where(tree.leaf_number >= 0, np.arange(len(tree)), self.target)
        ends = {end: leaf[self.entry["links"][end]] for end in ("source", "target")}
        is_kept = tree.holds[ends["source"]] & tree.holds[ends["target"]]
        links = {**self.entry["links"], **ends}
        parts["links"] = {name: np.append(column[is_kept], self.new_links[name]) for name, column in links.items()}
        fitted = {"0": {name: self.entry[name] for name in ("nodes", "splits", "links")}}
        parts["routers"] = self.entry.get("routers", fitted) | {str(start): own for start, own in self.added.items()}
        return parts

    def tree(self) -> Tree:
        """The tree as it is now. Its first splits give the main cut, by way of the coarser ones."""
        children = np.full((len(self.parent), 2), -1)
        order = np.zeros(len(self.parent))
        for node, split in self.splits.items():
            children[node] = split["children"]
            order[node] = split["order"]
        above = ({own for node in cut for own in self._ancestors(node)} for cut in (*self._all_cuts(), self.main))
        is_made = [np.isin(np.arange(len(order)), list(nodes)) for nodes in above]
        rank = np.argsort(np.lexsort((order, -np.sum(is_made, axis=0), ~is_made[-1])))
        number = Tree.from_children(children, 0, rank)[1]
        parent = np.full(len(order), -1)
        parent[number[1:]] = np.array(self.parent)[number[1:]]
        return Tree(parent, number[1:])

    def _nodes(self, tree: Tree) -> dict[str, np.ndarray]:
        table = {name: self.entry["nodes"][name][self.origin] for name in ("code", "size", "centroid")}
        for start, rows in self.new_rows.items():
            for name, column in table.items():
                column[start : start + len(rows[name])] = rows[name]
        own = table["size"] * (tree.leaf_number >= 0)
        sizes = tree.totals(own)
        sums = tree.totals(table["centroid"] * own[:, None])
        table["centroid"][tree.splits] = sums[tree.splits] / sizes[tree.splits, None]
        return table | {"parent": tree.parent, "size": sizes, "target": self.target}

    def _statistics(self, tree: Tree, sizes: np.ndarray) -> dict[str, np.ndarray]:
        """A split is untested once its cells have changed, but keeps its support unless a side has gained cells."""
        names = [name for name in self.entry["splits"] if name not in _OF_ROUTERS]
        table = pd.DataFrame(map(self.splits.get, tree.splits), columns=[*names, "first", "second"], dtype=float)
        gain = sizes[tree.pairs] - table[["first", "second"]].to_numpy()
        holds = {name: (gain <= 0 if name in _RESAMPLED else gain == 0).all(1) for name in names}
        return {"children": tree.pairs} | {name: np.where(holds[name], table[name], np.nan) for name in names}

    def _detach(self, node: int) -> None:
        """Take `node` out. Its sibling replaces their parent, but the root and clusters keep their numbers."""
        parent = self.parent[node]
        sibling = sum(self.splits.pop(parent)["children"]) - node
        if parent == 0 or parent in self.cut:
            old, new = sibling, parent
            self.origin[new] = self.origin[old]
            self.target[self.target == old] = new
            if old in self.splits:
                self._set_split(new, self.splits.pop(old))
        else:
            old, new = parent, sibling
            self._replace_child(old, new)
        for names in (*self._all_cuts(), self.names):
            if old in names and new not in names:
                names[new] = names.pop(old)

    def _replace_child(self, old: int, new: int) -> None:
        children = self.splits[self.parent[old]]["children"]
        children[children.index(old)] = new
        self.parent[new] = self.parent[old]

    def _set_split(self, node: int, split: dict[str, Any]) -> None:
        self.splits[node] = split
        for child in split["children"]:
            self.parent[child] = node

    def _all_cuts(self) -> list[dict[int, str]]:
        return [*self.cuts.values(), *self.levels.values()]

    def _ancestors(self, node: int) -> Iterator[int]:
        while node:
            node = self.parent[node]
            yield node

    def _below(self, node: int) -> Iterator[int]:
        yield node
        for child in self.splits[node]["children"] if node in self.splits else ():
            yield from self._below(child)

    def _is_inside(self, cut: Mapping[int, str], node: int) -> bool:
        return any(own in cut for own in self._ancestors(node))

    def _clear(self, cut: dict[int, str], node: int) -> list[str]:
        """Remove the clusters at or below `node`, and return their names."""
        return [cut.pop(own) for own in self._below(node) if own in cut]


def _split_records(entry: Mapping[str, Any], number: np.ndarray, step: float) -> dict[int, dict[str, Any]]:
    """For each node that has one, its split's statistics, children, their sizes, and its place in the order."""
    tree = tree_of(entry)
    first, second = np.asarray(entry["nodes"]["size"])[tree.pairs].T
    columns = {**entry["splits"], "children": number[tree.pairs].tolist(), "first": first, "second": second}
    table = pd.DataFrame(columns | {"order": step * np.arange(len(tree.splits))}, index=number[tree.splits])
    return table.to_dict("index")
