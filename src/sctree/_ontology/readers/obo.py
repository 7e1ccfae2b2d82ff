"""Reads an OBO ontology, from text of format version 1.0 to 1.4 or from OBO Graphs JSON."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import networkx as nx

from sctree._arguments import DataError, listing
from sctree._ontology.terms import Terms, clean
from sctree._settings import warn

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|\\.|[^!])*")
_MODIFIERS = re.compile(rf'(?<!\\)\{{[^{{}}"=]*=(?:{_QUOTED}|[^{{}}"])*\}}$')
_CONTINUATION = re.compile(r"(?<!\\)\\\n(?![ \t]*(\[\w+\]|[\w-]+:\s))")  # but never into a new stanza or tag
_SYNONYM = re.compile(rf"({_QUOTED})\s*(EXACT|NARROW)?")
_OBO_PREFIX = re.compile(r"https?://purl\.obolibrary\.org/obo/")
_IS_A = ("is_a", "rdfs:subClassOf", "http://www.w3.org/2000/01/rdf-schema#subClassOf")
# The tag that each property of OBO Graphs stands for.
_PROPERTIES = {"hasExactSynonym": "exact_synonym", "hasNarrowSynonym": "narrow_synonym", "hasAlternativeId": "alt_id"}
_PROPERTIES |= {"IAO:0100001": "replaced_by", "consider": "consider"}

Tags = dict[str, list[str]]  # of one term, with a tag for each scope of synonyms, as in version 1.0


def read_obo(text: str) -> Terms:
    """The terms and ``is_a`` links of an OBO file. Several stanzas may describe one term."""
    header, *stanzas = re.split(r"^[ \t]*(?=\[\w+\])", _CONTINUATION.sub("", text), flags=re.MULTILINE)
    found: dict[str, Tags] = defaultdict(lambda: defaultdict(list))
    for tags in (_tags(stanza) for stanza in stanzas if stanza.startswith("[Term]")):
        if not tags["id"]:
            raise DataError("A [Term] has no id.")
        for tag, values in tags.items():
            found[tags["id"][0]][tag] += values
    return _cell_types(found, "".join(_tags(header)["ontology"]))


def read_obo_graphs(graphs: list[Any]) -> Terms:
    """The classes and ``is_a`` links. The first graph is the ontology, and further ones are its imports."""
    found: dict[str, Tags] = defaultdict(lambda: defaultdict(list))
    for node in (node for graph in graphs for node in _records(graph, "nodes", "id")):
        if node.get("type", "CLASS") == "CLASS" and (node.get("lbl") or node.get("meta") or "type" not in node):
            _add_node(found[_short_id(node["id"])], node)
    for edge in (edge for graph in graphs for edge in _records(graph, "edges", "sub", "pred", "obj")):
        if edge["pred"] in _IS_A:
            found[_short_id(edge["sub"])]["is_a"].append(_short_id(edge["obj"]))
    return _cell_types(found, _OBO_PREFIX.sub("", clean(graphs[0].get("id"))))


def _cell_types(found: Mapping[str, Tags], ontology: str) -> Terms:
    """The current terms, without what the named `ontology` imports on other subjects."""
    names = {term: next(iter(tags["name"]), "") or term for term, tags in found.items()}
    current = {term: tags for term, tags in found.items() if "true" not in tags["is_obsolete"]}
    parents = {
        term: tags["is_a"] or [genus for genus in tags["intersection_of"] if " " not in genus]
        for term, tags in current.items()
    }
    upwards = nx.DiGraph(parents)
    graph = upwards.reverse()
    prefix = re.split("[/.-]", ontology)[0].upper() + ":"
    own = {term for term in current if term.upper().startswith(prefix)}
    # Of the imported ancestors, only cell types are kept, and not such terms as "material entity".
    cell = [term for term in current if names[term].casefold() == "cell"]
    ancestors = _reached(upwards, own) & _reached(graph, cell or current)
    kept = current.keys() & (_reached(graph, own) | ancestors if own else current)

    terms = Terms(edges=set(graph.subgraph(kept).edges))
    for term, tags in found.items():
        if term in kept:
            for name in tags["name"] or [term]:
                terms.add(term, name)
            terms.synonyms += [(term, text) for text in tags["alt_id"] + tags["exact_synonym"]]
            terms.narrow += [(term, text) for text in tags["narrow_synonym"]]
            terms.related += [(term, text) for text in tags["broad_synonym"] + tags["related_synonym"]]
        elif term not in current:
            successors = tags["replaced_by"] or tags["consider"] or tags["use_term"]
            advice = " or ".join(f"{other} ({names[other]})" if other in names else other for other in successors)
            terms.obsolete |= dict.fromkeys([term, names[term], names[term].removeprefix("obsolete ")], advice)
    _warn_of_broken_links(parents, terms)
    return terms


def _tags(stanza: str) -> Tags:
    """Each tag's values, without comments, trailing modifiers and escapes."""
    tags = defaultdict(list)
    for line in stanza.split("\n"):
        tag, _, value = map(str.strip, _BEFORE_COMMENT.findall(line)[0].partition(":"))
        value = _MODIFIERS.sub("", value)
        if tag.endswith("synonym") and (synonym := _SYNONYM.match(value)):
            value = synonym[1][1:-1]
            tag = f"{synonym[2] or 'related'}_synonym".lower() if tag == "synonym" else tag
        tags[tag].append(clean(re.sub(r"\\(.)", lambda match: " " if match[1] in "Wnt" else match[1], value)))
    return tags


def _add_node(tags: Tags, node: Mapping[str, Any]) -> None:
    meta = node.get("meta") or {}
    tags["name"] = tags["name"] or list(filter(None, [clean(node.get("lbl"))]))
    for synonym in _records(meta, "synonyms", "val"):
        tags[_PROPERTIES.get(_short_id(synonym.get("pred")), "related_synonym")].append(clean(synonym["val"]))
    for value in _records(meta, "basicPropertyValues", "pred"):
        tags[_PROPERTIES.get(_short_id(value["pred"]), "property_value")].append(_short_id(value.get("val")))
    tags["is_obsolete"].append("true" if meta.get("deprecated") else "false")


def _records(owner: object, key: str, *required: str) -> Sequence[Mapping[str, Any]]:
    """The objects that `owner` lists under `key`, if any. Each must have the `required` keys."""
    records = (owner.get(key) or []) if isinstance(owner, Mapping) else None
    if isinstance(records, Sequence) and all(isinstance(own, Mapping) and {*required} <= {*own} for own in records):
        return records
    raise DataError(f"The OBO Graphs JSON is incomplete: {key!r} must list objects, each with {listing(required)}.")


def _short_id(iri: object) -> str:
    """``http://purl.obolibrary.org/obo/CL_0000084`` as ``CL:0000084``, and a property without its namespace."""
    text = _OBO_PREFIX.sub("", clean(iri)).rpartition("oboInOwl#")[2]
    return re.sub(r"^([A-Za-z]+)_(\d+)$", r"\1:\2", text)


def _reached(graph: nx.DiGraph, starts: Iterable[str]) -> set[str]:
    return {term for layer in nx.bfs_layers(graph, list(starts)) for term in layer}


def _warn_of_broken_links(parents: Mapping[str, list[str]], terms: Terms) -> None:
    """Report links to an undefined or obsolete id. One into another ontology is usual, unless it cuts a branch off."""
    prefixes = {term.rpartition(":")[0] for term in terms.names}
    tops = terms.names.keys() - {child for _, child in terms.edges}
    cut_off = {term for term in tops if len(tops) > 1 and terms.names[term].casefold() != "cell"}
    unknown = [(term, parent) for term in terms.names for parent in parents[term] if parent not in parents]
    broken = [(term, parent) for term, parent in unknown if term in cut_off or parent.rpartition(":")[0] in prefixes]
    if broken:
        links = listing(f"{terms.names[term]} is_a {parent}" for term, parent in broken)
        warn(f"These links lead to no current term and are ignored: {links}. Correct the ids, or add those terms.")
