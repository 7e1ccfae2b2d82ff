"""The explorer's link to its AnnData: follows its changes, edits it through the public tools, and undoes edits."""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from IPython import get_ipython

from sctree import _store, tl
from sctree._columns import obs_column
from sctree._results.tree import read_tree
from sctree._store.provenance import digest

_ABSENT = object()


class Source:
    """A weak reference to an AnnData. A view, which is seldom assigned to a variable, is taken again if need be."""

    def __init__(self, adata: AnnData) -> None:
        self._adata = weakref.ref(adata)
        self._parent = weakref.ref(adata._adata_ref if adata.is_view else adata)
        self._index = (adata._oidx, adata._vidx) if adata.is_view else None
        self._parent_shape = getattr(self._parent(), "shape", None)
        self._first_variable = _variable_of(adata)

    def get(self) -> AnnData | None:
        """The AnnData, unless it was deleted."""
        adata = self._adata()
        parent = self._parent()
        if adata is None and parent is not None and parent.shape == self._parent_shape:
            return parent[self._index]
        return adata

    def require(self) -> AnnData:
        """The AnnData, or an error if it was deleted."""
        if (adata := self.get()) is None:
            raise ValueError("The explorer's AnnData no longer exists. Assign one to a variable, and explore that.")
        return adata

    def variable(self) -> str:
        """What the notebook calls the AnnData. One that has lost its variable may live on, but edits would be lost."""
        name = _variable_of(self.require())
        if name is None and self._first_variable is not None:
            raise ValueError(f"`{self._first_variable}` is no longer the AnnData shown here. Run this cell again.")
        return name or "adata"


def _variable_of(adata: AnnData) -> str | None:
    variables = dict(getattr(get_ipython(), "user_ns", {}))
    return next((name for name, value in variables.items() if value is adata and not name.startswith("_")), None)


def fingerprint(adata: AnnData, fields: Iterable[_store.Field]) -> str:
    """A digest of the cells' names, all of sctree's results, and these fields. Of an array, two columns count."""
    parts = {key: adata.uns[key] for key in _store.results(adata)} | {"obs/": adata.obs_names}
    for slot, name in fields:
        if slot == "obs" and name in adata.obs.columns:
            parts[f"obs/{name}"] = pd.util.hash_pandas_object(obs_column(adata, name), index=False)
        elif slot != "obs" and (value := getattr(adata, slot).get(name)) is not None:
            parts[f"{slot}/{name}"] = value if slot == "uns" else value[:, :2] if isinstance(value, np.ndarray) else ""
    return digest(parts)


class History:
    """The edits of one explorer: their lines of Python, and the fields that each has replaced."""

    def __init__(self, adata: AnnData) -> None:
        self.lines: list[str] = []
        self._steps: list[tuple[dict[_store.Field, Any], str]] = []
        weakref.finalize(adata, self._steps.clear)

    def edit(self, adata: AnnData, variable: str, key: str, request: dict[str, Any]) -> None:
        """Call the tool that the `request` names on its nodes."""
        stored = read_tree(adata, key)
        names = {node: stored.names.get(node, node) for node in request["nodes"]}
        nodes = [name if stored.nodes_of(name).tolist() == [node] else node for node, name in names.items()]
        tool, subject, options = {
            "name": (tl.rename_clusters, {nodes[0]: request.get("name")}, {}),
            "merge": (tl.merge, nodes, {"name": request.get("name")}),
            "split": (tl.split, nodes[0], {"n_clusters": request.get("nClusters")}),
            "drop": (tl.drop, nodes[0], {}),
        }[request["action"]]
        options["key"] = None if key == "hdtree" else key
        given = {name: value for name, value in options.items() if value is not None}
        before = _fields(adata)
        tool(adata, subject, **given)  # type: ignore[operator]
        after = _fields(adata)
        replaced = {field: before.get(field, _ABSENT) for field in before | after if _differs(field, before, after)}
        self._steps.append((replaced, fingerprint(adata, replaced)))
        arguments = [variable, repr(subject), *(f"{name}={value!r}" for name, value in given.items())]
        self.lines.append(f"sctree.tl.{tool.__name__}({', '.join(arguments)})")

    def can_undo(self, adata: AnnData) -> bool:
        """Whether adata's results are as the last edit left them. Otherwise an undo would destroy later work."""
        return bool(self._steps) and self._steps[-1][1] == fingerprint(adata, self._steps[-1][0])

    def undo(self, adata: AnnData) -> None:
        """Restore the fields that the last edit replaced, and leave all others."""
        if not self.can_undo(adata):
            raise ValueError("The results in adata have changed since the last edit, so it cannot be undone.")
        for (slot, name), value in self._steps.pop()[0].items():
            if value is not _ABSENT:
                getattr(adata, slot)[name] = value
            elif name in getattr(adata, slot):
                del getattr(adata, slot)[name]
        self.lines.pop()


def _fields(adata: AnnData) -> dict[_store.Field, Any]:
    """The tools replace fields and never write into them, so these need no copy."""
    slots = ("obs", "obsm", "obsp", "varm", "uns")
    return {(slot, name): value for slot in slots for name, value in getattr(adata, slot).items()}


def _differs(field: _store.Field, before: dict[_store.Field, Any], after: dict[_store.Field, Any]) -> bool:
    if field[0] == "obs" and field in before:
        return not before[field].equals(after.get(field))
    return before.get(field, _ABSENT) is not after.get(field, _ABSENT)
