"""The colours of the categorical columns that results write."""

import colorsys
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._columns import default_colors, in_memory, obs_groups
from sctree._store.fields import Field

Colors = Mapping[str, Mapping[Any, str]]  # by column and category
_N_HUES = 720
_SHADES = ((0.8, 0.82), (0.45, 0.93), (0.8, 0.55))  # saturation and value, which alternate to tell neighbours apart
_HUE_STEP_POWER = 0.7  # below 1, so that the top split does not use up most hues


def stored_colors(adata: AnnData, fields: Iterable[Field]) -> Colors:
    """The colours in ``uns`` of those `fields` that are columns."""
    found = {}
    for slot, name in fields:
        colors = list(in_memory(adata.uns.get(f"{name}_colors", ()))) if slot == "obs" else []
        if colors and name in adata.obs.columns and all(isinstance(color, str) for color in colors):
            found[name] = dict(zip(obs_groups(adata, name).categories, colors, strict=False))
    return found


def chosen_colors(adata: AnnData, fields: Iterable[Field]) -> Colors:
    """Those of `stored_colors` that the user has chosen in place of the defaults."""
    if not (found := stored_colors(adata, fields)):
        return found
    usual = {color for size in (10, 20, 28, 102, 103) for color in default_colors(size)}
    usual |= {_color(hue, shade) for hue in range(_N_HUES) for shade in range(len(_SHADES))}
    return {name: colors for name, colors in found.items() if not usual.issuperset(colors.values())}


def set_colors(adata: AnnData, column: str, values: Any, entry: Mapping[str, Any], known: Colors) -> None:
    """Store a colour for each category of a new column: the `known` one, else that of a tree's cut, else scanpy's."""
    adata.uns.pop(f"{column}_colors", None)
    if isinstance(values, pd.Categorical) and len(values.categories):
        colors = dict(zip(values.categories, default_colors(len(values.categories)), strict=True))
        if (cut := entry.get("cuts", {}).get(column)) is not None:
            colors |= zip(cut["names"], tree_colors(entry["nodes"]["parent"], cut["nodes"]), strict=True)
        colors |= known.get(column, {})
        adata.uns[f"{column}_colors"] = np.array([colors[category] for category in values.categories], dtype=object)


def tree_colors(parent: np.ndarray, nodes: np.ndarray) -> list[str]:
    """Colours for `nodes` from left to right. Neighbours differ more in hue if a larger subtree joins them."""
    paths = [[node] for node in nodes]
    for path in paths:
        while path[-1] > 0:
            path.append(parent[path[-1]])
    n_below = Counter(node for path in paths for node in path)
    joint = [min(n_below[node] for node in set(left) & set(right)) for left, right in pairwise([*paths, paths[0]])]
    steps = np.cumsum([0, *(np.array(joint) - 0.5) ** _HUE_STEP_POWER])
    return [_color(int(_N_HUES * step / steps[-1]), number % len(_SHADES)) for number, step in enumerate(steps[:-1])]


def _color(hue: int, shade: int) -> str:
    channels = colorsys.hsv_to_rgb(hue / _N_HUES, *_SHADES[shade])
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
