"""Reads a Newick tree."""

import re
from collections import Counter

from sctree._arguments import DataError, listing
from sctree._ontology.terms import Terms, check_depth, clean

# Newick libraries reject or join up the unquoted spaces that hierarchies of cell types are written with.
_COMMENT = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]|\[[^\]]*\]"  # some programs nest them
_QUOTED = r"""'(?:[^']|'')*'|"[^"]*\""""
_ID = r"[A-Za-z]+:(?:0\d{6}|(?<=CL:)\d{7})(?=\s*[(),:;\[])"  # CL:0000084 is not a name and a branch length
_PLAIN = r"""[^(),:;\[\]'"][^(),:;\[\]]*"""
_TOKEN = re.compile(
    rf"\s*(?:(?P<quoted>{_QUOTED})|{_COMMENT}|(?P<mark>[(),:;])|(?P<plain>{_ID}|{_PLAIN})|(?P<stray>.{{1,30}}))"
)


def is_newick(text: str) -> bool:
    """Whether the text has the shape of a Newick tree, with any comments around it."""
    return bool(re.match(r"\s*(\[.*\]\s*)?\(", text, re.DOTALL) and re.search(r";\s*(\[[^;]*\]\s*)?$", text))


def read_newick(text: str) -> Terms:
    """The named nodes of a Newick tree; the children of an unnamed one go to the nearest named ancestor."""
    if text.lstrip().upper().startswith("#NEXUS"):
        raise DataError("NEXUS files are not read. Export the tree as Newick.")
    terms = Terms()
    seen = Counter[str]()
    groups: list[list[str]] = [[]]  # the members so far of each open bracket
    children: list[str] = []
    name = ""
    previous = ""
    for match in _TOKEN.finditer(text + "\n;"):  # the text may lack its last mark
        if match["stray"]:
            raise DataError(f"A quote or comment is not closed at {match['stray']!r}.")
        kind = match["mark"] or "name"
        token = match["mark"] or clean(match["quoted"][1:-1].replace("''", "'") if match["quoted"] else match["plain"])
        if not (token or match["quoted"]):  # a comment or spaces
            continue
        if previous == ";" and kind != ";":
            raise DataError("The Newick text continues after its ';', but it must hold only one tree.")
        if kind == "name" and previous == ":":
            if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", token):
                raise DataError(f"{name}:{token} is not a name and a branch length. Put such names in single quotes.")
        elif (kind == "name" and name) or (kind == "(" and previous not in ("", "(", ",")):
            raise DataError(f"Unexpected {token!r} after {name or previous!r}. Put names with brackets in quotes.")
        elif kind == "name":
            name = token
        elif kind == "(":
            groups.append([])
            check_depth(len(groups) - 1)
        elif kind != ":":
            if (kind == ")" and len(groups) == 1) or (kind == ";" and len(groups) > 1):
                raise DataError("The brackets of the Newick tree do not match.")
            if name:
                seen[name] += children != [name]  # (NK)NK is padding, not a subtype of itself
                terms.add(name)
                terms.edges |= {(name, child) for child in children if child != name}
            groups[-1] += [name] if name else children
            name = ""
            children = groups.pop() if kind == ")" else []
        previous = kind
    if repeated := [name for name, count in seen.items() if count > 1]:
        raise DataError(
            f"Several nodes of the Newick tree have the same name, which is ambiguous: {listing(repeated)}. "
            "Give each its own, and export the tree without support values."
        )
    return terms
