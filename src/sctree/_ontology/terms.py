"""The terms that every ontology reader returns: how their names are cleaned, and how they are checked and ordered."""

import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, count, pairwise

import networkx as nx
import pandas as pd
from natsort import natsorted

from sctree._arguments import DataError

MAX_TERMS = 200_000
MAX_DEPTH = 100

_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "(none)", "null"})
_ZERO_WIDTH = dict.fromkeys(map(ord, "\ufeff\u200b"))


@dataclass
class Terms:
    """An ontology as it was read, before any check."""

    names: dict[str, str] = field(default_factory=dict)  # by id
    edges: set[tuple[str, str]] = field(default_factory=set)  # the parent's id and the child's
    synonyms: list[tuple[str, str]] = field(default_factory=list)  # an id and another name for the same thing
    related: list[tuple[str, str]] = field(default_factory=list)  # an id and a broader or merely related name
    narrow: list[tuple[str, str]] = field(default_factory=list)  # an id and a name for some of its cells
    obsolete: dict[str, str] = field(default_factory=dict)  # a retired id or name, and what to use instead

    def add(self, term: str, name: str | None = None) -> None:
        """Add a term; its name is its id until it is given another."""
        if name and self.names.get(term, term) not in (term, name):
            raise DataError(f"The id {term!r} names both {self.names[term]!r} and {name!r}.")
        self.names[term] = name or self.names.get(term, term)
        if len(self.names) > MAX_TERMS:
            raise DataError(f"The ontology has more than {MAX_TERMS:,} terms, which is the limit.")

    def add_path(self, path: list[str]) -> None:
        """Add terms from coarse to fine. A repeated name is padding, not a subtype of itself."""
        for term in path:
            self.add(term)
        self.edges |= {(parent, child) for parent, child in pairwise(path) if parent != child}


def clean(value: object) -> str:
    """A label as text without stray spaces; empty if it is missing. 1.0, as spreadsheets give it, is "1"."""
    if not isinstance(value, str):
        if pd.isna(value) is True:
            return ""
        value = int(value) if isinstance(value, float) and value.is_integer() else value
    if "\0" in str(value):  # it would make the AnnData impossible to save
        raise DataError(f"The text {value!r} holds a NUL character. Remove it.")
    return " ".join(unicodedata.normalize("NFC", str(value)).translate(_ZERO_WIDTH).split())


def term_name(value: object) -> str:
    """The value as cleaned text, which must not be empty."""
    if not (name := clean(value)):
        raise DataError(f"A term needs a name, but one is {value!r}.")
    return name


def spelling_key(text: str) -> str:
    """What two spellings share that differ only by case, a final full stop or the width of their letters."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def is_blank(text: str) -> bool:
    """Whether cleaned text is one of the ways that people write "no value"."""
    return text.casefold() in _BLANKS


def check_depth(depth: int) -> None:
    """Refuse a hierarchy that no set of cell types could need."""
    if depth > MAX_DEPTH:
        raise DataError(f"The ontology is more than {MAX_DEPTH} levels deep, which is the limit on depth.")


def rooted_graph(terms: Terms) -> nx.DiGraph:
    """Ids from parent to child, in depth-first order, each with a unique ``name``, its ``depth`` and its ``id``.

    The order does not depend on the terms' source. Several top terms get a common root, which is added to `terms`.
    """
    if not terms.names:
        raise DataError("The ontology has no terms.")
    graph = nx.DiGraph(sorted(terms.edges))
    graph.add_nodes_from(terms.names)
    tops = [term for term, n_parents in graph.in_degree if n_parents == 0]
    if len(tops) > 2 and sum(n_children == 0 for _, n_children in graph.out_degree) == 1:
        raise DataError("The ontology has a single leaf. Swap parents and children, or give the top terms a parent.")
    if len(tops) > 1:
        taken = {text.casefold() for pair in terms.names.items() for text in pair}
        names = chain(["cell", "root"], ("all cells" + "*" * number for number in count()))
        root = next(name for name in names if name not in taken)
        terms.add(root)
        terms.edges |= {(root, top) for top in tops}
        graph.add_edges_from((root, top) for top in tops)
        tops = [root]

    depths = _depths(graph, tops, terms)
    if len(depths) < len(graph):
        cycle = [terms.names[parent] for parent, _ in nx.find_cycle(graph.subgraph(graph.nodes - depths.keys()))]
        raise DataError(f"The ontology has a cycle: {' -> '.join(map(repr, [*cycle, cycle[0]]))}.")
    uses = Counter(terms.names.values())
    ordered = nx.DiGraph()
    for term, depth in depths.items():
        name = terms.names[term]
        ordered.add_node(term, name=name if uses[name] == 1 else f"{name} ({term})", depth=depth, id=term)
    position = {term: number for number, term in enumerate(depths)}
    ordered.add_edges_from(sorted(graph.edges, key=lambda edge: (position[edge[0]], position[edge[1]])))
    return ordered


def _depths(graph: nx.DiGraph, tops: list[str], terms: Terms) -> dict[str, int]:
    """The longest path to each term that is not on or below a cycle; a term comes after all its parents."""
    waiting = dict(graph.in_degree)
    depths: dict[str, int] = {}
    stack = list(tops)
    while stack:
        term = stack.pop()
        depths[term] = max((depths[parent] + 1 for parent in graph.predecessors(term)), default=0)
        check_depth(depths[term])
        for child in graph.successors(term):
            waiting[child] -= 1
        ready = sorted(child for child in graph.successors(term) if waiting[child] == 0)
        stack += natsorted(ready, key=terms.names.get)[::-1] if len(ready) > 1 else ready
    return depths
