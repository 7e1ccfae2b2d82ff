"""Reads OBO Graphs, the JSON form in which OBO ontologies are released."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sctree._ontology.readers.obo import OboTerm, cell_types
from sctree._ontology.terms import Terms, clean

_OBO_PREFIX = re.compile(r"https?://purl\.obolibrary\.org/obo/")
_IS_A = ("is_a", "rdfs:subClassOf", "http://www.w3.org/2000/01/rdf-schema#subClassOf")
_SCOPES = {"hasExactSynonym": "EXACT", "hasNarrowSynonym": "NARROW"}
_REPLACED_BY = "IAO:0100001"


def is_obo_graphs(content: object) -> bool:
    """Whether parsed JSON has this format's shape."""
    graphs = content.get("graphs") if isinstance(content, Mapping) else None
    return isinstance(graphs, list) and any(isinstance(graph, Mapping) and "nodes" in graph for graph in graphs)


def read_obo_graphs(content: Mapping[str, Any]) -> Terms:
    """The classes and ``is_a`` links. The first graph is the ontology, and further ones are its imports."""
    found: dict[str, OboTerm] = defaultdict(OboTerm)
    graphs = content["graphs"]
    try:
        for node in (node for graph in graphs for node in graph.get("nodes", [])):
            if node.get("type", "CLASS") == "CLASS" and (node.get("lbl") or node.get("meta") or "type" not in node):
                _add_node(found[_short_id(node["id"])], node)
        for edge in (edge for graph in graphs for edge in graph.get("edges", [])):
            if edge["pred"] in _IS_A:
                found[_short_id(edge["sub"])].parents.append(_short_id(edge["obj"]))
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"It is not valid OBO Graphs JSON: a node or edge is incomplete ({error}).") from None
    return cell_types(dict(found), _OBO_PREFIX.sub("", clean(graphs[0].get("id"))))


def _add_node(record: OboTerm, node: Mapping[str, Any]) -> None:
    meta = node.get("meta") or {}
    record.name = record.name or clean(node.get("lbl"))
    record.is_obsolete |= bool(meta.get("deprecated"))
    for synonym in meta.get("synonyms") or []:
        record.synonyms.append((clean(synonym["val"]), _SCOPES.get(_short_id(synonym.get("pred")), "RELATED")))
    values = defaultdict(list)
    for value in meta.get("basicPropertyValues") or []:
        values[_short_id(value["pred"])].append(_short_id(value.get("val")))
    record.synonyms += [(other, "EXACT") for other in values["hasAlternativeId"]]
    record.successors += values[_REPLACED_BY] or values["consider"]


def _short_id(iri: object) -> str:
    """``http://purl.obolibrary.org/obo/CL_0000084`` as ``CL:0000084``, and a property without its namespace."""
    text = _OBO_PREFIX.sub("", clean(iri)).rpartition("oboInOwl#")[2]
    return re.sub(r"^([A-Za-z]+)_(\d+)$", r"\1:\2", text)
