"""Reads a Newick tree."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from sctree._arguments import listing
from sctree._ontology.terms import Terms, check_depth, clean

# Newick libraries reject or join up the unquoted spaces that hierarchies of cell types are written with.
_TOKEN = re.compile(r"""\s*(?:('(?:[^']|'')*'|"[^"]*")|(\[[^\]]*\])|([(),:;])|([^(),:;\[\]'"][^(),:;\[\]]*))""")


def is_newick(text: str) -> bool:
    """Whether the text has the shape of a Newick tree."""
    return text.lstrip().startswith("(") and text.rstrip().endswith(";")


def read_newick(text: str) -> Terms:
    """The named nodes of a Newick tree; the children of an unnamed one go to the nearest named ancestor."""
    terms = Terms()
    seen = Counter[str]()
    groups: list[list[str]] = [[]]  # the members so far of each open bracket
    children: list[str] = []
    name = ""
    previous = ""
    for kind, token in _tokens(text):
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
            name = ""
            children = groups.pop() if kind == ")" else []
        previous = kind
    if repeated := [name for name, count in seen.items() if count > 1]:
        raise ValueError(
            f"Several nodes of the Newick tree have the same name, which is ambiguous: {listing(repeated)}."
        )
    return terms


def _tokens(text: str) -> Iterable[tuple[str, str]]:
    text = text.strip().removesuffix(";") + ";"
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            raise ValueError(f"A quote or comment is not closed at {text[position : position + 30]!r}.")
        quoted, _, mark, plain = match.groups()
        position = match.end()
        if mark:
            yield mark, mark
        elif quoted or (plain and plain.strip()):
            yield "name", clean(plain or quoted[1:-1].replace("''", "'"))
