"""Builds the explorer's script, and the HTML of a saved page."""

import json
import re
from collections.abc import Mapping
from importlib.resources import files
from itertools import compress
from string import Template
from typing import Any

from sctree._settings import logger
from sctree.pl._explore.colorings import Colorings

_SIZE_WITH_MARKERS = 9_000_000  # bytes; many mail servers stop at 10 MB
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)


def with_markers(
    scene: Mapping[str, Any], columns: dict[str, str], genes: dict[str, str], colorings: Colorings
) -> dict[str, str]:
    """The packed `genes`, and as many of the nodes' markers as fit in the page."""
    included = dict(genes)
    # Each node's best gene comes before any node's second best, and large nodes first.
    lists = [(node["size"], node[name]) for node in scene["nodes"] for name in ("markers", "changedGenes")]
    ranked = sorted((rank, -size, entry["gene"]) for size, entries in lists for rank, entry in enumerate(entries))
    wanted = [gene for gene in dict.fromkeys(gene for _, _, gene in ranked) if gene not in genes]
    wanted = [] if colorings.matrix is None else list(compress(wanted, colorings.matrix.find(wanted) >= 0))
    room = _SIZE_WITH_MARKERS - len(page(scene, columns, genes).encode())
    for number, (name, packed) in enumerate(colorings.read_genes(wanted)):
        room -= len(json.dumps([name, packed, name]))  # the name is also in the list of genes
        if room < 0:
            logger.info(f"Only the best {number} of {len(wanted)} markers fit in the page. Pass others as `genes`.")
            break
        included[name] = packed
    return included


def page(scene: Mapping[str, Any], columns: dict[str, str], genes: dict[str, str]) -> str:
    """A page with these packed columns and genes."""
    scene = {**scene, "columns": list(columns), "genes": list(genes)}
    content = {"scene": scene, "colorings": list((genes | columns).items())}
    escaped = json.dumps(content, separators=(",", ":")).replace("<", r"\u003c")  # so that no name ends the script
    template = Template(read_static("page.html"))
    return template.substitute(style=read_static("explorer.css"), content=escaped, script=script("page"))


def read_static(name: str) -> str:
    """A file of ``static``."""
    return files("sctree.pl._explore").joinpath("static", name).read_text(encoding="utf-8")


def script(entry: str) -> str:
    """One script that puts the exports of the ES module `entry`, and of all that it imports, in ``modules[name]``.

    Neither anywidget nor a page on disk can resolve relative imports. The modules use only named imports and exported
    declarations, as ESLint checks, so each becomes a function's scope.
    """
    scopes: dict[str, str] = {}

    def add(name: str) -> None:
        source = read_static(f"{name}.js")
        for _, needed in _IMPORT.findall(source):
            if needed not in scopes:
                add(needed)
        exports = ", ".join(exported for _, exported in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r"const \1 = modules.\2;", source))
        scopes[name] = f"modules.{name} = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();\n"

    add(entry)
    return "const modules = {};\n" + "".join(scopes.values())
