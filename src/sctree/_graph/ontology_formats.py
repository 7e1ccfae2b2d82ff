"""Reads an ontology from OBO, from Newick, from a dict or from a graph."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sctree._arguments import listing
from sctree._graph.ontology_terms import Terms, check_depth, clean, is_blank

if TYPE_CHECKING:
    import networkx as nx

_SYNONYM = re.compile(r'"((?:[^"\\]|\\.)*)"\s*(\w*)')
# Newick libraries reject or join up the unquoted spaces that hierarchies of cell types are written with.
_NEWICK_TOKEN = re.compile(r"""\s*(?:('(?:[^']|'')*'|"[^"]*")|(\[[^\]]*\])|([(),:;])|([^(),:;\[\]'"][^(),:;\[\]]*))""")


def read_obo(text: str) -> Terms:
    """The terms and ``is_a`` links of an OBO file, without the terms that it imports from other ontologies."""
    import networkx as nx
    from obonet.read import get_sections

    lines = [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("!")]
    # obonet finds stanzas by the blank lines between them, which the format does not require.
    stanzas = "\n".join(f"\n{line}" if line.startswith("[") else line for line in lines)
    _, entries, _, header = get_sections(io.StringIO(f"remark: start\n{stanzas}"))
    if any("id" not in entry for entry in entries):
        raise ValueError("A [Term] has no id.")
    names = {entry["id"]: _unescape(entry.get("name", entry["id"])) for entry in entries}
    current = [entry for entry in entries if entry.get("is_obsolete") != "true"]
    graph = nx.DiGraph((parent, entry["id"]) for entry in current for parent in entry.get("is_a", []))
    graph.add_nodes_from(entry["id"] for entry in current)
    kept = {entry["id"] for entry in current}
    prefix = re.split("[/.-]", header.get("ontology", ""))[0].upper() + ":"
    if own := [term for term in kept if term.upper().startswith(prefix)]:
        kept &= {term for layer in nx.bfs_layers(graph, own) for term in layer}

    terms = Terms(edges=set(graph.subgraph(kept).edges))
    for entry in entries:
        term = entry["id"]
        if term in kept:
            terms.add(term, names[term])
            terms.synonyms += [(term, other) for other in entry.get("alt_id", [])]
            for match in filter(None, map(_SYNONYM.match, entry.get("synonym", []))):
                (terms.synonyms if match[2] == "EXACT" else terms.related).append((term, _unescape(match[1])))
        elif entry.get("is_obsolete") == "true":
            successors = entry.get("replaced_by") or entry.get("consider", [])
            advice = " or ".join(f"{other} ({names[other]})" if other in names else other for other in successors)
            terms.obsolete |= dict.fromkeys([term, names[term], names[term].removeprefix("obsolete ")], advice)
    return terms


def _unescape(text: str) -> str:
    return clean(re.sub(r"\\(.)", r"\1", text))


def read_newick(text: str) -> Terms:
    """The named nodes of a Newick tree; the children of an unnamed one go to the nearest named ancestor."""
    terms, seen = Terms(), Counter[str]()
    groups: list[list[str]] = [[]]  # the members so far of each open bracket
    children: list[str] = []
    name, previous = "", ""
    for kind, token in _newick_tokens(text):
        if previous == ";":
            raise ValueError("The Newick text goes on after its ';'. It must hold one tree.")
        if kind == "name" and previous == ":":
            if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", token):
                raise ValueError(f"{name}:{token} is not a name and a branch length. Put such names in single quotes.")
        elif (kind == "name" and name) or (kind == "(" and previous not in ("", "(", ",")):
            raise ValueError(f"Unexpected {token!r} after {name or previous!r}. Put names with brackets in quotes.")
        elif kind == "name":
            name = token
        elif kind == "(":
            groups.append([])
            check_depth(len(groups) - 1)
        elif kind != ":":
            if (kind == ")" and len(groups) == 1) or (kind == ";" and len(groups) > 1):
                raise ValueError("The brackets of the Newick tree do not match.")
            if name:
                seen[name] += 1
                terms.add(name)
                terms.edges |= {(name, child) for child in children}
            groups[-1] += [name] if name else children
            name, children = "", groups.pop() if kind == ")" else []
        previous = kind
    if repeated := [name for name, count in seen.items() if count > 1]:
        raise ValueError(
            f"Several nodes of the Newick tree have the same name, which is ambiguous: {listing(repeated)}."
        )
    return terms


def _newick_tokens(text: str) -> Iterable[tuple[str, str]]:
    text, position = text.strip().removesuffix(";") + ";", 0
    while position < len(text):
        match = _NEWICK_TOKEN.match(text, position)
        if match is None:
            raise ValueError(f"A quote or comment is not closed at {text[position : position + 30]!r}.")
        quoted, _, mark, plain = match.groups()
        position = match.end()
        if mark:
            yield mark, mark
        elif quoted or (plain and plain.strip()):
            yield "name", clean(plain or quoted[1:-1].replace("''", "'"))


def read_mapping(mapping: Mapping[Any, Any]) -> Terms:
    """``{child: parent}``, or ``{parent: children}`` with lists or further dicts as the children."""
    terms = Terms()
    groups = [name for name, value in mapping.items() if _is_group(value)]
    singles = [name for name, value in mapping.items() if not _is_group(value) and not is_blank(clean(value))]
    if groups and singles:
        raise ValueError(
            f"The dict is ambiguous: {groups[0]!r} has a list of children, but {singles[0]!r} has a single name, "
            "which stands for a parent. Write {parent: [children]} or {child: parent} throughout."
        )
    if groups:
        _add_children(terms, [], mapping)
        return terms
    for child, parent in mapping.items():
        terms.add_path([_name(child)] if is_blank(clean(parent)) else [clean(parent), _name(child)])
    return terms


def _add_children(terms: Terms, path: list[str], children: Any, depth: int = 0) -> None:
    check_depth(depth // 2 - 1)  # a level can take both a list and a dict
    if isinstance(children, Mapping):
        for name, below in children.items():
            terms.add_path([*path, _name(name)])
            _add_children(terms, [_name(name)], below, depth + 1)
    elif _is_group(children):
        for child in children:
            _add_children(terms, path, child, depth + 1)
    elif clean(children):
        terms.add_path([*path, clean(children)])


def _is_group(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _name(value: object) -> str:
    if not (name := clean(value)):
        raise ValueError(f"A term needs a name, but one is {value!r}.")
    return name


def read_graph(graph: nx.Graph) -> Terms:
    """A graph from parent to child, with the optional node attributes ``name`` and ``synonyms``."""
    if not graph.is_directed() or graph.is_multigraph():
        raise TypeError(
            f"The graph must be an nx.DiGraph from parent to child, not {type(graph).__name__}. "
            "For a graph that was read from OBO, pass the file instead."
        )
    ids = {node: _name(node) for node in graph}
    if repeated := [term for term, count in Counter(ids.values()).items() if count > 1]:
        raise ValueError(f"Several nodes of the graph read as the same text, which is ambiguous: {listing(repeated)}.")
    terms = Terms(edges={(ids[parent], ids[child]) for parent, child in graph.edges})
    for node, attributes in graph.nodes(data=True):
        terms.add(ids[node], clean(attributes.get("name")))
        synonyms = attributes.get("synonyms", [])
        terms.synonyms += [(ids[node], clean(text)) for text in (synonyms if _is_group(synonyms) else [synonyms])]
    return terms
