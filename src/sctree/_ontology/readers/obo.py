"""Reads an OBO file."""

from __future__ import annotations

import io
import re

from sctree._ontology.terms import Terms, clean

_SYNONYM = re.compile(r'"((?:[^"\\]|\\.)*)"\s*(\w*)')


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
