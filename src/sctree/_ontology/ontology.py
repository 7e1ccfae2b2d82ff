"""The ontology: cell types and their is-a links, and its entry in ``uns``."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

from sctree._arguments import check_present, listing
from sctree._columns import in_memory
from sctree._ontology.matching import LabelIndex
from sctree._ontology.readers.source import read_source
from sctree._ontology.readers.table import read_levels
from sctree._ontology.terms import Terms, clean, rooted_graph
from sctree._store import Schema

MAX_TERMS_IN_MATRIX = 5000
_SYNONYM_LISTS = Schema("synonyms", "related", "narrow")


class Ontology:
    """Cell types and their is-a links, as a tree or a directed acyclic graph.

    An ontology does not change; :meth:`attach` and :meth:`restrict` return new ones. Wherever a method takes a
    label, that can be a term's id, name or exact synonym, in any case. Several top terms get the root ``"cell"``.

    Parameters
    ----------
    source
        A file (OBO, OBO Graphs, Newick, JSON, or a table as delimited text or ``.xlsx``), Newick text, a data frame,
        ``{parent: [children]}``, nested dicts, ``{child: parent}``, or an ``nx.DiGraph`` from parent to child.
        A table has a column for the parent and one for the child, or one column for each level.
    columns
        A table's columns from coarse to fine, if its headers do not tell.

    Examples
    --------
    >>> ontology = sctree.Ontology({"lymphocyte": ["B cell", "T cell"], "T cell": ["CD4 T", "CD8 T"]})
    >>> ontology.ancestors("cd4 t")
    ['lymphocyte', 'T cell']
    """

    def __init__(self, source: OntologySource, *, columns: Sequence[str] | None = None) -> None:
        self._terms: Terms = read_source(source._terms if isinstance(source, Ontology) else source, columns)
        self._graph = rooted_graph(self._terms)
        self._names: dict[str, str] = dict(self._graph.nodes(data="name"))
        self._position = {term: number for number, term in enumerate(self._names)}

    @classmethod
    def from_obs(cls, obs: Any, columns: Sequence[str]) -> Ontology:
        """Build the ontology that columns of labels imply.

        Parameters
        ----------
        obs
            An AnnData, or its ``obs``.
        columns
            The columns from coarse to fine. A cell's finer labels may be missing.
        """
        table = getattr(obs, "obs", obs)
        if isinstance(columns, str) or not all(isinstance(name, str) for name in columns):
            raise TypeError(f"`columns` must be a list of column names, not {columns!r}.")
        for name in columns:
            check_present(name, table.columns, "adata.obs")
        paths = in_memory(table[list(columns)]).drop_duplicates()
        is_complete = len(columns) > 1 and paths.notna().all(axis=None)
        if is_complete and paths.iloc[:, -1].nunique() < paths.iloc[:, 0].nunique() == len(paths):
            raise ValueError(f"The columns {listing(columns)} run from fine to coarse. Reverse them.")
        return cls(read_levels([clean(value) for value in path] for path in paths.itertuples(index=False)))

    @property
    def names(self) -> list[str]:
        """The terms' names, depth first and each after its parents. Terms that share a name get their id appended."""
        return list(self._names.values())

    @property
    def ids(self) -> list[str]:
        """The terms' ids, in the order of :attr:`names`. Where the source has none, they are the names."""
        return list(self._names)

    @property
    def root(self) -> str:
        """The name of the top term."""
        return next(iter(self._names.values()))

    @property
    def depths(self) -> np.ndarray:
        """The number of links on the longest path from the root to each term."""
        return np.array([depth for _, depth in self._graph.nodes(data="depth")])

    @property
    def is_tree(self) -> bool:
        """Whether no term has several parents."""
        return len(self._terms.edges) == len(self) - 1

    def match(self, labels: Iterable[object]) -> list[str]:
        """The name of each label's term. One error lists all unmatched, ambiguous and obsolete labels."""
        return [self._names[term] for term in self._ids_of(labels)]

    def parents(self, label: str) -> list[str]:
        """The names of the terms directly above one."""
        return self._in_order(self._graph.predecessors(*self._ids_of([label])))

    def children(self, label: str) -> list[str]:
        """The names of the terms directly below one."""
        return self._in_order(self._graph.successors(*self._ids_of([label])))

    def ancestors(self, label: str) -> list[str]:
        """The names of all terms above one, from the root down."""
        return self._in_order(nx.ancestors(self._graph, *self._ids_of([label])))

    def descendants(self, label: str) -> list[str]:
        """The names of all terms below one."""
        return self._in_order(nx.descendants(self._graph, *self._ids_of([label])))

    def attach(
        self, terms: Mapping[str, str | Sequence[str]] | None = None, *, synonyms: Mapping[str, str] | None = None
    ) -> Ontology:
        """A copy with terms or synonyms of your own.

        Parameters
        ----------
        terms
            Each new term's parent or parents, which may be new terms too.
        synonyms
            The term that each further label stands for.
        """
        parents = {
            clean(name): [above] if isinstance(above, str) else list(above) for name, above in (terms or {}).items()
        }
        others = {clean(label): term for label, term in (synonyms or {}).items()}
        if taken := [name for name in (*parents, *others) if not name or name in self._index.verbatim]:
            raise ValueError(f"New terms and synonyms need names of their own, but the ontology has {listing(taken)}.")
        grown = copy.deepcopy(self._terms)
        for name in parents:
            grown.add(name)
        index = LabelIndex(grown, self._names | {name: name for name in parents})
        for name, above in parents.items():
            grown.edges |= {(parent, name) for parent in index.ids(above or [self.root], "The parents")}
        replaced = {label.casefold() for label in others}
        grown.synonyms = [(term, text) for term, text in grown.synonyms if text.casefold() not in replaced]
        grown.synonyms += zip(index.ids(others.values(), "The synonyms' terms"), others, strict=True)
        return Ontology(grown)

    def restrict(self, labels: Iterable[object]) -> Ontology:
        """A copy with only these labels' terms and all their ancestors."""
        given = set(self._ids_of(labels))
        kept = {term for layer in nx.bfs_layers(self._graph.reverse(copy=False), list(given)) for term in layer}
        # The Cell Ontology has other top terms beside "cell". Without them, the root that joined them has no use.
        if self.ids[0] == "root" and self._in_order(kept & set(self._graph["root"])) == ["cell"]:
            kept -= {"root"} - given
        # A synonym that was ambiguous, or hidden by a name, must not gain a meaning because its rivals are gone.
        synonyms, narrow = (
            [(term, text) for term, text in pairs if term in kept and self._index.candidates(text) == [term]]
            for pairs in (self._terms.synonyms, self._terms.narrow)
        )
        related = [(term, text) for term, text in self._terms.related if term in kept]
        names = {term: name for term, name in self._names.items() if term in kept}
        edges = {edge for edge in self._terms.edges if kept.issuperset(edge)}
        return Ontology(Terms(names, edges, synonyms, related, narrow))

    def ancestor_matrix(self) -> pd.DataFrame:
        """Whether each row's term is each column's term or one of its ancestors."""
        return pd.DataFrame(np.isfinite(self._steps_down()), index=self.names, columns=self.names)

    def distance_matrix(self) -> pd.DataFrame:
        """The links on the shortest path between each two terms, up to a common ancestor and down again."""
        distances = self._steps_down()
        for term, row in list(self._position.items())[1:]:
            above = [self._position[parent] for parent in self._graph.predecessors(term)]
            # d(term, other) = min(steps down to other, 1 + d(parent, other)); parents come first
            distances[row] = np.minimum(distances[row], distances[above].min(0) + 1)
        return pd.DataFrame(distances.astype(np.int64), index=self.names, columns=self.names)

    def to_networkx(self) -> nx.DiGraph:
        """A graph of the names from parent to child. Each node has its ``id``, ``name`` and ``depth``."""
        return nx.relabel_nodes(self._graph, self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values())

    def __contains__(self, label: object) -> bool:
        return len(self._index.candidates(label)) == 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ontology) and (self._names, self._terms.edges) == (other._names, other._terms.edges)

    def __hash__(self) -> int:
        return hash(frozenset(self._terms.edges))

    def __repr__(self) -> str:
        shape = "tree" if self.is_tree else "DAG"
        return f"<Ontology: a {shape} of {len(self)} terms, {self.depths.max()} levels below {self.root!r}>"

    @cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex(self._terms, self._names)

    def _ids_of(self, labels: Iterable[object], what: str = "The labels") -> list[str]:
        if isinstance(labels, str):
            raise TypeError(f"Pass a list of labels, such as [{labels!r}].")
        return self._index.ids(labels, what)

    def _in_order(self, terms: Iterable[str]) -> list[str]:
        return [self._names[term] for term in sorted(terms, key=self._position.__getitem__)]

    def _steps_down(self) -> np.ndarray:
        """The fewest links from each row's term down to each column's; infinite if it is not below."""
        if len(self) > MAX_TERMS_IN_MATRIX:
            raise ValueError(
                f"A matrix over {len(self):,} terms is past the limit of {MAX_TERMS_IN_MATRIX:,}. "
                "Cut the ontology down to the terms in use with `restrict`."
            )
        return shortest_path(nx.to_scipy_sparse_array(self._graph), unweighted=True)


OntologySource: TypeAlias = Ontology | Terms | str | os.PathLike | Mapping | pd.DataFrame | nx.DiGraph


def term_numbers(ontology: Ontology, labels: Iterable[object], what: str = "The labels") -> np.ndarray:
    """The position of each label's term in ``ontology.names``; an error calls the labels `what`."""
    return np.array([ontology._position[term] for term in ontology._ids_of(labels, what)], dtype=np.int64)


def ontology_to_entry(ontology: Ontology) -> dict[str, Any]:
    """Plain arrays, in which a term is its position in ``ontology.names``."""
    position = ontology._position
    edges = sorted((position[parent], position[child]) for parent, child in ontology._terms.edges)
    entry = {
        "ids": ontology.ids,
        "names": ontology.names,
        "edges": np.array(edges, dtype=np.int64).reshape(-1, 2),  # edges × (parent, child)
    }
    for key, pairs in _SYNONYM_LISTS.dump(ontology._terms).items():
        if pairs:
            entry[key] = {"term": [position[term] for term, _ in pairs], "text": [text for _, text in pairs]}
    return entry


def ontology_from_entry(entry: Mapping[str, Any]) -> Ontology:
    """The inverse of `ontology_to_entry`."""
    ids = [str(term) for term in entry["ids"]]
    names = [str(name) for name in entry["names"]]
    edges = {(ids[parent], ids[child]) for parent, child in entry["edges"]}
    terms = Terms(dict(zip(ids, names, strict=True)), edges)
    for key, pairs in _SYNONYM_LISTS.dump(terms).items():
        if key in entry:
            pairs += [(ids[term], str(text)) for term, text in zip(entry[key]["term"], entry[key]["text"], strict=True)]
    return Ontology(terms)
