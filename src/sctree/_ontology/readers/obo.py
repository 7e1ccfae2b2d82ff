"""Reads an OBO file, of format version 1.0 to 1.4."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sctree._ontology.terms import Terms, clean, warn_of_unknown_parents

if TYPE_CHECKING:
    import networkx as nx

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|\\.|[^!])*")
_MODIFIERS = re.compile(rf'(?<!\\)\{{[^{{}}"=]*=(?:{_QUOTED}|[^{{}}"])*\}}$')
_CONTINUATION = re.compile(r"(?<!\\)\\\n(?![ \t]*(\[\w+\]|[\w-]+:\s))")  # but never into a new stanza or tag
_SYNONYM = re.compile(rf"({_QUOTED})\s*(\w*)")
# The scope that each tag implies. Version 1.0 has a tag for each.
_SYNONYM_TAGS = {
    "synonym": "",
    "exact_synonym": "EXACT",
    "narrow_synonym": "NARROW",
    "broad_synonym": "BROAD",
    "related_synonym": "RELATED",
}


@dataclass
class OboTerm:
    """What OBO text or OBO Graphs JSON says of one id."""

    name: str = ""
    parents: list[str] = field(default_factory=list)
    synonyms: list[tuple[str, str]] = field(default_factory=list)  # the text and its scope, such as "EXACT"
    is_obsolete: bool = False
    successors: list[str] = field(default_factory=list)


def read_obo(text: str) -> Terms:
    """The terms and ``is_a`` links of an OBO file."""
    from obonet.read import get_sections

    _, stanzas, _, header = get_sections(_plain_lines(text))
    found: dict[str, OboTerm] = defaultdict(OboTerm)
    genera: dict[str, list[str]] = defaultdict(list)
    for stanza in stanzas:
        if not stanza.get("id"):
            raise ValueError("A [Term] has no id.")
        term = _unescape(stanza["id"])
        _add_stanza(found[term], stanza, term)
        genera[term] += [_unescape(value) for value in stanza.get("intersection_of", []) if len(value.split()) == 1]
    for term, record in found.items():
        record.parents = record.parents or genera[term]  # a logical definition implies is_a
    return cell_types(dict(found), header.get("ontology", ""))


def cell_types(found: Mapping[str, OboTerm], ontology: str) -> Terms:
    """The current terms, without what the named `ontology` imports on other subjects."""
    import networkx as nx

    current = {term: record for term, record in found.items() if not record.is_obsolete}
    graph = nx.DiGraph((parent, term) for term, record in current.items() for parent in record.parents)
    graph.add_nodes_from(current)
    prefix = re.split("[/.-]", ontology)[0].upper() + ":"
    own = {term for term in current if term.upper().startswith(prefix)}
    kept = set(current)
    if own:
        kept &= _reached(graph, own) | _imported_types(graph, own, current)

    terms = Terms(edges=set(graph.subgraph(kept).edges))
    by_scope = {"EXACT": terms.synonyms, "NARROW": terms.narrow}
    for term, record in found.items():
        if term in kept:
            terms.add(term, record.name)
            for text, scope in record.synonyms:
                by_scope.get(scope, terms.related).append((term, text))
        elif record.is_obsolete:
            name = record.name or term
            advice = " or ".join(
                f"{other} ({found[other].name or other})" if other in found else other for other in record.successors
            )
            terms.obsolete |= dict.fromkeys([term, name, name.removeprefix("obsolete ")], advice)
    warn_of_unknown_parents(_broken_links(current, terms))
    return terms


def _plain_lines(text: str) -> Iterator[str]:
    """The header and the terms as obonet needs them: a blank line before each stanza, and nothing after a value."""
    yield "remark: a header must not be empty"
    is_wanted = True
    for full_line in _CONTINUATION.sub("", text).split("\n"):
        line = _BEFORE_COMMENT.findall(full_line)[0].strip()
        if line.startswith("["):
            is_wanted = line.startswith("[Term]")
            yield ""
        if line and is_wanted:
            line = _MODIFIERS.sub("", line)
            yield line.replace(" !", r" \!")  # obonet would take one between quotes for a comment


def _add_stanza(record: OboTerm, stanza: Mapping[str, Any], term: str) -> None:
    """Several stanzas may describe one term."""
    name = _unescape(stanza.get("name", ""))
    if name and record.name not in ("", name):
        raise ValueError(f"The id {term!r} names both {record.name!r} and {name!r}.")
    record.name = record.name or name
    record.parents += map(_unescape, stanza.get("is_a", []))
    record.is_obsolete |= stanza.get("is_obsolete") == "true"
    record.successors += stanza.get("replaced_by") or stanza.get("consider") or stanza.get("use_term", [])
    record.synonyms += [(_unescape(other), "EXACT") for other in stanza.get("alt_id", [])]
    for tag, scope in _SYNONYM_TAGS.items():
        for match in filter(None, map(_SYNONYM.match, stanza.get(tag, []))):
            record.synonyms.append((_unescape(match[1][1:-1]), scope or match[2]))


def _unescape(text: str) -> str:
    return clean(re.sub(r"\\(.)", lambda match: " " if match[1] in "Wnt" else match[1], text))


def _reached(graph: nx.DiGraph, starts: Iterable[str]) -> set[str]:
    import networkx as nx

    return {term for layer in nx.bfs_layers(graph, list(starts)) for term in layer}


def _imported_types(graph: nx.DiGraph, own: set[str], current: Mapping[str, OboTerm]) -> set[str]:
    """The ancestors of an extension's terms that are cell types, and not such things as "material entity"."""
    upwards = graph.reverse(copy=False)
    ancestors = _reached(upwards, own) - own
    if cell := [term for term, record in current.items() if record.name.casefold() == "cell"]:
        return ancestors & _reached(graph, cell)
    # With no term "cell" to go by, an ancestor of everything tells no types apart.
    tops = [term for term in own if own.isdisjoint(graph.predecessors(term))]
    above_all = set(ancestors)
    for top in tops:
        above_all &= _reached(upwards, [top])
    return {term for term in ancestors if term not in above_all or term.startswith("CL:")}


def _broken_links(current: Mapping[str, OboTerm], terms: Terms) -> list[tuple[str, str]]:
    """Links to an undefined or obsolete id. One into another ontology is usual, unless it cuts a branch off."""
    prefixes = {term.rpartition(":")[0] for term in terms.names}
    tops = terms.names.keys() - {child for _, child in terms.edges}
    cut_off = {term for term in tops if len(tops) > 1 and terms.names[term].casefold() != "cell"}
    return [
        (name, parent)
        for term, name in terms.names.items()
        for parent in current[term].parents
        if parent not in current and (term in cut_off or parent.rpartition(":")[0] in prefixes)
    ]
