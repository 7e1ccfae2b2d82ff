"""A column or a gene with its colours. Titles, palettes and limits mean what they do in scanpy's plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, TwoSlopeNorm, is_color_like, to_hex

from sctree._arguments import NotFoundError, check_number, hint
from sctree._columns import as_list, default_colors, group_colors, is_numeric, obs_column, obs_groups
from sctree._input.expression import gene_matrix
from sctree._input.names import MISSING
from sctree._results.comparison import comparison_behind

MISSING_COLOR = "#d3d3d3"
MAX_COLORS = 102  # scanpy's largest palette

Palette = str | Sequence[Any] | Mapping[Any, Any]
Limits = tuple[float | None, float | None, float | None]  # vmin, vcenter, vmax


@dataclass(frozen=True)
class Coloring:
    """The values that colour one panel."""

    name: str
    values: np.ndarray  # floats, or integer codes of categories with -1 if missing
    categories: Sequence[str] = ()
    colors: Sequence[str] = ()
    diverging: bool = False  # whether the values are log2 fold changes
    of_nodes: bool = False  # whether there is a value for each node of a tree, not for each cell
    has_legend: bool = True
    title: str = ""
    cmap: str | None = None
    limits: Limits = (None, None, None)

    @property
    def is_numeric(self) -> bool:
        """Whether the values are numbers and not categories."""
        return self.values.dtype.kind == "f"

    @property
    def is_missing(self) -> np.ndarray:
        """A mask of the missing values."""
        return ~np.isfinite(self.values) if self.is_numeric else self.values < 0

    @property
    def labels(self) -> np.ndarray:
        """The label of each code. The last is that of missing values."""
        return np.array([*self.categories, "NA"], dtype=object)

    @property
    def palette(self) -> np.ndarray:
        """The colour of each code. The last is that of missing values."""
        return np.array([*self.colors, MISSING_COLOR], dtype=object)

    @property
    def color_of(self) -> dict[str, str]:
        """The colour of each category."""
        return dict(zip(self.categories, self.colors, strict=True))

    def scale(self, values: np.ndarray) -> ScalarMappable:
        """The colour scale for these finite values."""
        vmin, vcenter, vmax = self.limits
        if self.diverging or vcenter is not None:
            middle = vcenter or 0
            # A fold change's scale spans at least a twofold change, so that noise stays pale.
            reach = np.abs(values - middle).max(initial=1 if self.diverging else 0) or 1
            low = middle - reach if vmin is None else vmin
            high = middle + reach if vmax is None else vmax
            if low < middle < high:
                return ScalarMappable(TwoSlopeNorm(middle, low, high), self.cmap or "coolwarm")
        low, high = (values.min(), values.max()) if len(values) else (0, 1)
        high = high if vmax is None else vmax
        low = (low if low < high or vmax is None else high - 1) if vmin is None else vmin
        return ScalarMappable(Normalize(low, high if high > low else low + 1), self.cmap)


def read_groups(adata: AnnData, name: str) -> Coloring:
    """A column of ``obs`` as categories, in scanpy's colours."""
    groups = obs_groups(adata, name)
    return Coloring(name, groups.codes.astype(np.int64), list(map(str, groups.categories)), group_colors(adata, name))


def read_coloring(adata: AnnData, name: str, **gene_options: Any) -> Coloring:
    """A column of ``obs``, or else a gene of the matrix that `gene_options` select."""
    if name in adata.obs.columns:
        column = obs_column(adata, name)
        if not is_numeric(column):
            return read_groups(adata, name)
        values = column.to_numpy(dtype=float, na_value=np.nan)
        return Coloring(name, values, diverging=comparison_behind(adata, name) is not None)
    matrix = gene_matrix(adata, **{"use_raw": None, **gene_options})
    if matrix.including([name]).find([name])[0] == MISSING:
        raise NotFoundError(
            f"{name!r} is neither a column of adata.obs nor a gene of adata.{matrix.source}. "
            f"{hint(name, [*adata.obs.columns, *matrix.symbols])}"
        )
    return Coloring(name, matrix.columns([name])[:, 0].astype(float))


def distinct_colors(n_colors: int) -> list[str]:
    """Scanpy's colours, repeated if there are more categories than its palettes hold."""
    return np.resize(default_colors(min(n_colors, MAX_COLORS)), n_colors).tolist()


def with_distinct_colors(coloring: Coloring) -> Coloring:
    """The coloring, with colours for the categories in use if scanpy has made all of them grey."""
    if len(coloring.colors) < 2 or len(set(coloring.colors)) > 1:
        return coloring
    present = np.unique(coloring.values[coloring.values >= 0])
    colors = np.array(coloring.colors, dtype=object)
    colors[present] = distinct_colors(len(present))
    return replace(coloring, colors=colors.tolist())


def styled(
    colorings: Sequence[Coloring],
    *,
    title: str | Sequence[str] | None = None,
    palette: Palette | None = None,
    cmap: str | None = None,
    limits: Limits = (None, None, None),
) -> list[Coloring]:
    """The colorings with the user's arguments, which are checked before any figure is made."""
    if not colorings:
        raise ValueError("`color` is an empty list.")
    titles = [coloring.name for coloring in colorings] if title is None else list(map(str, as_list(title)))
    if len(titles) != len(colorings):
        raise ValueError(f"`title` must have one entry for each of the {len(colorings)} panels, not {len(titles)}.")
    for name in (cmap, palette):
        if isinstance(name, str) and name not in colormaps:
            raise ValueError(f"{name!r} is not a colour map of matplotlib. {hint(name, colormaps)}")
    known = [category for coloring in colorings for category in coloring.categories]
    if isinstance(palette, Mapping) and known and not set(map(str, palette)) & set(known):
        raise NotFoundError(f"`palette` names none of the categories. {hint(next(iter(palette), ''), known)}")
    given = {name: value for name, value in zip(("vmin", "vcenter", "vmax"), limits, strict=True) if value is not None}
    for name, value in given.items():
        check_number(name, value, -np.inf)
    if (np.diff(list(given.values())) <= 0).any():
        raise ValueError(f"{' < '.join(f'`{name}`' for name in given)} must hold, but they are {list(given.values())}.")
    return [
        replace(coloring, title=own, colors=_colors(coloring, palette), cmap=cmap, limits=limits)
        for coloring, own in zip(colorings, titles, strict=True)
    ]


def _colors(coloring: Coloring, palette: Palette | None) -> list[str]:
    """The categories' colours in the palette. Those that it leaves out keep theirs."""
    distinct = list(coloring.color_of)  # the parts of a merged cluster share a name
    if isinstance(palette, str):
        palette = colormaps[palette](np.linspace(0, 1, len(distinct))).tolist()
    if isinstance(palette, Mapping | None):
        chosen = {str(category): color for category, color in (palette or {}).items()}
    else:
        colors = palette.by_key()["color"] if hasattr(palette, "by_key") else palette
        if distinct and not len(colors):
            raise ValueError("`palette` is an empty list.")
        chosen = dict(zip(distinct, cycle(colors)))
    for color in chosen.values():
        if not is_color_like(color):
            raise ValueError(f"{color!r} in `palette` is not a colour.")
    return [to_hex(chosen.get(name, own)) for name, own in zip(coloring.categories, coloring.colors, strict=True)]
