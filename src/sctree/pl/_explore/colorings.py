"""Turns columns, genes and other values for each cell into compact text, which ``static/packing.js`` reads."""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import to_hex

from sctree._arguments import NotFoundError, hint
from sctree._input.expression import gene_matrix
from sctree._input.names import MISSING
from sctree._stats import slices
from sctree.pl._coloring import Coloring, read_coloring, with_distinct_colors

_VALUES_PER_PASS = 2**24  # genes are read as dense columns, so a few at a time
_DIGITS = 3  # finer than any colour scale, and about 10 bits a value


class Colorings:
    """An AnnData's columns and genes, each packed when it is asked for."""

    def __init__(self, adata: AnnData, *, layer: str | None, use_raw: bool | None, gene_symbols: str | None) -> None:
        self.adata = adata
        self.columns = [name for name in adata.obs.columns if isinstance(name, str) and _can_color(adata.obs[name])]
        self.matrix = None  # for an AnnData that holds only embeddings
        self.genes: list[str] = []  # what to print for each gene and antibody tag
        if adata.raw is not None or (adata.X is not None and adata.n_vars) or layer or use_raw or gene_symbols:
            # The legend names the matrix, so the choice of `.raw` is not logged again after each cell.
            use_raw = adata.raw is not None and layer is None if use_raw is None else use_raw
            self.matrix = gene_matrix(adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols)
            self.genes = (self.matrix.whole or self.matrix).symbols.tolist()

    def has(self, name: str) -> bool:
        """Whether there is a column or a gene of this name."""
        is_gene = self.matrix is not None and self.matrix.including([name]).find([name])[0] != MISSING
        return is_gene or name in self.columns

    def check(self, name: str) -> None:
        """Refuse a name that is neither."""
        if not self.has(name):
            raise NotFoundError(
                f"{name!r} is neither a column of adata.obs nor a gene. {hint(name, [*self.columns, *self.genes])}"
            )

    def read(self, name: str) -> str:
        """A column or else a gene."""
        if name in self.columns:
            return _packed(read_coloring(self.adata, name), "obs")
        return next(self.read_genes([name]))[1]

    def for_page(self, shown: str, asked: list[str], own: list[str], genes: list[str]) -> tuple[dict, dict]:
        """The packed columns and genes among the colouring on show, the columns `asked` for, sctree's and `genes`."""
        columns = {name: self.read(name) for name in dict.fromkeys([*asked, shown, *own]) if name in self.columns}
        return columns, dict(self.read_genes(genes if shown in columns else [*genes, shown]))

    def read_genes(self, names: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each name with its gene, in few passes over the matrix."""
        for part in slices(len(names), self.adata.n_obs, _VALUES_PER_PASS):
            matrix = self.matrix or gene_matrix(self.adata)  # the latter raises if there are no genes
            for name, values in zip(names[part], matrix.columns(names[part]).T, strict=True):
                yield name, _packed(Coloring(name, values.astype(float)), matrix.source)


def _can_color(column: Any) -> bool:
    """Whether it holds labels or numbers, and not lists or the like."""
    if not isinstance(column, pd.Series) or column.dtype != object:  # a lazy column comes from a file
        return True
    return pd.api.types.infer_dtype(column) == "string" or all(map(pd.api.types.is_hashable, column))


def _packed(coloring: Coloring, source: str) -> str:
    header = {"name": coloring.name, "source": source}
    if coloring.is_numeric:
        return _pack_column(header | {"diverging": coloring.diverging}, rounded(coloring.values))
    # An unused category may name a patient whose cells were removed.
    used = np.unique(coloring.values[coloring.values >= 0])
    colors = [to_hex(color) for color in with_distinct_colors(coloring).palette[used]]
    codes = pd.Index(used).get_indexer(coloring.values)
    return _pack_column(header | {"categories": list(coloring.labels[used]), "colors": colors}, codes)


def pack(content: Any) -> str:
    """JSON, compressed and in Base64."""
    text = json.dumps(content, separators=(",", ":"), allow_nan=False)
    return _compressed(text.encode(), zlib.Z_DEFAULT_STRATEGY)


def _pack_column(header: dict[str, Any], values: np.ndarray) -> str:
    """The `header` with the distinct values as ``levels``, a space, and each cell's position among them."""
    levels, codes = np.unique(values, return_inverse=True)
    n_bytes = np.min_scalar_type(len(levels)).itemsize
    # All the lowest bytes come first. Without a search for repeats, this is two thirds of the size of JSON.
    planes = codes.astype(f"<u{n_bytes}").view(np.uint8).reshape(-1, n_bytes).T
    content = header | {"levels": listed(levels), "nCells": len(values)}
    return f"{pack(content)} {_compressed(planes.tobytes(), zlib.Z_RLE)}"


def _compressed(content: bytes, strategy: int) -> str:
    compressor = zlib.compressobj(level=4, strategy=strategy)
    return base64.b64encode(compressor.compress(content) + compressor.flush()).decode()


def listed(values: np.ndarray) -> list[Any]:
    """Nested lists, with ``None`` for the NaN and inf that JSON lacks."""
    return np.ma.masked_invalid(values).tolist()


def rounded(values: np.ndarray) -> np.ndarray:
    """Three significant digits, or more where the values lie close together. Whole numbers stay as they are."""
    known = values[np.isfinite(values)]
    if (known == np.rint(known)).all():
        return values
    size = np.minimum(np.abs(values), np.ptp(known) or np.inf)
    with np.errstate(all="ignore"):
        factor = 10 ** (_DIGITS - 1 - np.floor(np.log10(size)))
        result = np.rint(values * factor) / factor
    return np.where(np.isfinite(result), result, values)
