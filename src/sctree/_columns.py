"""Reads columns of ``obs`` as groups, colours and sets of cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import rcParams
from matplotlib.colors import to_hex
from natsort import natsorted

from sctree._arguments import DataError, check_present, require_cells

_FLAGS = dict.fromkeys(["true", "t", "yes", "1", "1.0"], True)
_FLAGS |= dict.fromkeys(["false", "f", "no", "0", "0.0", "", "na", "nan"], False)


def in_memory(value: Any) -> Any:
    """A lazy array or table as a plain one; anything else as it is."""
    if not hasattr(value, "compute"):
        return value.to_memory() if hasattr(value, "to_memory") else value
    value = value.compute()
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "T" else value


def obs_column(adata: AnnData, name: str) -> pd.Series:
    """A column of ``obs`` in memory."""
    check_present(name, adata.obs.columns, "adata.obs")
    column = adata.obs[name]
    return column if isinstance(column, pd.Series) else adata.obs[[name]].to_memory()[name]


def obs_groups(adata: AnnData, name: str) -> pd.Categorical:
    """A column of ``obs`` as a categorical."""
    return as_groups(obs_column(adata, name))


def as_groups(column: pd.Series) -> pd.Categorical:
    """Values as a categorical, its categories in the order that scanpy would give them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    return pd.Categorical(column, categories=natsorted(column.dropna().unique()))


def as_flags(values: Any, where: str) -> np.ndarray:
    """True or False for each value, also where R or a CSV file has saved them as text. A missing one is False."""
    codes, distinct = pd.factorize(np.asarray(values, dtype=object))
    words = [str(value).strip().casefold() for value in distinct]
    for value, word in zip(distinct, words, strict=True):
        if word not in _FLAGS:
            raise ValueError(f"{where} must hold True or False values, not {value!r}.")
    return np.array([*(_FLAGS[word] for word in words), False])[codes]


def as_list(names: Any) -> list[Any]:
    """One name or several, as a list."""
    return [names] if np.ndim(names) == 0 and not isinstance(names, set | frozenset) else list(names)


def at_least_one(names: Any, what: str) -> list[Any]:
    """As `as_list`, but an empty list of `what` is refused."""
    if not (given := as_list(names)):
        raise DataError(f"The list of {what} is empty.")
    return given


def is_numeric(column: pd.Series) -> bool:
    """Whether a column holds numbers. Booleans are categories."""
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def select_cells(adata: AnnData, names: str | Sequence[str], groupby: str | None) -> np.ndarray:
    """Row numbers of the named cells or, with `groupby`, of the cells that have one of the named labels."""
    wanted = [str(name) for name in at_least_one(names, "cells or labels")]
    require_cells(adata)
    if groupby is None:
        labels = adata.obs_names
        where = "adata.obs_names (to name a label, pass its column as `groupby`)"
    else:
        groups = obs_groups(adata, groupby)
        labels = pd.Index([*groups.categories.astype(str), None], dtype=object)[groups.codes]
        where = f"adata.obs[{groupby!r}]"
    found = labels.isin(wanted)
    present = labels[found]
    for name in pd.Index(wanted).difference(present):
        check_present(name, labels.dropna().unique(), where)
    if groupby is None and present.has_duplicates:
        repeated = present[present.duplicated()][0]
        raise DataError(f"Several cells are called {repeated!r}. Call `adata.obs_names_make_unique()` first.")
    return np.flatnonzero(found)


def default_colors(n_categories: int) -> list[str]:
    """The colours that scanpy gives a column with this many categories."""
    from scanpy.pl import palettes

    cycle = rcParams["axes.prop_cycle"].by_key().get("color", [])
    for palette in (cycle, palettes.default_20, palettes.default_28, palettes.default_102):
        if len(palette) >= n_categories:
            return [to_hex(color) for color in palette[:n_categories]]
    return ["#808080"] * n_categories


def group_colors(adata: AnnData, name: str) -> list[str]:
    """One colour for each category of `obs_groups`: the stored ones, or those that scanpy would store."""
    n_categories = len(obs_groups(adata, name).categories)
    stored = in_memory(adata.uns.get(f"{name}_colors", []))
    return list(stored[:n_categories]) if len(stored) >= n_categories else default_colors(n_categories)
